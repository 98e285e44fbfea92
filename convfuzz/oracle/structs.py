"""Packs and unpacks the structs of `kernels.cu`."""

import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convfuzz.case import data
from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType, Role
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import beyond_chance
from convfuzz.oracle.profile import profile
from convfuzz.oracle.tiling import AXES, View, summation_of, tiling_of, view_of
from convfuzz.records.plan import Traits
from convfuzz.records.run import PICTURE_ROWS, Evidence, Mismatch, is_conclusive

_TENSOR = struct.Struct("<Q35qQQddQ")
_SUMMATION = struct.Struct("<52q")
_PROBLEM = struct.Struct("<dd4qdqdd3Q")
_LIMITS = struct.Struct("<20dq")
TALLY = struct.Struct(f"<17Q4d{10 + PICTURE_ROWS}Q")
_TALLY_START = struct.Struct("<7Q")
ADDRESS = struct.Struct("<Q")
SLOT_BYTES = ADDRESS.size + _LIMITS.size
DAMAGE = struct.Struct("<3Q")
GUARD_BYTES, SUMS_BYTES = 24, 16

_ONES, _INDEX_ONES = 2**64 - 1, 2**32 - 1
_DTYPES = {dtype: n for n, dtype in enumerate(DType)}
_ORDERED_ZERO = 2**63


class Problem(NamedTuple):
    packed: bytes
    reference: str
    """The kernel that makes its sums."""
    splits: int
    """The threads that share each sum."""


def pack_problem(
    case: Case,
    addresses: Mapping[Role, int],
    given: Mapping[Role, int],
    squares: int,
    filter_strides: Sequence[int] | None,
) -> Problem:
    """`given` holds the device addresses of a user's own values, as float64."""
    known, roles = profile(case), (*case.factors, Role.BIAS, case.result)
    views = [view_of(case, role, filter_strides if role is Role.W else None) for role in roles]
    parts = [
        _TENSOR.pack(
            addresses.get(role, 0),
            *_layout(case, role, view),
            *(*data.recipe(case, role), peak, given.get(role, 0)),
        )
        for role, view, peak in zip(roles, views, (known.a.peak, known.b.peak, 1.0, 1.0), strict=True)
    ]
    summation, out = summation_of(case, *views[:2]), FORMATS[case.out]
    most_columns = tiling_of(case, case.result).columns.most
    terms = (number for axis in summation.terms for number in axis)
    tail = _PROBLEM.pack(
        *(*_epilogue(case), known.finite),
        *(known.idle, known.resolution, out.saturates is not None, *(out.saturates or (0, 0))),
        *(out.poison, out.signalling, squares),
    )
    parts += (_SUMMATION.pack(*summation[:-1], summation.splits, most_columns, *terms), tail)
    narrow = most_columns == 1
    return Problem(b"".join(parts), "reference_narrow" if narrow else "reference_square", summation.splits)


def _epilogue(case: Case) -> tuple[float, float, bool, bool]:
    """The kernels' alpha and beta, and whether they add a bias and apply ReLU."""
    if case.is_quantized:
        raise ValueError(f"The reference on the GPU knows no scales or zero points, so it can't judge {case}")
    epilogue, addends = case.epilogue, case.epilogue.addends
    (alpha,), (beta,) = epilogue.gains, addends.get(case.result, (0.0,))
    return alpha, beta, Role.BIAS in addends, epilogue.rectifies


def _layout(case: Case, role: Role, view: View) -> list[int]:
    """A tensor's fields from `size` to `has_gaps`."""
    placement, tiling = case.placements[role], tiling_of(case, role)
    fields = [placement.size, *view.shape, *view.strides, *sorted(range(AXES), key=view.strides.__getitem__)]
    fields += (tiling.tiles, *tiling.extents)
    for side in (tiling.rows, tiling.columns):
        flat_stride = math.prod(view.shape[side.axis + 1 :])
        fields += (*side, side.span * flat_stride, side.span * view.strides[side.axis])
    return [*fields, _DTYPES[placement.dtype], placement.has_gaps]


@lru_cache(maxsize=64)
def pack_limits(case: Case, traits: Traits) -> bytes:
    strict, loose, nonfinite = limits(case, traits)
    return _LIMITS.pack(*strict, *loose, nonfinite)


def plainly_passes(buffer: bytes, offset: int) -> bool:
    """Whether the tally there shows an exact result and a conclusive check."""
    wrong, touched, sharp, nonfinite, unbounded, lowest, highest = _TALLY_START.unpack_from(buffer, offset)
    exact = not (wrong or nonfinite or unbounded) and highest == lowest ^ _ONES == _ORDERED_ZERO
    return exact and is_conclusive(sharp, touched)


def unpack_evidence(buffer: bytes, offset: int, shape: Sequence[int]) -> Evidence:
    words = TALLY.unpack_from(buffer, offset)
    wrong, touched, sharp, nonfinite, unbounded, lowest, highest = words[:7]
    unwritten, alike, unexplained, leaked, swallowed, finite, result_hash = words[7:14]
    max_bound, max_ratio, first, error_sum, got, expected, bound = words[14:21]
    box = [(low ^ _INDEX_ONES, high) for low, high in zip(words[21:26], words[26:31], strict=True) if wrong]
    index = tuple(map(int, np.unravel_index(first ^ _ONES, shape))) if wrong else ()
    return Evidence(
        shape=tuple(shape),
        wrong=wrong,
        unwritten=unwritten + beyond_chance(alike, wrong),
        unexplained=unexplained,
        touched=touched,
        sharp=sharp,
        leaked=leaked,
        nonfinite=nonfinite,
        swallowed=swallowed,
        unbounded=unbounded,
        min_error=_double(lowest ^ _ONES) if finite else 0.0,
        max_error=_double(highest),
        mean_error=error_sum / finite if finite else 0.0,
        max_bound=_double(max_bound),
        max_ratio=_double(max_ratio),
        result_hash=f"{result_hash:016x}",
        first=Mismatch(index, got, expected, bound) if wrong else None,
        box=(*box[:2], *box[7 - len(shape) :]),
        picture=words[31 : 31 + min(math.prod(shape[:-1]), PICTURE_ROWS)] if wrong else (),
    )


def _double(key: int) -> float:
    if not key:
        return 0.0
    bits = key ^ _ORDERED_ZERO if key >= _ORDERED_ZERO else key ^ _ONES
    return float(struct.unpack("<d", ADDRESS.pack(bits))[0])
