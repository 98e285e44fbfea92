"""A fault's region: the conditions that its samples support, and their words."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from convfuzz.case.axes import CHOICES, PER_AXIS, Parameters, Value, family, parameters, plain
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.plan import plan_of
from convfuzz.records.region import KNOB, SampleStatus, SizeLimit, Sweep
from convfuzz.regions.measures import MEASURES, is_past, is_scattered, limit_words, rule_of, untried_words
from convfuzz.regions.parameters import fitted
from convfuzz.regions.rules import Rule, count_rule, one_of, value_text

_NAMES = {"channels": "channels per group", "filters": "filters per group", "rank": "spatial axes"}
_AXIS_NAMES = {"size": "input size", "filter": "filter size", "skew": "extra padding after"}
_AXIS_WORDS = {"w": "the last axis", "h": "the second-last axis", "d": "the first of three axes"}
# A sentence counts as tested once so many fresh cases that meet it have had a verdict.
_FEWEST_TESTED = 8
_SCATTERED = "No rule tells those from the rest, so a neighbour that passes says little of what it needs."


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
        return f"{name} {self.rule.words}{axis}" + " (some such values)" * self.rule.is_erratic

    @property
    def rule(self) -> Rule:
        return count_rule(self.failing, self.passing) if self.is_count else one_of(self.failing)

    def admits(self, value: Value) -> bool:
        """Whether `words` is true of a value."""
        return self.rule.admits(value)


def sampled(sweep: Sweep, status: SampleStatus) -> tuple[Value, ...]:
    return tuple(value for value, found in sweep.samples if found is status)


def nonsense_in(finding: Finding) -> str:
    """What no sampling can have given in a finding's region; empty if there is nothing."""
    region, values = finding.region, parameters(finding.run.case)
    if region.limit and (region.limit.measure not in MEASURES or region.limit.fails < 1):
        return f"{region.limit.measure!r} can't be {region.limit.fails}"
    limit = region.limit
    if limit and limit.spared and not min(limit.failing, default=0) == limit.fails < min(limit.spared):
        return f"{limit.measure} can't have the samples that are stored"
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
    if is_scattered(limit):
        return []  # Nearly every neighbour passes, whatever was changed.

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
    """When it fails, in one sentence that claims no more than fresh cases have shown.

    It is true of the smallest case and of each failing case in `listed`. A condition that one of those meets
    on another axis is said of any axis, and one that it breaks is left out.
    """
    region, cases = finding.region, list(listed)
    if region.limit and is_scattered(region.limit):
        return _scattered_sentence(region.limit, cases)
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
    failed, tried = region.stated
    # The fresh cases met every condition, so they say nothing for a sentence that has lost one.
    if phrases != [*map(_limit_phrase, limits), *(each.words for each in _needed(finding))]:
        return f"The cases that were seen to fail have {_listed(phrases)}."
    if failed < tried:
        return (
            f"Near its smallest case, it fails when {_listed(phrases)}; "
            f"of {tried} fresh cases elsewhere that meet this, {failed} failed."
        )
    if tried < _FEWEST_TESTED or _is_erratic(finding):
        return f"Its smallest case needs {_listed(phrases)}."
    return f"Fails when {_listed(phrases)}."


def meets_sentence(finding: Finding, case: Case) -> bool:
    """Whether a case on the finding's plan has all that `condition_sentence` names."""
    values, limit = parameters(case), finding.region.limit
    named = (each for each in _needed(finding) if not each.parameter.startswith(KNOB))
    has_all = all(each.parameter in values and each.admits(values[each.parameter]) for each in named)
    return has_all and (limit is None or is_past(limit, case))


def _is_erratic(finding: Finding) -> bool:
    limit = finding.region.limit
    rules = [each.rule for each in _needed(finding)] + ([rule_of(limit)] if limit and limit.spared else [])
    return any(each.is_erratic for each in rules)


def _scattered_sentence(limit: SizeLimit, listed: list[Case]) -> str:
    """The failing cases in `listed` may move its ends, but aren't counted."""
    tried = len(limit.failing) + sum(map(rule_of(limit).admits, limit.spared))
    failing = sorted({*limit.failing, *map(MEASURES[limit.measure], listed)})
    wider = replace(limit, fails=failing[0], failing=tuple(failing))
    return (
        f"Fails for some cases with {limit_words(wider, hedged=False)}: "
        f"of {tried:,} such values that were tried on its smallest case, {len(limit.failing):,} failed."
    )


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
    if region.limit and is_scattered(region.limit):
        sentences, undecided = [condition_sentence(finding), _SCATTERED], ""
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
        if not outside and bounds(finding):
            sentences.append("No case just outside it was judged.")
    if region.stated[1]:
        failed, tried = region.stated
        sentences.append(f"Of fresh cases that have only what it needs, {failed} of {tried} failed.")
    return " ".join(sentences)


def bounds(finding: Finding) -> list[Condition | SizeLimit]:
    """What a case can break to leave the region. A knob belongs to the plan."""
    of_cases = (each for each in conditions(finding) if not each.parameter.startswith(KNOB))
    return [*of_cases, *filter(None, [finding.region.limit])]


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
