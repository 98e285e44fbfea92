"""Other plans on the smallest case of a finding: which share its fault or its kernels, and which pass."""

from collections.abc import Callable
from dataclasses import replace

from convfuzz.case.axes import parameters, varied
from convfuzz.case.case import Case
from convfuzz.case.kinds import FLOATS, DataKind, Fuse, Op
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.targets.base import OFFERED, Scope
from convfuzz.triage.confirm import Confirmed, crash_is_costly
from convfuzz.triage.retest import heavy_job

_MOST_SIBLINGS = 32
# A kernel's template arguments can fill a page.
_LONGEST_NAME = 240


def other_plans(
    sandbox: Sandbox, final: Confirmed, region: Region
) -> tuple[tuple[Run, ...], tuple[Plan, ...]]:
    """The other engines and dtypes that have the same fault, and the plans that pass."""
    run = final.run
    if final.history or run.verdict is Verdict.HANG:
        return (), ()
    cases, giant = [run.case], run.case.is_heavy
    # On a GPU each crash costs a restart, and would cost one for each type.
    crashes = crash_is_costly(sandbox, run)
    if not (giant or crashes) and run.case.dtype in FLOATS and run.case.data_kind is not DataKind.FILE:
        cases += filter(
            None, (varied(run.case, {"dtype": each}) for each in FLOATS if each != run.case.dtype)
        )
    job = heavy_job(run.case) if giant else Job(run.case, Scope(unlisted=True))
    if crashes:
        # Among plans that run together, it takes a second crash to tell whose the first was.
        job = replace(job, careful=True, dead=frozenset([run.engine] if run.rank is not None else []))
    screened = list(sandbox.run_many(replace(job, case=case) for case in cases))
    agreeing = tuple(each.plan for each in screened[0].runs if each.verdict is Verdict.PASS)
    nearest = next((case for case in region.passing if case.replace(plan=None) != run.case), None)
    siblings: dict[tuple[str, str], Run] = {}
    for other in (each for result in screened for each in result.runs):
        key = (other.engine, other.case.dtype)
        if other.verdict is not run.verdict or key in siblings or key == (run.engine, run.case.dtype):
            continue
        if len(siblings) < _MOST_SIBLINGS and _shares_the_fault(sandbox, run, other, nearest):
            siblings[key] = other
    return tuple(siblings.values()), agreeing


def kernels_and_twins(sandbox: Sandbox, run: Run) -> tuple[tuple[str, ...], tuple[Plan, ...]]:
    """The kernels that the run launches, and the plans of other engines that launch just those."""
    ours = sandbox.kernels(run.pinned, OFFERED).get(run.plan, ()) if run.plan else ()
    every = sandbox.kernels(run.case, Scope(unlisted=not run.case.is_heavy)) if ours else {}
    twins = tuple(plan for plan, theirs in every.items() if theirs == ours and plan.engine != run.engine)
    return tuple(name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…" for name in ours), twins


def runs_kernels_of(sandbox: Sandbox, known: Known, run: Run) -> bool:
    """Whether a run launches kernels of a finding's family. Where they have no names, its engine decides."""
    family = sandbox.spec.kind.kernel_family
    if (ours := family(known.finding.kernels)) and run.plan:
        kernels = sandbox.kernels(run.pinned, OFFERED).get(run.plan, ())
        if theirs := family(kernels):
            return ours == theirs
    return known.has_engine(run.engine)


def forward_behind(run: Run, forward: Op | None, run_case: Callable[[Case], list[Run]]) -> Run | None:
    """For a kernel's failing gradient: the run of its `forward` pass on that case, if that fails too.

    Autograd carries a fault of the forward pass into every gradient, where it is harder to read.
    """
    if forward in (None, run.case.op) or run.verdict.fatal:
        return None
    # An output that is lost may be 0 by right, but not with a bias.
    cases = (run.pinned.replace(op=forward, fuse=fuse) for fuse in (Fuse.NONE, Fuse.BIAS))
    return next((each for case in cases for each in run_case(case) if each.verdict.fails), None)


def engine_behind(sandbox: Sandbox, run: Run) -> Run | None:
    """For a plan that hands its cases on: the same failure on the engine that got this one, if it is known.

    Minimizing the plan itself would mostly find out what makes it choose that engine.
    """
    if not run.plan.traits.delegates:
        return None
    twins = [each for each in kernels_and_twins(sandbox, run)[1] if not each.traits.delegates]
    for plan in twins[:1] or sandbox.spec.kind.plans_behind(run.plan):
        for again in sandbox.run(run.case.replace(plan=plan), OFFERED):
            if again.verdict is run.verdict:
                return again
    return None


def _shares_the_fault(sandbox: Sandbox, run: Run, other: Run, nearest: Case | None) -> bool:
    """It goes wrong in the very same way, or it has the same boundary: it too passes `nearest`."""
    if other.engine == run.engine:
        return True
    ours, theirs = run.evidence, other.evidence
    same_values = ours and theirs and ours.wrong and ours.result_hash == theirs.result_hash
    same_overrun = run.verdict is Verdict.OUT_OF_BOUNDS and run.detail == other.detail
    if other.case == run.case and (same_values or same_overrun):
        return True
    if run.verdict is Verdict.IMPRECISE:
        return False  # Lost precision shows by chance, so any engine may pass the neighbour.
    if nearest is None:
        return other.case == run.case
    changes = {
        name: value for name, value in parameters(nearest).items() if parameters(run.case).get(name) != value
    }
    neighbour = varied(other.pinned, changes)
    return neighbour is not None and any(each.verdict is Verdict.PASS for each in sandbox.run(neighbour))
