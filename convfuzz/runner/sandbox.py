"""Runs cases on a target in another process, so that a crash or a hang is only a verdict."""

import contextlib
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.records.environment import Environment
from convfuzz.records.plan import Algorithm, Plan, plan_of
from convfuzz.records.run import Run, Verdict
from convfuzz.runner import deadline
from convfuzz.runner.learning import Learned, learn
from convfuzz.runner.messages import Behaviours, Ending, Job, JobCost, JobResult, Reply, as_observed
from convfuzz.runner.process import Process, SandboxDied
from convfuzz.runner.status import Phase, Position
from convfuzz.targets.base import EVERY_ENGINE, Scope
from convfuzz.targets.spec import TargetSpec

# Jobs on their way at once: enough to keep every GPU lane fed while the oldest is slow.
_WINDOW = 12
_GPU_WINDOW = 32
# From this many multiplications on, each plan runs alone, under a deadline of its own.
_LARGE_WORK = 2**33
HISTORY = 64
# How often a job starts again after a death that isn't its own.
_RETRIES = 3
# Waiting in full for each hang would use up a campaign, and a stuck kernel slows all the workers on its GPU.
# On the host the first hang gets the full wait, since a function may compile on its first call. On a GPU most
# overdue kernels are only slow, and waiting for them costs less than two restarts and a confirmation.
_HOST_PATIENCE, _GPU_PATIENCE = 1.0, 3.0
_CAPTURE_SECONDS = 20.0
# More failing runs than a batch has; it bounds the memory of a sandbox that is never asked about them.
_MOST_FAILED = 4096


class InternalError(RuntimeError):
    """convfuzz's own code failed in the sandbox."""


class GivenUp(Exception):
    """`run_many` was told to give up, and has ended the process."""


@dataclass
class _OpenJob:
    job: Job
    runs: list[Run] = field(default_factory=list)
    seconds: float = 0.0
    retries: int = 0
    cost: JobCost = field(default_factory=JobCost)
    dead: set[str] = field(default_factory=set)
    """The engines that have crashed, hung or stalled on it."""

    @property
    def abandoned(self) -> bool:
        """Whether it ended before its plans were listed, so that running it again would lead nowhere.

        A giant ends at its first death too: its other plans mostly die as well, and each costs seconds.
        """
        return any(not run.plan for run in self.runs) or (self.job.is_paced_as_giant and bool(self.dead))

    def remainder(self, every_plan: bool) -> Job:
        """What is left to run. Each death costs a restart, so an engine gets only one unless `every_plan`."""
        if not self.runs:
            return self.job
        dead = self.job.dead.union(() if every_plan else self.dead)
        return replace(self.job, done=frozenset(run.plan for run in self.runs), dead=dead)


class Sandbox:
    """A target in a process of its own. `sharing` sandboxes split the memory, unless `memory_gib` is set."""

    def __init__(
        self,
        spec: TargetSpec,
        *,
        memory_gib: float | None = None,
        sharing: int = 1,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        deadline.scale()
        self.spec = spec
        self._memory_gib, self._sharing = memory_gib, sharing
        self._process = Process(spec, variables or {})
        self._environment: Environment | None = None
        self._behaviours: Behaviours = {}
        self._learned: Learned | None = None
        self._sent_tensors: set[str] = set()
        self._serial = 0
        self._has_hung = False
        self._compiles: bool | None = None
        """Whether a function's slow first calls proved to compile. A true hang is waited out only once."""
        self._used = False
        self._failed: deque[Run] = deque(maxlen=_MOST_FAILED)
        """The runs that have failed in this process since `restart_if_spoiled` last looked."""
        # A death on the GPU, which goes to the last of its suspects if none of them dies when run alone.
        self._unexplained: tuple[_OpenJob, Run] | None = None
        self.history: deque[Case] = deque(maxlen=HISTORY)
        """The cases that ended last, oldest first."""
        self._heavy_runs: deque[Run] = deque(maxlen=_MOST_FAILED)
        """The runs of heavy cases in this process."""
        self.restarts: Counter[str] = Counter()
        """How often a process was lost or ended, by the reason."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.close()

    def interrupt(self) -> None:
        """Ends the work that another thread does in it, now or later, with a KeyboardInterrupt."""
        self._process.interrupted = True

    @property
    def pid(self) -> int | None:
        return self._process.pid

    @property
    def environment(self) -> Environment:
        """Where the target runs, which starts it if need be. Raises UserError if the target doesn't load."""
        if self._environment is None:
            self._start()
        assert self._environment is not None
        return self._environment

    def memory_budget(self) -> int:
        """The bytes that one run's tensors and workspace may take."""
        return int(self._request(("memory",), deadline.START_SECONDS))

    def learned(self) -> Learned:
        """What the target takes, as far as its refusals show. The first call may run a hundred cases."""
        if self._learned is None:
            self._learned = Learned(self.ask("takes"))  # The runs that follow must not start learning anew.
            self._learned = learn(self._learned.takes, self.ask("unstated"), self.run)
            self.restart_if_spoiled(lambda run: not run.cause.raised)
        return self._learned

    def restart(self, reason: str = "asked") -> None:
        """Makes the next run the first of a fresh process."""
        if self._used and self._process.running:
            self.restarts[reason] += 1
            self._process.end()

    def restart_if_spoiled(self, suspect: Callable[[Run], bool]) -> None:
        """Restarts a process in which a failing run may have left a bad cache, heap or error behind.

        Where a restart is cheap, any failure is reason enough. Elsewhere it takes one that `suspect` names.
        """
        if any(self.spec.kind.restarts_quickly or suspect(run) for run in self._failed):
            self.restart("spoiled")
        self._failed.clear()

    def ran_before(self, run: Run) -> tuple[Case, ...]:
        """What may have swayed a run of the case that ended last, oldest first.

        Heavy cases have kernels of their own, and are dear to run again. So for one of them it is just those
        of its pass and type that its engine has run in this process, however long ago.
        """
        if not run.case.is_heavy:
            return tuple(self.history)[:-1]
        kind = (run.case.op, run.case.dtype, run.engine)
        alike = (each for each in self._heavy_runs if (each.case.op, each.case.dtype, each.engine) == kind)
        return tuple(each.pinned for each in alike if each.case != run.case)[:HISTORY]

    def forget(self) -> None:
        """Has the target drop what it has cached. One that dies of it has done that too."""
        if self._used and self._process.running:
            with contextlib.suppress(SandboxDied, InternalError):
                self.ask("forget")

    def rest(self) -> None:
        """Gives its memory back until the next run. A process on a GPU stays, since a new one is dear."""
        if not (self._process.running and self.environment.on_gpu) or self.spec.kind.allocates:
            self.restart()
        elif self._used:
            with contextlib.suppress(SandboxDied, InternalError):
                self._request(("release",), deadline.START_SECONDS)

    def run(
        self,
        case: Case,
        scope: Scope = EVERY_ENGINE,
        *,
        patience: float = deadline.PATIENCE,
        repeats: int = 1,
        limit: float = math.inf,
    ) -> list[Run]:
        """One run for each plan that `case` selects, one plan at a time; at least one run.

        A step is given up after `limit` seconds, which is `inconclusive` unless its deadline has passed.
        A function whose first call outlasts the deadline may have compiled, so its second call decides.
        """
        job = Job(case, scope, careful=True, repeats=repeats, limit=limit)
        may_compile = (
            self.spec.kind.is_users_code and patience == deadline.PATIENCE and self._compiles is not False
        )
        (result,) = self._serve(
            [job], patience, extra=may_compile * deadline.COMPILE_SECONDS * deadline.scale()
        )
        took = result.seconds - result.cost.phases["restarting"]
        if may_compile and took > patience * deadline.deadline(case, Phase.LAUNCH, self.environment.on_gpu):
            if not any(run.verdict.fatal for run in result.runs):
                (result,) = self._serve([job], patience)
            self._compiles = self._compiles or all(run.verdict is not Verdict.HANG for run in result.runs)
        if any(run.cause.raised for run in result.runs):
            return list(map(self.learned().excusing, result.runs))
        return result.runs

    def run_many(self, jobs: Iterable[Job], give_up: Callable[[], bool] = bool) -> Iterator[JobResult]:
        """Many cases, as fast as the target goes, in order. A failing run still needs confirming.

        `jobs` is read a few cases ahead of the results. Once a plan has crashed or hung on a case, the
        other plans of its engine are left out for that case. Raises GivenUp once `give_up()` holds while
        a step is under way.
        """
        return self._serve(jobs, None, give_up)

    def ask(self, method: str, *arguments: Any, seconds: float = 60.0) -> Any:
        """What a method of the target returns. Raises `SandboxDied` if the call crashes or hangs."""
        return self._request(("ask", method, arguments), seconds)[0]

    def kernels(self, case: Case, scope: Scope) -> dict[Plan, tuple[str, ...]]:
        """The names of the GPU kernels that each plan launches, where they can be had. None of them runs."""
        if self.environment.on_gpu:
            with contextlib.suppress(SandboxDied):
                return dict(self._request(("kernels", case.replace(data="ints"), scope), _CAPTURE_SECONDS))
        return {}

    def _request(self, message: tuple[Any, ...], seconds: float) -> Any:
        self._start()
        self._used = True
        self._process.send(message)
        return self._receive_or_raise(seconds)

    def _receive_or_raise(self, seconds: float) -> Any:
        try:
            return self._process.receive(lambda _: seconds)
        except SandboxDied as death:
            _raise_unless_the_targets(death)
            raise

    def _start(self) -> None:
        for retries_left in reversed(range(_RETRIES)):
            if self._process.running:
                return
            self._process.start()
            self._sent_tensors.clear()
            self._used = False
            self._failed.clear()
            self._heavy_runs.clear()
            self._process.send((self._memory_gib, self._sharing, self._behaviours))
            try:
                self._environment = self._receive_or_raise(deadline.START_SECONDS)
            except SandboxDied as death:
                if death.ending is not Ending.KILLED or not retries_left:
                    words = self._process.last_words() if death.ending is Ending.KILLED else ""
                    raise UserError(
                        f"{self.spec.option} doesn't load: {death.detail}. {words}".strip()
                    ) from None

    def _serve(
        self,
        jobs: Iterable[Job],
        patience: float | None,
        give_up: Callable[[], bool] = bool,
        extra: float = 0.0,
    ) -> Iterator[JobResult]:
        fresh = iter(jobs)
        waiting: deque[_OpenJob] = deque()
        sent: dict[int, _OpenJob] = {}
        errors = 0

        def allow(position: Position) -> float:
            if give_up():
                raise GivenUp
            return self._allow(position, sent, patience, extra)

        try:
            while True:
                self._top_up(fresh, waiting, sent, every_plan=patience is not None)
                if not sent:
                    if not waiting:
                        return
                    yield self._finish(waiting.popleft(), 0.0)
                    continue
                began = time.monotonic()
                try:
                    reply: Reply = self._process.receive(allow)
                except SandboxDied as death:
                    # A damaged heap can break any code, so an error of ours must recur in fresh processes.
                    errors += death.ending is Ending.OUR_ERROR
                    if death.ending is not Ending.OUR_ERROR or errors >= _RETRIES:
                        _raise_unless_the_targets(death)
                        self._blame(death, sent, time.monotonic() - began)
                    waiting.extendleft(reversed(sent.values()))
                    sent.clear()
                    continue
                self._behaviours.update(reply.behaviours or {})
                sent[reply.serial].runs += reply.runs
                self._failed += [run for run in reply.runs if run.verdict.fails]
                if reply.cost:
                    sent[reply.serial].cost.add(reply.cost)
                if reply.last:
                    yield self._finish(sent.pop(reply.serial), reply.seconds)
        finally:
            if sent:
                self._process.end()  # Nobody will read its answers.

    def _top_up(
        self, fresh: Iterator[Job], waiting: deque[_OpenJob], sent: dict[int, _OpenJob], every_plan: bool
    ) -> None:
        window = _GPU_WINDOW if self._environment and self._environment.on_gpu else _WINDOW
        while len(sent) < window and not any(_runs_alone(each.job) for each in sent.values()):
            if not waiting:
                job = next(fresh, None)
                if job is None:
                    return
                large = job.case.work >= _LARGE_WORK and not job.is_paced_as_giant
                waiting.append(_OpenJob(replace(job, careful=True) if large else job))
            job = waiting[0].job
            digest = tensors.digest_of(job.case)
            if waiting[0].abandoned or (
                sent and (_runs_alone(job) or (digest and digest not in self._sent_tensors))
            ):
                return
            starting = time.monotonic()
            self._start()
            restart = time.monotonic() - starting if self._serial else 0.0
            waiting[0].seconds += restart
            waiting[0].cost.phases["restarting"] += restart
            if digest and digest not in self._sent_tensors:
                self._process.send(("tensors", digest, tensors.pack(job.case)))
                self._sent_tensors.add(digest)
            self._serial += 1
            self._used = True
            sent[self._serial] = opened = waiting.popleft()
            self._process.send(("job", self._serial, opened.remainder(every_plan)))

    def _allow(
        self, position: Position, sent: dict[int, _OpenJob], patience: float | None, extra: float
    ) -> float:
        if position.serial not in sent:
            return deadline.START_SECONDS
        on_gpu = self.environment.on_gpu
        if patience is None:
            patience = _GPU_PATIENCE if on_gpu else _HOST_PATIENCE if self._has_hung else deadline.PATIENCE
        if position.probing or position.phase is Phase.OURS:
            patience = deadline.PATIENCE
        running = sent.values() if on_gpu else [sent[position.serial]]
        return max(
            min(patience * deadline.deadline(each.job.case, position.phase, on_gpu) + extra, each.job.limit)
            for each in running
        )

    def _blame(self, death: SandboxDied, sent: dict[int, _OpenJob], seconds: float) -> None:
        """Gives the death to a run, or marks the jobs that must run again alone to find out whose it is."""
        position = death.position
        self.restarts[death.ending.name.lower()] += 1
        opened = sent.get(position.serial) or next(iter(sent.values()))
        opened.seconds += seconds
        opened.cost.phases["dying"] += seconds
        case = opened.job.case.replace(plan=None)
        verdict = Verdict.HANG if death.ending is Ending.HANG else Verdict.CRASH
        if verdict is Verdict.HANG and self._stalled(opened, position, len(sent)):
            return
        self._has_hung |= verdict is Verdict.HANG
        run = Run(
            case,
            as_observed(position.plan, case.op, self._behaviours),
            verdict,
            death.detail,
            position.rank,
            cause=death.cause,
        )
        ours = position.phase is Phase.OURS and (verdict is Verdict.HANG or not position.plan)
        if death.ending is Ending.LIMITED:
            opened.runs.append(replace(run, verdict=Verdict.INCONCLUSIVE))
        elif death.ending is Ending.KILLED or position.serial not in sent or ours:
            opened.retries += 1
            if opened.retries >= _RETRIES:
                opened.runs.append(Run(case, Plan(), Verdict.INCONCLUSIVE, f"not run: {death.detail}"))
        elif position.probing and (case.op, position.plan.engine) not in self._behaviours:
            self._behaviours[case.op, position.plan.engine] = Algorithm.DIRECT
        elif self.environment.on_gpu and not opened.job.careful and death.ending is not Ending.CRASH:
            # An error on the GPU surfaces at a later call, so it may be that of any job under way.
            suspects = [each for serial, each in sent.items() if serial <= position.newest]
            for each in suspects:
                each.job = replace(each.job, careful=True)
            last = suspects[-1].job.case
            if verdict is Verdict.CRASH:  # A delay that doesn't recur is only a busy machine.
                self._unexplained = (
                    suspects[-1],
                    Run(last.replace(plan=None), Plan(), verdict, death.detail, cause=death.cause),
                )
        else:
            self._unexplained = None
            opened.runs = [*(each for each in opened.runs if each.plan != position.plan), run]
            opened.dead.add(run.engine)
            if verdict is Verdict.HANG:
                opened.cost.launches.append((run.engine, seconds))

    def _stalled(self, opened: _OpenJob, position: Position, under_way: int) -> bool:
        """Whether a silent step ran into its job's limit before its deadline. If so, notes the stall."""
        job, on_gpu = opened.job, self.environment.on_gpu
        if (on_gpu and under_way > 1) or job.limit >= deadline.deadline(job.case, position.phase, on_gpu):
            return False
        # Where plans run side by side, or our own code is at work, the stall is no one plan's.
        alone = (job.careful or not on_gpu) and position.phase is not Phase.OURS and not position.probing
        plan, reason = position.plan if alone else Plan(), f"stalled: given up after {job.limit:.3g} s"
        opened.runs.append(
            Run(job.case.replace(plan=None), plan, Verdict.INCONCLUSIVE, reason, position.rank)
        )
        opened.dead.add(plan.engine)
        opened.cost.launches += [(plan.engine, job.limit)] if plan else []
        opened.cost.stalled = True
        return True

    def _finish(self, opened: _OpenJob, seconds: float) -> JobResult:
        case = opened.job.case
        if not opened.runs:
            wanted = f"plan {case.plan}" if case.plan else "plan"
            advice = ". Leave out plan= to try those that it has" if case.plan else ""
            reason = f"the target has no {wanted} for this case{advice}"
            opened.runs = [Run(case.replace(plan=None), plan_of(case), Verdict.UNSUPPORTED, reason)]
        if self._unexplained and self._unexplained[0] is opened:
            opened.runs.append(self._unexplained[1])
            self._unexplained = None
        if self._learned:
            opened.runs = list(map(self._learned.excusing, opened.runs))
        self.history.append(case)
        if case.is_heavy:
            self._heavy_runs += [run for run in opened.runs if run.plan and not run.is_unrun]
        return JobResult(case, opened.runs, opened.seconds + seconds, opened.cost)


def _runs_alone(job: Job) -> bool:
    return job.careful or job.is_paced_as_giant


def _raise_unless_the_targets(death: SandboxDied) -> None:
    if death.ending is Ending.BAD_INPUT:
        raise UserError(death.detail) from None
    if death.ending is Ending.OUR_ERROR:
        raise InternalError(death.detail) from None
