"""The values in a case's tensors: a pure function of the seed, the tensor and the element's index.

Stored faults depend on every bit of this, and golden hashes in the tests freeze it. `oracle/kernels.cu`
and the exported reproducers compute the same values from a `Recipe`.
"""

import math
import statistics
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.case.formats import FP8_SUMS, Array, numpy_type, rounded
from convfuzz.case.kinds import FP8, DataKind, DType, Op, Role

GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_MASK = 2**64 - 1
DENSE = 2**32
# Elements made at a time, so that the many steps in between stay in the cache.
_BLOCK = 2**13

# `ints` holds ±1 and ±2, never 0 unless it is thinned out: a small case can't hide behind zeros.
INTS_PEAK = 2
# Under small scales it holds larger numbers, but not so large that two products with a byte outgrow 16 bits.
_INTS_PEAKS = (INTS_PEAK, 4, 8, 16, 32, 64)
# A term should move the result by more than the rounding that it is allowed.
_LEAST_MEAN_TERM = 2
# A channel whose scale is this far above the others' doesn't decide the size of the bias.
_OUTLYING_SCALE = 8
# Enough terms for partial sums to outgrow the storage type, and few enough that f16 doesn't overflow.
WIDE_TERMS = 16
# `wide` leaves this many bits of the compute type for the sum of its terms and for alpha.
_WIDE_HEADROOM = 7
# `normal` sums 12 uniform numbers, which needs no function whose last bit differs between machines.
NORMAL_PEAK = 6.0


class Source(IntEnum):
    INTEGER = 0
    """A random sign times a whole number from 1 to `Recipe.value`."""
    UNIFORM = 1
    NORMAL = 2
    CONSTANT = 3
    GIVEN = 4
    NATURAL = 5
    """INTEGER without its sign, for u8."""


class Recipe(NamedTuple):
    """All that decides one tensor's values, but for `unit` and `zero_points`."""

    source: Source
    key: int
    keep: int
    """An element is non-zero if 32 random bits are below this."""
    value: float


def mix(z: int) -> int:
    """The output function of SplitMix64."""
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


def mix_array(z: Array) -> Array:
    mixed: Array = z ^ (z >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


_ROLE_NUMBERS = {Role.X: 1, Role.W: 2, Role.Y: 3, Role.BIAS: 4}
_WHOLE = (DataKind.INTS, DataKind.WIDE)
_SOURCES = {DataKind.UNIFORM: Source.UNIFORM, DataKind.NORMAL: Source.NORMAL, DataKind.FILE: Source.GIVEN}


def recipe(case: Case, role: Role) -> Recipe:
    kind = case.data_kind
    key = mix((mix(case.seed) + _ROLE_NUMBERS[role] * GOLDEN_GAMMA) & _MASK)
    keep = int(density(case) * DENSE) if role in case.factors else DENSE
    unsigned = case.placements[role].dtype is DType.U8 and not any(zero_points(case, role))
    whole = Source.NATURAL if unsigned else Source.INTEGER
    if kind is DataKind.INTS:
        peak = _ints_peak(case) if role in case.inputs else INTS_PEAK
        return Recipe(whole, key, keep, peak**2 // 2 if role is Role.BIAS else peak)
    if kind is DataKind.WIDE:
        bits = min(case.placements[role].dtype.precision.bits, case.compute.precision.bits - _WIDE_HEADROOM)
        return Recipe(whole, key, keep, 2**bits if role is case.factors[case.seed % 2] else 1)
    if kind is DataKind.CONST:
        return Recipe(Source.CONSTANT, key, keep, float(case.data.partition(":")[2]))
    return Recipe(_SOURCES[kind], key, keep, 0.0)


def density(case: Case) -> float:
    """The share of non-zero values in each factor. Integer data is thinned until its sums stay exact."""
    if case.density is not None:
        return case.density
    if case.data_kind is DataKind.WIDE:
        terms: float = WIDE_TERMS
    elif case.data_kind is DataKind.INTS:
        terms = 2 ** _exact_bits(case) / 2 / _mean_term(case, _ints_peak(case))
    else:
        return 1.0
    return min(1.0, math.sqrt(max(terms, 1.0) / case.terms))


def zero_points(case: Case, role: Role) -> tuple[int, ...]:
    """What a tensor's generated values lie around. A factor's lie around its zero points."""
    return case.zero_points(role) if role in case.factors and case.data_kind in _WHOLE else (0,)


def unit(case: Case, role: Role) -> float:
    """What a tensor's generated values are multiples of. A float bias is about as large as a scaled term."""
    if not (role is Role.BIAS and case.is_quantized and case.data_kind in _WHOLE) or case.btype == DType.I32:
        return 1.0
    of_w = min(max(case.wscale), _OUTLYING_SCALE * statistics.median(case.wscale))
    return math.ldexp(1.0, math.ceil(math.log2(case.scales(case.factors[0])[0] * of_w)))


def at_elements(case: Case, values: tuple[int, ...], flat: Array) -> Array | int:
    """For these elements of w, the values of the result's channels that they add to."""
    if len(values) == 1:
        return values[0]
    channel = flat // math.prod(case.w[1:])
    if case.op is Op.DGRAD:
        group = channel // (case.w[0] // case.groups)
        channel = group * case.w[1] + flat // math.prod(case.w[2:]) % case.w[1]
    found: Array = np.array(values)[channel % len(values)]
    return found


def _ints_peak(case: Case) -> int:
    enough = (peak for peak in _INTS_PEAKS if _mean_term(case, peak) >= _LEAST_MEAN_TERM)
    return next(enough, _INTS_PEAKS[-1])


def _mean_term(case: Case, peak: int) -> float:
    """What a product of two numbers from 1 to `peak` adds to the result."""
    gain = max(abs(case.alpha), 1.0)
    if case.is_quantized and case.out.integer:
        gain = abs(statistics.median(case.epilogue.gains)) or 1.0
    return ((peak + 1) / 2) ** 2 * gain


def _exact_bits(case: Case) -> int:
    """The bits of the narrowest format in which any plan may keep a sum."""
    if case.dtype in FP8:
        partial = FP8_SUMS
    else:
        partial = (case.compute if case.dtype.integer else case.dtype).precision
    return min(partial.bits, case.compute.precision.bits, case.out.precision.bits)


def tensor(case: Case, role: Role) -> Array:
    """One tensor in its dtype, in N, C, spatial order. For the result tensor, its old contents."""
    placement = case.placements[role]
    if case.data_kind is DataKind.FILE:
        return tensors.given(case, role)
    return elements(case, role, np.arange(placement.size)).reshape(placement.shape)


def elements(case: Case, role: Role, flat: Array) -> Array:
    """The elements of `tensor` at these flat indices, without making the others."""
    if case.data_kind is DataKind.FILE:
        return tensors.given(case, role).ravel()[flat]
    made, dtype = recipe(case, role), case.placements[role].dtype
    found = np.zeros(len(flat), numpy_type(dtype))
    zeros, step = zero_points(case, role), unit(case, role)
    is_moved = any(zeros) or step != 1
    if is_moved:
        found[...] = at_elements(case, zeros, flat)
    for start in range(0, len(flat), _BLOCK):
        counter = (flat[start : start + _BLOCK] + 1).astype(np.uint64)
        first = mix_array(counter * np.uint64(GOLDEN_GAMMA) + np.uint64(made.key))
        kept = np.flatnonzero(first < np.uint64(made.keep * DENSE)) if made.keep < DENSE else slice(None)
        values, block = _dense_values(made, first[kept]), found[start : start + _BLOCK]
        block[kept] = rounded(values * step + block[kept] if is_moved else values, dtype)
    return found


def centred(case: Case, role: Role, stored: Array) -> Array:
    """A whole factor as float64, less its zero points."""
    values, zeros = stored.astype(np.float64), case.zero_points(role)
    if any(zeros):
        values -= at_elements(case, zeros, np.arange(values.size).reshape(values.shape))
    return values


def _dense_values(made: Recipe, first: Array) -> Array:
    if made.source is Source.CONSTANT:
        return np.full(first.shape, made.value)
    bits = mix_array(first)
    if made.source in (Source.INTEGER, Source.NATURAL):
        signed = bits.view(np.int64)
        sizes: Array = (signed & (int(made.value) - 1)) + 1.0
        return sizes if made.source is Source.NATURAL else np.copysign(sizes, signed)
    if made.source is Source.UNIFORM:
        return (bits >> np.uint64(11)).astype(np.float64) * 2.0**-52 - 1.0
    total = np.zeros(first.shape)
    for _ in range(3):
        total += bits.view(np.uint16).reshape(-1, 4).sum(axis=1)
        bits = mix_array(bits)
    return (total + 6.0) / 65536.0 - NORMAL_PEAK
