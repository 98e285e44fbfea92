"""oneDNN's tracker, what its template asks for, and the reports in it that a fault may repeat."""

import re
from collections.abc import Sequence

from convfuzz.case.kinds import DType, Layout, Op
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Finding
from convfuzz.targets.filing import Culprit, PublicReport

TRACKER = "https://github.com/uxlfoundation/oneDNN/issues/new?template=bug_report.md"
REORDER = Culprit(
    "oneDNN's reorder",
    "The reorder between the caller's layout and the implementation's fails when it runs alone, "
    "without the convolution.",
    TRACKER,
)
_IN_LOG = {
    "git hash": re.compile(r",info,oneDNN v.* \(commit (.*)\)"),
    "CPU runtime": re.compile(r",info,cpu,runtime:(\w+)"),
    "ISA": re.compile(r",info,cpu,isa:(.*)"),
}
# The channels in a block of AVX2's kernels.
_BLOCK = 8
_PAST_THE_WORKSPACE = PublicReport(
    "https://github.com/uxlfoundation/oneDNN/issues/6035",
    "the backward_weights of jit_1x1:avx2 writes past its rtus workspace",
    "this is that implementation too, on a strided nhwc source with fewer channels than a block",
)
_NO_COMPENSATION = PublicReport(
    "https://github.com/uxlfoundation/oneDNN/pull/3886",
    "the reorder's 8×8 transpose must not be used for weights with a compensation, and mends that in 3.10",
    "this is the reorder of such weights in an earlier version",
)
_BEFORE_THE_FIX = tuple(f"3.{minor}." for minor in range(10))


def environment(about: Environment, log: Sequence[str]) -> dict[str, str]:
    logged = {name: found[1] for name, key in _IN_LOG.items() for line in log if (found := key.search(line))}
    cmake = "not known; the reproducers load a library that is already built"
    return {"oneDNN": about.version, **logged, "CPU": about.device, "CMake version and log": cmake}


def public_reports(finding: Finding, culprit: Culprit | None) -> list[PublicReport]:
    case = finding.run.case
    if culprit == REORDER:
        is_unmended = finding.environment.version.startswith(_BEFORE_THE_FIX)
        return [_NO_COMPENSATION] if is_unmended and case.dtype is DType.I8 else []
    is_strided_nhwc = case.layout is Layout.NHWC and max(case.stride) > 1
    is_its_kernel = finding.run.engine == "jit_1x1:avx2" and case.op is Op.WGRAD
    return [_PAST_THE_WORKSPACE] if is_its_kernel and is_strided_nhwc and case.w[1] < _BLOCK else []
