"""Shrinks a failing case. It knows only a predicate.

Smaller values are tried from the bottom up, so that most tries pass: a try that crashes costs a restart.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, pairwise, permutations

from convfuzz.case.axes import (
    AXES,
    CHOICES,
    GAPS,
    PER_AXIS,
    Parameters,
    family,
    parameters,
    plain,
    rarity,
    varied,
)
from convfuzz.case.case import Case
from convfuzz.case.confining import confined
from convfuzz.case.limits import Limit, is_padded, values_of
from convfuzz.regions.measures import Size, crossings, powers_between
from convfuzz.regions.parameters import AMOUNTS, choices, complexity, fitted, is_affordable, unusual

StillFails = Callable[[Case], Case | None]
"""The case if it still fails, maybe with another seed or plan; else None."""

Move = Callable[[Case, int], Case | None]

# With another value of one of these the plan is seldom there at all, so each is tried alone.
_CHOOSE_THE_PLAN = ("rank", "dtype", "out", "wtype", "compute", "layout", "fuse")
# Up to here each value of a ladder is tried. Above it, the exponent is bisected.
_LAST_RUNG = 66
# Bisecting this many values takes no more tries than guessing does.
_FEW = 16
# A giant's limit is mostly a power of two of a tensor's size, and no more than this many below it.
_GIANT_POWERS = 3
_STEPS = (4096, 512, 64, 32, 16, 8, 4, 3, 2)


def minimize(case: Case, still_fails: StillFails) -> Case:
    shrinker = _Shrinker(case, still_fails)
    while True:
        before = shrinker.best
        shrinker.sweep()
        if shrinker.best == before and not shrinker.rearrange():
            return shrinker.best


def build_up(case: Case, still_fails: StillFails) -> Case:
    """`case` with only the parameters that its failure needs, in about one failing try for each of those.

    The parameters come back one after another to the plainest case, and the one with which it fails is
    needed. Taking them away instead, as `minimize` does, fails once for each step of the way.
    """
    shrinker, needed = _Shrinker(case, still_fails), list[str]()
    rest = sorted(unusual(case), key=lambda name: -rarity(name))
    while rest:
        others = [name for name in unusual(shrinker.best) if name not in needed]
        dropped = ([name for name in others if name not in rest[:count]] for count in range(len(rest)))
        tries = (_made_plain(shrinker.best, names) for names in dropped)
        rest = rest[: next((count for count, each in enumerate(tries) if shrinker.attempt(each)), len(rest))]
        needed += [rest.pop()] if rest else []
    return shrinker.best


def _made_plain(case: Case, names: list[str]) -> Case | None:
    return fitted(case, {name: plain(case, name) for name in names}, stretch=True)


def ladder(low: int, high: int) -> list[int]:
    """Values from `low` to below `high` at which behaviour tends to change."""
    powers = [2**exponent for exponent in range(high.bit_length())]
    values = {low, low + 1, 3, 7, *powers, *(power + 1 for power in powers)}
    return sorted(value for value in values if low <= value < high)


class _Shrinker:
    def __init__(self, case: Case, still_fails: StillFails) -> None:
        self.best = case
        self._still_fails = still_fails
        self._needed: dict[Size, int] = {}
        """For a giant: the powers of two that its tensors were seen to have to reach."""

    def attempt(self, candidate: Case | None) -> bool:
        if candidate is None or complexity(candidate) >= complexity(self.best) - 1e-9:
            return False
        if self._is_too_small(candidate) or not is_affordable(candidate, self.best):
            return False
        failing = self._still_fails(candidate)
        self.best = failing or self.best
        return failing is not None

    def _is_too_small(self, candidate: Case) -> bool:
        """Whether it is dear to try, and falls short of the size that the failure needs."""
        short = [size(candidate) < power for size, power in self._needed.items()]
        return candidate.is_heavy and bool(short) and all(short)

    def sweep(self) -> None:
        # The input's length goes last: it has to hold the filter.
        families = dict.fromkeys(family(name) for name in unusual(self.best) if name not in _CHOOSE_THE_PLAN)
        self._make_plain(sorted(families, key=lambda name: (-rarity(name), name in AMOUNTS, name == "size")))
        self._simplify_settings()
        for axis in AXES[-self.best.rank : -1] + AXES[-1]:
            if axis in AXES[-self.best.rank :]:
                self.attempt(_without_axis(self.best, axis))
        counts = [name for name in unusual(self.best) if name not in CHOICES and name != "rank"]
        for name in sorted(counts, key=lambda name: family(name) == "size"):
            self._lower(name, _alone(name))

    def rearrange(self) -> bool:
        """Moves that change several parameters at once, for when none can change alone."""
        before = self.best
        for candidate in _rearrangements(before):
            if self.attempt(candidate):
                return True
        for name, move in () if before.is_heavy else _joint_moves(before):
            self._lower(name, move)
        return self.best != before

    def _make_plain(self, families: list[str]) -> None:
        """Makes all of these plain at once, or else each half of them in the same way."""
        names = [name for name in unusual(self.best) if family(name) in families]
        if names and not self.attempt(_made_plain(self.best, names)) and len(families) > 1:
            self._make_plain(families[: len(families) // 2])
            self._make_plain(families[len(families) // 2 :])

    def _simplify_settings(self) -> None:
        self.attempt(self.best.replace(density=None))
        for name in unusual(self.best):
            if name in CHOICES:
                for value in dict.fromkeys((plain(self.best, name), *choices(self.best, name))):
                    if self.attempt(varied(self.best, {name: value})):
                        break

    def _lower(self, name: str, move: Move) -> None:
        start = self.best
        if name not in unusual(start):
            return
        value = int(parameters(start)[name])
        sign, high = (-1 if value < 0 else 1), abs(value)
        passed = int(plain(start, name)) - 1

        def make(count: int) -> Case | None:
            return move(start, sign * count)

        def narrow(count: int) -> None:
            nonlocal passed, high
            if passed < count < high:
                passed, high = (passed, count) if self.attempt(make(count)) else (count, high)

        def narrow_around(guesses: Iterable[int]) -> None:
            for guess in guesses:
                narrow(guess)
                narrow(high - 1 if high == guess else passed)

        # A giant fails for its size, so if one less passes, every other try would take long and pass too.
        if giant := start.is_heavy:
            narrow(high - 1)
            for _ in range(_GIANT_POWERS):
                narrow_around(crossings(make, passed, high))
        for rung in ladder(passed + 1, min(high, _LAST_RUNG)) if not giant else ():
            narrow(rung)
        while high > 4 * (passed + 1):
            narrow(max(passed + 1, math.isqrt((passed + 1) * high)))
        # Limits lie at a power of two, of this count or of a tensor's size.
        if high - passed > _FEW:
            narrow_around([*crossings(make, passed, high), *ladder(passed + 1, high)])
        while high - passed > 1:
            narrow((passed + high) // 2)
        if giant and _FEW < high < abs(value) and (short := make(passed)):
            self._needed = powers_between(short, self.best) or self._needed
        # A fault that needs a remainder survives only steps of its modulus.
        for step in () if giant else _STEPS:
            while high > step and self.attempt(make(high - step)):
                high -= step


def _alone(name: str) -> Move:
    return lambda case, value: fitted(case, {name: value})


def _joint_moves(case: Case) -> Iterator[tuple[str, Move]]:
    values = {name: value for name, value in unusual(case).items() if name not in CHOICES and name != "rank"}
    for first, second in combinations(values, 2):
        alike = family(first) == family(second) or {first, second} == {"channels", "filters"}
        if alike and values[first] == values[second]:
            yield first, _together(first, second)
    for name in values:
        if family(name) in ("filter", "stride", "dilation", "pad"):
            yield name, _keeping_output(name, "size")
        if family(name) in ("filter", "dilation") and case.pad_before != case.pad_after:
            yield name, _keeping_style(name)
        if family(name) in ("filter", "dilation", "size"):
            yield name, _keeping_output(name, "pad")


def _together(first: str, second: str) -> Move:
    return lambda case, value: fitted(case, {first: value, second: value})


def _keeping_output(name: str, by: str) -> Move:
    """Changes `name`, and the size or the padding of its axis so that y stays as long."""
    axis = name.partition(".")[2]

    def move(case: Case, value: int) -> Case | None:
        values = {**parameters(case), name: value}
        size, taps, stride, dilation, pad, skew = (int(values[f"{each}.{axis}"]) for each in PER_AXIS)
        outputs = case.y[AXES.index(axis) - len(AXES)]
        spare = size + 2 * pad + skew - ((outputs - 1) * stride + (taps - 1) * dilation + 1)
        other = max(1, size - spare) if by == "size" else max(0, pad - spare // 2)
        return varied(case, {name: value, f"{by}.{axis}": other})

    return move


def _keeping_style(name: str) -> Move:
    """Changes `name`, and the padding so that it stays causal or `same`."""

    def move(case: Case, value: int) -> Case | None:
        styles = [style for style in ("causal", "same") if is_padded(values_of(case), style)]
        return confined(case, {"pad": Limit.of("pad", styles[:1])}, {name: value}) if styles else None

    return move


def _rearrangements(case: Case) -> Iterator[Case | None]:
    values, axes = parameters(case), AXES[-case.rank :]
    for first, second in () if case.is_heavy else combinations(axes, 2):
        yield varied(case, _swapped(values, first, second))
    for axis in axes:  # With padding at one end only, neither number can fall alone.
        yield fitted(case, {f"pad.{axis}": 0, f"skew.{axis}": 0})
    # A fault that needs only so many elements or terms ends up with them all in one place.
    amounts = ["batch", "channels", "filters", "groups", *(f"size.{axis}" for axis in axes)]
    for source, sink in permutations(amounts, 2):
        # Groups multiply the channels and the filters, so a limit on either can be reached through them.
        takes_it = family(sink) == "size" or (source == "groups" and sink in ("channels", "filters"))
        if values[source] != 1 and (values[sink] != 1 or takes_it):
            yield varied(case, {source: 1, sink: int(values[source]) * int(values[sink])})


def _swapped(values: Parameters, first: str, second: str) -> Parameters:
    pairs = ((first, second), (second, first))
    return {f"{name}.{to}": values[f"{name}.{source}"] for name in (*PER_AXIS, *GAPS) for to, source in pairs}


def _without_axis(case: Case, axis: str) -> Case | None:
    """The axes in front of it move up by one."""
    values, front = parameters(case), AXES[-case.rank : AXES.index(axis) + 1]
    changes: Parameters = {"rank": case.rank - 1}
    for source, to in pairwise(front):
        changes |= {f"{name}.{to}": values[f"{name}.{source}"] for name in (*PER_AXIS, *GAPS)}
    return varied(case, changes)
