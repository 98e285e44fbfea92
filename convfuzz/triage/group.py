"""One fault, one entry: which findings share a cause, and which failing runs a finding explains."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations

from convfuzz.case.axes import Value
from convfuzz.oracle.verdict import Run, Verdict
from convfuzz.records import Finding
from convfuzz.triage.footprint import Footprint, could_share_a_cause, extents
from convfuzz.triage.knobs import settings_of
from convfuzz.triage.parameters import CHOICES

# A threshold this high is no accident of minimizing: two findings that share one are about the same limit.
_DISTINCTIVE = 8
# Nor is it one if they need this many of the same parameters, or both keep one this extreme.
_MANY, _EXTREME = 3, 1024
# A geometric parameter this small is often just what lets a fault show.
_INCIDENTAL = 4
_GEOMETRY = ("batch", "size", "filter", "stride", "dilation", "pad", "skew", "channels", "filters", "rank")


class Matcher:
    """Finds the known finding that a failing run is a hit of. The findings are of one target."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self._by_engine: dict[tuple[str, str], list[Footprint]] = defaultdict(list)
        for finding in findings:
            footprint = Footprint(finding)
            for engine in footprint.engines:
                self._by_engine[finding.run.case.op, engine].append(footprint)
        for footprints in self._by_engine.values():
            footprints.sort(key=lambda each: -len(each.triggers))

    def explaining(self, run: Run) -> Finding | None:
        footprints = self._by_engine.get((run.case.op, run.engine))
        if not footprints:
            return None
        sizes = extents(run.case)
        return next((each.finding for each in footprints if each.explains(run, sizes)), None)


def group(findings: Iterable[Finding]) -> list[tuple[Finding, ...]]:
    """The faults, each with its findings from the oldest on."""
    footprints = [Footprint(each) for each in sorted(findings, key=lambda each: (each.found_at, each.id))]
    leaders = list(range(len(footprints)))

    def leader(member: int) -> int:
        while leaders[member] != member:
            member = leaders[member]
        return member

    for first, second in _candidates(footprints):
        one, other = sorted((leader(first), leader(second)))
        if one != other and share_a_cause(footprints[first], footprints[second]):
            leaders[other] = one
    groups: dict[int, list[Finding]] = defaultdict(list)
    for member, footprint in enumerate(footprints):
        groups[leader(member)].append(footprint.finding)
    return [tuple(members) for members in groups.values()]


def _candidates(footprints: list[Footprint]) -> list[tuple[int, int]]:
    """The pairs that have an engine, a trigger, a cure or an id in common."""
    buckets: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for member, footprint in enumerate(footprints):
        finding = footprint.finding
        triggers = (*footprint.knob_triggers, *_in_any_pass(footprint), *footprint.cures)
        for key in {*footprint.engines, *triggers, finding.id, *finding.same_as}:
            buckets[finding.environment.target, key].append(member)
    return sorted({pair for members in buckets.values() for pair in combinations(members, 2)})


def share_a_cause(one: Footprint, other: Footprint) -> bool:
    """In doubt they do: a count that is too high misleads more than one that is too low."""
    first, second = one.finding.run, other.finding.run
    ids = (one.finding.id, other.finding.id)
    if ids[0] == ids[1] or ids[0] in other.finding.same_as or ids[1] in one.finding.same_as:
        return True
    if not could_share_a_cause(first.verdict, second.verdict):
        return _passes_for_imprecise(one, other) or _passes_for_imprecise(other, one)
    if (
        "deprecated" in first.notes
        and "deprecated" in second.notes
        and one.knobs.items() & other.knobs.items()
    ):
        return True  # One abandoned code path, whichever engine reaches it.
    if first.case.op == second.case.op and one.engines & other.engines:
        return _share_in_one_engine(one, other)
    if first.verdict.fatal != second.verdict.fatal:
        return False
    if first.verdict is Verdict.IMPRECISE:
        # Shapes say nothing here. Engines with the same knobs are one implementation in several passes.
        ours, theirs = (settings_of(run.plan).keys() for run in (first, second))
        return bool(ours) and ours == theirs and first.case.dtype is second.case.dtype
    # Engines and passes share code, so the very same condition and a like symptom mean one mistake.
    if one.knobs or other.knobs:
        die_alike = first.verdict.fatal and (first.detail, first.case.dtype) == (
            second.detail,
            second.case.dtype,
        )
        same_knobs = one.knobs.keys() == other.knobs.keys() if die_alike else one.knobs == other.knobs
        return same_knobs and one.triggers == other.triggers
    if _cured_alike(one, other):
        return True
    if one.triggers:
        refuse_alike = first.verdict is Verdict.ERROR and _stop_alike(one, other)
        narrower = _narrows(one, other) or _narrows(other, one)
        return refuse_alike or narrower or _in_any_pass(one) == _in_any_pass(other)
    return not other.triggers and (first.engine, first.verdict, one.extents) == (
        second.engine,
        second.verdict,
        other.extents,
    )


def _share_in_one_engine(one: Footprint, other: Footprint) -> bool:
    first, second = one.finding.run, other.finding.run
    if first.verdict is Verdict.IMPRECISE:
        # The shape decides only whether lost precision shows.
        return first.case.dtype.itemsize == second.case.dtype.itemsize
    if one.contains(other) or other.contains(one) or _stop_alike(one, other):
        return True
    if "gap" in one.triggers and "gap" in other.triggers:
        return True  # An engine that takes views for packed tensors shows it in many ways.
    if {*one.triggers, *other.triggers} == {"alpha", "beta"} and len(one.triggers) == len(
        other.triggers
    ) == 1:
        return True  # It doesn't scale at all.
    if first.verdict is second.verdict and first.verdict.fatal and _extremes(one) & _extremes(other):
        return True  # Large cases that crash or hang are slow to try, so their regions are sketchy.
    if one.knobs or other.knobs:
        return bool(one.knob_triggers & other.knob_triggers) or one.knobs.keys() == other.knobs.keys()
    fewer, more = sorted((one.triggers.items(), other.triggers.items()), key=len)
    if len(fewer) > 1 and fewer <= more:
        return True  # An overrun that crashes a large case only spoils a guard in a small one.
    alike = one.verdicts & other.verdicts or one.triggers == other.triggers
    return bool(alike) and _need_the_same(one, other)


def _extremes(footprint: Footprint) -> set[str]:
    return {
        name for name, value in footprint.extents.items() if name not in CHOICES and int(value) >= _EXTREME
    }


def _passes_for_imprecise(wrong: Footprint, imprecise: Footprint) -> bool:
    """Wrong values that are only slightly off look like lost precision on other data."""
    ours, theirs = wrong.finding.run, imprecise.finding.run
    verdicts = (ours.verdict, theirs.verdict) == (Verdict.WRONG, Verdict.IMPRECISE)
    return verdicts and ours.case.op == theirs.case.op and wrong.contains(imprecise)


def _cured_alike(one: Footprint, other: Footprint) -> bool:
    """Whether both fail alike on any case with more than one element, but for the same other setting."""
    first, second = one.finding.run, other.finding.run
    alike = first.notes == second.notes and (first.verdict is second.verdict or bool(first.notes))
    return alike and one.is_broad and other.is_broad and bool(one.cures) and one.cures == other.cures


def _narrows(narrow: Footprint, wide: Footprint) -> bool:
    """Whether one has all of the other's many needs, and more, as a plan does that picks among engines."""
    first, second = narrow.finding.run, wide.finding.run
    return (
        (first.case.op, first.verdict) == (second.case.op, second.verdict)
        and len(wide.triggers) >= _MANY
        and wide.triggers.keys() <= narrow.triggers.keys()
        and wide.covers(first.case, first.plan, narrow.extents)
    )


def _in_any_pass(footprint: Footprint) -> dict[str, Value]:
    """Its triggers. What one pass does with the channels, another does with the filters."""
    triggers = dict(footprint.triggers)
    if "filters" in triggers:
        triggers["channels"] = max(int(triggers.pop("filters")), int(triggers.get("channels", 1)))
    return triggers


def _stop_alike(one: Footprint, other: Footprint) -> bool:
    """Whether both are errors or crashes with the same words and a trigger in common."""
    first, second = one.finding.run, other.finding.run
    common = (one.triggers.keys() & other.triggers.keys()) - {"dtype", *_GEOMETRY}
    return first.verdict in (Verdict.ERROR, Verdict.CRASH) and first.detail == second.detail and bool(common)


def _need_the_same(one: Footprint, other: Footprint) -> bool:
    """Whether they differ only in where the minimizer happened to stop."""
    both = one.triggers.keys() & other.triggers.keys()
    if any(one.triggers[name] != other.triggers[name] for name in both if name in ("dtype", "layout")):
        return False
    rest = {name: value for name, value in {**one.triggers, **other.triggers}.items() if name not in both}
    if not rest:
        return bool(both)
    limits = [
        sorted((int(one.triggers[name]), int(other.triggers[name]))) for name in both if name not in CHOICES
    ]
    telling = len(both) >= _MANY or any(low >= _DISTINCTIVE and high <= 2 * low for low, high in limits)
    return telling and all(name in _GEOMETRY and int(value) <= _INCIDENTAL for name, value in rest.items())
