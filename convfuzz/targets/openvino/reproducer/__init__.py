"""OpenVINO's part in an export."""

from collections.abc import Sequence

from convfuzz.case.case import Case
from convfuzz.records.environment import Environment
from convfuzz.targets.graphs.reproducer import GraphReproducer, form_of
from convfuzz.targets.reproducer import Fields


class OpenVinoReproducer(GraphReproducer):
    title = "OpenVINO"
    needs = "NumPy, onnx and openvino"
    tracker = "https://github.com/openvinotoolkit/openvino/issues/new?template=bug.yml"

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        hint = (form_of(case).setting("hint") or "latency").upper()
        return super().fields(case, cases) | {"hint": hint, "dtype": str(case.dtype)}

    def environment(self, about: Environment, log: Sequence[str]) -> dict[str, str]:
        return super().environment(about, log) | {"Framework": "ONNX"}
