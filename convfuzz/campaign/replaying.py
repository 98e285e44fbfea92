"""Replays findings on a farm, once in each kind of environment that it has."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence

from convfuzz.campaign.messages import Answered, Farm, Joined, Left, Notice, ReplayTask, TaskError, Update
from convfuzz.errors import UserError
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Replay

_TICK_SECONDS = 0.1
_TRIES = 3


def replay_everywhere(
    farm: Farm, findings: Sequence[Finding], known: Update, notice: Callable[[str], None]
) -> Iterator[Replay]:
    """Each finding's replay in each environment. `known` has their tensors, and the target's other findings.

    Raises UserError if any replay can't be done, lest a gate pass.
    """
    waiting: dict[str, deque[Finding]] = {}
    workers: dict[int, Joined] = {}
    busy: dict[int, Finding] = {}
    informed: set[int] = set()
    tries: Counter[tuple[str, str]] = Counter()

    def retry(worker: int, reason: str) -> None:
        if finding := busy.pop(worker, None):
            env_id = workers[worker].environment.id
            tries[env_id, finding.id] += 1
            if tries[env_id, finding.id] >= _TRIES:
                raise UserError(f"Fault {finding.id} can't be replayed on {workers[worker].node}: {reason}")
            waiting[env_id].append(finding)

    while not workers or busy or farm.expecting:
        for event in farm.events(_TICK_SECONDS):
            if isinstance(event, Joined):
                workers[event.worker] = event
                waiting.setdefault(event.environment.id, deque(findings))
            elif isinstance(event, Left):
                retry(event.worker, event.reason)
                del workers[event.worker]
            elif isinstance(event, Notice):
                notice(event.words)
            elif isinstance(event, Answered) and isinstance(event.answer, TaskError):
                retry(event.worker, event.answer.words)
            elif isinstance(event.answer, Replay):
                del busy[event.worker]
                yield event.answer
        for worker, joined in workers.items():
            if worker not in busy and (queue := waiting[joined.environment.id]):
                busy[worker] = queue.popleft()
                farm.submit(worker, ReplayTask(busy[worker]), [] if worker in informed else [known])
                informed.add(worker)
    if any(waiting.values()):
        raise UserError("The last node of one kind left before it had replayed every fault. Try again.")
