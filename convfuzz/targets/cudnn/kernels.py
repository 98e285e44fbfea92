"""Reads the names of cuDNN's kernels."""

import re

# These move, pad or scale a tensor around the kernel that sums.
_HELPER = re.compile(
    r"Transform|Transpose|ToNhwc|ToNchw|Padding|Slice|scale|flip_filter|convertTensor|reorderImma"
)
_CUTLASS = re.compile(r"Kernel2?<(cutlass\w+)")
# A name ends in its variant: number formats, layouts, tile sizes and knobs.
_VARIANT = re.compile(r"_(?:(?:b?f|tf|[iu])(?:8|16|32|64)|e[45]m|knob|n[cdhw]{3}|\d+x\d).*")
_CUTLASS_VARIANT = re.compile(r"_\d\d(?=_)|_(?:b?f|tf)\d+_[sh]\d+")


def main_kernel(kernels: tuple[str, ...]) -> str:
    """The first kernel that is no helper, without its variant: sm90_xmma_dgrad_implicit_gemm_indexed."""
    for kernel in kernels:
        name = re.split(r"[<(]", kernel.removeprefix("void "))[0].rpartition("::")[2]
        if cutlass := _CUTLASS.search(kernel):
            name = _CUTLASS_VARIANT.sub("_", cutlass[1]).replace("__", "_")
        if not _HELPER.search(name):
            return _VARIANT.sub("", name)
    return ""
