"""Fresh cases that test a region: inside it, just outside it, and anywhere that its sentence allows."""

from collections.abc import Iterator
from itertools import count
from random import Random

from convfuzz.case.axes import CHOICES, Parameters, Value, parameters, rarity
from convfuzz.case.case import Case
from convfuzz.case.keys import Rarity
from convfuzz.records.finding import Finding
from convfuzz.records.region import KNOB, SampleStatus, SizeLimit
from convfuzz.regions.conditions import Condition, bounds, meets_sentence, sampled
from convfuzz.regions.measures import factors, is_past, just_short
from convfuzz.regions.parameters import choices, fitted

_MOST_WORK = 2**26
# Draws in a row that may give no valid case before the region counts as used up.
_MOST_MISSES = 200
_ROUND = (8, 16, 32, 64)


def cases_inside(finding: Finding, seed: int) -> Iterator[Case]:
    """Fresh cases that meet every condition, with the plan. Later ones change more parameters at once."""
    return _draws(finding, Random(seed), [])


def cases_outside(finding: Finding, seed: int) -> Iterator[Case]:
    """Fresh cases that break one condition, or fall just short of the limit."""
    broken = bounds(finding)
    return _draws(finding, Random(seed), broken) if broken else iter(())


def cases_as_stated(finding: Finding, seed: int) -> Iterator[Case]:
    """Cases that a reader of `condition_sentence` might try, whichever values were sampled."""
    random, smallest = Random(seed), finding.run.pinned
    values = {name: value for name, value in parameters(smallest).items() if rarity(name) is Rarity.COMMON}
    largest = max(factors(smallest), key=factors(smallest).__getitem__)
    drawn, misses = {smallest}, 0
    while (misses := misses + 1) <= _MOST_MISSES:
        names = {*random.sample(list(values), random.randint(1, 3)), *[largest] * random.randint(0, 1)}
        case = fitted(
            smallest, {name: _other(smallest, name, values[name], random) for name in sorted(names)}
        )
        if case and case not in drawn and _is_cheap(case, smallest) and meets_sentence(finding, case):
            drawn.add(case)
            misses = 0
            yield case


def _other(case: Case, name: str, value: Value, random: Random) -> Value:
    if name in CHOICES:
        return random.choice(choices(case, name))
    step = random.choice(_ROUND)
    larger = (int(value) + random.randint(1, 3), random.randint(int(value), 3 * int(value) + 4))
    return random.choice((*larger, (int(value) // step + 1) * step))


def _is_cheap(case: Case, smallest: Case) -> bool:
    return case.work <= max(_MOST_WORK, 4 * smallest.work)


def _draws(finding: Finding, random: Random, broken: list[Condition | SizeLimit]) -> Iterator[Case]:
    smallest = finding.run.pinned
    options = {
        sweep.parameter: sampled(sweep, SampleStatus.FAILS)
        for sweep in finding.region.sweeps
        if not sweep.parameter.startswith(KNOB) and len(sampled(sweep, SampleStatus.FAILS)) > 1
    }
    misses = 0
    for drawn in count():
        names = random.sample(list(options), min(len(options), 2 + drawn // 6))
        changes: Parameters = {name: random.choice(options[name]) for name in names}
        bound = random.choice(broken) if broken else None
        if isinstance(bound, Condition):
            changes[bound.parameter] = random.choice(bound.passing)
        case = fitted(smallest, changes)
        if case and isinstance(bound, SizeLimit):
            case = just_short(bound, case, random.choice(list(factors(case))))
        past_limit = case and (broken or not finding.region.limit or is_past(finding.region.limit, case))
        if case and past_limit and _is_cheap(case, smallest):
            misses = 0
            yield case.replace(seed=random.randrange(1000))
        elif (misses := misses + 1) > _MOST_MISSES:
            return
