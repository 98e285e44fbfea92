"""The workers that a campaign has now, and what each is given to do next."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from convfuzz.campaign.casebook import Casebook, Errand
from convfuzz.campaign.messages import BATCH_SECONDS, Farm, Investigate, Joined, Report, Screen, Task, Trial
from convfuzz.campaign.state import Coverage
from convfuzz.records import Environment

# A call through Ray costs the driver most of a millisecond, so a large farm gets longer batches.
_BATCHES_PER_SECOND = 250
_LONGEST_BATCH_SECONDS = 6.0
_FIRST_BATCH = 8
_LARGEST_BATCH = 4096
_SHRINKS_TO = 4
# One batch runs while the next waits at the worker.
_QUEUED = 2
# A worker that fails at a batch rests, twice as long each time in a row, so that the others get the cases.
_FIRST_REST_SECONDS = 0.1
_LONGEST_REST_SECONDS = 600.0
# With this many batches in a row lost at every worker, the next would fare no better.
_MOST_TROUBLES = 8


@dataclass
class Member:
    id: int
    node: str
    environment: Environment
    kind: str
    """The environment's id."""
    coverage: Coverage
    tasks: list[Task] = field(default_factory=list)
    batch: int = _FIRST_BATCH
    news_sent: int = 0
    memory: int = 0
    troubles_in_a_row: int = 0
    resting_until: float = 0.0

    def note_trouble(self, now: float) -> None:
        rest = _FIRST_REST_SECONDS * 2 ** min(self.troubles_in_a_row, 16)
        self.resting_until = now + min(rest, _LONGEST_REST_SECONDS)
        self.troubles_in_a_row += 1

    def note(self, batch: Screen, report: Report) -> None:
        self.troubles_in_a_row = 0
        self.memory = report.memory or self.memory
        if report.cases:
            fitting = int(report.cases * batch.seconds / max(report.seconds, 1e-3))
            self.batch = max(1, min(fitting, 4 * self.batch, _LARGEST_BATCH))


class Crew:
    def __init__(self, farm: Farm, casebook: Casebook, lines: Sequence[str] | None) -> None:
        self._farm, self._casebook, self._lines = farm, casebook, lines
        self.members: dict[int, Member] = {}
        self.units: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each environment's id, the workers on each of its GPUs."""
        self.nodes: dict[str, str] = {}
        """The node that has each GPU."""
        self.unanswered: Counter[type] = Counter()
        self.searching = True
        self.investigating = True
        self._free: dict[int, Member] = {}
        self._errands: dict[int, Errand] = {}

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, units in self.units.items() if units]

    @property
    def helpless(self) -> bool:
        return all(member.troubles_in_a_row >= _MOST_TROUBLES for member in self.members.values())

    def join(self, joined: Joined, coverage: Coverage) -> None:
        member = Member(joined.worker, joined.node, joined.environment, joined.environment.id, coverage)
        self.members[member.id] = self._free[member.id] = member
        self.units[member.kind][member.environment.unit] += 1
        self.nodes[member.environment.unit] = member.node

    def leave(self, worker: int, now: float) -> None:
        member = self.members[worker]
        for task in list(member.tasks):
            self.give_back(member, task, now)
        self.units[member.kind] -= Counter([member.environment.unit])
        self._free.pop(worker, None)
        del self.members[worker]

    def give_back(self, member: Member, task: Task, now: float) -> None:
        """For a task that will have no answer."""
        errand = self._errands.get(member.id)
        self.release(member, task)
        if isinstance(task, Screen):
            member.coverage.ledger.settle(task.indices, 0)
        elif isinstance(task, Investigate):
            self._casebook.abandon(task.failure, now)
        elif errand is not None and errand.tries > 1:
            self._casebook.errands.append(errand._replace(tries=errand.tries - 1))

    def release(self, member: Member, task: Task) -> None:
        member.tasks = [each for each in member.tasks if each is not task]
        self.unanswered[type(task)] -= 1
        if all(isinstance(each, Screen) for each in member.tasks):
            self._free[member.id] = member
        if isinstance(task, Trial):
            del self._errands[member.id]

    def halt(self) -> None:
        self.searching = False
        for worker in self.members:
            self._farm.halt(worker)

    def assign(self, now: float, triage_seconds: float) -> None:
        """Gives a task to each worker that has room for one."""
        no_triage: set[tuple[str, str]] = set()
        # Those with nothing to do come first: they get triage, and a batch, before any gets a second.
        for member in sorted(self._free.values(), key=lambda each: len(each.tasks)):
            if now < member.resting_until and self.searching:
                continue
            place = (member.kind, member.environment.unit)
            if place not in no_triage and self._may_triage(member):
                if task := self._triage(member, now, triage_seconds):
                    self._submit(member, task)
                    continue
                no_triage.add(place)
            while member.id in self._free and self.searching and (batch := self._batch(member)):
                self._submit(member, batch)

    def runnable(self, errand: Errand) -> bool:
        """Whether some worker could do it."""
        units = self.units[errand.kind]
        return any(errand.trial.on_baseline or unit != errand.unit for unit in units)

    def _may_triage(self, member: Member) -> bool:
        if not self.searching or member.coverage.ledger.remaining == 0:
            return not member.tasks
        busy = self.unanswered[Investigate] + self.unanswered[Trial]
        return busy < max(1, len(self.members) // 2)

    def _triage(self, member: Member, now: float, seconds: float) -> Task | None:
        errands = self._casebook.errands
        for place, errand in enumerate(errands):
            elsewhere = errand.trial.on_baseline or errand.unit != member.environment.unit
            if errand.kind == member.kind and elsewhere:
                self._errands[member.id] = errands.pop(place)
                return errand.trial
        if not self.investigating:
            return None
        item = self._casebook.docket.take(member.environment, self.units[member.kind], now)
        return Investigate(item.failure, seconds) if item else None

    def _batch(self, member: Member) -> Screen | None:
        ledger, size = member.coverage.ledger, member.batch
        if (remaining := ledger.remaining) is not None:
            # Batches shrink toward the end, so that all workers finish together; but each ends in a wait.
            share = remaining // ((_QUEUED + 1) * self._farm.size) + 1
            size = min(size, max(share, min(size // _SHRINKS_TO, remaining // self._farm.size)))
        if not (indices := ledger.lend(size)):
            return None
        lines = None if self._lines is None else tuple(self._lines[indices.start : indices.stop])
        seconds = min(max(BATCH_SECONDS, len(self.members) / _BATCHES_PER_SECOND), _LONGEST_BATCH_SECONDS)
        return Screen(indices, lines, member.coverage.backoff.avoided(), seconds)

    def _submit(self, member: Member, task: Task) -> None:
        news = self._casebook.news
        self._farm.submit(member.id, task, news[member.news_sent :])
        member.news_sent = len(news)
        member.tasks.append(task)
        self.unanswered[type(task)] += 1
        # Nothing is queued behind triage, which may take a minute.
        if len(member.tasks) >= _QUEUED or not isinstance(task, Screen):
            del self._free[member.id]
