"""Worst-case error bounds, as coefficients for one case and one kind of plan.

docs/internals/bounds.md derives them.

For an element with `scaled` = |gain|·Σ|terms|, `added` = the sizes of all that the epilogue adds, and
`total` = their sum:

    0                                                                   if total <= exact_below, else
    E + output·(|gain·convolution| + added + E), where
    E = (0 if total <= sums_exact_below else summation·total) + operands·scaled
        + norm_weight·min(norm, norm_cap) + absolute

`norm` is ‖a‖·‖b‖ of the two factors, each divided by its peak. `compare.py` and `kernels.cu` apply this.
"""

import math
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS, FP8_SUMS, TF32, Precision
from convfuzz.case.kinds import FP8, DataKind, DType, Role
from convfuzz.oracle.profile import Profile, bias_quantum, profile, quantum_of
from convfuzz.oracle.transforms import fft_gain, winograd_gain
from convfuzz.records.plan import Algorithm, Traits

# Besides one for each term: the product, alpha's conversion and use, beta's, and the bias.
_EXTRA_ROUNDINGS = 6
# The conversion and use of three scales, the reciprocal of the last, and the result's zero point.
_QUANTIZING_ROUNDINGS = 8
# Stands for "any value", and stays finite when multiplied by 0.
_UNBOUNDED = 1e30
# An FFT or Winograd plan may round both transformed factors, and their summed product, to its narrow type.
_NARROW_STAGES = 3
# fp8 products that tensor cores add up in `FP8_SUMS` before the sum moves on to the compute type.
_FP8_RUN = 128
_F16, _BF16, _F64 = DType.F16.precision, DType.BF16.precision, DType.F64.precision


class Tolerance(NamedTuple):
    exact_below: float
    sums_exact_below: float
    summation: float
    operands: float
    norm_weight: float
    norm_cap: float
    absolute: float
    output: float
    sum_largest: float
    """From this size of `total` on, a partial sum may overflow, and any result stands."""
    output_largest: float
    """Likewise for the size of the result's parts."""


class Nonfinite(IntEnum):
    """What an infinity or a NaN in the data may do to the result."""

    KEPT = 0
    """The elements that it reaches are not finite."""
    LOCAL = 1
    """They may hold anything, and the others are still judged."""
    ANYWHERE = 2


class Limits(NamedTuple):
    strict: Tolerance
    """What the plan's own claims allow."""
    loose: Tolerance
    """What 16-bit arithmetic would allow. It only tells `imprecise` from `wrong`."""
    nonfinite: Nonfinite


class Arithmetic(NamedTuple):
    """The formats that a plan may round to."""

    operands: Precision
    sums: Precision
    output: Precision


@lru_cache(maxsize=256)
def limits(case: Case, traits: Traits) -> Limits:
    claimed = arithmetic(case, traits)
    strict = _tolerance(case, traits.algorithm, claimed)
    if traits.rounds_bias and _bias_lies_between_units(case):
        absolute = strict.absolute + case.epilogue.gain
        strict = strict._replace(exact_below=-1.0, sums_exact_below=-1.0, absolute=absolute)
    sixteen = _F16.narrowed(_BF16)
    # Small integers survive 16-bit arithmetic unless a scale spoils them, so no lost precision excuses them.
    if (case.data_kind is DataKind.INTS and _scales_fit(case, sixteen)) or case.dtype.integer:
        return Limits(strict, strict, _nonfinite(case, traits))
    loose = _tolerance(case, traits.algorithm, Arithmetic(*(each.narrowed(sixteen) for each in claimed)))
    return Limits(strict, loose, _nonfinite(case, traits))


def _bias_lies_between_units(case: Case) -> bool:
    """Whether a float bias may be no whole multiple of what a 1 in the integer sum stands for."""
    if not case.dtype.integer or Role.BIAS not in case.inputs or case.btype == DType.I32:
        return False
    quantum = bias_quantum(case) * quantum_of(case.epilogue.addends[Role.BIAS][0])
    return any(abs(gain) != quantum_of(gain) or abs(gain) > quantum for gain in case.epilogue.gains)


def keeps_nan(case: Case, traits: Traits) -> bool:
    """Whether the result must not be finite where the data makes the reference an infinity or a NaN."""
    return _nonfinite(case, traits) is Nonfinite.KEPT


def _nonfinite(case: Case, traits: Traits) -> Nonfinite:
    # ReLU may turn a NaN into 0, and with alpha=0 a plan need not look at the factors.
    if case.epilogue.rectifies or case.epilogue.gain == 0:
        return Nonfinite.ANYWHERE
    if traits.keeps_nan and not FORMATS[case.out].saturates:
        return Nonfinite.KEPT
    return Nonfinite.LOCAL if traits.algorithm is Algorithm.DIRECT else Nonfinite.ANYWHERE


def on_integers(case: Case) -> Case:
    """The same shape with values that survive 16-bit arithmetic: no lost precision excuses an error."""
    alpha = 1.0 if case.alpha == 1 else -1.0
    return case.replace(data="ints", density=None, alpha=alpha, beta=float(case.beta != 0))


def arithmetic(case: Case, traits: Traits) -> Arithmetic:
    compute = case.compute.precision
    output = compute if case.out.integer else case.out.precision.narrowed(compute)
    if case.dtype.integer:
        return Arithmetic(compute, compute, output)
    operands = case.dtype.precision.narrowed(compute)
    if case.dtype is DType.F32 and case.tf32:
        if traits.tf32:
            operands = operands.narrowed(TF32)
        if traits.down_converts:
            operands, output = operands.narrowed(_F16), output.narrowed(_F16)
    if not traits.reduced_sums:
        return Arithmetic(operands, compute, output)
    # Nothing keeps sums in fp8 itself.
    partial = FP8_SUMS if case.dtype in FP8 else case.dtype.precision
    return Arithmetic(operands, partial.narrowed(compute if case.out in FP8 else output), output)


def allowed(case: Case, traits: Traits) -> bool:
    """Whether a plan with these traits may run the case at all."""
    return case.tf32 or case.dtype is not DType.F32 or not (traits.tf32 or traits.down_converts)


def gamma(roundings: float, eps: float) -> float:
    """(1 + eps)**roundings − 1: the relative error of a value that is rounded so many times."""
    exponent = roundings * math.log1p(eps)
    return math.expm1(exponent) if exponent < math.log(_UNBOUNDED) else _UNBOUNDED


def _tolerance(case: Case, algorithm: Algorithm, formats: Arithmetic) -> Tolerance:
    data = profile(case)
    direct = _direct(case, data, formats)
    if algorithm is Algorithm.DIRECT:
        return direct
    if algorithm is Algorithm.FFT:
        # Spectra are kept in the compute type, unless the plan narrows f32 inputs for tensor cores.
        gain = fft_gain(case)
        narrow = formats.operands if formats.operands != case.dtype.precision else formats.sums
        overlap = 2 ** (case.rank / 2)
    else:
        gain, narrow, overlap = winograd_gain(case), formats.operands, 1.0
    narrow = narrow.narrowed(formats.sums)
    relative = gamma(gain.roundings, formats.sums.eps) + gamma(_NARROW_STAGES, narrow.eps)
    peaks = data.a.peak * data.b.peak
    scale = case.epilogue.gain
    size, reach = min(gain.size, _UNBOUNDED), min(gain.reach, _UNBOUNDED)
    underflow = scale * size * gain.roundings * narrow.tiny * (1 + data.a.peak + data.b.peak)
    overflows = reach * max(peaks, data.a.peak, data.b.peak) * max(scale, 1.0) >= narrow.largest
    transform = direct._replace(
        exact_below=-1.0,
        sums_exact_below=-1.0,
        absolute=direct.absolute + underflow,
        sum_largest=0.0 if overflows else direct.sum_largest,
    )
    weight = relative * peaks * scale
    if algorithm is Algorithm.FFT:
        return transform._replace(norm_weight=weight * overlap, norm_cap=size / overlap)
    return transform._replace(absolute=transform.absolute + weight * size)


def _direct(case: Case, data: Profile, formats: Arithmetic) -> Tolerance:
    operands, sums, output = formats
    epilogue, terms = case.epilogue, case.terms
    scale, roundings = epilogue.gain, terms + _EXTRA_ROUNDINGS + _QUANTIZING_ROUNDINGS * case.is_quantized
    saturates = FORMATS[case.out].saturates is not None
    kept = all(_holds(operands, each.peak, each.quantum) for each in (data.a, data.b))
    converted = operands != case.dtype.precision and not kept
    # Scales and addends are applied before anything is rounded to fp8.
    rounds_once = not epilogue.steps or case.out in FP8
    # The reference rounds too, in f64.
    summation = sum(gamma(roundings, each.eps) for each in (sums, _F64))
    narrowest = sums
    if case.dtype in FP8 and sums.bits > FP8_SUMS.bits:
        summation += gamma(min(terms, _FP8_RUN) + _EXTRA_ROUNDINGS, FP8_SUMS.eps) * (1 + summation)
        narrowest = sums.narrowed(FP8_SUMS)
    lost = _lost_near_zero(case, operands, kept) * (data.a.peak + data.b.peak)
    underflow = roundings * (lost + sums.tiny) + 3 * output.tiny
    overflows = max(data.a.peak, data.b.peak) > operands.largest
    # With alpha=0 the sum drops out of `total`, yet 0 times an overflowed one is NaN.
    overflows |= scale == 0 and 2 * terms * data.a.peak * data.b.peak >= min(sums.largest, output.largest)
    exact = (
        kept
        and not overflows
        and _scales_fit(case, sums.narrowed(_F64 if sums == _F64 else DType.F32.precision))
    )
    # An unscaled sum overflows first where a gain is below 1.
    # Real layers' scales make tiny gains, so there it is worth asking whether a sum can overflow at all.
    headroom = min(*map(abs, epilogue.gains), 1.0) or 1.0
    if case.is_quantized and 2 * terms * data.a.peak * data.b.peak < sums.largest:
        headroom = 1.0
    return Tolerance(
        exact_below=_exact_below(data, narrowest.narrowed(output), headroom)
        if exact and not _rounds(case)
        else -1.0,
        sums_exact_below=_exact_below(data, narrowest, headroom) if exact else -1.0,
        summation=summation,
        operands=gamma(2, operands.eps) if converted else 0.0,
        norm_weight=0.0,
        norm_cap=0.0,
        absolute=underflow * max(*map(abs, epilogue.multipliers), 1.0) + (1.0 if case.out.integer else 0.0),
        # The convolution may be rounded before it is scaled, after, and with the addends.
        output=gamma(1 if rounds_once else 3, output.eps),
        sum_largest=0.0 if overflows else sums.largest * headroom,
        output_largest=math.inf if saturates else output.largest * headroom,
    )


def _lost_near_zero(case: Case, operands: Precision, kept: bool) -> float:
    """The most that a term loses, per unit of its other factor, because one factor is subnormal."""
    if case.dtype in FP8:
        # Tensor cores align the other terms to such a product as if the factor were the smallest normal.
        return operands.tiny / operands.eps * FP8_SUMS.eps
    # f16 factors keep their subnormals; all others may be flushed, or lost in a conversion.
    return 0.0 if case.dtype is DType.F16 or kept else operands.tiny


def _rounds(case: Case) -> bool:
    """Whether an integer result can fall between two integers."""
    return case.out.integer and profile(case).quantum < 1


def _holds(form: Precision, peak: float, quantum: float) -> bool:
    """Whether every multiple of `quantum` up to `peak` is exact in this format."""
    return quantum >= form.tiny and peak <= min(quantum * 2.0**form.bits, form.largest)


def _scales_fit(case: Case, form: Precision) -> bool:
    """A library combines the tensors' scales in any order, which is exact only for powers of two."""
    of_tensors = (case.xscale, *case.wscale, case.yscale)
    return all(scale == quantum_of(scale) for scale in of_tensors) and all(
        _significand_fits(scale, form) for scale in case.epilogue.multipliers
    )


def _significand_fits(value: float, form: Precision) -> bool:
    significand, _ = math.frexp(value)
    return value == 0 or (
        (significand * 2**form.bits).is_integer() and form.tiny <= abs(value) <= form.largest
    )


def _exact_below(data: Profile, form: Precision, headroom: float) -> float:
    if min(data.quantum, data.a.quantum * data.b.quantum) < form.tiny:
        return -1.0
    return min(data.quantum * 2.0**form.bits, form.largest * headroom)
