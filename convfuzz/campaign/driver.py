"""A campaign's main loop: search until the budget ends, then settle what is pending."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from convfuzz.campaign.batches import HALTING_SECONDS
from convfuzz.campaign.failures import FailureTracker
from convfuzz.campaign.messages import (
    Answered,
    BatchResult,
    BatchTask,
    Event,
    Farm,
    InvestigateResult,
    InvestigateTask,
    Joined,
    Left,
    ReplayTask,
    TaskError,
    Update,
)
from convfuzz.campaign.scheduler import Scheduler
from convfuzz.campaign.state import CampaignState
from convfuzz.campaign.write_buffer import WriteBuffer
from convfuzz.corpus.store import Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Replay

_TICK_SECONDS = 0.1
_URGENT_SECONDS = 0.25
# A kill costs the work since the last checkpoint: a twentieth of the time so far, within these limits.
_CHECKPOINT_SECONDS = (1.0, 30.0)
# A corpus that can't be written pauses the campaign for a tenth of the time so far, and then ends it.
_OUTAGE_SECONDS = (3.0, 600.0)
GRACE_SECONDS = 20.0
_GRACE_SHARE = 0.2
# The grace is stretched by at most this for what decides the exit status: the first fault, and replays.
STRETCH_SECONDS = 60.0
# The grace of a campaign that is resumed only to settle what is pending.
SETTLING_SECONDS = 600.0
# An investigation aims at the longer time, or at what is left of the grace, but at no less than the shorter.
_TRIAGE_SECONDS = (8.0, 30.0)
# After Ctrl-C, workers have this long to hand in what they have.
_INTERRUPT_SECONDS = HALTING_SECONDS + 0.5


class ProgressListener(Protocol):
    def tick(self, campaign: "Campaign") -> None: ...

    def notice(self, words: str) -> None: ...

    def testing(self, label: str) -> None: ...

    def fault(self, fault: Fault, second: float) -> None:
        """Called once the fault is in the corpus."""


class Campaign:
    def __init__(
        self,
        state: CampaignState,
        corpus: Corpus,
        farm: Farm,
        listener: ProgressListener,
        lines: Sequence[str] | None = None,
        tensors: tuple[tuple[str, bytes], ...] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`lines` are the cases, if they are given."""
        self.state, self._farm, self._listener, self._clock = state, farm, listener, clock
        self.writes = WriteBuffer(corpus)
        self.writes.tensors.update(tensors)
        self.tracker = FailureTracker(corpus, state, self.writes)
        self.tracker.updates.insert(0, Update(tensors=tensors))
        self.scheduler = Scheduler(farm, state, self.tracker, lines)
        self.interrupted = False
        self.sandbox_memory = 0
        """The most resident bytes that any sandbox had."""
        self._origin: float | None = None
        self._search_ends: float | None = None
        self._grace_ends: float | None = None
        self._written = self._checkpointed = clock()
        self._outage_began: float | None = None
        self._announced: set[str] = set()
        self._met_when_written = 0

    def interrupt(self) -> None:
        """Has the campaign store what it has and end. It is safe in a signal handler."""
        self.interrupted = True

    def run(self) -> None:
        """Runs the campaign to its end. Raises UserError if it can't go on, having stored what it could."""
        self.state.finished = self.state.ended = False
        self.writes.write(self.state.checkpoint(len(self.tracker.faults)))
        self._listener.tick(self)
        try:
            while not self.interrupted and not self._over():
                self._step()
            if self.interrupted:
                self._collect_last_batches()
            self.state.finished = not self.interrupted
        finally:
            self.state.ended = True
            self._write(checkpoint=True)
        if self.tracker.store_again():
            self._listener.notice("Part of the corpus was deleted meanwhile. Its faults are stored again.")
            self._write(checkpoint=True)

    def _step(self) -> None:
        now = self._clock()
        if self._outage_began is None:
            left = _TRIAGE_SECONDS[1] if self._grace_ends is None else self._grace_ends - now
            self.scheduler.assign(now, _within(left, _TRIAGE_SECONDS))
        self._listener.tick(self)
        self._store(now)
        self._take_events()

    def _take_events(self) -> None:
        for event in self._farm.events(_TICK_SECONDS):
            self._handle(event, self._clock())
        now = self._clock()
        if self._origin is not None:
            self.state.seconds = now - self._origin
        if self._search_ends is not None:
            self.state.time_left = max(0.0, self._search_ends - now)

    def _collect_last_batches(self) -> None:
        self.scheduler.halt()
        until = self._clock() + _INTERRUPT_SECONDS
        with contextlib.suppress(UserError):  # A scheduler's SIGTERM may have ended the farm too.
            while self.scheduler.unanswered[BatchTask] and self._clock() < until:
                self._take_events()

    def _over(self) -> bool:
        now, scheduler, tracker = self._clock(), self.scheduler, self.tracker
        if scheduler.searching:
            covered = all(self.state.coverage[env_id].ranges.complete for env_id in scheduler.env_ids)
            out_of_time = self._search_ends is not None and now >= self._search_ends
            if not (out_of_time or (covered and scheduler.env_ids and not self._farm.expecting)):
                return False
            scheduler.halt()
            tracker.queue.closing = True
            if self._search_ends is not None:
                grace = max(GRACE_SECONDS, _GRACE_SHARE * (self.state.options.seconds or 0))
                grace = SETTLING_SECONDS if tracker.settling else grace
                self._grace_ends = max(now, self._search_ends) + grace
        if self._grace_ends is not None and now >= self._grace_ends:
            if now >= self._grace_ends + STRETCH_SECONDS:
                return True
            is_undecided = tracker.queue.has_work() or not self.state.cases
            scheduler.investigating = is_undecided and not tracker.faults
            if not scheduler.investigating:
                return not (scheduler.unanswered[ReplayTask] or any(map(scheduler.runnable, tracker.replays)))
        waiting = tracker.queue.has_work() or bool(tracker.replays)
        return not (
            scheduler.unanswered.total()
            or tracker.refilling
            or any(map(tracker.queue.has_work, scheduler.env_ids))
            or any(map(scheduler.runnable, tracker.replays))
            or (waiting and self._farm.expecting)
        )

    def _handle(self, event: Event, now: float) -> None:
        if isinstance(event, Answered):
            self._take_answer(event, now)
        elif isinstance(event, Joined):
            if self._origin is None:
                self._origin = now - event.load_seconds - self.state.seconds
                if self.state.time_left is not None:
                    self._search_ends = now + self.state.time_left
            if event.environment.id not in self.scheduler.env_ids:
                self._listener.testing(event.environment.label)
            self.scheduler.join(event, self.state.cover(event.environment))
        elif isinstance(event, Left):
            node = self.scheduler.workers[event.worker].node
            self._farm_error(f"A worker on {node} was lost: {event.reason}")
            self.scheduler.leave(event.worker, now)
        else:
            self._listener.notice(event.words)

    def _take_answer(self, event: Answered, now: float) -> None:
        worker, (_, task, answer) = self.scheduler.workers[event.worker], event
        if isinstance(answer, TaskError):
            self.scheduler.give_back(worker, task, now)
            self._farm_error(answer.words)
            if isinstance(task, BatchTask):
                worker.note_error(now)
            if self.scheduler.all_failing:
                raise UserError(f"The workers can't run cases: {answer.words}")
            return
        self.scheduler.release(worker, task)
        if isinstance(task, BatchTask) and isinstance(answer, BatchResult):
            assert self._origin is not None
            self.state.add(worker.coverage, task.indices, answer, now - self._origin)
            worker.note_batch(task, answer)
            self.tracker.add_batch(answer, worker.environment, now - self._origin)
            self.sandbox_memory = max(self.sandbox_memory, answer.memory)
            for line in answer.stalled:
                self._listener.notice(f"Gave up on a case that stalled: {line}")
            for words in answer.errors:
                self._farm_error(words)
            if answer.bad_line:
                raise UserError(answer.bad_line)
        elif isinstance(task, InvestigateTask) and isinstance(answer, InvestigateResult):
            self.tracker.conclude(task.failure, answer, now)
        elif isinstance(task, ReplayTask) and isinstance(answer, Replay):
            self.tracker.add_replay(task, answer, worker.environment.id)

    def _farm_error(self, words: str) -> None:
        self.state.farm_errors += 1
        self._listener.notice(words)

    def _store(self, now: float) -> None:
        interval = math.inf if self._origin is None else self.state.seconds / 20
        due = now - self._checkpointed >= _within(interval, _CHECKPOINT_SECONDS)
        urgent = self.writes.urgent or len(self.state.met) != self._met_when_written
        try:
            if due or (urgent and now - self._written >= _URGENT_SECONDS):
                self._write(checkpoint=due)
            if self._outage_began is None:
                self.tracker.refill()
        except CorpusWriteError as error:
            if self._outage_began is None:
                self._outage_began = now
                self._listener.notice(f"Pausing. {error}")
            elif now - self._outage_began > _within(self.state.seconds / 10, _OUTAGE_SECONDS):
                raise

    def _write(self, checkpoint: bool) -> None:
        self._written = self._clock()
        faults = self.tracker.faults
        # A resumed campaign must know of each fault that was announced, so those come with a checkpoint.
        checkpoint |= len(self.state.met) != self._met_when_written
        self.writes.write(self.state.checkpoint(len(faults)) if checkpoint else None)
        self._outage_began = None
        self._met_when_written = len(self.state.met)
        if checkpoint:
            self._checkpointed = self._written
        for fault in faults:
            if self._announced.isdisjoint(fault.ids):
                met = first_met(self.state, fault)
                if self.state.announced.keys().isdisjoint(fault.ids):
                    self.state.announced[fault.id] = (met, self.state.seconds)
                self._listener.fault(self.tracker.described(fault), met)
            self._announced.update(fault.ids)


def first_met(state: CampaignState, fault: Fault) -> float:
    return min(state.met[id] for id in fault.ids if id in state.met)


def _within(value: float, limits: tuple[float, float]) -> float:
    return min(max(value, limits[0]), limits[1])
