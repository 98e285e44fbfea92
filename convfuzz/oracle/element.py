"""One element of the result, from the definition: a second check that shares no code with the references."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from convfuzz.case import data
from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS, Array
from convfuzz.case.kinds import DataKind, DType, Fuse, Mode, Op, Role

# Terms at a time: one element of a giant's filter gradient can have billions.
_BLOCK = 2**16


@lru_cache(maxsize=16)
@np.errstate(all="ignore")
def expected_at(case: Case, index: tuple[int, ...]) -> float:
    value = _sum(np.array([_block_sum(case, index, block) for block in _blocks(case)]))
    bias = 0.0 if case.fuse is Fuse.NONE else float(_values(case, Role.BIAS, np.array([index[1]]))[0])
    if case.btype == DType.I32:
        value, bias = value + bias, 0.0
    value *= case.alpha * math.prod(_own(case.scales(role), index) for role in case.factors)
    if case.beta:
        value += case.beta * float(_values(case, case.result, _flat(case, case.result, index))[0])
    value += bias
    if case.fuse is Fuse.BIAS_RELU and value < 0:
        value = 0.0
    value = value / _own(case.scales(case.result), index) + _own(case.zero_points(case.result), index)
    limits = FORMATS[case.out].saturates
    return float(min(max(value, limits[0]), limits[1])) if limits and math.isfinite(value) else value


def _own(values: Sequence[float], index: tuple[int, ...]) -> float:
    """The scale or the zero point that holds for an element's channel."""
    return values[index[1] % len(values)]


def _sum(terms: Array) -> float:
    return math.fsum(terms[terms != 0]) if np.isfinite(np.abs(terms).sum()) else math.nan


def _blocks(case: Case) -> Iterator[tuple[range, ...]]:
    """Boxes that cover what an element sums over: channels and taps, or for wgrad the batch and outputs."""
    if case.op is Op.WGRAD:
        lengths = (case.x[0], *case.y[2:])
    else:
        lengths = (case.w[1] if case.op is Op.FWD else case.w[0] // case.groups, *case.w[2:])
    pieces = []
    for axis, length in enumerate(lengths):
        step = max(1, _BLOCK // math.prod(lengths[axis + 1 :]))
        pieces.append([range(start, min(start + step, length)) for start in range(0, length, step)])
    return itertools.product(*pieces)


def _block_sum(case: Case, index: tuple[int, ...], block: tuple[range, ...]) -> float:
    places = _term_places(case, index, block)
    shape = np.broadcast_shapes(*(np.shape(each) for role in case.factors for each in places[role]))
    first, second = (np.broadcast_to(_flat(case, role, places[role]), shape).ravel() for role in case.factors)
    zeros = [_own(case.zero_points(role), index) for role in case.factors]
    values = _values(case, case.factors[0], first) - zeros[0]
    # Long sums are mostly zeros, which add nothing unless the other factor can be infinite.
    if case.data_kind not in (DataKind.CONST, DataKind.FILE):
        kept = np.flatnonzero(values)
        values, second = values[kept], second[kept]
    return _sum(values * (_values(case, case.factors[1], second) - zeros[1]))


def _flat(case: Case, role: Role, place: Sequence[Array | int]) -> Array:
    flat: Array = np.zeros(1, np.int64)
    for length, at in zip(case.placements[role].shape, place, strict=True):
        flat = flat * length + at
    return flat


def _values(case: Case, role: Role, flat: Array) -> Array:
    return data.elements(case, role, flat).astype(np.float64)


def _term_places(case: Case, index: tuple[int, ...], block: tuple[range, ...]) -> dict[Role, list[Array]]:
    """For every term in the block, its index on each axis of x, w and y."""
    channels, filters = case.w[1], case.w[0] // case.groups
    planes, *spans = (np.arange(each.start, each.stop) for each in block)
    n: Array | int
    k: Array | int
    c: Array | int
    if case.op is Op.FWD:
        n, k, c = index[0], index[1], index[1] // filters * channels + planes
    elif case.op is Op.DGRAD:
        n, k, c = index[0], index[1] // channels * filters + planes, index[1]
    else:
        n, k, c = planes, index[0], index[0] // filters * channels + index[1]

    def along(axis: int, values: Array | int) -> Array:
        return np.reshape(values, [np.size(values) if axis == each else 1 for each in range(case.rank + 1)])

    places = {
        Role.X: [along(0, n), along(0, c)],
        Role.W: [along(0, k), along(0, c % channels)],
        Role.Y: [along(0, n), along(0, k)],
    }
    for axis, span in enumerate(spans):
        for role, positions in zip(places, _meetings(case, axis, index[axis + 2], span), strict=True):
            places[role].append(along(axis + 1, positions))
    return places


def _meetings(case: Case, axis: int, at: int, span: Array) -> tuple[Array, Array, Array]:
    """The positions in x, w and y on one axis that meet in a term, given the result's position."""
    taps, outputs, stride = case.w[axis + 2], case.y[axis + 2], case.stride[axis]
    tap = np.full(len(span), at) if case.op is Op.WGRAD else span
    shift = (taps - 1 - tap if case.mode is Mode.CONV else tap) * case.dilation[axis] - case.pad_before[axis]
    if case.op is Op.DGRAD:
        output = (at - shift) // stride
    else:
        output = span if case.op is Op.WGRAD else np.full(len(span), at)
    position = output * stride + shift
    valid = (position >= 0) & (position < case.x[axis + 2]) & (output >= 0) & (output < outputs)
    if case.op is Op.DGRAD:
        valid &= position == at
    return position[valid], tap[valid], output[valid]
