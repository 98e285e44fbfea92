"""Inside the sandbox: turns a plan's launches into one run, and asks for second opinions where one helps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.oracle import behaviour
from convfuzz.oracle.bounds import allowed, on_integers
from convfuzz.oracle.judge import Observation, judge, mismatch_words
from convfuzz.records.plan import Algorithm, Plan
from convfuzz.records.run import NO_CAUSE, Cause, Evidence, Run, Verdict
from convfuzz.runner.lane import REFUSALS, Lane, Launch, LaunchResult
from convfuzz.runner.limits import lacks_memory
from convfuzz.runner.messages import Behaviours, JobCost, as_observed
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import OFFERED, Overran, Raised, Refused, Runnable, Target, Unsupported

_WORKSPACE_WORDS = "it depends on the workspace's old contents"
_NUMERIC = (Verdict.WRONG, Verdict.IMPRECISE, Verdict.UNWRITTEN)


def refusal_run(case: Case, runnable: Runnable | None, refusal: BaseException) -> Run:
    """The run of a plan, or of the listing of plans, that raised one of `REFUSALS`."""
    named, rank = (runnable.plan, runnable.rank) if runnable else (Plan(), None)
    if isinstance(refusal, MemoryError) or (isinstance(refusal, Refused) and lacks_memory(str(refusal))):
        return Run(case, named, Verdict.INCONCLUSIVE, f"out of memory: {refusal}".rstrip(": "), rank)
    if isinstance(refusal, Overran):
        return Run(
            case, named, Verdict.OUT_OF_BOUNDS, str(refusal), rank, cause=Cause(strays=(refusal.where,))
        )
    verdict = Verdict.ERROR if isinstance(refusal, Refused) else Verdict.UNSUPPORTED
    cause = Cause(message=str(refusal))
    if isinstance(refusal, Raised):
        cause = replace(cause, raised=True, on_purpose=refusal.on_purpose)
    return Run(case, named, verdict, str(refusal), rank, cause=cause)


class RunJudge:
    def __init__(self, target: Target, status: SharedStatus, behaviours: Behaviours) -> None:
        self._target = target
        self._status = status
        self._behaviours = behaviours
        self._learned: Behaviours = {}
        self._last_timings: list[tuple[str, float]] = []

    def learned(self) -> Behaviours | None:
        """What was learned about engines since the last call."""
        learned, self._learned = self._learned, {}
        return learned or None

    def launches(self, case: Case, runnable: Runnable, repeats: int = 1) -> list[Launch]:
        """A plan's launches. Real-valued data gets two if the plan claims determinism, to hold it to that."""
        if case.data_kind not in (DataKind.INTS, DataKind.WIDE) and not runnable.plan.traits.nondeterministic:
            repeats = max(repeats, 2)
        return [self._launch(case, runnable, clean_workspace=turn % 2 == 1) for turn in range(repeats)]

    def run_alone(
        self, lane: Lane, case: Case, launches: list[Launch], careful: bool, cost: JobCost | None = None
    ) -> Run:
        """One plan's run, with no other plan under way on its lane. `cost` gets the time of its launch."""
        outcomes = self._observe(lane, case, launches, careful or len(launches) > 1)
        if cost is not None and lane.timed:
            cost.launches += self._last_timings
        run = self._conclude(lane, case, launches, outcomes)
        runnable = launches[0].runnable
        # The check takes four more launches, which a heavy case can't spare at each step of minimizing.
        checks_workspace = careful and runnable.workspace_bytes and not case.is_heavy
        if checks_workspace and run.verdict in (*_NUMERIC, Verdict.NONDETERMINISTIC):
            return self._with_workspace_check(lane, runnable, run)
        return run

    def seconds_on(self, lane: Lane, case: Case, plan: Plan) -> float | None:
        """How long a launch of that plan takes on another case than the job's; None if it doesn't run it."""
        if self._run_probe(lane, case, plan) is None:
            return None
        return next((seconds for engine, seconds in self._last_timings if engine == plan.engine), None)

    def conclude_all(
        self, lane: Lane, case: Case, groups: list[list[Launch]], outcomes: list[LaunchResult]
    ) -> list[Run]:
        """The runs of plans that were launched together on the same inputs."""
        seen = [outcome for outcome in outcomes if isinstance(outcome, Observation)]
        # In a heavy case an offset that wraps leaps the guards, and lands in another plan's result.
        may_have_leapt = case.is_heavy and sum(judge(each)[0].fails for each in seen) > 1
        if len(groups) > 1 and (may_have_leapt or any(each.changed or each.strays for each in seen)):
            # One plan's stray writes may have spoiled what the others read or wrote.
            return [self.run_alone(lane, case, group, False) for group in groups]
        rest = iter(outcomes)
        return [self._conclude(lane, case, group, [next(rest) for _ in group]) for group in groups]

    def _launch(self, case: Case, runnable: Runnable, clean_workspace: bool = False) -> Launch:
        return Launch(runnable, as_observed(runnable.plan, case.op, self._behaviours), clean_workspace)

    def _observe(self, lane: Lane, case: Case, launches: list[Launch], detailed: bool) -> list[LaunchResult]:
        outcomes: list[LaunchResult] = []
        self._last_timings = []
        while rest := launches[len(outcomes) :]:
            room = lane.capacity(case, rest)
            if not room:
                return [MemoryError("the run needs more than the memory budget")]
            before = self._status.seconds[Phase.LAUNCH]
            try:
                lane.submit(case, rest[:room], detailed)
            except MemoryError as error:
                return [error]
            self._status.enter(Phase.WAIT, rest[0].runnable)
            outcomes += lane.collect()
            self._status.enter(Phase.OURS)
            on_host = [(rest[0].plan.engine, self._status.seconds[Phase.LAUNCH] - before)]
            self._last_timings = lane.timings() if self._target.on_gpu else on_host
        return outcomes

    def _conclude(self, lane: Lane, case: Case, launches: list[Launch], outcomes: list[LaunchResult]) -> Run:
        runnable = launches[0].runnable
        run = _first_opinion(case, launches[0], outcomes)
        if run.verdict.fails:
            self._status.enter(Phase.PREPARE, runnable)
            runnable.settle_rank()
            self._status.enter(Phase.OURS)
            run = replace(run, rank=runnable.rank)
        if run.verdict not in _NUMERIC:
            return run
        if run.plan.traits.algorithm is Algorithm.DIRECT and self._is_transform(lane, case, runnable):
            return self.run_alone(lane, case, self.launches(case, runnable, len(launches)), True)
        assert run.evidence is not None
        # A wrong value can equal the old one by chance. Poison can't be mistaken.
        if (
            run.verdict is Verdict.UNWRITTEN
            and case.beta
            and self._verdict_on(lane, case.replace(beta=0.0), runnable.plan) is not Verdict.UNWRITTEN
        ):
            verdict = Verdict.WRONG if run.evidence.unexplained else Verdict.IMPRECISE
            run = replace(run, verdict=verdict, detail=mismatch_words(run.evidence))
        # Over a long sum, 16-bit arithmetic would explain any value; but it is exact on small integers.
        if (
            run.verdict is Verdict.IMPRECISE
            and self._verdict_on(lane, on_integers(case), runnable.plan) in _NUMERIC
        ):
            return replace(run, verdict=Verdict.WRONG)
        return run

    def _is_transform(self, lane: Lane, case: Case, runnable: Runnable) -> bool:
        key = (case.op, runnable.plan.engine)
        if key not in self._behaviours and not case.dtype.integer:

            def evidence_on(probe: Case) -> Evidence | None:
                run = self._run_probe(lane, probe, key[1])
                return run.evidence if run and run.plan.traits.algorithm is Algorithm.DIRECT else None

            self._behaviours[key] = self._learned[key] = behaviour.classify(case.op, case.fuse, evidence_on)
        return self._behaviours.get(key, Algorithm.DIRECT) is not Algorithm.DIRECT

    def _verdict_on(self, lane: Lane, case: Case, runnable: str) -> Verdict | None:
        run = self._run_probe(lane, case, runnable)
        return run.verdict if run else None

    def _run_probe(self, lane: Lane, case: Case, wanted: str) -> Run | None:
        """Runs another case than the job's, on the first plan of that name that takes it."""
        with self._listing(lane, case, wanted) as runnables:
            for runnable in runnables:
                self._status.enter(Phase.PREPARE, runnable)
                try:
                    runnable.prepare()
                except REFUSALS:
                    continue
                if allowed(case, runnable.plan.traits):
                    launch = self._launch(case, runnable)
                    run = _first_opinion(case, launch, self._observe(lane, case, [launch], True))
                    if run.evidence:
                        return run
        return None

    @contextmanager
    def _listing(self, lane: Lane, case: Case, wanted: str) -> Iterator[list[Runnable]]:
        try:
            self._target.require_taken(case)
            runnables = self._target.plans(case.replace(plan=wanted), OFFERED, lane.stream)
        except (Unsupported, MemoryError):
            runnables = []
        # Plans that the library offers come first: a sampled setting may be the very fault.
        chosen = sorted(
            (each for each in runnables if each.plan.is_selected_by(wanted)), key=lambda p: p.rank is None
        )
        self._status.probing = True
        yield chosen
        self._status.probing = False
        for runnable in runnables:
            runnable.close()

    def _with_workspace_check(self, lane: Lane, runnable: Runnable, run: Run) -> Run:
        launches = [self._launch(run.case, runnable, clean) for clean in (False, False, True, True)]
        outcomes = self._observe(lane, run.case, launches, True)
        if len(outcomes) < len(launches):
            return run
        dirty, clean = (_first_opinion(run.case, launches[0], pair) for pair in (outcomes[:2], outcomes[2:]))
        if clean.verdict.fails or not (dirty.evidence and clean.evidence):
            return run
        differs = dirty.verdict is Verdict.PASS and dirty.evidence.result_hash != clean.evidence.result_hash
        if dirty.verdict in _NUMERIC or (differs and not run.plan.traits.nondeterministic):
            return replace(
                run,
                detail=f"{run.detail}; {_WORKSPACE_WORDS}",
                cause=replace(run.cause, reads_workspace=True),
            )
        return run


def _first_opinion(case: Case, launch: Launch, outcomes: list[LaunchResult]) -> Run:
    """The run that one plan's launches add up to, before any other case is tried."""
    runs = []
    for outcome in outcomes:
        if not isinstance(outcome, Observation):
            return refusal_run(case, launch.runnable, outcome)
        verdict, detail = judge(outcome)
        if verdict is Verdict.UNWRITTEN and launch.runnable.why_unwritten:
            detail += f"; {launch.runnable.why_unwritten}"
        cause = Cause(strays=tuple(each.where for each in outcome.strays)) if outcome.strays else NO_CAUSE
        runs.append(Run(case, launch.plan, verdict, detail, launch.runnable.rank, outcome.evidence, cause))
    if len(runs) == 1:
        return runs[0]
    if failing := [run for run in runs if run.verdict.fails]:
        if len(failing) == len(runs):
            return failing[0]
        detail = f"{failing[0].detail} (in {len(failing)} of {len(runs)} launches)"
        return replace(failing[0], detail=detail, cause=replace(failing[0].cause, intermittent=True))
    results = {run.evidence.result_hash for run in runs if run.evidence}
    if len(results) > 1 and not launch.plan.traits.nondeterministic:
        detail = f"{len(runs)} launches on the same inputs gave {len(results)} different results"
        return replace(
            runs[0], verdict=Verdict.NONDETERMINISTIC, detail=detail, cause=Cause(intermittent=True)
        )
    return runs[0]
