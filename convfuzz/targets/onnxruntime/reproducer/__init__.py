"""ONNX Runtime's part in an export."""

from collections.abc import Sequence

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Finding
from convfuzz.records.run import Verdict
from convfuzz.targets.filing import Culprit, PublicReport
from convfuzz.targets.graphs.reproducer import GraphReproducer, form_of
from convfuzz.targets.onnxruntime.settings import LEVELS
from convfuzz.targets.reproducer import Fields

_SAME_WITH_DILATION = PublicReport(
    "https://github.com/microsoft/onnxruntime/issues/20582",
    "a Conv with a dilation and SAME_UPPER or SAME_LOWER fails when it is run",
    "this is such a node, and it fails with an error",
)


class OnnxRuntimeReproducer(GraphReproducer):
    title = "ONNX Runtime"
    needs = "NumPy, onnx and onnxruntime"
    tracker = "https://github.com/microsoft/onnxruntime/issues/new/choose"

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        level = LEVELS.get(form_of(case).setting("level") or "", LEVELS["all"])
        return super().fields(case, cases) | {"level": level}

    def environment(self, about: Environment, log: Sequence[str]) -> dict[str, str]:
        return super().environment(about, log) | {"ONNX Runtime API": "Python"}

    def public_reports(self, finding: Finding, culprit: Culprit | None) -> Sequence[PublicReport]:
        case = finding.run.pinned
        is_dilated_conv = case.op is Op.FWD and max(case.dilation) > 1
        is_same = form_of(case).spelling.startswith("same-")
        return [_SAME_WITH_DILATION] * (is_dilated_conv and is_same and finding.run.verdict is Verdict.ERROR)
