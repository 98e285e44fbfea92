"""Tells from the names of a plan's kernels that it leaves its sums to cuBLAS."""

import re
from collections.abc import Sequence

from convfuzz.records.finding import Finding
from convfuzz.records.run import Verdict
from convfuzz.targets.filing import Culprit, PublicReport
from convfuzz.targets.kernel_names import summing_kernel

_TRACKER = "https://developer.nvidia.com/nvidia_bug/add"
# cuDNN's own copy of CUTLASS has another namespace, cutlass__5x_cudnn.
_KERNEL = re.compile(r"^nvjet_|^void cutlass::Kernel2<|cublas")
_SPLIT_K = re.compile(r"^nvjet_.*splitK")
_LOST_TAIL = PublicReport(
    "https://github.com/facebookexperimental/triton/pull/2767",
    "cuBLASLt's split-K kernels leave the last terms out of each sum",
    "this plan gets wrong values from such a kernel",
)


def culprit(finding: Finding) -> Culprit | None:
    """None also for an FFT or Winograd, in which cuBLAS does only one of several steps."""
    kernel = summing_kernel(finding.kernels)
    if not _KERNEL.search(kernel):
        return None
    name = f"cuBLAS {finding.environment.versions.get('cublas', '')}".strip()
    evidence = (
        f"The failing plan leaves its sums to the kernel {kernel.removeprefix('void ').partition('(')[0]}, "
        "which by its name is cuBLAS's. cuBLAS was not run alone, so its caller may be at fault instead."
    )
    return Culprit(name, evidence, _TRACKER)


def public_reports(finding: Finding) -> Sequence[PublicReport]:
    is_split = _SPLIT_K.search(summing_kernel(finding.kernels))
    return [_LOST_TAIL] if is_split and finding.run.verdict is Verdict.WRONG else []
