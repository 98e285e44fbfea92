"""ONNX Runtime's part in an export."""

from collections.abc import Sequence

from convfuzz.case.case import Case
from convfuzz.targets.graphs.reproducer import GraphReproducer, form_of
from convfuzz.targets.onnxruntime.settings import LEVELS
from convfuzz.targets.reproducer import Fields


class OnnxRuntimeReproducer(GraphReproducer):
    title = "ONNX Runtime"
    needs = "NumPy, onnx and onnxruntime"

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        level = LEVELS.get(form_of(case).setting("level") or "", LEVELS["all"])
        return super().fields(case, cases) | {"level": level}
