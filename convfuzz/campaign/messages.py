"""What passes between the driver and its workers, and what the driver asks of a farm."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from convfuzz.account import Account
from convfuzz.campaign.compiling import CompileTimes
from convfuzz.campaign.costs import EngineCosts
from convfuzz.campaign.tally import Tally
from convfuzz.case.case import Case
from convfuzz.generate.config import Config
from convfuzz.generate.signals import Note
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import Run
from convfuzz.targets.spec import TargetSpec

# Long enough that a round trip to the driver is nothing beside it, short enough that little is ever at risk.
BATCH_SECONDS = 1.0


@dataclass(frozen=True)
class WorkerSetup:
    """What a worker is told once."""

    spec: TargetSpec
    config: Config | None = None
    """None for a worker that only replays."""
    seed: int = 0
    offered: bool = False
    baseline: TargetSpec | None = None
    sharing: int = 1
    """How many workers share its GPU, or its node if the target has no GPU."""


class Update(NamedTuple):
    """Something that a worker learns before its next task."""

    findings: tuple[Finding, ...] = ()
    tensors: tuple[tuple[str, bytes], ...] = ()
    """Users' tensors, packed, each with its hash."""
    shipped: tuple[Fault, ...] = ()
    """The target's shipped faults. Only triage gets to know them."""


class Advice(NamedTuple):
    """What all the workers of one kind of environment have learned."""

    costs: EngineCosts
    compile_times: CompileTimes
    notes: list[Note]
    """Those that this worker hasn't had."""
    met: frozenset[str]
    """The findings that the campaign has met."""


class Lessons(NamedTuple):
    """What one worker has learned since it last had advice."""

    costs: EngineCosts
    compile_times: CompileTimes
    notes: list[Note]


class BatchTask(NamedTuple):
    indices: range
    lines: tuple[str, ...] | None = None
    """The cases, unless the worker generates them."""
    avoid: frozenset[str] = frozenset()
    seconds: float = BATCH_SECONDS
    """How long the batch is meant to take."""
    campaign_seconds: float = math.inf
    """The time that the whole campaign has, of which no one case may take much."""
    advice: Advice | None = None


class InvestigateTask(NamedTuple):
    failure: Failure
    seconds: float
    minimizes: bool = True
    """If not, it only asks whether a shipped fault explains the failure."""


class ReplayTask(NamedTuple):
    finding: Finding
    on_baseline: bool = False


TriageTask = InvestigateTask | ReplayTask
Task = BatchTask | TriageTask


class FailingRun(NamedTuple):
    run: Run
    finding: str | None
    """The known finding that explains it."""
    history: tuple[Case, ...] = ()
    regressed: bool = False
    """Whether the baseline is right on its case."""


@dataclass
class BatchResult:
    """The answer to `BatchTask`. Passing runs come back only as counts, which keeps it small."""

    cases: int = 0
    """The result covers this many of the batch's indices, from the first on."""
    seconds: float = 0.0
    verdicts: Counter[str] = field(default_factory=Counter)
    reached: Counter[str] = field(default_factory=Counter)
    failing: list[FailingRun] = field(default_factory=list)
    losses: list[tuple[str, float]] = field(default_factory=list)
    """The `avoid_key` of each crash or hang, and the seconds that it cost."""
    errors: list[str] = field(default_factory=list)
    memory: int = 0
    """The sandbox's resident bytes."""
    tally: Tally = field(default_factory=Tally)
    combinations: list[str] = field(default_factory=list)
    """Each frontier, pass, engine, type, layout and rank that this worker reached for the first time."""
    stalled: list[str] = field(default_factory=list)
    """The lines of the cases that were given up."""
    bad_line: str = ""
    """Why a given line is no case. The batch ends before that line."""
    lessons: Lessons | None = None
    """The answer to the batch's advice."""
    account: Account = field(default_factory=Account)
    notes: list[str] = field(default_factory=list)
    """What a kernel was learned to take, in a line, and then the reasons."""


class InvestigateResult(NamedTuple):
    """The answer to `InvestigateTask`."""

    finding: Finding | None
    reason: str = ""
    """Why there is no finding."""
    tensors: tuple[tuple[str, bytes], ...] = ()
    regressed: bool = False
    """Whether the baseline is right on the finding's case."""


class TaskError(NamedTuple):
    """The answer to any task, if convfuzz's own code failed at it."""

    words: str


class Joined(NamedTuple):
    worker: int
    node: str
    environment: Environment
    load_seconds: float


class Answered(NamedTuple):
    worker: int
    task: Task
    answer: object


class Left(NamedTuple):
    """None of this worker's tasks will be answered."""

    worker: int
    reason: str


class Notice(NamedTuple):
    words: str


Event = Joined | Answered | Left | Notice


class Farm(Protocol):
    @property
    def size(self) -> int:
        """The number of workers, those still starting included."""

    @property
    def expecting(self) -> bool:
        """Whether a node that has no worker yet may soon have one."""

    def events(self, seconds: float) -> list[Event]:
        """What has happened, after at most `seconds` of waiting. Raises UserError if no node is usable."""

    def submit(self, worker: int, task: Task, updates: list[Update]) -> None:
        """Gives a worker a task. It does its tasks one at a time, in order."""

    def halt(self, worker: int) -> None:
        """Has the worker answer each `BatchTask` at once from now on, with as much as it has done."""
