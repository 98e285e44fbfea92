"""OpenVINO's part in an export."""

from collections.abc import Sequence

from convfuzz.case.case import Case
from convfuzz.targets.graphs.reproducer import GraphReproducer, form_of
from convfuzz.targets.reproducer import Fields


class OpenVinoReproducer(GraphReproducer):
    title = "OpenVINO"
    needs = "NumPy, onnx and openvino"

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        hint = (form_of(case).setting("hint") or "latency").upper()
        return super().fields(case, cases) | {"hint": hint, "dtype": str(case.dtype)}
