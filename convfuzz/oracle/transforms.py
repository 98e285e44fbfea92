"""How far FFT and Winograd algorithms can magnify a rounding. docs/internals/bounds.md derives both."""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op

# Percival (2003) bounds an FFT convolution's error by (6 + 3·√5)·u per radix-2 level, times ‖a‖·‖b‖.
# That is under 6.5 in units of eps = 2u.
_ROUNDINGS_PER_FFT_LEVEL = 6.5
# Tiled FFTs pad small axes up to one tile.
_SMALLEST_FFT = 32

# The interpolation points in the order that makes errors grow slowest; infinity is the last point.
_POINTS = tuple(
    Fraction(point)
    for point in ("0 1 -1 2 -2 1/2 -1/2 3 -3 1/3 -1/3 4 -4 1/4 -1/4 3/2 -3/2".split())  # noqa: SIM905
)
# Outputs per tile in the largest variants in use: F(6, 3) on CPUs and F(9, 5) in cuDNN.
_OUTPUTS_PER_TILE = {1: 1, 2: 6, 3: 6, 4: 6, 5: 9}


class Gain(NamedTuple):
    """Sizes in units of the product of the two factors' peaks."""

    size: float
    """What one relative rounding at every place of one stage can add to an element of the result."""
    roundings: float
    """How many such stages round in the compute type, the sum over channels included."""
    reach: float
    """No intermediate value is larger."""


def summed_planes(case: Case) -> int:
    """How many pairs of planes add up to one plane of the result."""
    return {Op.FWD: case.w[1], Op.DGRAD: case.w[0] // case.groups, Op.WGRAD: case.x[0]}[case.op]


def fft_gain(case: Case) -> Gain:
    first, second = (math.prod(case.placements[role].shape[2:]) for role in case.factors)
    padded = [sum(axis) for axis in zip(case.x[2:], case.pad_before, case.pad_after, strict=True)]
    levels = sum(math.ceil(math.log2(max(2 * size, _SMALLEST_FFT))) for size in padded)
    planes = summed_planes(case)
    # Tiles overlap, which can count a value twice on each axis; and two real planes share a complex one.
    size = 2 ** (case.rank / 2 + 1) * planes * math.sqrt(first * second)
    reach = planes * first * second * 2.0**levels
    return Gain(size, _ROUNDINGS_PER_FFT_LEVEL * levels + planes, reach)


def winograd_gain(case: Case) -> Gain:
    growth, roundings, tiles = 1.0, 0, 1
    for taps, outputs in zip(case.w[2:], case.y[2:], strict=True):
        per_tile = _OUTPUTS_PER_TILE.get(taps)
        if per_tile is None:
            return Gain(math.inf, 1.0, math.inf)
        # The filter gradient swaps the parts of the filter and the output.
        growth *= toom_cook_growth(*((taps, per_tile) if case.op is Op.WGRAD else (per_tile, taps)))
        roundings += 3 * (per_tile + taps - 1)
        tiles *= -(-outputs // per_tile) if case.op is Op.WGRAD else 1
    summed = summed_planes(case) * tiles
    return Gain(growth * summed, roundings + summed, growth * summed)


@cache
def toom_cook_growth(outputs: int, taps: int) -> float:
    """max over i of Σ_j |Aᵀ_ij|·‖G_j‖₁·‖Bᵀ_j‖₁ for F(outputs, taps): the algorithm run on absolute values."""
    points = _POINTS[: outputs + taps - 2]
    rows = [Fraction(0)] * outputs
    for point in points:
        others = [other for other in points if other != point]
        filter_row = sum(abs(point) ** power for power in range(taps))
        weight = filter_row * _coefficient_sum(others) / math.prod(abs(point - other) for other in others)
        rows = [row + abs(point) ** power * weight for power, row in enumerate(rows)]
    rows[-1] += _coefficient_sum(list(points))
    return float(max(rows))


def _coefficient_sum(roots: list[Fraction]) -> Fraction:
    """Σ|coefficient| of the polynomial with these roots."""
    coefficients = [Fraction(1)]
    for root in roots:
        shifted = zip([*coefficients, Fraction(0)], [Fraction(0), *coefficients], strict=True)
        coefficients = [high - root * low for high, low in shifted]
    return sum(map(abs, coefficients), Fraction(0))
