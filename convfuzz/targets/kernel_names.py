"""Reads the names of the kernels of NVIDIA's libraries."""

import re

# These move, pad or scale a tensor around the kernel that sums.
_HELPER = re.compile(
    r"Transform|Transpose|ToNhwc|ToNchw|Padding|Slice|scale|flip_filter|convertTensor|reorderImma"
)
_CUTLASS = re.compile(r"Kernel2?<(cutlass\w+)")
# A name ends in its variant: number formats, layouts, tile sizes and knobs.
_VARIANT = re.compile(r"_(?:(?:b?f|tf|[iu])(?:8|16|32|64)|e[45]m|knob|n[cdhw]{3}|\d+x\d).*")
_CUTLASS_VARIANT = re.compile(r"_\d\d(?=_)|_(?:b?f|tf)\d+_[sh]\d+")


def summing_kernel(kernels: tuple[str, ...]) -> str:
    """The first kernel that is no helper."""
    return next((kernel for kernel in kernels if not _HELPER.search(_short_name(kernel))), "")


def main_kernel(kernels: tuple[str, ...]) -> str:
    """The summing kernel without its variant: sm90_xmma_dgrad_implicit_gemm_indexed."""
    return _VARIANT.sub("", _short_name(summing_kernel(kernels)))


def _short_name(kernel: str) -> str:
    if cutlass := _CUTLASS.search(kernel):
        return _CUTLASS_VARIANT.sub("_", cutlass[1]).replace("__", "_")
    return re.split(r"[<(]", kernel.removeprefix("void "))[0].rpartition("::")[2]


def kernel_family(kernels: tuple[str, ...]) -> str:
    """The main kernel. cuBLASLt's begin with letters for their types, and end in whether they split sums."""
    for kernel in kernels:
        if kernel.startswith("nvjet"):
            return "nvjet_splitK" if "splitK" in kernel else "nvjet"
    return main_kernel(kernels)
