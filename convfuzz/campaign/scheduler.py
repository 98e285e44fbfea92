"""The workers that a campaign has now, and what each is given to do next."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from convfuzz.campaign.failures import FailureTracker, QueuedReplay
from convfuzz.campaign.messages import (
    BATCH_SECONDS,
    Advice,
    BatchResult,
    BatchTask,
    Farm,
    InvestigateTask,
    Joined,
    ReplayTask,
    Task,
    TriageTask,
)
from convfuzz.campaign.state import CampaignState, Coverage
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Failure

# A call through Ray costs the driver most of a millisecond, so a large farm gets longer batches.
_BATCHES_PER_SECOND = 250
_LONGEST_BATCH_SECONDS = 6.0
# Small, since one case may compile for seconds. Batches then grow fourfold each time.
_FIRST_BATCH = 2
_LARGEST_BATCH = 4096
_SHRINKS_TO = 4
# One batch runs while the next waits at the worker.
_QUEUED = 2
# A worker that fails at a batch rests, twice as long each time in a row, so that the others get the cases.
_FIRST_REST_SECONDS = 0.1
_LONGEST_REST_SECONDS = 600.0
# With this many batches in a row lost at every worker, the next would fare no better.
_MOST_ERRORS = 8
# While the search goes on, all triage gets at most the first share of the workers and of their time.
# Failures that are unlikely to be new faults get the second.
_TRIAGE_SHARE, _REPEAT_SHARE = 0.5, 0.05
# Workers share what they have learned a twentieth of the time so far apart, and no more often than this.
_ADVICE_SECONDS = 1.0
SEARCHING, NEW_FAILURES, REPEATS, REPLAYS = "searching", "new failures", "repeats", "replays"


@dataclass
class WorkerState:
    id: int
    node: str
    environment: Environment
    coverage: Coverage
    tasks: list[Task] = field(default_factory=list)
    batch: int = _FIRST_BATCH
    activity: str = SEARCHING
    """What its last task is for."""
    updates_sent: int = 0
    knows_shipped: bool = False
    notes_sent: int = 0
    advised_at: float = -math.inf
    memory: int = 0
    errors_in_a_row: int = 0
    resting_until: float = 0.0

    @property
    def is_at_triage(self) -> bool:
        return bool(self.tasks) and isinstance(self.tasks[0], TriageTask)

    def note_error(self, now: float) -> None:
        rest = _FIRST_REST_SECONDS * 2 ** min(self.errors_in_a_row, 16)
        self.resting_until = now + min(rest, _LONGEST_REST_SECONDS)
        self.errors_in_a_row += 1

    def note_batch(self, batch: BatchTask, result: BatchResult) -> None:
        self.errors_in_a_row = 0
        self.memory = result.memory or self.memory
        if result.cases:
            fitting = int(result.cases * batch.seconds / max(result.seconds, 1e-3))
            self.batch = max(1, min(fitting, 4 * self.batch, _LARGEST_BATCH))


class Scheduler:
    def __init__(
        self, farm: Farm, state: CampaignState, tracker: FailureTracker, lines: Sequence[str] | None
    ) -> None:
        self._farm, self._state, self._tracker, self._lines = farm, state, tracker, lines
        self.workers: dict[int, WorkerState] = {}
        self.units: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each environment's id, the workers on each of its GPUs."""
        self.nodes: dict[str, str] = {}
        """The node that has each GPU."""
        self.unanswered: Counter[type] = Counter()
        self.searching = True
        self.investigating = True
        self._free: dict[int, WorkerState] = {}
        self._replays: dict[int, QueuedReplay] = {}
        self._activities: Counter[str] = Counter()
        """The workers that have been given each kind of triage."""
        self._begun: Counter[str] = Counter()
        """Those of them that no longer have a batch to finish first."""
        self._assigned_at: float | None = None

    @property
    def env_ids(self) -> list[str]:
        return [env_id for env_id, units in self.units.items() if units]

    @property
    def all_failing(self) -> bool:
        return all(worker.errors_in_a_row >= _MOST_ERRORS for worker in self.workers.values())

    def join(self, joined: Joined, coverage: Coverage) -> None:
        worker = WorkerState(joined.worker, joined.node, joined.environment, coverage)
        self.workers[worker.id] = self._free[worker.id] = worker
        self.units[worker.environment.id][worker.environment.unit] += 1
        self.nodes[worker.environment.unit] = worker.node

    def leave(self, id: int, now: float) -> None:
        worker = self.workers[id]
        for task in list(worker.tasks):
            self.give_back(worker, task, now)
        self.units[worker.environment.id] -= Counter([worker.environment.unit])
        self._free.pop(id, None)
        del self.workers[id]

    def give_back(self, worker: WorkerState, task: Task, now: float) -> None:
        """Queues the work of a task again, since it will have no answer."""
        queued = self._replays.get(worker.id)
        self.release(worker, task)
        if isinstance(task, BatchTask):
            worker.coverage.ranges.settle(task.indices, 0)
        elif isinstance(task, InvestigateTask):
            self._tracker.abandon(task.failure, now)
        elif queued is not None and queued.tries > 1:
            self._tracker.replays.append(queued._replace(tries=queued.tries - 1))

    def release(self, worker: WorkerState, task: Task) -> None:
        self._begun[worker.activity] -= worker.is_at_triage
        worker.tasks = [each for each in worker.tasks if each is not task]
        self._begun[worker.activity] += worker.is_at_triage
        self.unanswered[type(task)] -= 1
        if all(isinstance(each, BatchTask) for each in worker.tasks):
            self._free[worker.id] = worker
        if isinstance(task, TriageTask):
            self._activities[worker.activity] -= 1
        if isinstance(task, ReplayTask):
            del self._replays[worker.id]

    def halt(self) -> None:
        self.searching = False
        for worker in self.workers:
            self._farm.halt(worker)

    def assign(self, now: float, triage_seconds: float) -> None:
        """Gives a task to each worker that has room for one."""
        self._count_time(now)
        no_triage: set[tuple[str, str]] = set()
        # Those with nothing to do come first: they get triage, and a batch, before any gets a second.
        for worker in sorted(self._free.values(), key=lambda each: len(each.tasks)):
            if now < worker.resting_until and self.searching:
                continue
            place = (worker.environment.id, worker.environment.unit)
            if place not in no_triage and self._may_triage(worker):
                if task := self._triage(worker, now, triage_seconds):
                    self._submit(worker, task)
                    continue
                no_triage.add(place)
            while worker.id in self._free and self.searching and (batch := self._batch(worker, now)):
                self._submit(worker, batch)

    def runnable(self, queued: QueuedReplay) -> bool:
        """Whether some worker could do this replay."""
        return bool(self._units_to_replay(queued))

    def _units_to_replay(self, queued: QueuedReplay) -> set[str]:
        return self.units[queued.env_id].keys() - (() if queued.task.on_baseline else [queued.unit])

    def _count_time(self, now: float) -> None:
        elapsed, self._assigned_at = now - (now if self._assigned_at is None else self._assigned_at), now
        if self.searching:
            workers = {**self._begun, SEARCHING: len(self.workers) - self._begun.total()}
            self._state.tally.task_seconds.add({name: count * elapsed for name, count in workers.items()})

    def _is_done_searching(self, worker: WorkerState) -> bool:
        return not self.searching or worker.coverage.ranges.remaining == 0

    def _may_triage(self, worker: WorkerState) -> bool:
        if self._is_done_searching(worker):
            return not worker.tasks
        spent = self._state.tally.task_seconds
        in_time = spent[SEARCHING] >= (1 - _TRIAGE_SHARE) * spent.total()
        return self._activities.total() < max(int(_TRIAGE_SHARE * len(self.workers)), in_time)

    def _may_repeat(self, worker: WorkerState) -> bool:
        """Whether there is time for a failure that is unlikely to be a new fault."""
        spent = self._state.tally.task_seconds
        few = self._activities[REPEATS] < max(1, 2 * _REPEAT_SHARE * len(self.workers))
        return self._is_done_searching(worker) or (few and spent[REPEATS] <= _REPEAT_SHARE * spent.total())

    def _triage(self, worker: WorkerState, now: float, seconds: float) -> Task | None:
        replays, unit = self._tracker.replays, worker.environment.unit
        env_id = worker.environment.id

        def is_ours(failure: Failure) -> bool:
            """A failure waits for the GPU that saw it, while that is there."""
            return unit == failure.environment.unit or failure.environment.unit not in self.units[env_id]

        for place, queued in enumerate(replays):
            if queued.env_id == env_id and unit in self._units_to_replay(queued):
                self._replays[worker.id], worker.activity = replays.pop(place), REPLAYS
                return queued.task
        if not self.investigating:
            return None
        if not (taken := self._tracker.queue.take(env_id, is_ours, now, not self._may_repeat(worker))):
            return None
        item, promising = taken
        worker.activity = NEW_FAILURES if promising else REPEATS
        return InvestigateTask(item.failure, seconds, minimizes=not item.suspect)

    def _batch(self, worker: WorkerState, now: float) -> BatchTask | None:
        ranges, size = worker.coverage.ranges, worker.batch
        if (remaining := ranges.remaining) is not None:
            # Batches shrink toward the end, so that all workers finish together; but each ends in a wait.
            share = remaining // ((_QUEUED + 1) * self._farm.size) + 1
            size = min(size, max(share, min(size // _SHRINKS_TO, remaining // self._farm.size)))
        if not (indices := ranges.take(size)):
            return None
        lines = None if self._lines is None else tuple(self._lines[indices.start : indices.stop])
        seconds = min(max(BATCH_SECONDS, len(self.workers) / _BATCHES_PER_SECOND), _LONGEST_BATCH_SECONDS)
        whole = self._state.options.seconds or math.inf
        advice = self._advice(worker, now) if lines is None else None
        return BatchTask(indices, lines, worker.coverage.backoff.avoided(), seconds, whole, advice)

    def _advice(self, worker: WorkerState, now: float) -> Advice | None:
        if now - worker.advised_at < max(_ADVICE_SECONDS, self._state.seconds / 20):
            return None
        advice = worker.coverage.learning.advice(worker.notes_sent, frozenset(self._state.met))
        worker.advised_at, worker.notes_sent = now, worker.notes_sent + len(advice.notes)
        return advice

    def _submit(self, worker: WorkerState, task: Task) -> None:
        updates = self._tracker.updates[worker.updates_sent :]
        worker.updates_sent += len(updates)
        if isinstance(task, InvestigateTask) and not worker.knows_shipped:
            updates.append(self._tracker.shipped_update)
            worker.knows_shipped = True
        self._farm.submit(worker.id, task, updates)
        worker.tasks.append(task)
        self.unanswered[type(task)] += 1
        if isinstance(task, TriageTask):
            self._activities[worker.activity] += 1
            self._begun[worker.activity] += worker.is_at_triage
        # Nothing is queued behind triage, which may take a minute.
        if len(worker.tasks) >= _QUEUED or not isinstance(task, BatchTask):
            del self._free[worker.id]
