"""A correct convolution on NumPy: the target `example`, and a model for your own function.

It shares no code with the reference, and computes in the case's compute type.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convfuzz import Case

_TYPES = {"f32": np.float32, "f64": np.float64, "i32": np.float64}
# Each tap is one step of a Python loop.
_MOST_TAPS = 4096


def convolve(case: Case, x: Any, w: Any, y: Any, bias: Any = None) -> None:
    if w[0, 0].size > _MOST_TAPS:
        raise NotImplementedError("the filter has too many taps")
    compute = _TYPES.get(case.compute, np.float32)  # More precision than was asked for is no fault.
    result = {"fwd": y, "dgrad": x, "wgrad": w}[case.op]
    with np.errstate(all="ignore"):
        total = np.zeros(result.shape, compute)
        zeros = (case.xzero, _along_w(case, case.wzero), case.yzero)
        xs, ws, ys = (
            total if each is result else each.astype(compute) - compute(zero)
            for each, zero in zip((x, w, y), zeros, strict=True)
        )
        for x_part, w_part, y_part in _taps(case, xs, ws, ys):
            if case.op == "fwd":
                y_part += np.einsum("ngc...,gkc->ngk...", x_part, w_part)
            elif case.op == "dgrad":
                x_part += np.einsum("ngk...,gkc->ngc...", y_part, w_part)
            else:
                axes = "dhw"[: x.ndim - 2]
                w_part += np.einsum(f"ngk{axes},ngc{axes}->gkc", y_part, x_part)
        if case.btype == "i32":
            total, bias = total + bias, None
        source_scale, scale = (case.yscale, case.xscale) if result is x else (case.xscale, case.yscale)
        channel_scales = np.resize(case.wscale, result.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
        total *= compute(case.alpha * source_scale * channel_scales)
        if case.beta:  # With beta=0 the result arrives full of NaN, and must not be read.
            total += compute(case.beta) * result.astype(compute)
        if bias is not None:
            total += bias.astype(compute)
        if case.fuse == "bias-relu":
            total = np.maximum(total, 0)
        total = total / compute(scale) + compute(case.xzero if result is x else case.yzero)
        if result.dtype.kind in "iu":
            total = np.clip(np.rint(total), np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
        result[...] = total


def _along_w(case: Case, values: tuple[int, ...]) -> Any:
    """Values for the result's channels, as an array that broadcasts against w."""
    if case.op == "dgrad":
        by_group = np.resize(values, (case.groups, case.w[1]))
        matrix = by_group.repeat(case.w[0] // case.groups, axis=0)
    else:
        matrix = np.resize(values, (case.w[0], 1))
    return matrix.reshape(*matrix.shape, *[1] * (len(case.w) - 2))


def _taps(case: Case, x: Any, w: Any, y: Any) -> Iterator[tuple[Any, Any, Any]]:
    """For each tap of the filter, views of the parts of x, w and y that it joins, split by group."""
    x = x.reshape(len(x), case.groups, -1, *x.shape[2:])
    y = y.reshape(len(y), case.groups, -1, *y.shape[2:])
    w = w.reshape(case.groups, -1, *w.shape[1:])
    for tap in np.ndindex(w.shape[3:]):
        reads, writes = [], []
        for axis, position in enumerate(tap):
            size, stride = x.shape[axis + 3], case.stride[axis]
            flipped = w.shape[axis + 3] - 1 - position if case.mode == "conv" else position
            shift = flipped * case.dilation[axis] - case.pad_before[axis]
            first = max(0, -(shift // stride))
            last = min(y.shape[axis + 3] - 1, (size - 1 - shift) // stride)
            if first > last:  # This tap meets only padding.
                break
            reads.append(slice(first * stride + shift, last * stride + shift + 1, stride))
            writes.append(slice(first, last + 1))
        else:
            yield x[(..., *reads)], w[(..., *tap)], y[(..., *writes)]
