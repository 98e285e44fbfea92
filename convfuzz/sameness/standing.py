"""Each finding's kind, by what its target promises."""

from functools import cache

from convfuzz.case.axes import parameters
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.plan import Plan
from convfuzz.records.region import SampleStatus
from convfuzz.targets.promises import Promises, Standing
from convfuzz.targets.registry import kind_of


@cache
def promises_of(target: str) -> Promises:
    return kind_of(target).promises


def standing(finding: Finding) -> Standing:
    """The standing of its smallest case, unless its samples show that a documented limit isn't the cause."""
    promises, run = promises_of(finding.environment.target), finding.run
    found = promises.standing(run)
    if found.kind is not Kind.MISSING_REFUSAL:
        return found
    ours, inside = parameters(run.case), parameters(promises.within_limits(run.case, run.plan))
    changes = {name: value for name, value in inside.items() if ours[name] != value}
    samples = {sweep.parameter: dict(sweep.samples) for sweep in finding.region.sweeps}
    statuses = {samples.get(name, {}).get(value) for name, value in changes.items()}
    # The limit can't be that of a plan which takes nothing inside it.
    refuses_inside = statuses == {SampleStatus.UNKNOWN}
    # The first release's minimizer could take a defect's case out of the support.
    strayed = not promises.limits_passed(finding.original, run.plan) and SampleStatus.PASSES not in statuses
    return Standing(Kind.DEFECT) if refuses_inside or strayed else found


def lies_outside(finding: Finding) -> bool:
    """Whether its smallest case passes a documented limit."""
    return bool(promises_of(finding.environment.target).limits_passed(finding.run.case, finding.run.plan))


def stays_inside(target: str, plan: Plan, before: Case, after: Case) -> bool:
    """Whether a change to a case passes no documented limit that the case hadn't passed already."""
    promises = promises_of(target)
    return set(promises.limits_passed(after, plan)) <= set(promises.limits_passed(before, plan))
