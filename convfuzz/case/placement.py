"""How a tensor lies in memory: its strides, the bytes that it spans, and its pointer's offset."""

import math
from typing import NamedTuple

from convfuzz.case.kinds import DType, Layout


class Placement(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, in N, C, spatial order."""
    dtype: DType
    offset_bytes: int
    """From an aligned address to the first element."""
    span_bytes: int
    """From the first element to the end of the last, gaps included."""
    size: int

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    @property
    def span(self) -> int:
        """`span_bytes` in elements."""
        return self.span_bytes // self.dtype.itemsize

    @property
    def has_gaps(self) -> bool:
        return self.span != self.size


def axis_order(layout: Layout, axes: int) -> tuple[int, ...]:
    """The axes from outermost to innermost in memory."""
    if layout is Layout.NHWC:
        return (0, *range(2, axes), 1)
    if layout is Layout.CHWN:
        return (*range(1, axes), 0)
    return tuple(range(axes))


def place(
    shape: tuple[int, ...], dtype: DType, layout: Layout, gap: tuple[int, ...], offset: int
) -> Placement:
    strides = [0] * len(shape)
    step, span = 1, 1
    for axis in reversed(axis_order(layout, len(shape))):
        strides[axis] = step
        span += (shape[axis] - 1) * step
        step *= shape[axis] + gap[axis]
    itemsize = dtype.itemsize
    return Placement(shape, tuple(strides), dtype, offset * itemsize, span * itemsize, math.prod(shape))
