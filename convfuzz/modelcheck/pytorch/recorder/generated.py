"""Describes a convolution for which Inductor chooses among kernels of its own, and keeps those kernels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from convfuzz.modelcheck.pytorch.recorder.descriptions import GEOMETRY, Event, surroundings
from convfuzz.modelcheck.pytorch.recorder.sites import hinted
from convfuzz.targets.pytorch.inductor.kernels import Kernel, Operand, keep

_CONVOLUTIONS = ("aten.convolution.default", "aten._convolution.default", "aten.convolution_backward.default")
# For each of Inductor's names of a problem: the pass, and the roles of the operands and then of the result.
_PROBLEMS = {
    "convolution": ("fwd", ("x", "w", "bias"), "y"),
    "mm": ("fwd", ("x", "w"), "y"),
    "addmm": ("fwd", ("bias", "x", "w"), "y"),
    "convolution_bwd_input": ("dgrad", ("y", "w"), "x"),
    "convolution_bwd_weight": ("wgrad", ("x", "y"), "w"),
}
# These choices call PyTorch's own convolution, which the dispatcher's hooks see.
_LIBRARY_CALLS = ("convolution", "call_aten_dx", "call_aten_dw")
_TILING = re.compile(r"\b(BLOCK_\w+|GROUP_M|num_stages|num_warps)=(\d+)")
# A sandbox sees only the GPU that it checks.
_DEVICE_INDEX = re.compile(r"(?<=DeviceProperties\(type='cuda', index=)\d+")


class UnknownKernel(Exception):
    """Inductor may choose something that no sandbox can run."""


def is_convolution(node: Any) -> bool:
    return str(getattr(node, "target", "")) in _CONVOLUTIONS


def describe(node: Any, problem: str, choices: Sequence[Any], folder: Path) -> Event | None:
    """None if the library is Inductor's only choice."""
    own = [each for each in choices if each.name not in _LIBRARY_CALLS]
    if not own:
        return None
    if problem not in _PROBLEMS:
        raise UnknownKernel(f"Inductor computes it as {problem}, which convfuzz can't run")
    kernels = [_kernel(each, problem) for each in own]
    given = dict(zip((each.name for each in node.target._schema.arguments), node.args, strict=False))
    x, w = (given[name].meta["val"] for name in ("input", "weight"))
    result = kernels[0].operands[-1]
    has_bias = any(each.role == "bias" for each in kernels[0].operands)
    return {
        **{name: torch.fx.node.map_aggregate(given[name], _hinted_argument) for name in GEOMETRY},
        "op": _PROBLEMS[problem][0],
        "tensors": {"input": _described(x), "weight": _described(w)} | ({"bias": {}} if has_bias else {}),
        "channels_last": len(result.shape) < x.dim() or result.strides[1] == 1 < result.shape[1],
        "engine": keep(kernels, folder),
        "folder": str(folder),
        "as_matrices": len(result.shape) < x.dim(),
        "has_library": len(own) < len(choices),
        "is_dynamic": not all(isinstance(size, int) for size in (*x.shape, *w.shape)),
        **surroundings(x.device, {}),
    }


def _kernel(choice: Any, problem: str) -> Kernel:
    selecting = torch._inductor.select_algorithm
    _, roles, result = _PROBLEMS[problem]
    operands = (*map(_operand, roles, choice.input_nodes), _operand(result, choice.layout))
    if isinstance(choice, selecting.ExternKernelCaller):
        return Kernel(choice.name, (), operands, dict(choice.kwargs), _multiplies_in_tf32())
    if not isinstance(choice, selecting.TritonTemplateCaller):
        raise UnknownKernel(f"Inductor may choose its kernel {choice.name}, which convfuzz can't run")
    request = choice.bmreq
    settings = tuple(f"{name.lower()}={value}" for name, value in _TILING.findall(choice.description))
    source = _DEVICE_INDEX.sub("0", Path(request.module_path).read_text())
    return Kernel(request.kernel_name, settings, operands, {}, source=source, request=request)


def _multiplies_in_tf32() -> bool:
    """From PyTorch 2.9 on, reading allow_tf32 raises once the newer switch was used."""
    matmul = torch.backends.cuda.matmul
    return bool(matmul.fp32_precision == "tf32" if hasattr(matmul, "fp32_precision") else matmul.allow_tf32)


def _operand(role: str, buffer: Any) -> Operand:
    laid = torch._inductor.autotune_process.TensorMeta.from_irnodes(buffer)
    return Operand(role, tuple(map(int, laid.sizes)), tuple(map(int, laid.strides)), int(laid.offset))


def _described(traced: Any) -> Event:
    return {
        "shape": [hinted(size) for size in traced.shape],
        "type": str(traced.dtype).removeprefix("torch."),
    }


def _hinted_argument(value: Any) -> int:
    return hinted(value.meta["val"] if isinstance(value, torch.fx.Node) else value)
