"""How far a case is from the plainest one, and how to change it so that it stays a convolution."""

import math

from convfuzz.case.axes import AXES, CHOICES, PER_AXIS, Parameters, Value, family, parameters, plain, varied
from convfuzz.case.case import Case
from convfuzz.case.kinds import DType

# Of two cases that are otherwise alike, the one whose size lies in the last axis is the plainer.
_TIE_BREAKS = {"w": 1.0, "h": 1.01, "d": 1.02}
_TIE_BREAK = 1.03
_SETTING_COST = 4.0
AMOUNTS = ("batch", "channels", "filters", "size", "filter")
"""The counts that stand in the shapes. Every other one puts one more key in the line."""
_KEY_COST = 1.0
LARGE = 1024
"""From here on a size is a limit of the library's, and no longer just what makes a fault show."""
# A try may cost this many times the work of the case that it varies, or the floor if that is more.
_WORK_GROWTH, _WORK_FLOOR = 8, 2**24


def unusual(case: Case) -> Parameters:
    """The parameters that aren't plain."""
    return {name: value for name, value in parameters(case).items() if value != plain(case, name)}


def choices(case: Case, name: str) -> tuple[Value, ...]:
    """A setting's values from the plainest on. Rare number formats count only beside one of their kind."""
    if name != "dtype":
        return CHOICES[name]
    ours = (case.dtype.itemsize, case.dtype.integer)
    kin = (str(each) for each in DType if (each.itemsize, each.integer) == ours)
    return tuple(dict.fromkeys((*CHOICES[name], *kin)))


def is_affordable(neighbour: Case, case: Case) -> bool:
    """Whether a neighbour of `case` is cheap enough to try. One with less stride can be far larger."""
    return neighbour.work <= max(_WORK_GROWTH * case.work, _WORK_FLOOR)


def complexity(case: Case) -> float:
    """What the minimizer lowers."""
    total = 0.0 if case.density is None else _SETTING_COST
    for name, value in unusual(case).items():
        if name in CHOICES:
            usual = choices(case, name)
            total += _SETTING_COST + 0.1 * (usual.index(value) if value in usual else len(usual))
        elif name == "rank":
            total += _SETTING_COST * (int(value) - 1)
        else:
            steps = abs(int(value) - int(plain(case, name)))
            total += 0.0 if family(name) in AMOUNTS else _KEY_COST
            total += math.log2(1 + steps) * _TIE_BREAKS.get(name.partition(".")[2], _TIE_BREAK)
    return total


def fitted(case: Case, changes: Parameters, *, stretch: bool = False) -> Case | None:
    """Like `varied`, but lengthens the input wherever the filter would no longer fit.

    A length that `changes` sets is kept, unless `stretch`.
    """
    values = {**parameters(case), **changes}
    longer: Parameters = {}
    for axis in AXES:
        size, taps, _, dilation, pad, skew = (
            int(values.get(f"{name}.{axis}", PER_AXIS[name])) for name in PER_AXIS
        )
        least = (taps - 1) * dilation + 1 - 2 * pad - skew
        if size < least and (stretch or f"size.{axis}" not in changes):
            longer[f"size.{axis}"] = least
    return varied(case, {**changes, **longer})
