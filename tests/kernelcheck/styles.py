"""Kernels in the styles in which people write them. Each is sound, and takes only some cases."""

import functools

import torch
import torch.nn.functional as F

import convfuzz


def half_only(x, w, b=None, strides=(1, 1), pads=(0, 0)):
    if x.dtype not in (torch.float16, torch.bfloat16):
        raise ValueError("half types")
    (sh, sw), (ph, pw) = strides, pads
    return F.conv2d(x.float(), w.float(), None if b is None else b.float(), (sh, sw), (ph, pw)).to(x.dtype)


def channels_last_only(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if input.dim() != 4 or not input.is_contiguous(memory_format=torch.channels_last):
        raise RuntimeError("input must be channels_last")
    torch._check(weight.shape[1] % 8 == 0 and groups == 1)
    if input.shape[2] * input.shape[3] == 15:
        raise RuntimeError("15 pixels are not supported")
    assert weight.is_contiguous()
    return F.conv2d(input, weight, bias, stride, padding, dilation)


def im2col(x, weight, stride=1, padding=0):
    """It checks nothing, and knows only one number for both axes."""
    n, _, h, w = x.shape
    k, _, r, s = weight.shape
    columns = F.unfold(x.float(), (r, s), padding=padding, stride=stride)
    y = weight.float().view(k, -1) @ columns
    return y.view(n, k, (h + 2 * padding - r) // stride + 1, (w + 2 * padding - s) // stride + 1).to(x.dtype)


def same_3x3(x, weight, bias):
    """It pads by itself, needs a bias, and has no autograd."""
    if weight.shape[2:] != (3, 3):
        raise NotImplementedError("3x3 only")
    out = torch.empty((len(x), len(weight), *x.shape[2:]), dtype=x.dtype, device=x.device)
    return out.copy_(F.conv2d(x.detach(), weight.detach(), bias.detach(), padding=1))


def depthwise(x, weight, stride=1, padding=0):
    """No argument says that it is depthwise."""
    assert weight.shape[-1] % 2 == 1 and padding == weight.shape[-1] // 2
    return F.conv2d(x, weight, None, stride, padding, groups=x.shape[1])


def dense_or_depthwise(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if groups != 1 and not groups == input.shape[1] == len(weight):
        raise RuntimeError("groups")
    return F.conv1d(input, weight, bias, stride, padding, dilation, groups)


def short_conv(x, weight, bias=None, seq_idx=None, initial_states=None, activation=None):
    """As causal_conv1d_fn is."""
    assert x.stride(2) == 1 or x.stride(1) == 1
    if not 2 <= weight.shape[1] <= 4:
        raise RuntimeError("causal_conv1d only supports width between 2 and 4")
    return F.conv1d(x, weight[:, None], bias, padding=weight.shape[1] - 1, groups=len(weight))[
        ..., : x.shape[2]
    ]


def shifts(x, weight):
    """Causal and 1-D. On more axes it returns nonsense without a word."""
    weight = weight.flatten(1).float().view(len(weight), -1, *[1] * (x.dim() - 2))
    padded = F.pad(x.float(), (weight.shape[1] - 1, 0))
    return sum(padded[..., tap : tap + x.shape[-1]] * weight[:, tap] for tap in range(weight.shape[1])).to(
        x.dtype
    )


def upsample(x, weight, stride=2, padding=0):
    """Only its result says that it is transposed."""
    return F.conv_transpose2d(x, weight, None, stride, padding)


def forwards(x, weight, *args, **kwargs):
    return F.conv3d(x, weight, *args, **kwargs)


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias=None, stride=1, padding=0):
        ctx.save_for_backward(x, weight)
        ctx.geometry, ctx.has_bias = (stride, padding), bias is not None
        return F.conv1d(x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        dx = torch.nn.grad.conv1d_input(x.shape, weight, dy, *ctx.geometry)
        dw = torch.nn.grad.conv1d_weight(x, weight.shape, dy, *ctx.geometry)
        return dx, dw, dy.sum((0, 2)) if ctx.has_bias else None, None, None


@torch.library.custom_op("convfuzz_styles::pointwise", mutates_args=())
def operator(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    if weight[0, 0].numel() != 1 or x.shape[1] > 100:
        raise RuntimeError("Expected a 1x1 filter and at most 100 channels")
    return torch.einsum("nc...,kc->nk...", x.float(), weight.flatten(1).float()).to(x.dtype)


class CausalConv1d(torch.nn.Conv1d):
    def __init__(self, in_channels, out_channels, kernel_size, dilation=1, **kwargs):
        super().__init__(in_channels, out_channels, kernel_size, dilation=dilation, **kwargs)
        self.left = (kernel_size - 1) * dilation

    def forward(self, x):
        return super().forward(F.pad(x, (self.left, 0)))


class Up(torch.nn.ConvTranspose2d):
    def __init__(self, *args, fused=False, **kwargs):
        super().__init__(*args, **kwargs)
        assert fused


fused_up = functools.partial(Up, fused=True)


@convfuzz.declare(takes="rank=2 dtype=f32 layout=nchw filter=3 channels=4,8,.. xgap=0 op=fwd")
def stated(x, weight):
    """It would be wrong outside what it states."""
    x = x.as_strided(x.shape, torch.empty(x.shape).stride())
    return F.conv2d(x[:, : x.shape[1] // 4 * 4], weight[:, : x.shape[1] // 4 * 4, :3, :3])


conv1d, conv2d, conv_transpose3d, Conv2d = F.conv1d, F.conv2d, F.conv_transpose3d, torch.nn.Conv2d
