"""What a sandbox is asked, and what it answers."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import Fuse, Op
from convfuzz.records.plan import Algorithm, Plan
from convfuzz.records.run import Run
from convfuzz.runner.totals import Totals
from convfuzz.targets.base import OFFERED, Scope

Behaviours = dict[tuple[Op, str], Algorithm]
"""What each engine of each pass turned out to be, where a result gave cause to ask."""


# The names under which a lane times convfuzz's own work on a GPU, beside the engines.
OWN_WORK = DATA, REFERENCE, COMPARISON = "(data)", "(reference)", "(comparison)"


class Pace(NamedTuple):
    """How much time the plans of a generated case are worth."""

    allowance: float
    """The most seconds that a plan may be predicted to take."""
    predicted: dict[str, float]
    """The seconds of each engine that is predicted to take longer."""
    aim: str | None = None
    """The engine that the case is meant for."""
    giant_engines: int = 0
    """For a giant: the most engines that run it. Each is timed on a miniature first."""
    compiles: bool = False
    """Whether any first launch may compile, and so says nothing of the next one's time."""


@dataclass(frozen=True)
class Job:
    case: Case
    scope: Scope = OFFERED
    avoid: frozenset[str] = frozenset()
    """Plans to leave out, by `avoid_key`, unless that would leave none."""
    careful: bool = False
    """Wait for each plan before the next starts, and keep the evidence of passing runs too."""
    repeats: int = 1
    done: frozenset[str] = frozenset()
    """Plans that already have a verdict."""
    dead: frozenset[str] = frozenset()
    """Engines to leave out, since one of their plans has crashed or hung on this case."""
    limit: float = math.inf
    """Seconds after which a step is given up. Before its deadline, that is a stall and no hang."""
    pace: Pace | None = None
    """Without one, every plan runs and none is timed."""

    @property
    def is_paced_as_giant(self) -> bool:
        return self.pace is not None and self.pace.giant_engines > 0


@dataclass
class JobCost:
    """Where a job's time went."""

    launches: list[tuple[str, float]] = field(default_factory=list)
    """For a job with a pace, each launch's engine and seconds."""
    builds: list[tuple[str, float]] = field(default_factory=list)
    """The engine and seconds of each try at building a plan that compiles."""
    skipped: list[str] = field(default_factory=list)
    """The engine of each plan that was left out as slow."""
    phases: Totals = field(default_factory=Totals)
    """The sandbox's seconds in each phase since the job before ended."""
    stalled: bool = False

    def add(self, other: "JobCost") -> None:
        self.launches += other.launches
        self.builds += other.builds
        self.skipped += other.skipped
        self.phases.add(other.phases)


class JobResult(NamedTuple):
    case: Case
    runs: list[Run]
    seconds: float
    """The time that the sandbox spent on this case, restarts included."""
    cost: JobCost


class Reply(NamedTuple):
    serial: int
    runs: list[Run]
    last: bool
    seconds: float = 0.0
    behaviours: Behaviours | None = None
    cost: JobCost | None = None


class Ending(Enum):
    """Why a sandbox's process is gone."""

    CRASH = auto()
    HANG = auto()
    KILLED = auto()
    """From outside, as by a scheduler or for lack of memory."""
    LIMITED = auto()
    """The system refused it a thread or memory."""
    POISONED = auto()
    """The target left it unable to run anything more."""
    BAD_INPUT = auto()
    OUR_ERROR = auto()


class SandboxError(NamedTuple):
    """The sandbox can't go on."""

    message: str
    ending: Ending


def avoid_key(case: Case, plan: Plan, rank: int | None) -> str:
    """Names the plans that are backed off together, such as "wgrad engine65" or "fwd engine2 unlisted"."""
    fused = "" if case.fuse is Fuse.NONE else " fused"
    return f"{case.op}{fused} {plan.engine}{' unlisted' if rank is None else ''}"


def as_observed(plan: Plan, op: Op, behaviours: Behaviours) -> Plan:
    """The plan, labelled as a transform if its engine declares none and was seen to be one."""
    algorithm = behaviours.get((op, plan.engine), Algorithm.DIRECT)
    unlabelled = algorithm is not Algorithm.DIRECT and plan.traits.algorithm is Algorithm.DIRECT
    return plan.with_traits(algorithm=algorithm) if unlabelled else plan
