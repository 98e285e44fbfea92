"""Tries a stored finding in this environment: its smallest case, and the case that first failed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Run, Verdict, best_rank
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.sameness.standing import is_fault
from convfuzz.sameness.symptoms import could_share_a_cause, message, unrelated
from convfuzz.targets.base import OFFERED, Scope
from convfuzz.triage.baseline import outcome_on
from convfuzz.triage.confirm import FLAKY_TRIES, recur, second_check_agrees
from convfuzz.triage.explain import explain, fails_when_cured
from convfuzz.triage.manner import manner_of
from convfuzz.triage.retest import Retester, heavy_job, run_after


def replay_finding(sandbox: Sandbox, finding: Finding, others: Sequence[Finding] = ()) -> Replay:
    """`others` are the target's other findings, which may be why one of this one's cases still fails."""
    environment, target = sandbox.environment, finding.environment.target
    if environment.target != target:
        return Replay(finding.id, environment, Outcome.UNKNOWN, f"it is a fault of {target}")
    known, others = Known(finding), [each for each in others if each.id != finding.id]
    passing: list[Run] = []
    unrun: Run | None = None
    all_pass, own_passed = True, set[Case]()
    for case, run in _runs(sandbox, finding):
        own_plan = not case.plan or run.plan == case.plan
        if run.verdict is Verdict.PASS:
            passing.append(run)
            own_passed.update([case] * own_plan)
        elif own_plan and run.is_unrun:
            unrun = run
        elif is_fault(target, run):
            all_pass = False
            if not second_check_agrees(run):
                continue
            if _is_the_findings(sandbox, known, run, own_plan, others):
                was_fresh = own_plan and run.case == finding.run.case
                found = _recurrence(sandbox, finding, run, was_fresh=was_fresh)
            elif own_plan and explain(sandbox, run, others) is None:
                found = _recurrence(sandbox, finding, run)
                detail = f"now in another way: {found.detail}"
                found = replace(found, outcome=Outcome.FAILS_OTHERWISE, detail=detail)
            else:
                continue
            seen = dict.fromkeys(own_passed, Outcome.PASSES) | {case: Outcome.FAILS}
            if not (finding.original in seen or finding.original.is_heavy or run.verdict is Verdict.HANG):
                seen[finding.original] = outcome_on(sandbox, finding.original)
            return replace(
                found,
                smallest=seen.get(finding.run.pinned, Outcome.UNKNOWN),
                original=seen.get(finding.original, Outcome.UNKNOWN),
            )
    if unrun:
        detail = f"{unrun.case} couldn't be run: {unrun.detail}"
        return Replay(finding.id, environment, Outcome.UNKNOWN, detail, verdict=unrun.verdict)
    if own_passed:
        rest = "no other fails" if all_pass else "what else fails is another fault"
        outcome, detail = Outcome.PASSES, f"its own plan passes, and {rest} (runs: {len(passing)})"
    else:
        rest = f"; other plans pass (runs: {len(passing)})" if passing else ""
        outcome = Outcome.OTHERS_PASS if all_pass and passing else Outcome.UNKNOWN
        detail = f"{finding.run.plan or 'its plan'} gives no verdict on its case here{rest}"
    return Replay(finding.id, environment, outcome, detail)


def _runs(sandbox: Sandbox, finding: Finding) -> Iterator[tuple[Case, Run]]:
    """Each case on its own plan until it fails; then, since engines get renumbered, on the others."""
    picked = [finding.picked.pinned] if finding.picked else []
    cases = list(dict.fromkeys((finding.run.pinned, finding.original, *picked)))
    for case in cases:
        runs = run_after(sandbox, finding.history if case == cases[0] else (), case)
        for _ in range(2 * FLAKY_TRIES if finding.flaky else 0):
            if any(run.verdict.fails or run.verdict is Verdict.UNSUPPORTED for run in runs):
                break
            runs = sandbox.run(case)
        yield from ((case, run) for run in runs)
    every = Scope(unlisted=True, compiled=finding.run.plan.traits.compiled)
    for case in filter(lambda each: each.plan, cases):
        if case.is_heavy:
            (result,) = sandbox.run_many([heavy_job(case.replace(plan=None))])
            runs = result.runs
        else:
            runs = sandbox.run(case.replace(plan=None), every)
        yield from ((case, run) for run in runs if run.plan != case.plan)


def _is_the_findings(
    sandbox: Sandbox, known: Known, run: Run, own_plan: bool, others: Sequence[Finding]
) -> bool:
    """Whether a failure of one of a finding's cases is that finding's, and not another fault's."""
    ours = known.run
    if known.is_library:
        alike = could_share_a_cause(ours.verdict, run.verdict) if own_plan else ours.verdict is run.verdict
        alike |= own_plan and not unrelated(ours.verdict, run.verdict)
    else:
        alike = ours.verdict is run.verdict
    if not alike or (run.verdict is Verdict.ERROR and message(ours) not in ("", message(run))):
        return False
    if own_plan and run.case == ours.case:
        manner = known.finding.manner
        return not manner or manner_of(Retester(sandbox, run), run) in (manner, "")
    if not own_plan and not known.core and run.case != ours.case:
        return False  # Nothing ties what another plan does with a larger case to this finding.
    return fails_when_cured(sandbox, known, run) is None and (own_plan or not explain(sandbox, run, others))


def _recurrence(sandbox: Sandbox, finding: Finding, run: Run, *, was_fresh: bool = False) -> Replay:
    """The replay for a failing run: how often it fails, and how soon the library offers such a plan."""
    flaky, words = False, f"{run.verdict} on {run.plan or 'listing its plans'}: {run.detail}"
    if run.case != finding.run.case:
        words += f" (not its smallest case, but {run.case})"
    ranks = [run.rank if run.plan else 0]
    if run.verdict is not Verdict.HANG:
        history = finding.history if run.case == finding.run.case else ()
        again = recur(sandbox, run, history, was_fresh=was_fresh)
        if again is None or again.flaky:
            share = f"{again.recurred} of {again.attempts} tries" if again else "one try, and none after it"
            flaky, words = True, f"{words} (in {share})"
        ranks += _offered_ranks(sandbox, finding, run) if ranks != [0] else []
    rank = best_rank(ranks)
    return Replay(
        finding.id, sandbox.environment, Outcome.FAILS, words, flaky=flaky, verdict=run.verdict, rank=rank
    )


def _offered_ranks(sandbox: Sandbox, finding: Finding, failing: Run) -> list[int | None]:
    """The places of the plans that fail so on the case on which the library was seen to pick one."""
    if finding.history or finding.best_rank is None or failing.case.is_heavy:
        return []
    case = (finding.picked or failing).case
    (result,) = sandbox.run_many([Job(case, OFFERED)])
    return [run.rank for run in result.runs if run.verdict is failing.verdict]
