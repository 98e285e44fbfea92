"""The data: each value is a function of its index in N, C, spatial order."""

from typing import Any, NamedTuple

import numpy as np

Array = Any
INTEGER, NATURAL, UNIFORM, NORMAL, CONSTANT, GIVEN, POISON = range(7)


class Format(NamedTuple):
    size: int
    exponent_bits: int  # 0 for an integer.
    fraction_bits: int
    has_infinity: bool
    least: float  # Results saturate at these two.
    most: float
    poison: int  # What a result holds before the call, unless beta needs old values.
    signalling: bool  # Whether that is a signalling NaN, which no arithmetic gives.


class Source(NamedTuple):
    kind: int
    key: int = 0
    keep: int = 2**32  # An element is non-zero if 32 random bits are below this.
    value: float = 0.0  # The constant, or the largest integer.
    given: Array = None
    unit: float = 1.0  # Each value is multiplied by this, and then added to its zero point.
    zero: tuple[int, ...] = (0,)  # One, or one for each channel of the result in turn.
    spans: tuple[int, int, int] = (1, 1, 1)  # The elements of a group and of a channel; channels in a group.


def in_turn(values: Any, channel: Array) -> Array:
    return np.asarray(values)[channel % len(values)] if len(values) > 1 else values[0]


def mix(z: Array) -> Array:  # SplitMix64
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31


def generate(source: Source, form: Format, i: Array) -> Array:
    """The bits of the elements with these indices."""
    if source.kind == POISON:
        return np.full(i.shape, form.poison, f"u{form.size}")
    first = mix((i + 1).astype("u8") * np.uint64(0x9E3779B97F4A7C15) + np.uint64(source.key))
    bits = mix(first)
    if source.kind in (INTEGER, NATURAL):
        values = np.where((bits >> 63 != 0) & (source.kind == INTEGER), -1.0, 1.0) * (
            bits % int(source.value) + 1
        )
    elif source.kind == UNIFORM:
        values = (bits >> 11) * 2.0**-52 - 1
    elif source.kind == NORMAL:
        words = bits, mix(bits), mix(mix(bits))
        values = (6 + sum(word >> shift & 0xFFFF for word in words for shift in (0, 16, 32, 48))) / 65536 - 6
    else:
        values = source.given[i] if source.kind == GIVEN else np.full(i.shape, source.value)
    values = np.where(first >> 32 < source.keep, values, 0.0) * source.unit
    if any(source.zero):
        group, channel, channels = source.spans
        values += in_turn(source.zero, i // group * channels + i // channel % channels)
    return encode(values, form)


def limits(form: Format) -> tuple[int, int, int]:
    """A float's least normal exponent, its first code that isn't finite, and its sign bit."""
    sign = 1 << 8 * form.size - 1
    return 2 - (1 << form.exponent_bits - 1), sign - (1 << form.fraction_bits * form.has_infinity), sign


def encode(values: Array, form: Format) -> Array:
    """Rounds to nearest even. Floats of under 32 bits go through f32."""
    unsigned, fraction = f"u{form.size}", form.fraction_bits
    if not form.exponent_bits:
        return np.clip(np.rint(values), form.least, form.most).astype("i8").astype(unsigned)
    if form.size >= 4:
        return values.astype(f"f{form.size}").view(unsigned)
    (least, top, sign), size = limits(form), np.fmin(abs(values).astype("f4").astype("f8"), 2.0**200)
    exponent = np.frexp(np.maximum(size, 2.0**least))[1] - 1
    bits = np.minimum(((exponent - least) << fraction) + np.rint(np.ldexp(size, fraction - exponent)), top)
    bits = np.where(np.isnan(values), top | 1 << fraction - 1, bits)
    return (bits + np.signbit(values) * sign).astype(unsigned)


def decode(bits: Array, form: Format) -> Array:
    if not form.exponent_bits:
        return bits.view(f"{'i' if form.least else 'u'}{form.size}").astype("f8")
    if form.size >= 4:
        return bits.view(f"f{form.size}").astype("f8")
    (least, top, sign), fraction = limits(form), form.fraction_bits
    code = bits.astype("i4") % sign
    binade = np.maximum((code >> fraction) - 1, 0)
    size = np.ldexp((code - (binade << fraction)).astype("f8"), binade + least - fraction)
    size = np.where(code < top, size, np.where((code == top) & form.has_infinity, np.inf, np.nan))
    return np.where(bits >= sign, -size, size)
