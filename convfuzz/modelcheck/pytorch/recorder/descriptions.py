"""What a call's description says of its tensors, its device and PyTorch's settings."""

import functools
import os
import re
from typing import Any

import torch

Event = dict[str, Any]

GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
# What decides which kernels PyTorch's libraries pick.
_VARIABLES = re.compile(
    r"(ONEDNN|DNNL|MKLDNN|MKL|CUDNN|TORCH_CUDNN|ATEN|NVIDIA_TF32)_\w+|CUDA_VISIBLE_DEVICES"
)
# The arguments by which a call overrides cuDNN's switches, as one that TorchScript has traced does.
_SWITCH_ARGUMENTS = {
    "cudnn_enabled": "library",
    "allow_tf32": "tf32",
    "deterministic": "deterministic",
    "benchmark": "benchmark",
}
# So many channels' scales stand for a layer's in its description, which keeps that short.
_TOLD_CHANNELS = 7
# The widest load of a kernel.
_ALIGNMENT = 16


def circumstances(tensors: dict[str, Any], arguments: dict[str, Any]) -> Event:
    x, w = tensors["input"], tensors["weight"]
    return {
        "tensors": {name: _described(each) for name, each in tensors.items()},
        "channels_last": runs_channels_last(x, w),
        **surroundings(x.device, arguments),
    }


def surroundings(device: Any, arguments: dict[str, Any]) -> Event:
    on_gpu = device.type == "cuda"
    stated = {_SWITCH_ARGUMENTS[name]: on for name, on in arguments.items() if name in _SWITCH_ARGUMENTS}
    return {
        "device": str(device),
        "device_model": torch.cuda.get_device_name(device) if on_gpu else str(device),
        "threads": torch.get_num_threads(),
        "switches": switches(on_gpu) | (stated if on_gpu else {}),
        "variables": _variables(),
    }


def channel_values(w: Any) -> dict[str, Any]:
    """A quantized weight's scales and zero points: one of each, or one for each channel."""
    if w.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return {"wscale": torch.tensor([w.q_scale()]), "wzero": torch.tensor([w.q_zero_point()])}
    return {"wscale": w.q_per_channel_scales(), "wzero": w.q_per_channel_zero_points().long()}


def few_channels(channels: dict[str, Any]) -> Event:
    """All channels' values, or those of a few that are spread from the least scale to the largest."""
    count = len(channels["wscale"])
    if count > _TOLD_CHANNELS:
        told = channels["wscale"].argsort(stable=True)[torch.linspace(0, count - 1, _TOLD_CHANNELS).long()]
        channels = {name: values[told] for name, values in channels.items()}
    return {name: values.tolist() for name, values in channels.items()}


def _described(tensor: Any) -> Event:
    return {
        "shape": tuple(tensor.shape),
        "strides": tensor.stride(),
        "type": str(tensor.dtype).removeprefix("torch."),
        "address": tensor.data_ptr() % _ALIGNMENT,
    }


def runs_channels_last(x: Any, w: Any) -> bool:
    """PyTorch copies both tensors to that format if either has it. One axis gets a second of size 1 first."""
    if x.dim() == 3 == w.dim():
        candidates = [each.unsqueeze(2) for each in ((x, w) if x.is_contiguous() else (w,))]
    else:
        candidates = [x, w]
    suggested = map(torch._prims_common.suggest_memory_format, candidates)
    return any(each != torch.contiguous_format for each in suggested)


def switches(on_gpu: bool) -> Event:
    backends, always = torch.backends, torch.are_deterministic_algorithms_enabled()
    if not on_gpu:
        precision = getattr(getattr(backends.mkldnn, "conv", None), "fp32_precision", "none")
        return {
            "library": backends.mkldnn.enabled,
            "nnpack": torch._C._get_nnpack_enabled(),
            "deterministic": always or getattr(backends.mkldnn, "deterministic", False),
            "narrowed": precision not in ("none", "ieee"),
        }
    # From PyTorch 2.9 on, reading allow_tf32 raises once the newer switch was used.
    newer = getattr(backends.cudnn, "conv", None)
    return {
        "library": backends.cudnn.enabled,
        "tf32": newer.fp32_precision == "tf32" if newer else backends.cudnn.allow_tf32,
        "deterministic": always or backends.cudnn.deterministic,
        "benchmark": backends.cudnn.benchmark,
        "benchmark_limit": backends.cudnn.benchmark_limit or 0,
        "depthwise_kernel": getattr(backends.cudnn, "depthwise_kernel", "auto"),
    }


@functools.cache
def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)}
