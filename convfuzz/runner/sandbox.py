"""Runs cases on a target in another process, so that a crash or a hang is only a verdict."""

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from convfuzz.case import tensors
from convfuzz.case.model import Case
from convfuzz.errors import UserError
from convfuzz.oracle.traits import Algorithm
from convfuzz.oracle.verdict import Run, Verdict, engine_of
from convfuzz.records import Environment
from convfuzz.runner import deadline
from convfuzz.runner.job import Behaviours, Job, Reply, Screened
from convfuzz.runner.notepad import Note, Phase
from convfuzz.runner.process import Died, Process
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
# Waiting in full for each hang would eat a campaign, and a stuck kernel slows all the workers on its GPU.
# On the host the first hang gets the full wait, since a function may compile on its first call.
_SCREENING_PATIENCE = 1.0
_CAPTURE_SECONDS = 20.0


class InternalError(RuntimeError):
    """convfuzz's own code failed in the sandbox."""


@dataclass
class _Open:
    job: Job
    runs: list[Run] = field(default_factory=list)
    seconds: float = 0.0
    retries: int = 0

    @property
    def abandoned(self) -> bool:
        """Whether it ended before its plans were listed, so that running it again would lead nowhere."""
        return any(not run.plan for run in self.runs)

    def remainder(self, every_plan: bool) -> Job:
        """What is left to run. Each death costs a restart, so an engine gets only one unless `every_plan`."""
        if not self.runs:
            return self.job
        dead = frozenset(run.engine for run in self.runs if run.verdict.fatal and not every_plan)
        return replace(self.job, done=frozenset(run.plan for run in self.runs), dead=dead)


class Sandbox:
    """`sharing` sandboxes split the device's memory, unless `memory_gib` sets this one's budget."""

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
        self._settings = (memory_gib, sharing)
        self._process = Process(spec, variables or {})
        self._environment: Environment | None = None
        self._behaviours: Behaviours = {}
        self._sent_tensors: set[str] = set()
        self._serial = 0
        self._has_hung = False
        self._used = False
        self.tainted = False
        """Whether a run has failed in this process, which may have left a bad cache or heap behind."""
        # A death on the GPU, which goes to the last of its suspects if none of them dies when run alone.
        self._unexplained: tuple[_Open, Run] | None = None
        self.history: deque[Case] = deque(maxlen=HISTORY)
        """The cases that ended last, oldest first."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.close()

    @property
    def pid(self) -> int | None:
        return self._process.pid

    @property
    def environment(self) -> Environment:
        """Starts the process if need be. Raises UserError if the target doesn't load."""
        if self._environment is None:
            self._start()
        assert self._environment is not None
        return self._environment

    def restart(self) -> None:
        """Makes the next run the first of a fresh process."""
        if self._used:
            self._process.end()

    def forget(self) -> None:
        """Has the target drop what it has cached. One that dies of it has done that too."""
        if self._used and self._process.running:
            with contextlib.suppress(Died):
                self.ask("forget")

    def run(
        self,
        case: Case,
        scope: Scope = EVERY_ENGINE,
        *,
        patience: float = deadline.PATIENCE,
        repeats: int = 1,
    ) -> list[Run]:
        """One run for each plan that `case` selects, one plan at a time; at least one run."""
        (screened,) = self._serve([Job(case, scope, careful=True, repeats=repeats)], patience)
        return screened.runs

    def screen(self, jobs: Iterable[Job]) -> Iterator[Screened]:
        """Many cases, as fast as the target goes, in order. A failing run still needs confirming.

        `jobs` is read a few cases ahead of the results. Once a plan has crashed or hung on a case, the
        other plans of its engine are left out for that case.
        """
        return self._serve(jobs, None)

    def ask(self, method: str, *arguments: Any, seconds: float = 60.0) -> Any:
        """What a method of the target returns. Raises `Died` if the call crashes or hangs."""
        return self._request(("ask", method, arguments), seconds)[0]

    def kernels(self, case: Case, scope: Scope) -> dict[str, tuple[str, ...]]:
        """The names of the GPU kernels that each plan launches, where they can be had. None of them runs."""
        if self.environment.on_gpu:
            with contextlib.suppress(Died):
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
        except Died as death:
            _raise_unless_the_targets(death)
            raise

    def _start(self) -> None:
        for retries_left in reversed(range(_RETRIES)):
            if self._process.running:
                return
            self._process.start()
            self._sent_tensors.clear()
            self._used = self.tainted = False
            self._process.send((*self._settings, self._behaviours))
            try:
                self._environment = self._receive_or_raise(deadline.START_SECONDS)
            except Died as death:
                if death.cause != "killed" or not retries_left:
                    words = self._process.last_words() if death.cause == "killed" else ""
                    raise UserError(
                        f"{self.spec.option} doesn't load: {death.detail}. {words}".strip()
                    ) from None

    def _serve(self, jobs: Iterable[Job], patience: float | None) -> Iterator[Screened]:
        fresh = iter(jobs)
        waiting: deque[_Open] = deque()
        sent: dict[int, _Open] = {}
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
                    reply: Reply = self._process.receive(lambda note: self._allow(note, sent, patience))
                except Died as death:
                    _raise_unless_the_targets(death)
                    self._blame(death, sent, time.monotonic() - began)
                    waiting.extendleft(reversed(sent.values()))
                    sent.clear()
                    continue
                self._behaviours.update(reply.behaviours or {})
                sent[reply.serial].runs += reply.runs
                self.tainted |= any(run.verdict.fails for run in reply.runs)
                if reply.last:
                    yield self._finish(sent.pop(reply.serial), reply.seconds)
        finally:
            if sent:
                self._process.end()  # Nobody will read its answers.

    def _top_up(
        self, fresh: Iterator[Job], waiting: deque[_Open], sent: dict[int, _Open], every_plan: bool
    ) -> None:
        window = _GPU_WINDOW if self._environment and self._environment.on_gpu else _WINDOW
        while len(sent) < window and not any(each.job.careful for each in sent.values()):
            if not waiting:
                job = next(fresh, None)
                if job is None:
                    return
                waiting.append(_Open(replace(job, careful=True) if job.case.work >= _LARGE_WORK else job))
            job = waiting[0].job
            digest = tensors.digest_of(job.case)
            if waiting[0].abandoned or (
                sent and (job.careful or (digest and digest not in self._sent_tensors))
            ):
                return
            starting = time.monotonic()
            self._start()
            waiting[0].seconds += time.monotonic() - starting if self._serial else 0.0
            if digest and digest not in self._sent_tensors:
                self._process.send(("tensors", digest, tensors.pack(job.case)))
                self._sent_tensors.add(digest)
            self._serial += 1
            self._used = True
            sent[self._serial] = opened = waiting.popleft()
            self._process.send(("job", self._serial, opened.remainder(every_plan)))

    def _allow(self, note: Note, sent: dict[int, _Open], patience: float | None) -> float:
        if note.serial not in sent:
            return deadline.START_SECONDS
        on_gpu = self.environment.on_gpu
        if patience is None:
            patience = _SCREENING_PATIENCE if on_gpu or self._has_hung else deadline.PATIENCE
        if note.probing or note.phase is Phase.OURS:
            patience = deadline.PATIENCE
        running = sent.values() if on_gpu else [sent[note.serial]]
        return patience * max(deadline.deadline(each.job.case, note.phase, on_gpu) for each in running)

    def _blame(self, death: Died, sent: dict[int, _Open], seconds: float) -> None:
        """Gives the death to a run, or marks the jobs that must run again alone to find out whose it is."""
        note = death.note
        opened = sent.get(note.serial) or next(iter(sent.values()))
        opened.seconds += seconds
        case = opened.job.case.replace(plan=None)
        verdict = Verdict.HANG if death.cause == "hang" else Verdict.CRASH
        self._has_hung |= verdict is Verdict.HANG
        run = Run(case, note.plan, verdict, death.detail, note.rank)
        ours = note.phase is Phase.OURS and (verdict is Verdict.HANG or not note.plan)
        if death.cause == "killed" or note.serial not in sent or ours:
            opened.retries += 1
            if opened.retries >= _RETRIES:
                opened.runs.append(Run(case, "", Verdict.INCONCLUSIVE, f"not run: {death.detail}"))
        elif note.probing and (case.op, engine_of(note.plan)) not in self._behaviours:
            self._behaviours[case.op, engine_of(note.plan)] = Algorithm.DIRECT
        elif self.environment.on_gpu and not opened.job.careful and death.cause != "crash":
            # An error on the GPU surfaces at a later call, so it may be that of any job under way.
            suspects = [each for serial, each in sent.items() if serial <= note.newest]
            for each in suspects:
                each.job = replace(each.job, careful=True)
            last = suspects[-1].job.case
            if verdict is Verdict.CRASH:  # A delay that doesn't recur is only a busy machine.
                self._unexplained = (suspects[-1], Run(last.replace(plan=None), "", verdict, death.detail))
        else:
            self._unexplained = None
            opened.runs = [*(each for each in opened.runs if each.plan != note.plan), run]

    def _finish(self, opened: _Open, seconds: float) -> Screened:
        case = opened.job.case
        if not opened.runs:
            wanted = f"plan {case.plan}" if case.plan else "plan"
            reason = f"{self.spec.label} has no {wanted} for this case"
            opened.runs = [Run(case.replace(plan=None), case.plan or "", Verdict.UNSUPPORTED, reason)]
        if self._unexplained and self._unexplained[0] is opened:
            opened.runs.append(self._unexplained[1])
            self._unexplained = None
        self.history.append(case)
        return Screened(case, opened.runs, opened.seconds + seconds)


def _raise_unless_the_targets(death: Died) -> None:
    if death.cause == "user":
        raise UserError(death.detail) from None
    if death.cause == "ours":
        raise InternalError(death.detail) from None
