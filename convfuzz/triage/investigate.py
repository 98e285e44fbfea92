"""From one failing run to a finding: a known one, or one that is confirmed, minimized and surveyed."""

from collections.abc import Sequence
from dataclasses import replace

from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.kind import Kind
from convfuzz.records.run import Run, Verdict, best_rank, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import values_by_need
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.sameness.standing import promises_of, stays_inside
from convfuzz.targets.base import OFFERED
from convfuzz.triage.baseline import CaseFilter
from convfuzz.triage.confirm import (
    Confirmed,
    Dismissed,
    confirm,
    crash_is_costly,
    presume,
    recur,
    second_check_agrees,
)
from convfuzz.triage.experiments import links_of
from convfuzz.triage.explain import ask_known
from convfuzz.triage.knobs import plainest_plan
from convfuzz.triage.layers import MOST_LAYERS, having_seen, layer_run
from convfuzz.triage.manner import manner_of
from convfuzz.triage.minimize import build_up, minimize
from convfuzz.triage.recognize import Recognizer
from convfuzz.triage.retest import SEEDS, Retester
from convfuzz.triage.sampling import RegionSampler
from convfuzz.triage.siblings import engine_behind, forward_behind, kernels_and_twins, other_plans
from convfuzz.triage.variants import spread, spread_from, told_apart

__all__ = ["UNRECOGNIZED", "Dismissed", "investigate"]

# How many earlier stages of the minimization are tried when the last doesn't recur in a fresh process.
_STEPS_BACK = 3
# The shares of an investigation's seconds for each step after minimizing.
_REGION_SHARE, _PICKED_SHARE, _LINKS_SHARE = 1 / 2, 1 / 10, 1 / 5
_NOT_SHOWN = Dismissed("its smallest case didn't recur in a fresh process")
UNRECOGNIZED = Dismissed("no shipped fault explains it")


def investigate(
    sandbox: Sandbox,
    failure: Failure,
    known: Sequence[Finding] = (),
    seconds: float = 60.0,
    admits: CaseFilter = bool,
    shipped: ShippedFaults | None = None,
    *,
    minimizes: bool = True,
) -> Finding | Dismissed:
    """The finding that a failure shows. It is one of `known` or `shipped` if a few runs say so.

    Minimizing stops after `seconds`, with the smallest case so far; the rest takes up to as long again.
    The finding's case is one that it `admits`. Unless it `minimizes`, any other failure is `UNRECOGNIZED`.
    """
    first = engine_behind(sandbox, failure.run) or _forward(sandbox, failure.run, admits) or failure.run
    # Whoever asks about a finding's own case wants it smaller still.
    again = any(each.run == failure.run for each in known)
    run, explaining = ask_known(sandbox, first, () if again else known, admits, failure.campaign)
    if explaining and explaining.environment.id == sandbox.environment.id:
        return _having_met(sandbox, explaining, failure.run, seconds) if run is first else explaining
    # Engines and regions differ between environments, so a finding from another is looked at anew.
    recognizer = Recognizer(sandbox, shipped or ShippedFaults(), known, admits)
    if explaining:
        start, recognized = explaining.run, recognizer.carried_over(explaining, run)
    else:
        run, recognized = recognizer.ask(run)
        start = run
    if not (recognized or minimizes):
        return UNRECOGNIZED
    finding = recognized or _new_finding(sandbox, start, failure, known, seconds, admits)
    if isinstance(finding, Dismissed):
        return finding
    if explaining:
        finding = replace(finding, original=first.pinned)
    # A case to which a fault has spread isn't shrunk, since that would lead back to the older finding.
    while admits is bool and (found := spread(sandbox, finding, known, seconds * _LINKS_SHARE)):
        wider = _new_finding(sandbox, found[1], replace(failure, run=found[1]), (), seconds, lambda _: False)
        if isinstance(wider, Dismissed):
            break
        finding, run = spread_from(found[0], wider), found[1]
    finding = recognizer.linked(finding)
    if run is not first:
        return finding
    return _having_met(sandbox, finding, failure.run, 0 if recognized else seconds)


def _forward(sandbox: Sandbox, run: Run, admits: CaseFilter) -> Run | None:
    forward = sandbox.ask("forward_pass") if sandbox.spec.kind.is_users_code else None
    behind = forward_behind(run, forward, lambda case: sandbox.run(case, OFFERED))
    return behind if behind and admits(behind.pinned) else None


def _new_finding(
    sandbox: Sandbox,
    start: Run,
    failure: Failure,
    known: Sequence[Finding],
    seconds: float,
    admits: CaseFilter,
) -> Finding | Dismissed:
    """Confirms and minimizes `start`, which is the failure's run or stands for it."""

    def minimized(confirmed: Confirmed) -> Finding | Dismissed:
        kind, promise = promises_of(sandbox.environment.target).standing(confirmed.run)
        if kind is Kind.WITHDRAWN:
            return Dismissed(f"the library doesn't promise otherwise: {str(promise).rstrip('.')}")
        return _minimized(sandbox, confirmed, failure, known, seconds, admits)

    # The smallest case must recur in a fresh process. Where one is dear, the original is spared another.
    presumed = None if sandbox.spec.kind.restarts_quickly else presume(sandbox, start)
    if presumed and (outcome := minimized(presumed)) is not _NOT_SHOWN:
        return outcome
    confirmed = confirm(sandbox, start, failure.history)
    if isinstance(confirmed, Dismissed) and start is not failure.run:
        confirmed = confirm(sandbox, failure.run, failure.history)
    return confirmed if isinstance(confirmed, Dismissed) else minimized(confirmed)


def _having_met(sandbox: Sandbox, finding: Finding, run: Run, seconds: float) -> Finding:
    """The finding with what one more of its failing runs says of the plans that the library picks.

    With no `seconds` it runs nothing but a published layer.
    """
    if run.plan.traits.delegates and run.engine not in (plan.engine for plan in finding.plans):
        finding = replace(finding, delegates=(*finding.delegates, run.plan))
    held = (finding.run, finding.picked, *finding.siblings)
    slow = finding.history or run.verdict is Verdict.HANG
    if seconds and not slow and by_rank(run) < min(map(by_rank, filter(None, held))):
        retester = Retester(sandbox, run, seconds=seconds * _PICKED_SHARE)
        if (again := retester.rerun()).same and again.run:
            finding = replace(finding, picked=shrink_picked(retester, finding, again.run))
    if not slow and len(finding.seen_in) < MOST_LAYERS and layer_run(sandbox, run):
        again = Retester(sandbox, run).rerun()
        if again.same and again.run and (layer := layer_run(sandbox, again.run)):
            finding = having_seen(finding, [layer])
    return replace(finding, best_rank=best_rank([finding.best_rank, run.rank]))


def _minimized(
    sandbox: Sandbox,
    confirmed: Confirmed,
    failure: Failure,
    known: Sequence[Finding],
    seconds: float,
    admits: CaseFilter,
) -> Finding | Dismissed:
    """The finding, or `_NOT_SHOWN` if the failure was only presumed and its smallest case doesn't recur."""
    original, here = confirmed.run, sandbox.environment
    # Tries share a process, so the smallest case may fail only on what an earlier one left behind. If so,
    # minimizing starts over with fresh time, and a fresh process after each failing try.
    for wary in (False, True):
        retester = Retester(sandbox, original, confirmed.history, confirmed.tries, seconds)
        retester.wary |= wary
        stages = _shrink(retester, admits)
        retester.allow(seconds * _REGION_SHARE)
        smallest, knob_sweeps = plainest_plan(retester, stages[-1])
        finding = Finding(
            run=smallest,
            original=original.pinned,
            environment=here,
            best_rank=best_rank(run.rank for run in (*stages, smallest)),
            campaign=failure.campaign,
            met_after=failure.met_after,
        )
        for earlier in known:
            if (earlier.id, earlier.environment.id) == (finding.id, here.id):
                return _having_met(sandbox, earlier, min(reversed(stages), key=by_rank), seconds)
        is_shown = smallest == original and not confirmed.presumed
        final = confirmed if is_shown else _first_that_recurs(retester, [smallest])
        if confirmed.presumed and not final:
            return _NOT_SHOWN
        if final or retester.wary:
            break
    step_back = max(1, len(stages) // _STEPS_BACK)
    final = final or _first_that_recurs(retester, stages[-2:0:-step_back]) or confirmed

    retester.allow(seconds * _REGION_SHARE)
    sampler = RegionSampler(retester, final.run)
    sampler.survey()
    region = sampler.region(knob_sweeps)
    manner = "" if sandbox.spec.kind.is_library or final.history else manner_of(retester, final.run)
    siblings, agreeing = other_plans(sandbox, final, region)
    kernels, twins = kernels_and_twins(sandbox, final.run)
    finding = replace(
        finding,
        run=final.run,
        recurred=final.recurred,
        attempts=final.attempts,
        history=final.history,
        region=region,
        siblings=siblings,
        agreeing=agreeing,
        kernels=kernels,
        twins=twins,
        manner=manner,
        best_rank=best_rank([finding.best_rank, *(run.rank for run in siblings)]),
    )
    finding = _having_met(sandbox, told_apart(finding, known), min(reversed(stages), key=by_rank), seconds)
    return replace(finding, links=links_of(sandbox, finding, known, seconds * _LINKS_SHARE))


def _shrink(retester: Retester, admits: CaseFilter) -> list[Run]:
    """Each smaller failing run in turn, from the original on. None leaves the documented support."""
    stages = [retester.followed]
    target, plan = retester.sandbox.environment.target, retester.followed.plan
    as_given = retester.sandbox.spec.kind.as_given

    def still_fails(case: Case, seeds: int) -> Case | None:
        last = stages[-1].case
        if not stays_inside(target, plan, last, case) or (as_given(last) == last and as_given(case) != case):
            return None
        retest = retester.retest(case, seeds)
        if not (retest.same and retest.run and admits(retest.run.pinned)):
            return None
        stages.append(retest.run)
        return retest.run.pinned

    # A failure that recurs inside the support is a defect, whatever else is wrong outside it.
    still_fails(promises_of(target).within_limits(as_given(stages[-1].pinned), plan), SEEDS)
    # A user's tensors fit only their own shape.
    generated = (stages[-1].pinned.replace(data=kind) for kind in ("ints", "wide", "normal"))
    if stages[-1].case.data_kind is DataKind.FILE and not any(still_fails(c, SEEDS) for c in generated):
        return stages
    if crash_is_costly(retester.sandbox, retester.followed) and not plan.traits.compiled:
        build_up(stages[-1].pinned.replace(seed=0), lambda case: still_fails(case, 1))
    minimize(stages[-1].pinned, lambda case: still_fails(case, 1))
    if not stages[-1].case.is_heavy:
        minimize(stages[-1].pinned, lambda case: still_fails(case, SEEDS))
    # The lowest seed that shows it, so that equal faults get equal lines.
    for seed in range(min(stages[-1].case.seed, 2 * SEEDS)):
        if still_fails(stages[-1].pinned.replace(seed=seed), 1):
            break
    return stages


def _first_that_recurs(retester: Retester, stages: list[Run]) -> Confirmed | None:
    for run in stages:
        again = recur(retester.sandbox, run, retester.history_of(run.case))
        if again and second_check_agrees(again.run):
            return again
    return None


def shrink_picked(retester: Retester, finding: Finding, run: Run) -> Run:
    """Shrinks a failing run within a finding's region, as far as the library offers its plan as soon."""
    found, known = [run], Known(finding)

    def still_picked(case: Case) -> Case | None:
        again = retest.run if (retest := retester.retest(case, 1)).same else None
        if not (again and by_rank(again) <= by_rank(found[-1])):
            return None
        if not known.covers(again.case, again.plan, values_by_need(again.case)):
            return None
        found.append(again)
        return case

    # The library chooses an engine's settings anew for each case.
    small, large = (each.case.replace(plan=run.engine or None) for each in (finding.run, run))
    if not still_picked(small):
        minimize(large, still_picked)
    return found[-1]
