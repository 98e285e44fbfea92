"""Experiments that test whether two findings have one cause, where their samples don't say so."""

from collections.abc import Iterator, Sequence

from convfuzz.case.axes import CHOICES, Parameters, parameters, varied
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.link import Link
from convfuzz.records.region import SampleStatus
from convfuzz.records.run import Verdict
from convfuzz.regions.parameters import fitted, is_heavy
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import ROUTING, distinctive, need_name, values_by_need
from convfuzz.sameness.symptoms import could_share_a_cause
from convfuzz.triage.retest import Retester

_MOST_FAULTS = 4
_MOST_WORK = 2**30


def links_of(
    sandbox: Sandbox, finding: Finding, known: Sequence[Finding], seconds: float
) -> tuple[Link, ...]:
    """Links to the known faults that an experiment joins to a finding."""
    ours = Known(finding)
    if finding.history or is_heavy(finding.run.case) or finding.run.verdict is Verdict.IMPRECISE:
        return ()
    alike = [
        each
        for each in known
        if could_share_a_cause(each.run.verdict, finding.run.verdict) and not each.history
    ]
    grouping = Grouping([*alike, finding])
    others = [
        theirs
        for fault in grouping.faults()
        if finding.id not in (each.id for each in fault)
        for theirs in [
            max((grouping.known[each.id] for each in fault), key=lambda each: _nearness(ours, each))
        ]
        if _worth_a_try(ours, theirs)
    ]
    others.sort(key=lambda each: _nearness(ours, each), reverse=True)
    links = (experiment(sandbox, ours, each, seconds / _MOST_FAULTS) for each in others[:_MOST_FAULTS])
    return tuple(link for link in links if link.joins)


def experiment(sandbox: Sandbox, one: Known, other: Known, seconds: float) -> Link:
    """What running the two findings' cases against each other says, for or against one cause."""
    retesters = [Retester(sandbox, each.run, seconds=seconds) for each in (one, other)]
    if _on_one_engine(one, other):
        joins, reason = _halfway(retesters[0], one, other)
    else:
        joins, reason = _exchange(retesters[1], one, other)
        if joins:
            joins, back = _exchange(retesters[0], other, one)
            reason = f"{reason}; {back}"
    return Link(other.finding.id, one.finding.id, reason, joins=joins)


def _worth_a_try(one: Known, other: Known) -> bool:
    """Whether they have one symptom and something else in common, or in a library one distinctive need."""
    if one.standing.kind is not other.standing.kind or is_heavy(other.run.case):
        return False
    rare = distinctive(one.core)
    if one.is_library and rare and rare == distinctive(other.core):
        return True
    return one.signature.symptom == other.signature.symptom and any(_nearness(one, other))


def _nearness(one: Known, other: Known) -> tuple[bool, int]:
    return _on_one_engine(one, other), len(one.core.keys() & other.core.keys())


def _on_one_engine(one: Known, other: Known) -> bool:
    return one.run.case.op == other.run.case.op and bool(one.engines & other.engines)


def _halfway(retester: Retester, one: Known, other: Known) -> tuple[bool, str]:
    """Two separate causes leave the case between theirs passing. One whose parameters trade off doesn't."""
    rank = max(one.run.case.rank, other.run.case.rank)
    start, end = (varied(each.run.pinned, {"rank": rank}) for each in (one, other))
    assert start and end
    here, there = parameters(start), parameters(end)
    middle: Parameters = {
        name: -(-(int(here[name]) + int(there[name])) // 2) for name in here.keys() - CHOICES.keys()
    }
    case = fitted(start, middle, stretch=True)
    if case is None or case.work > _MOST_WORK:
        return False, "no case that is cheap to run lies between the two"
    # A region's sampled upper ends don't count here, since one fault may go on beyond a gap.
    if any(each.has_at_least_its_needs(case, one.run.plan, values_by_need(case)) for each in (one, other)):
        return False, "the case halfway between the two has all that one of them needs"
    if retester.retest(case).same:
        return True, f"the case halfway between the two fails too, though it has the needs of neither: {case}"
    return False, f"the case halfway between the two doesn't fail so: {case}"


def _exchange(retester: Retester, giver: Known, taker: Known) -> tuple[bool, str]:
    """Whether the giver's case makes the taker's plan fail, and the giver's cure makes it pass again."""
    name, plan = giver.finding.id, f"{taker.run.case.op} {taker.run.engine}"
    cures = [case for case in giver.finding.region.passing if _cures_a_core_need(giver, case)]
    if not cures:
        return False, f"no passing neighbour of {name} is known"
    for failing, cured in zip(_carried(giver.run.case, taker), _carried(cures[0], taker), strict=True):
        if failing and cured and retester.retest(failing).same:
            if retester.retest(cured).status is SampleStatus.PASSES:
                return True, f"{plan} fails on the case of {name}, and passes with its cure"
            return False, f"{plan} fails on the case of {name}, but doesn't pass with its cure"
    return False, f"{plan} doesn't fail on the case of {name}"


def _cures_a_core_need(known: Known, neighbour: Case) -> bool:
    ours, theirs = parameters(known.run.case), parameters(neighbour)
    changed = {need_name(name) for name, value in ours.items() if theirs.get(name) != value}
    return bool(changed & (known.needs.keys() - ROUTING))


def _carried(case: Case, taker: Known) -> Iterator[Case | None]:
    """A case's geometry in the taker's pass and settings: as it is, and with channels and filters swapped."""
    values = parameters(case)
    geometry = {name: value for name, value in values.items() if name not in ROUTING}
    swapped = geometry | {"channels": values["filters"], "filters": values["channels"]}
    for changes in (geometry, swapped):
        yield varied(taker.run.pinned, changes)
