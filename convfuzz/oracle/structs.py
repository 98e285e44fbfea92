"""Packs and unpacks the structs of `kernels.cu`."""

import math
import struct
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from convfuzz.case import data
from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType, Fuse, Mode, Op, Role
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import beyond_chance
from convfuzz.oracle.profile import profile
from convfuzz.records.plan import Traits
from convfuzz.records.run import PICTURE_ROWS, Evidence, Mismatch, is_conclusive

_TENSOR = struct.Struct("<Q19qQQddQ")
_PROBLEM = struct.Struct("<16qdd4qdqdd3Q")
_LIMITS = struct.Struct("<20dq")
TALLY = struct.Struct(f"<17Q4d{10 + PICTURE_ROWS}Q")
_TALLY_START = struct.Struct("<7Q")
ADDRESS = struct.Struct("<Q")
PROBLEM_BYTES = 4 * _TENSOR.size + _PROBLEM.size
SLOT_BYTES = ADDRESS.size + _LIMITS.size
DAMAGE = struct.Struct("<3Q")
GUARD_BYTES, SUMS_BYTES = 24, 16

_ONES, _INDEX_ONES = 2**64 - 1, 2**32 - 1
_DTYPES = {dtype: n for n, dtype in enumerate(DType)}
_ROLES = {role: n for n, role in enumerate((Role.X, Role.W, Role.Y, Role.BIAS))}
_OPS = {op: n for n, op in enumerate((Op.FWD, Op.DGRAD, Op.WGRAD))}
_ORDERED_ZERO = 2**63


def pack_problem(
    case: Case,
    addresses: Mapping[Role, int],
    given: Mapping[Role, int],
    squares: int,
    filter_strides: Sequence[int] | None,
) -> bytes:
    """`given` holds the device addresses of a user's own values, as float64."""
    known, missing = profile(case), 3 - case.rank
    peaks = dict(zip(case.factors, (known.a.peak, known.b.peak), strict=True))
    parts = []
    for role in _ROLES:
        placement = case.placements[role]
        strides = filter_strides if role is Role.W and filter_strides else placement.strides
        shape = (*placement.shape[:2], *[1] * missing, *placement.shape[2:])
        strides = (*strides[:2], *[0] * missing, *strides[2:])
        parts.append(
            _TENSOR.pack(
                *(addresses.get(role, 0), placement.size, *shape, *strides),
                *sorted(range(len(shape)), key=strides.__getitem__),
                *(_DTYPES[placement.dtype], placement.has_gaps),
                *(*data.recipe(case, role), peaks.get(role, 1.0), given.get(role, 0)),
            )
        )
    inputs = [_ROLES[role] for role in (*case.factors, Role.BIAS)]
    out = FORMATS[case.out]
    tail = _PROBLEM.pack(
        *(_OPS[case.op], *inputs, _ROLES[case.result], case.groups, case.mode is Mode.CONV),
        *(*[1] * missing, *case.stride, *[1] * missing, *case.dilation, *[0] * missing, *case.pad_before),
        *(case.alpha, case.beta, case.fuse is not Fuse.NONE, case.fuse is Fuse.BIAS_RELU, known.finite),
        *(known.idle, known.resolution, out.saturates is not None, *(out.saturates or (0, 0))),
        *(out.poison, out.signalling, squares),
    )
    return b"".join(parts) + tail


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
