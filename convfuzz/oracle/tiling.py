"""How the threads of `kernels.cu` share a tensor, and the sums of the reference.

A thread takes a *tile*: a few rows by a few columns of a tensor, which lie far apart. So it works out a place
once for many elements, while its neighbours' elements lie next to its own in memory. In a result, a tile's
rows share the values of one factor and its columns those of the other, so each load serves several terms.

Tensors here have N, C and three spatial axes. A case of lower rank has leading spatial axes of length 1.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import Mode, Op, Role

AXES = 5
# The most rows and columns of a result's tile. With one filter to a group, there are no columns to share.
SQUARE, NARROW = (4, 4), (8, 1)
_INPUT_ROWS = 16
# The reference splits each sum until about this many threads have work, but no finer than this.
_THREADS, _SHORTEST_SPLIT = 2**14, 32
# A reference of this many multiplications gets enough threads to fill a large GPU.
_LARGE_WORK, _LARGE_THREADS = 2**28, 2**18


class View(NamedTuple):
    shape: Shape
    strides: Shape


class Side(NamedTuple):
    """The rows or the columns of a tensor's tiles."""

    axis: int
    length: int
    """Of the part of the axis that a tile stays within: all of it, or one group."""
    span: int
    """From one of a tile's elements to the next."""

    @property
    def most(self) -> int:
        return -(-self.length // self.span)


class Tiling(NamedTuple):
    extents: Shape
    """The tiles along each axis."""
    rows: Side
    columns: Side

    @property
    def tiles(self) -> int:
        return math.prod(self.extents)

    @property
    def tile_size(self) -> int:
        return self.rows.most * self.columns.most


class TermAxis(NamedTuple):
    """One axis along which a sum's terms lie. The second factor has term `t` at `t`. For the element at `i`,
    the first has it at `(i * per_index + t * per_term + start) / divisor`, if that is whole and within it."""

    length: int
    a_stride: int
    b_stride: int
    a_length: int
    per_index: int = 0
    per_term: int = 1
    start: int = 0
    divisor: int = 1
    row_shift: int = 0
    """How far that place moves from one row of a tile to the next."""
    splits: int = 1
    """So many threads take turns along this axis."""
    split_unit: int = 1
    """What a thread's split is divided by to give its turn."""


class Summation(NamedTuple):
    """Any of the three passes as one kind of sum. Steps are in elements of the two factors, a and b."""

    a_per_group: int
    a_per_outer: int
    """Along whichever of N and C doesn't hold the result's columns."""
    a_per_row: int
    b_per_group: int
    b_per_column: int
    splits_first: bool
    """Whether neighbouring threads share a sum, since its terms are neighbours in memory."""
    terms: tuple[TermAxis, ...]
    """The channels or the batch, and then the spatial axes."""

    @property
    def splits(self) -> int:
        return math.prod(axis.splits for axis in self.terms)


def view_of(case: Case, role: Role, strides: Sequence[int] | None = None) -> View:
    placement, missing = case.placements[role], AXES - len(case.x)
    shape, strides = placement.shape, strides or placement.strides
    return View((*shape[:2], *[1] * missing, *shape[2:]), (*strides[:2], *[0] * missing, *strides[2:]))


@lru_cache(maxsize=64)
def tiling_of(case: Case, role: Role) -> Tiling:
    shape = view_of(case, role).shape
    if role is not case.result:
        axis = max(range(AXES), key=shape.__getitem__)
        other = (axis + 1) % AXES
        return _tiling(shape, _side(axis, shape[axis], _INPUT_ROWS), _side(other, shape[other], 1))
    across = 0 if case.op is Op.WGRAD else 1
    in_group = shape[across] // case.groups
    rows, columns = SQUARE if in_group > 1 else NARROW
    down = max((axis for axis in range(AXES) if axis != across), key=shape.__getitem__)
    # Elements of a dgrad have the same taps only if they lie whole strides apart.
    unit = _spatial(case.stride, 1)[down - 2] if case.op is Op.DGRAD and down >= 2 else 1
    return _tiling(shape, _side(down, shape[down], rows, unit), _side(across, in_group, columns))


def summation_of(case: Case, a: View, b: View) -> Summation:
    """`a` and `b` are the case's factors, as they lie in memory."""
    tiling = tiling_of(case, case.result)
    rows = tiling.rows
    # The axes of a and b that a sum runs along, the axis of a that the result shares, and that of b.
    (a_summed, b_summed), a_outer, b_across = {
        Op.FWD: ((1, 1), 0, 0),
        Op.DGRAD: ((1, 0), 0, 1),
        Op.WGRAD: ((0, 0), 1, 1),
    }[case.op]
    planes = b.shape[b_summed] // (case.groups if case.op is Op.DGRAD else 1)
    terms = [TermAxis(planes, a.strides[a_summed], b.strides[b_summed], planes)]
    terms += [_spatial_terms(case, axis, a, b, rows) for axis in range(2, AXES)]
    along_rows = sum(axis.row_shift * axis.a_stride for axis in terms)
    b_grouped = 1 if case.op is Op.WGRAD else 0

    # Reading the larger factor takes the time, so threads that share a sum follow its memory.
    is_a = math.prod(a.shape) >= math.prod(b.shape)
    strides = [axis.a_stride if is_a else axis.b_stride for axis in terms]
    order = sorted((at for at, axis in enumerate(terms) if axis.length > 1), key=strides.__getitem__)
    threads = _LARGE_THREADS if case.work >= _LARGE_WORK else _THREADS
    wanted = min(threads // tiling.tiles, math.prod(axis.length for axis in terms) // _SHORTEST_SPLIT)
    return Summation(
        a_per_group=a.shape[1] // case.groups * a.strides[1],
        a_per_outer=a.strides[a_outer],
        a_per_row=along_rows if rows.axis >= 2 else rows.span * a.strides[a_outer],
        b_per_group=b.shape[b_grouped] // case.groups * b.strides[b_grouped],
        b_per_column=b.strides[b_across],
        splits_first=bool(order) and strides[order[0]] == 1,
        terms=_split(terms, order, wanted),
    )


def _side(axis: int, length: int, most: int, unit: int = 1) -> Side:
    return Side(axis, length, min(-(-length // (most * unit)) * unit, length))


def _tiling(shape: Shape, rows: Side, columns: Side) -> Tiling:
    extents = list(shape)
    for side in (rows, columns):
        extents[side.axis] = shape[side.axis] // side.length * side.span
    return Tiling(tuple(extents), rows, columns)


def _spatial(values: Shape, plain: int) -> Shape:
    return (*[plain] * (AXES - 2 - len(values)), *values)


def _spatial_terms(case: Case, axis: int, a: View, b: View, rows: Side) -> TermAxis:
    stride, dilation, taps = (
        _spatial(each, 1)[axis - 2] for each in (case.stride, case.dilation, case.w[2:])
    )
    # Output p and tap t meet at p * stride + t * per_tap + first_tap in x.
    per_tap, first_tap = dilation, -_spatial(case.pad_before, 0)[axis - 2]
    if case.mode is Mode.CONV:
        per_tap, first_tap = -dilation, first_tap + (taps - 1) * dilation
    per_index, per_term, start, divisor = {
        Op.FWD: (stride, per_tap, first_tap, 1),
        Op.DGRAD: (1, -per_tap, -first_tap, stride),
        Op.WGRAD: (per_tap, stride, first_tap, 1),
    }[case.op]
    row_shift = rows.span * per_index // divisor if rows.axis == axis and rows.most > 1 else 0
    lying = (b.shape[axis], a.strides[axis], b.strides[axis], a.shape[axis])
    return TermAxis(*lying, per_index, per_term, start, divisor, row_shift)


def _split(terms: list[TermAxis], order: list[int], wanted: int) -> tuple[TermAxis, ...]:
    """Shares each sum evenly among up to `wanted` threads, along the axes in that order."""
    split, unit = list(terms), 1
    for at in order:
        length = terms[at].length
        turns = -(-length // max(wanted // unit, 1))
        split[at] = terms[at]._replace(splits=-(-length // turns), split_unit=unit)
        unit *= split[at].splits
    return tuple(split)
