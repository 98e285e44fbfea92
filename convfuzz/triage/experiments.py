"""An experiment that tests whether two findings on one engine have one cause."""

from collections.abc import Sequence

from convfuzz.case.axes import CHOICES, Parameters, parameters, varied
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.link import Link
from convfuzz.records.run import Verdict
from convfuzz.regions.parameters import fitted
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import values_by_need
from convfuzz.triage.retest import Retester

_MOST_TRIED = 4
_MOST_WORK = 2**30


def links_of(
    sandbox: Sandbox, finding: Finding, known: Sequence[Finding], seconds: float
) -> tuple[Link, ...]:
    """Links to the known findings for which the case halfway to this one's fails too.

    Two separate causes leave the case between theirs passing. One cause whose parameters trade off doesn't.
    """
    ours, run = Known(finding), finding.run
    if finding.history or run.case.is_heavy or run.verdict is Verdict.IMPRECISE:
        return ()
    alike = (each for each in known if (each.run.case.op, each.run.verdict) == (run.case.op, run.verdict))
    others = [
        (theirs, case)
        for theirs in map(Known, alike)
        if theirs.engines & ours.engines
        and (theirs.symptom, theirs.standing.kind) == (ours.symptom, ours.standing.kind)
        and not theirs.finding.history
        and (case := _halfway(ours, theirs))
    ]
    others.sort(key=lambda each: len(each[0].core.keys() & ours.core.keys()), reverse=True)
    retester, reason = Retester(sandbox, run, seconds=seconds), "the case halfway between the two fails too"
    return tuple(
        Link(theirs.finding.id, finding.id, f"{reason}, though it has the needs of neither: {case}")
        for theirs, case in others[:_MOST_TRIED]
        if retester.retest(case).same
    )


def _halfway(one: Known, other: Known) -> Case | None:
    """The case between the two, if it is cheap to run and has the needs of neither."""
    rank = max(one.run.case.rank, other.run.case.rank)
    start, end = (varied(each.run.pinned, {"rank": rank}) for each in (one, other))
    assert start and end
    here, there = parameters(start), parameters(end)
    middle: Parameters = {
        name: -(-(int(here[name]) + int(there[name])) // 2) for name in here.keys() - CHOICES.keys()
    }
    case = fitted(start, middle, stretch=True)
    if case is None or case.work > _MOST_WORK:
        return None
    # A region's sampled upper ends don't count here, since one fault may go on beyond a gap.
    values = values_by_need(case)
    is_within = (each.has_at_least_its_needs(case, one.run.plan, values) for each in (one, other))
    return None if any(is_within) else case
