"""Inside the sandbox: takes jobs through listing, preparing and launching, several at once on a GPU."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from convfuzz.case.case import Case
from convfuzz.oracle.bounds import allowed
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.child.judging import RunJudge, refusal_run
from convfuzz.runner.child.selection import PlanSelection, first_choices
from convfuzz.runner.lane import REFUSALS, Lane, Launch
from convfuzz.runner.messages import Behaviours, Job, JobCost, Reply, avoid_key
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import Runnable, Target, Unsupported

# CUDA can't wait for the first of several streams. This is far shorter than a process's turn on a shared GPU.
_POLL_SECONDS = 1e-4


@dataclass
class _ActiveJob:
    """A job whose last launches may still be running."""

    serial: int
    job: Job
    case: Case
    lane: Lane
    runnables: list[Runnable] = field(default_factory=list)
    waiting: deque[list[Launch]] = field(default_factory=deque)
    """The launches that the lane has had no room for yet, plan by plan."""
    groups: list[list[Launch]] = field(default_factory=list)
    """The launches that are submitted. Without any, the job is over and its lane is free."""
    runs: list[Run] = field(default_factory=list)
    seconds: float = 0.0
    """The time spent on it alone: waiting doesn't count while other jobs could be under way."""
    cost: JobCost = field(default_factory=JobCost)


class JobRunner:
    def __init__(
        self,
        target: Target,
        lanes: list[Lane],
        status: SharedStatus,
        behaviours: Behaviours,
        reply: Callable[[Reply], None],
    ) -> None:
        self._target = target
        self._idle = lanes
        self._status = status
        self._reply = reply
        self._judge = RunJudge(target, status, behaviours)
        self._active: deque[_ActiveJob] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._active)

    def start(self, serial: int, job: Job) -> None:
        if self._active:
            self.advance(wait=False)
        while not self._idle:
            self.advance()
        started = time.perf_counter()
        self._status.begin(serial)
        case = job.case.replace(plan=None) if job.case.plan else job.case
        active = _ActiveJob(serial, job, case, self._idle.pop())
        active.lane.timed = job.pace is not None
        self._active.append(active)
        if job.careful or not self._target.on_gpu:
            self._run_one_by_one(active)
        else:
            active.waiting.extend(self._prepared(active))
        if case.is_heavy:
            self._run_to_end(active)
        self._go_on(active, started)

    def advance(self, wait: bool = True) -> None:
        """Judges the launches that are done, in any order: a slow case must not hold the other lanes."""
        self._status.begin(self._active[0].serial)
        self._status.enter(Phase.WAIT)
        submitted = [active for active in self._active if active.groups]
        while not (done := [active for active in submitted if active.lane.ready()]) and wait:
            time.sleep(_POLL_SECONDS)
        for active in done:
            started = time.perf_counter()
            self._status.begin(active.serial)
            self._collect(active)
            self._go_on(active, started)

    def _go_on(self, active: _ActiveJob, started: float) -> None:
        self._submit_more(active)
        if not active.groups:
            for runnable in active.runnables:
                self._status.enter(Phase.PREPARE, runnable)
                runnable.close()
            self._status.enter(Phase.OURS)
            self._idle.append(active.lane)
        active.seconds += time.perf_counter() - started
        if not active.groups and active is not self._active[0]:
            self._send(active)
        # Jobs end in the order in which they came.
        while self._active and not self._active[0].groups:
            self._send(self._active.popleft(), last=True)

    def _send(self, active: _ActiveJob, last: bool = False) -> None:
        """Sends the job's runs so far, which then outlive a crash."""
        if last:
            active.cost.phases.add(self._status.take_seconds())
        cost = active.cost if last else None
        self._reply(Reply(active.serial, active.runs, last, active.seconds, self._judge.learned(), cost))
        active.runs = []

    def _run_one_by_one(self, active: _ActiveJob) -> None:
        # A message costs as much as a small launch. After a death, a random case's passes run once more.
        passes_can_wait = active.job.pace is not None and not (active.job.careful or active.job.done)
        for launches in self._prepared(active):
            run = self._judge.run_alone(active.lane, active.case, launches, active.job.careful, active.cost)
            active.runs.append(run)
            if not (passes_can_wait and run.verdict is Verdict.PASS):
                self._send(active)

    def _run_to_end(self, active: _ActiveJob) -> None:
        """Runs what waits, and then frees the memory, for which other processes on the GPU may be waiting."""
        while active.waiting:
            self._submit_more(active)
            if active.groups:
                self._collect(active)
                self._send(active)
        active.lane.release()

    def _submit_more(self, active: _ActiveJob) -> None:
        """Submits as many of the waiting plans as the lane has memory for."""
        lane, case, waiting = active.lane, active.case, active.waiting
        while waiting and not active.groups:
            room = lane.capacity(case, [launch for group in waiting for launch in group])
            while waiting and len(waiting[0]) <= room:
                room -= len(waiting[0])
                active.groups.append(waiting.popleft())
            if not active.groups:
                active.runs.append(self._judge.run_alone(lane, case, waiting.popleft(), False))
                continue
            launches = [launch for group in active.groups for launch in group]
            try:
                lane.submit(case, launches, len(launches) > len(active.groups))
            except MemoryError as error:
                active.runs += [refusal_run(case, group[0].runnable, error) for group in active.groups]
                active.groups = []

    def _collect(self, active: _ActiveJob) -> None:
        self._status.enter(Phase.WAIT)
        outcomes = active.lane.collect()
        self._status.enter(Phase.OURS)
        active.cost.launches += active.lane.timings()
        active.runs += self._judge.conclude_all(active.lane, active.case, active.groups, outcomes)
        active.groups = []

    def _prepared(self, active: _ActiveJob) -> Iterator[list[Launch]]:
        """The launches of each plan that builds, and that the job's pace allows."""
        job, listed, prepare = active.job, self._listed(active), partial(self._prepare, active)
        if job.scope.first:
            chosen = first_choices(listed, prepare)
        else:
            chosen = filter(prepare, listed) if job.pace is None else self._paced(active, listed)
        for runnable in chosen:
            yield self._judge.launches(active.case, runnable, job.repeats)

    def _paced(self, active: _ActiveJob, listed: list[Runnable]) -> Iterator[Runnable]:
        assert active.job.pace is not None
        prepare, time_on = partial(self._prepare, active), partial(self._judge.seconds_on, active.lane)
        selection, ran = PlanSelection(active.case, active.job.pace, prepare, time_on), len(active.job.done)
        for runnable in selection.chosen(listed, ran):
            ran += 1
            yield runnable
        active.cost.skipped += [each.plan.engine for each in selection.skipped]
        if selection.skipped and not ran:
            reason = "not run: each plan is predicted to be too slow"
            active.runs.append(Run(active.case, Plan(), Verdict.INCONCLUSIVE, reason))

    def _prepare(self, active: _ActiveJob, runnable: Runnable) -> bool:
        """Builds a plan, and says whether it can run. One that can't becomes a run, if it is worth one."""
        job, started = active.job, time.perf_counter()
        self._status.enter(Phase.PREPARE, runnable)
        try:
            if job.careful:
                runnable.settle_rank()
                self._status.enter(Phase.PREPARE, runnable)
            runnable.prepare()
            if not allowed(active.case, runnable.plan.traits):
                raise Unsupported("it may round its inputs, and the case says tf32=no")
            if job.is_paced_as_giant and not active.lane.capacity(
                active.case, [Launch(runnable, runnable.plan)]
            ):
                raise Unsupported("its workspace doesn't fit in the memory budget")
        except REFUSALS as refusal:
            # Most engines don't take most cases, which is news only to someone who named the plan.
            if not isinstance(refusal, Unsupported) or job.case.plan or len(active.runnables) == 1:
                active.runs.append(refusal_run(active.case, runnable, refusal))
            return False
        finally:
            if runnable.plan.traits.compiled:
                active.cost.builds.append((runnable.plan.engine, time.perf_counter() - started))
        self._status.enter(Phase.OURS)
        return True

    def _listed(self, active: _ActiveJob) -> list[Runnable]:
        job = active.job
        self._status.enter(Phase.LIST)
        try:
            self._target.require_taken(job.case)
            active.runnables = self._target.plans(job.case, job.scope, active.lane.stream)
        except REFUSALS as refusal:
            active.runs.append(refusal_run(active.case, None, refusal))
            return []
        runnables = [each for each in active.runnables if each.plan.is_selected_by(job.case.plan)]
        if job.scope.first and (ran := [each.rank for each in runnables if each.plan in job.done]):
            runnables = [each for each in runnables if each.rank in ran]  # The process died of the first.
        if job.avoid:
            runnables = [
                each for each in runnables if avoid_key(job.case, each.plan, each.rank) not in job.avoid
            ] or runnables
        return [each for each in runnables if each.plan not in job.done and each.plan.engine not in job.dead]
