"""Runs batches of cases in a warm sandbox, and sums up their runs."""

import contextlib
import dataclasses
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator

import psutil

from convfuzz.campaign.accounting import Accountant
from convfuzz.campaign.frontiers import Frontier, frontier_of, frontier_of_shape
from convfuzz.campaign.messages import BatchResult, BatchTask, FailingRun, WorkerSetup
from convfuzz.campaign.planning import JobPlanner, is_listed
from convfuzz.case.case import Case
from convfuzz.errors import InvalidCase
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.messages import Job, JobCost, JobResult, avoid_key
from convfuzz.runner.sandbox import GivenUp, InternalError, Sandbox
from convfuzz.runner.status import PHASE_NAMES, Phase
from convfuzz.sameness.matching import Matcher
from convfuzz.sameness.standing import is_fault
from convfuzz.triage.checked import Screened

# A batch that has had this many times its time takes on no more cases, so that another worker can have them.
_LATE = 2.0
# One that is this late also drops the cases under way, at the cost of a restart, so that the driver hears.
_OVERDUE_SECONDS = 30.0
# Once the search is halted, the cases under way have this long.
HALTING_SECONDS = 2.0
# A random case that is dropped then is named as stalled if it has had this long.
_NOTABLE_SECONDS = 8.0
# A history is dozens of cases, so only the first few alike failures of a batch carry theirs.
_HISTORIES = 3
# Libraries keep every kernel that they load or compile, and some leak. A restart gives all that back.
# cuDNN's precompiled kernels alone come to about half of this.
MOST_GROWTH_BYTES = 2**31
# A new process on a GPU loads each kernel again, which slows its first cases by about this in all.
_RELOADING_SECONDS = 6.0


class BatchRunner:
    def __init__(self, sandbox: Sandbox, setup: WorkerSetup, accountant: Accountant) -> None:
        assert setup.config is not None
        self._sandbox, self._config, self._accountant = sandbox, setup.config, accountant
        self._listed = len(setup.config.listing)
        self._planner = JobPlanner(sandbox, setup, self._crashing_engines, accountant.baseline())
        self._findings: dict[str, Finding] = {}
        self._matcher = Matcher()
        self._crashes: list[Run] = []
        """The smallest run of each crash and hang that the campaign has met."""
        self._combinations: set[tuple[object, ...]] = set()
        self._unexplained: Counter[tuple[str, ...]] = Counter()
        self._first_memory: tuple[int | None, int] = (None, 0)
        """The sandbox's process, and its resident bytes after its first batch."""
        self._last_case_passed = False
        """Whether some plan passed the last case that ran, which shows that no error is kept."""
        self._halted = threading.Event()
        self._halted_at = 0.0

    def learn(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._findings[finding.id] = finding
            self._matcher.add(finding)

    def halt(self) -> None:
        self._halted_at = time.monotonic()
        self._halted.set()

    def run(self, batch: BatchTask) -> BatchResult:
        totals = BatchResult(notes=self._planner.notes)
        began = time.monotonic()
        self._planner.begin_batch()
        if batch.advice is not None:
            totals.lessons = self._planner.exchange(batch.advice)
            met = (finding.run for id, finding in self._findings.items() if id in batch.advice.met)
            self._crashes = [run for run in met if run.verdict.fatal and run.plan]
        self._unexplained.clear()
        self._accountant.begin_batch()
        under_way: deque[Job] = deque()
        jobs = self._jobs(batch, totals, under_way, began)
        while True:
            try:
                self._stream(jobs, batch, totals, under_way, began)
                break
            except InternalError:
                self._one_by_one(batch, totals, under_way)
        for dropped in under_way:
            self._planner.observe(dropped, None)
        totals.seconds = time.monotonic() - began
        self._planner.searched_for(totals.seconds)
        with contextlib.suppress(psutil.Error):
            totals.memory = self._restart_if_grown()
        self._sandbox.restart_if_spoiled(self._may_spoil)
        totals.tally.restarts.add(self._sandbox.restarts)
        self._sandbox.restarts.clear()
        return totals

    def _may_spoil(self, run: Run) -> bool:
        """Whether this failing run hints at a kept error, with which sound cases would fail too."""
        if finding := self._matcher.explaining(run):
            return bool(finding.history)
        return run.verdict is Verdict.ERROR and not self._last_case_passed

    def _restart_if_grown(self) -> int:
        """Restarts a sandbox that has grown too much. Returns the bytes that it had."""
        if (pid := self._sandbox.pid) is None:
            return 0
        memory: int = psutil.Process(pid).memory_info().rss
        if pid != self._first_memory[0]:
            self._first_memory = (pid, memory)
        elif memory > self._first_memory[1] + MOST_GROWTH_BYTES:
            self._sandbox.restart("grown")
        return memory

    def _jobs(
        self, batch: BatchTask, totals: BatchResult, under_way: deque[Job], began: float
    ) -> Iterator[Job]:
        for i in batch.indices:
            late = i > batch.indices.start and time.monotonic() - began > _LATE * batch.seconds
            if late or self._halted.is_set():
                return
            try:
                job = self._planner.job(batch, i)
            except InvalidCase as error:
                totals.bad_line = f"Given case number {i + 1:,} is invalid: {error}"
                return
            if batch.lines is None and i >= self._listed and (plan := self._backed_off_function(job)):
                job = dataclasses.replace(job, done=frozenset([plan]))
            under_way.append(job)
            yield job

    def _crashing_engines(self, case: Case) -> Iterator[str]:
        """The engines that are known to crash or hang on a case, whatever their settings."""
        for known in self._crashes:
            if known.case.op is case.op:
                bare = dataclasses.replace(known, case=case, plan=Plan(known.engine, known.plan.traits))
                yield from [known.engine] if self._matcher.explaining(bare) else ()

    def _backed_off_function(self, job: Job) -> str | None:
        """The plan to leave out where a function is known to crash, since it has no other to turn to."""
        if job.avoid and self._sandbox.spec.kind.is_users_code:
            crashing = set(self._crashing_engines(job.case))
            for known in self._crashes:
                if known.engine in crashing and avoid_key(job.case, known.plan, known.rank) in job.avoid:
                    return known.plan
        return None

    def _stream(
        self, jobs: Iterator[Job], batch: BatchTask, totals: BatchResult, under_way: deque[Job], began: float
    ) -> None:
        def out_of_time() -> bool:
            return self._halted.is_set() and time.monotonic() - self._halted_at > HALTING_SECONDS

        heard = time.monotonic()
        try:
            for result in self._sandbox.run_many(jobs, out_of_time):
                self._count(batch, totals, under_way[0], result)
                under_way.popleft()
                heard = time.monotonic()
                if under_way and (out_of_time() or heard - began > _OVERDUE_SECONDS):
                    return
                erred = any(run.verdict is Verdict.ERROR for run in result.runs)
                if erred and self._sandbox.spec.kind.restarts_quickly:
                    return  # The error may stick to the process, and fail every later case of the batch.
        except GivenUp:
            random = batch.lines is None and batch.indices.start + totals.cases >= self._listed
            if time.monotonic() - heard > (_NOTABLE_SECONDS if random else HALTING_SECONDS):
                totals.stalled.append(str(under_way[0].case))

    def _one_by_one(self, batch: BatchTask, totals: BatchResult, under_way: deque[Job]) -> None:
        """Finds which of the cases under way convfuzz itself can't handle, and saves the others."""
        while under_way:
            job = under_way.popleft()
            try:
                (result,) = self._sandbox.run_many([job])
                self._count(batch, totals, job, result)
            except InternalError as error:
                totals.errors.append(f"convfuzz failed at {job.case}: {str(error).strip()}")
                run = Run(job.case, Plan(), Verdict.INCONCLUSIVE, "convfuzz failed at it")
                self._count(batch, totals, job, JobResult(job.case, [run], 0.0, JobCost()))

    def _count(self, batch: BatchTask, totals: BatchResult, job: Job, result: JobResult) -> None:
        """All that runs another sandbox, and so may raise InternalError, comes before anything is counted."""
        case, runs, i = result.case, result.runs, batch.indices.start + totals.cases
        if job.done:
            runs = [Run(case, Plan(), Verdict.INCONCLUSIVE, "backed off")]
        listed, fails = is_listed(self._config, batch, i), any(run.verdict.fails for run in runs)
        if listed and fails and not self._halted.is_set():
            runs = self._accountant.confirmed(Screened(runs, tuple(self._sandbox.history)[:-1]))
        target = self._sandbox.spec.label
        failing = [run for run in runs if (is_fault(target, run) if listed else run.verdict.fails)]
        regressed = list(map(self._accountant.regresses, failing))
        self._accountant.enter(totals.account, result, runs, listed=listed, in_grid=i < self._listed)
        ran = [run for run in runs if run.plan and run.verdict is not Verdict.UNSUPPORTED]
        if not totals.cases:  # The time between batches may be another task's.
            result.cost.phases.pop(PHASE_NAMES[Phase.IDLE], None)
        totals.cases += 1
        if ran:
            self._last_case_passed = any(run.verdict is Verdict.PASS for run in ran)
        totals.verdicts.update([run.verdict.value for run in runs])
        totals.reached.update([f"{case.op} {run.engine}" for run in ran])
        totals.stalled += [str(case)] if result.cost.stalled else []
        totals.tally.add_case(case, result.cost)
        self._count_frontiers(totals, job, ran, result.seconds)
        explained = [self._matcher.explaining(run) for run in failing]
        self._planner.observe(job, result)
        for run, finding, is_regressed in zip(failing, explained, regressed, strict=True):
            id, bucket = finding.id if finding else None, (case.op, run.engine, run.verdict)
            self._unexplained[bucket] += finding is None
            needed = finding is None and self._unexplained[bucket] <= _HISTORIES
            history = self._sandbox.ran_before(run) if needed else ()
            totals.failing.append(FailingRun(run, id, history, is_regressed))
        # A death while plans are listed is no plan's, so backing off can't avoid it.
        fatal = [run for run in failing if run.verdict.fatal and run.plan]
        reloading = _RELOADING_SECONDS if fatal and self._sandbox.environment.on_gpu else 0.0
        totals.losses += [
            (avoid_key(case, run.plan, run.rank), result.seconds / len(fatal) + reloading) for run in fatal
        ]

    def _count_frontiers(self, totals: BatchResult, job: Job, runs: list[Run], seconds: float) -> None:
        """Counts a case on the frontier of each of its runs, and shares its time out among them."""
        case = job.case
        shape = Frontier.MODELS if job.scope.first else frontier_of_shape(case)
        frontiers = [frontier_of(run, shape) for run in runs]
        for frontier, run in zip(frontiers, runs, strict=True):
            combination = (frontier, case.op, run.engine, case.dtype, case.layout, case.rank)
            if combination not in self._combinations:
                self._combinations.add(combination)
                totals.combinations.append(" ".join(map(str, combination)))
        totals.tally.frontiers.add({each.value: 1 for each in (shape, *frontiers) if runs})
        # Beside compiling, the other runs take no time.
        shares = Counter([Frontier.COMPILED] if Frontier.COMPILED in frontiers else frontiers or [shape])
        totals.tally.frontier_seconds.add(
            {frontier.value: seconds * runs / shares.total() for frontier, runs in shares.items()}
        )
