"""A fault's region: conditions that its samples support, in words, and fresh cases that meet them."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import count
from random import Random
from typing import Any, NamedTuple

from convfuzz.case.axes import CHOICES, PER_AXIS, Parameters, Value, family, parameters, plain
from convfuzz.case.case import Case, number_text
from convfuzz.records.finding import Finding
from convfuzz.records.plan import plan_of
from convfuzz.records.region import KNOB, SampleStatus, SizeLimit, Sweep
from convfuzz.regions.measures import MEASURES, factors, is_past, just_short, limit_words, untried_words
from convfuzz.regions.parameters import fitted

_NAMES = {"channels": "channels per group", "filters": "filters per group", "rank": "spatial axes"}
_AXIS_NAMES = {"size": "input size", "filter": "filter size", "skew": "extra padding after"}
_AXIS_WORDS = {"w": "the last axis", "h": "the second-last axis", "d": "the first of three axes"}
MODULI = (2, 3, 4, 8, 16, 32)
_DIVISORS = (*MODULI, 64, 128)
_MOST_WORK = 2**26
# Draws in a row that may give no valid case before the region counts as used up.
_MOST_MISSES = 200


class Condition(NamedTuple):
    """One parameter's sampled values, of which some fail and some pass."""

    parameter: str
    failing: tuple[Value, ...]
    passing: tuple[Value, ...]

    @property
    def is_count(self) -> bool:
        return self.parameter not in CHOICES and not self.parameter.startswith(KNOB)

    @property
    def words(self) -> str:
        name, axis = parameter_words(self.parameter)
        return f"{name} {self.rule.words}{axis}"

    @property
    def rule(self) -> "_Rule":
        return _rule(self.failing, self.passing) if self.is_count else _one_of(self.failing)

    def admits(self, value: Value) -> bool:
        """Whether `words` is true of a value."""
        return self.rule.admits(value)


class _Rule(NamedTuple):
    words: str
    admits: Callable[[Any], bool]
    divisor: int = 0
    """If the rule is that the multiples of a number pass: the least number that fits the samples."""


def _one_of(values: tuple[Value, ...], but: str = "") -> _Rule:
    return _Rule(f"= {' or '.join(map(value_text, values))}{but}", values.__contains__)


@lru_cache(maxsize=4096)
def _rule(failing: tuple[int, ...], passing: tuple[int, ...]) -> _Rule:
    """The simplest rule that holds for every failing count and for no passing one."""
    low, high = min(failing), max(failing)
    if not any(low < value < high for value in passing):
        if max(passing) < low:
            return _Rule(f"≥ {low}", lambda value: value >= low)
        if low == high:
            return _one_of(failing)
        if min(passing) > high:
            return _Rule(f"≤ {high}", lambda value: value <= high)
        return _Rule(f"from {low} to {high}", lambda value: low <= value <= high)
    above = [value for value in passing if value > low]
    # The largest modulus that fits claims the fewest failing values. Two values fit one by chance.
    modulus = math.gcd(*(value - low for value in failing))
    rest = low % modulus
    if modulus > 1 and (len(failing) > 2 or not rest) and all(value % modulus != rest for value in above):
        words = f"≡ {rest} mod {modulus}" if rest else f"a multiple of {modulus}"
        stated = words if rest == low else f"≥ {low} and {words}"
        return _Rule(stated, lambda value: value >= low and value % modulus == rest)
    for divisor in _DIVISORS:
        if all(value % divisor for value in failing) and not any(value % divisor for value in above):
            return _Rule(
                f"≥ {low} and no multiple of {divisor}",
                lambda value, divisor=divisor: value >= low and value % divisor != 0,  # type: ignore[misc]
                divisor,
            )
    return _one_of(failing, f" (not {', '.join(map(str, above))})")


def sampled(sweep: Sweep, status: SampleStatus) -> tuple[Value, ...]:
    return tuple(value for value, found in sweep.samples if found is status)


def nonsense_in(finding: Finding) -> str:
    """What no sampling can have given in a finding's region; empty if there is nothing."""
    region, values = finding.region, parameters(finding.run.case)
    if region.limit and (region.limit.measure not in MEASURES or region.limit.fails < 1):
        return f"{region.limit.measure!r} can't be {region.limit.fails}"
    for sweep in region.sweeps:
        name = sweep.parameter
        if name.startswith(KNOB):
            sound = bool(sampled(sweep, SampleStatus.FAILS))
        else:
            sound = name in CHOICES or (name in values and all(type(v) is int for v, _ in sweep.samples))
        if not sound:
            return f"{name} can't have the samples that are stored"
    return ""


def conditions(finding: Finding) -> list[Condition]:
    """One for each parameter with which some value passes, but for the factors of a limit on a product."""
    limit, case = finding.region.limit, finding.run.case

    def passes_within_limit(sweep: Sweep) -> tuple[Value, ...]:
        passing = sampled(sweep, SampleStatus.PASSES)
        if limit is None or sweep.parameter.startswith(KNOB):
            return passing
        neighbours = ((value, fitted(case, {sweep.parameter: value})) for value in passing)
        return tuple(value for value, neighbour in neighbours if neighbour and is_past(limit, neighbour))

    return [
        Condition(sweep.parameter, failing, passing)
        for sweep in finding.region.sweeps
        if (passing := passes_within_limit(sweep)) and (failing := sampled(sweep, SampleStatus.FAILS))
    ]


def needs(finding: Finding) -> str:
    """The conditions that set the smallest case apart from a plain one, as a short phrase."""
    limit = finding.region.limit
    return "; ".join([*([limit_words(limit)] if limit else []), *(each.words for each in _needed(finding))])


def condition_sentence(finding: Finding, listed: Iterable[Case] = ()) -> str:
    """When it fails, in one sentence that is true of its smallest case and of each failing case in `listed`.

    A condition that one of those meets on another axis is said of any axis, and one that it breaks is left
    out.
    """
    region, cases = finding.region, list(listed)
    others = [parameters(case) for case in cases]
    limits = [region.limit] if region.limit else []
    phrases = [_limit_phrase(limit) for limit in limits if all(is_past(limit, case) for case in cases)]
    for each in _needed(finding):
        name, _ = parameter_words(each.parameter)
        if each.parameter.startswith(KNOB):
            plans = (plan_of(case).knobs.get(name) for case in cases if case.plan)
            phrases += [each.words] if all(value in each.failing for value in plans) else []
        elif all(each.parameter in values and each.admits(values[each.parameter]) for values in others):
            phrases.append(each.words)
        elif all(_on_some_axis(each, values) for values in others):
            phrases.append(f"{name} {each.rule.words} on some axis")
    if not phrases:
        if not region.sweeps:
            return "It isn't known yet which cases fail."
        if needs(finding):
            return f"The smallest case fails only when {_listed(needs(finding).split('; '))}; others differ."
        return "No plainer case was seen to pass."
    return f"Fails when {_listed(phrases)}."


def _limit_phrase(limit: SizeLimit) -> str:
    untried = untried_words(limit)
    return limit_words(limit) + (f" ({untried})" if untried else "")


def _listed(phrases: list[str]) -> str:
    return phrases[0] if len(phrases) == 1 else f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def _on_some_axis(condition: Condition, values: Parameters) -> bool:
    kin = family(condition.parameter)
    return kin in PER_AXIS and any(condition.admits(v) for name, v in values.items() if family(name) == kin)


def _needed(finding: Finding) -> list[Condition]:
    case = finding.run.case
    values = parameters(case)
    return [
        each
        for each in conditions(finding)
        if each.parameter not in values or values[each.parameter] != plain(case, each.parameter)
    ]


def _undecided(finding: Finding) -> str:
    """The smallest case's settings whose plain value was unsupported or inconclusive."""
    case, decided = finding.run.case, {each.parameter for each in conditions(finding)}
    values = parameters(case)
    phrases = []
    for sweep in finding.region.sweeps:
        parameter = sweep.parameter
        unknown = sampled(sweep, SampleStatus.UNKNOWN)
        if parameter in values.keys() - decided and plain(case, parameter) in unknown:
            name, axis = parameter_words(parameter)
            phrases.append(f"{name} = {value_text(values[parameter])}{axis}")
    return "; ".join(phrases)


def describe(finding: Finding) -> str:
    region = finding.region
    if not region.sweeps:
        return "The region hasn't been mapped."
    needed = needs(finding)
    limits = [each.words for each in conditions(finding) if each.words not in needed.split("; ")]
    free = [
        " ".join(filter(None, map(str.strip, parameter_words(sweep.parameter))))
        for sweep in region.sweeps
        if len(sampled(sweep, SampleStatus.FAILS)) > 1 and not sampled(sweep, SampleStatus.PASSES)
    ]
    undecided = _undecided(finding)
    sentences = [f"Needs{':' * bool(region.limit)} {needed}."] if needed else []
    if region.limit and (untried := untried_words(region.limit)):
        sentences.append(f"That limit isn't exact: {untried}.")
    if undecided:
        sentences.append(f"May need {undecided}, since plainer cases gave no verdict.")
    if not sentences:
        sentences.append("Needs nothing but a case that the plan takes.")
    if limits:
        sentences.append(f"With the rest unchanged, it fails only for {'; '.join(limits)}.")
    if free:
        sentences.append(f"Fails with any sampled {', '.join(free)}.")
    samples = sum(len(sweep.samples) - 1 for sweep in region.sweeps)
    sentences.append(f"Sampled: {samples} neighbours of the smallest case, one parameter at a time.")
    if region.inside[1]:
        inside, (failed, tried) = f"{region.inside[0]} of {region.inside[1]}", region.outside
        outside = f", and {failed} of {tried} just outside it" if tried else ""
        sentences.append(f"Of fresh cases, {inside} inside it failed{outside}.")
        if not outside and _bounds(finding):
            sentences.append("No case just outside it was judged.")
    return " ".join(sentences)


def cases_inside(finding: Finding, seed: int) -> Iterator[Case]:
    """Fresh cases that meet every condition, with the plan. Later ones change more parameters at once."""
    return _draws(finding, Random(seed), [])


def cases_outside(finding: Finding, seed: int) -> Iterator[Case]:
    """Fresh cases that break one condition, or fall just short of the limit."""
    broken = _bounds(finding)
    return _draws(finding, Random(seed), broken) if broken else iter(())


def _bounds(finding: Finding) -> list[Condition | SizeLimit]:
    """What a case can break to leave the region. A knob belongs to the plan."""
    of_cases = (each for each in conditions(finding) if not each.parameter.startswith(KNOB))
    return [*of_cases, *filter(None, [finding.region.limit])]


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
        if case and past_limit and case.work <= max(_MOST_WORK, 4 * smallest.work):
            misses = 0
            yield case.replace(seed=random.randrange(1000))
        elif (misses := misses + 1) > _MOST_MISSES:
            return


def parameter_words(parameter: str) -> tuple[str, str]:
    """Its name, and the words that follow its value, such as " on the last axis"."""
    name, _, part = parameter.partition(".")
    if family(parameter) == "knob":
        return part, ""
    if name == "offset":
        return f"offset of {part}", ""
    if part:
        return _AXIS_NAMES.get(name, name), f" on {_AXIS_WORDS.get(part, f'axis {part}')}"
    return _NAMES.get(name, name), ""


def value_text(value: Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number_text(value) if isinstance(value, float) else str(value)
