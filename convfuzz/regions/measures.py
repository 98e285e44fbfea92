"""Products of a case's sizes, on which libraries have limits that no single parameter shows."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection
from functools import partial

from convfuzz.case.axes import family, parameters
from convfuzz.case.case import Case
from convfuzz.case.kinds import Role
from convfuzz.case.matrices import matrix_sizes
from convfuzz.records.region import SizeLimit
from convfuzz.regions.parameters import AMOUNTS, fitted
from convfuzz.regions.rules import Rule, tile_rule

Size = Callable[[Case], int]

# Below this, a number is easier to read than its power of two.
_LEAST_POWER = 20
# From here on, a limit next to a power of two is the largest value of some field.
_LEAST_ROUND = 256


def _elements(role: Role, case: Case) -> int:
    return case.placements[role].size


def _bytes(role: Role, case: Case) -> int:
    return _elements(role, case) * case.placements[role].dtype.itemsize


def _bytes_spanned(role: Role, case: Case) -> int:
    return case.placements[role].span_bytes


def _elements_spanned(role: Role, case: Case) -> int:
    return _bytes_spanned(role, case) // case.placements[role].dtype.itemsize


_OF_A_TENSOR = {
    "elements of {}": _elements,
    "bytes of {}": _bytes,
    "elements that {} spans": _elements_spanned,
    "bytes that {} spans": _bytes_spanned,
}
MATRIX_MEASURES: dict[str, Size] = {
    "terms in a sum": lambda case: matrix_sizes(case).terms,
    "rows of the matrix product": lambda case: matrix_sizes(case).rows,
    "columns of the matrix product": lambda case: matrix_sizes(case).columns,
}
"""The sizes that kernels cut into tiles."""
MEASURES: dict[str, Size] = {
    **{
        name.format(role): partial(measure, role)
        for name, measure in _OF_A_TENSOR.items()
        for role in (Role.Y, Role.X, Role.W)
    },
    "elements of one image of y": lambda case: math.prod(case.y[1:]),
    "elements of one image of x": lambda case: math.prod(case.x[1:]),
    "elements of x or y": lambda case: max(math.prod(case.x), math.prod(case.y)),
    "elements of one image of x or y": lambda case: max(math.prod(case.x[1:]), math.prod(case.y[1:])),
    "batch × groups": lambda case: case.x[0] * case.groups,
    "batch × channels": lambda case: case.x[0] * case.x[1],
    "batch × filters": lambda case: case.x[0] * case.w[0],
    "batch × output size": lambda case: case.x[0] * math.prod(case.y[2:]),
    "batch × input size": lambda case: case.x[0] * math.prod(case.x[2:]),
    "channels in all groups": lambda case: case.x[1],
    "filters in all groups": lambda case: case.w[0],
    "channels per group × filter size": lambda case: math.prod(case.w[1:]),
    **MATRIX_MEASURES,
}
"""Where several fit the samples equally well, the first is taken."""
_TENSOR_SIZES: list[Size] = [
    partial(size, role) for size in (_elements, _elements_spanned) for role in (Role.Y, Role.X)
]
_TENSOR_SIZES += [partial(_elements, Role.W)]


def is_past(limit: SizeLimit, case: Case) -> bool:
    """Whether `limit_words` are true of a case."""
    value = MEASURES[limit.measure](case)
    return rule_of(limit).admits(value) if limit.spared else value >= least_failing(limit)


def may_fail(limit: SizeLimit, case: Case) -> bool:
    """As `is_past`. But samples place scattered failures only roughly, so for those it leaves room."""
    return 2 * MEASURES[limit.measure](case) > limit.fails if is_scattered(limit) else is_past(limit, case)


def rule_of(limit: SizeLimit) -> Rule:
    """For a limit with remainders."""
    return tile_rule(limit.failing, limit.spared)


def is_scattered(limit: SizeLimit | None) -> bool:
    """Whether few of the values past a limit fail, and by no rule."""
    if limit is None or not limit.spared or not (rule := rule_of(limit)).is_erratic:
        return False
    return len(limit.failing) < sum(map(rule.admits, limit.spared))


def below(limit: SizeLimit, case: Case) -> Case | None:
    """`case` with the sizes that count halved, the largest first, until it is well short of the limit."""
    measure = MEASURES[limit.measure]
    while 2 * measure(case) > least_failing(limit):
        sizes = sorted(factors(case).items(), key=lambda item: -item[1])
        halved = (fitted(case, {name: value // 2}, stretch=True) for name, value in sizes if value > 1)
        smaller = next((each for each in halved if each and measure(each) < measure(case)), None)
        if smaller is None:
            return None
        case = smaller
    return case


def reaching(limit: SizeLimit, case: Case, factor: str, value: int) -> int:
    """The least count of one of `case`'s factors at which the limit's measure is at least `value`."""

    def reaches(count: int) -> bool:
        changed = fitted(case, {factor: count})
        return changed is not None and MEASURES[limit.measure](changed) >= value

    return 1 + bisect_left(range(1, max(value, factors(case)[factor]) + 1), True, key=reaches)


def just_short(limit: SizeLimit, case: Case, factor: str) -> Case | None:
    """`case` with as much of one factor as leaves it short of the limit, if any count does."""
    count = reaching(limit, case, factor, least_failing(limit)) - 1
    return fitted(case, {factor: count}) if count else None


def in_one_factor(limit: SizeLimit, case: Case) -> tuple[Case, str] | None:
    """`case` with all the measure's factors at 1 but the largest, and its name. Its steps are the finest."""
    measure, sizes = MEASURES[limit.measure], factors(case)
    ones = {name: fitted(case, {name: 1}, stretch=True) for name in sizes}
    counting = [name for name, each in ones.items() if each and measure(each) < measure(case)]
    if not counting:
        return None
    largest = max(counting, key=sizes.__getitem__)
    rest = fitted(case, {name: 1 for name in counting if name != largest}, stretch=True)
    return (rest, largest) if rest else None


def factors(case: Case) -> dict[str, int]:
    """The parameters of which measures are products."""
    kept = (*AMOUNTS, "groups")
    return {name: int(value) for name, value in parameters(case).items() if family(name) in kept}


def fitting_limit(failing: Collection[Case], passing: Collection[Case], halved: Case) -> SizeLimit | None:
    """The limit that no failing case is short of, and that accounts for the most passing ones.

    It must account for `halved`, the smallest failing case with half of its largest size, which passes.
    """
    best: tuple[int, SizeLimit] | None = None
    for name, measure in MEASURES.items():
        least = min(map(measure, failing))
        short = [value for value in map(measure, (*passing, halved)) if value < least]
        if measure(halved) < least and (best is None or len(short) > best[0]):
            best = len(short), SizeLimit(name, max(short), least)
    return best[1] if best else None


def crossings(make: Callable[[int], Case | None], low: int, high: int) -> list[int]:
    """The least counts in (low, high] at which a tensor's size reaches or passes a power of two."""
    found: set[int] = set()
    for measure in _TENSOR_SIZES:
        if (largest := make(high)) is None:
            break

        def size(count: int, measure: Size = measure) -> int:
            return measure(case) if (case := make(count)) else 0

        power = 1 << (measure(largest).bit_length() - 1)
        counts = range(low, high + 1)
        for place in (bisect_left(counts, power, key=size), bisect_right(counts, power, key=size)):
            found.update(counts[place : place + 1] if place else ())
    return sorted(found)


def powers_between(smaller: Case, larger: Case) -> dict[Size, int]:
    """The sizes of tensors that reach or pass a power of two from one case to the other, with that power."""
    powers = {size: 1 << (size(larger).bit_length() - 1) for size in _TENSOR_SIZES}
    return {
        size: power
        for size, power in powers.items()
        if size(smaller) <= power <= size(larger) != size(smaller)
    }


def least_failing(limit: SizeLimit) -> int:
    """Where the limit lies: at a power of two if the samples leave room for one, else where they fail."""
    power = 1 << (limit.fails.bit_length() - 1)
    return power + 1 if limit.passes <= power < limit.fails and not limit.spared else limit.fails


def limit_words(limit: SizeLimit, *, hedged: bool = True) -> str:
    """Such as "y has more than 2^31 elements" or "terms in a sum ≥ 130 and no multiple of 32"."""
    least = least_failing(limit)
    if limit.spared:
        rule = rule_of(limit)
        words = " and ".join(filter(None, (f"{limit.measure} ≥ {least:,}", rule.remainders)))
        return words + " (some such values)" * (hedged and rule.is_erratic)
    unit, _, rest = limit.measure.partition(" ")
    if unit not in ("elements", "bytes"):
        is_round = 1 in (least.bit_count(), (least - 1).bit_count()) and least >= _LEAST_ROUND
        return f"{limit.measure} > {_number(least - 1)}" if is_round else f"{limit.measure} ≥ {least:,}"
    subject = f"{rest[3:]} has" if rest.startswith("of ") else rest.removeprefix("that ")
    if (least - 1).bit_count() == 1:
        return f"{subject} more than {_number(least - 1)} {unit}"
    return f"{subject} at least {_number(least)} {unit}"


def untried_words(limit: SizeLimit) -> str:
    """What the samples leave open about where a limit lies; empty if nothing."""
    if limit.fails - limit.passes <= 1 or limit.spared:
        return ""
    return f"{limit.passes:,} passes and {limit.fails:,} fails, with nothing tried between"


def _number(value: int) -> str:
    exponent = value.bit_length() - 1
    return f"2^{exponent}" if value.bit_count() == 1 and exponent >= _LEAST_POWER else f"{value:,}"
