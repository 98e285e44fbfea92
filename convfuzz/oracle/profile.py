"""What the error bounds need to know about a case's data, found without generating it."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convfuzz.case import data, tensors
from convfuzz.case.case import Case
from convfuzz.case.data import Source
from convfuzz.case.formats import Array, rounded
from convfuzz.case.kinds import DataKind, Role


class Spread(NamedTuple):
    peak: float
    """No finite value is larger in size."""
    quantum: float
    """Every value is a multiple of this power of two; 0 if none is known."""
    finite: bool = True


class Profile(NamedTuple):
    a: Spread
    """Of the first factor, less its zero point."""
    b: Spread
    quantum: float
    """Every scaled term and addend, and so every partial sum, is a multiple of this; 0 if none is known."""
    finite: bool
    idle: bool
    """Whether the convolution adds nothing, whatever the data: alpha is 0, or no window meets x."""
    resolution: float
    """An error of this size is a whole lost or stray term; 0 if terms can be of any size."""
    added: float
    """The most that the epilogue adds to an element."""


def quantum_of(value: float) -> float:
    """The largest power of two that divides `value`. Zero is a multiple of anything."""
    if value == 0:
        return math.inf
    numerator, denominator = value.as_integer_ratio()
    return (numerator & -numerator) / denominator


@lru_cache(maxsize=32)
def profile(case: Case) -> Profile:
    a, b = (_spread(case, role) for role in case.factors)
    epilogue = case.epilogue
    gains = [gain or 1.0 for gain in epilogue.gains]
    addends = [(_spread(case, role), weights) for role, weights in epilogue.addends.items()]
    # A library may apply alpha before it sums or after.
    quanta = [a.quantum * b.quantum * min(map(quantum_of, gains)), quantum_of(epilogue.shift)]
    quanta += [spread.quantum * min(map(quantum_of, weights)) for spread, weights in addends]
    finite = a.finite and b.finite and all(spread.finite for spread, _ in addends)
    idle = epilogue.gain == 0 or not all(_meets_input(case, axis) for axis in range(case.rank))
    resolution = (a.peak * b.peak if idle else a.quantum * b.quantum) * min(map(abs, gains))
    added = abs(epilogue.shift) + sum(spread.peak * max(map(abs, weights)) for spread, weights in addends)
    return Profile(a, b, min(quanta) if finite else 0.0, finite, idle, resolution, added)


def stored_peak(case: Case, role: Role) -> float:
    """No integer in a factor's memory is larger in size."""
    if case.data_kind is DataKind.FILE:
        return _measured(tensors.given(case, role).astype(np.float64)).peak
    peak = abs(data.recipe(case, role).value) + max(map(abs, data.zero_points(case, role)))
    return min(peak, 2.0 ** case.placements[role].dtype.precision.bits)


def bias_quantum(case: Case) -> float:
    return _spread(case, Role.BIAS).quantum


def _meets_input(case: Case, axis: int) -> bool:
    """Whether any tap of any window lies within x on this axis."""
    start, size = case.pad_before[axis], case.x[axis + 2]
    (few, step), (many, other_step) = sorted(
        [(case.w[axis + 2], case.dilation[axis]), (case.y[axis + 2], case.stride[axis])]
    )
    # From each place that one of the two reaches, the other takes the fewest steps that leave the padding.
    places = range(0, min(few * step, start + size), step)
    steps = ((place, max(0, -((place - start) // other_step))) for place in reversed(places))
    return any(count < many and place + count * other_step < start + size for place, count in steps)


def _spread(case: Case, role: Role) -> Spread:
    recipe = data.recipe(case, role)
    if recipe.source in (Source.INTEGER, Source.NATURAL):
        return Spread(recipe.value * data.unit(case, role), data.unit(case, role))
    if case.is_quantized and role in case.factors:
        # Constant data that is thinned out holds 0 too.
        if recipe.source is Source.CONSTANT:
            return _measured(np.subtract.outer((recipe.value, 0.0), case.zero_points(role)))
        return _measured(data.centred(case, role, tensors.given(case, role)))
    if recipe.source is Source.CONSTANT:
        value = float(rounded(np.array([recipe.value]), case.placements[role].dtype)[0])
        if not math.isfinite(value):
            return Spread(1.0, 0.0, finite=False)
        return Spread(abs(value) or 1.0, quantum_of(value or 1.0))
    if recipe.source is Source.GIVEN:
        return _measured(tensors.given(case, role).astype(np.float64))
    return Spread(1.0 if recipe.source is Source.UNIFORM else data.NORMAL_PEAK, 0.0)


def _measured(values: Array) -> Spread:
    finite = values[np.isfinite(values)]
    whole = bool(np.all(finite == np.rint(finite)))
    return Spread(float(np.abs(finite).max(initial=0.0)) or 1.0, float(whole), finite.size == values.size)
