"""Each finding's kind, by what its target promises."""

from functools import cache

from convfuzz.case.axes import parameters
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.plan import Plan
from convfuzz.records.region import SampleStatus
from convfuzz.records.run import Run
from convfuzz.targets.promises import Promises, Standing
from convfuzz.targets.registry import kind_of


@cache
def promises_of(target: str) -> Promises:
    return kind_of(target).promises


def is_fault(target: str, run: Run) -> bool:
    """Whether the run fails something that its target promises."""
    return run.verdict.fails and promises_of(target).standing(run).kind is not Kind.WITHDRAWN


def standing(finding: Finding) -> Standing:
    """The standing of its smallest case, unless a documented limit was shown not to be the cause."""
    promises, run = promises_of(finding.environment.target), finding.run
    found = promises.standing(run)
    if found.kind is not Kind.MISSING_REFUSAL:
        return found
    if finding.signature:
        return Standing(Kind.DEFECT) if finding.signature.kind is Kind.DEFECT else found
    # The limit can't be that of a plan which takes nothing inside it.
    return Standing(Kind.DEFECT) if samples_inside(finding) == {SampleStatus.UNKNOWN} else found


def samples_inside(finding: Finding) -> set[SampleStatus | None]:
    """How its smallest case came out with each change that brings it inside the documented support."""
    case, promises = finding.run.case, promises_of(finding.environment.target)
    ours, inside = parameters(case), parameters(promises.within_limits(case, finding.run.plan))
    samples = {sweep.parameter: dict(sweep.samples) for sweep in finding.region.sweeps}
    return {samples.get(name, {}).get(value) for name, value in inside.items() if ours[name] != value}


def lies_outside(finding: Finding) -> bool:
    """Whether its smallest case passes a documented limit."""
    return bool(promises_of(finding.environment.target).limits_passed(finding.run.case, finding.run.plan))


def stays_inside(target: str, plan: Plan, before: Case, after: Case) -> bool:
    """Whether a change to a case passes no documented limit that the case hadn't passed already."""
    promises = promises_of(target)
    return set(promises.limits_passed(after, plan)) <= set(promises.limits_passed(before, plan))
