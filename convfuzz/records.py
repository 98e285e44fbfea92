"""What a campaign learns, as plain values that pass between workers, the corpus and the reports."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum, StrEnum

from convfuzz.case.axes import Value
from convfuzz.case.model import Case
from convfuzz.oracle.verdict import Run, Verdict, engine_of


def now() -> datetime:
    return datetime.now(UTC)


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Environment:
    """Where a run took place."""

    target: str
    """cudnn, onednn, torch, torch-cuda, example, or function:NAME. A label: nothing is loaded from it."""
    device: str
    """The model of the GPU or CPU."""
    versions: dict[str, str]
    """The target's own under "version"; others such as driver, cuda and cublas under their names."""
    libraries: tuple[str, ...] = ()
    """The target's files that were really loaded."""
    on_gpu: bool = False
    unit: str = ""
    """Which GPU of its model this is (a hash of its UUID); empty on a CPU."""

    @property
    def id(self) -> str:
        """The same for all machines of one kind."""
        return short_hash(self.target, self.device, json.dumps(self.versions, sort_keys=True))

    @property
    def label(self) -> str:
        name = f"{self.target} {self.versions.get('version', '')}".strip()
        return f"{name} on {self.device}"


class Status(StrEnum):
    """How a neighbour of a failing case came out."""

    FAILS = "fails"
    PASSES = "passes"
    UNKNOWN = "unknown"
    """Unsupported or inconclusive."""


@dataclass(frozen=True)
class Sweep:
    """One parameter of `case.axes.parameters`, or a plan's setting as knob.NAME, varied alone."""

    parameter: str
    samples: tuple[tuple[Value, Status], ...]
    """In ascending order for numbers. The smallest case's own value is among them."""


@dataclass(frozen=True)
class Region:
    """Where a fault fails. `triage.region` turns it into conditions and words."""

    sweeps: tuple[Sweep, ...] = ()
    passing: tuple[Case, ...] = ()
    """The nearest cases that the same engine was seen to pass, each with its plan."""
    inside: tuple[int, int] = (0, 0)
    """Of fresh cases drawn inside the region: how many failed, and how many had a verdict."""
    outside: tuple[int, int] = (0, 0)
    """Likewise for fresh cases that break one condition."""


@dataclass(frozen=True)
class Finding:
    """One confirmed and minimized failure. A fault is a group of findings with one cause."""

    run: Run
    """Of the smallest case."""
    original: Case
    """The case that first failed, with its plan."""
    environment: Environment
    recurred: int = 1
    attempts: int = 1
    """The smallest case failed in `recurred` of `attempts` tries, the first in a fresh process."""
    history: tuple[Case, ...] = ()
    """Cases that must run before it in the same process."""
    region: Region = Region()
    siblings: tuple[Run, ...] = ()
    """Other plans and dtypes that fail the smallest case with the same result, or with the same boundary."""
    agreeing: tuple[str, ...] = ()
    """Plans that pass the smallest case."""
    kernels: tuple[str, ...] = ()
    """The GPU kernels that the smallest case launches, in order, where their names could be had."""
    twins: tuple[str, ...] = ()
    """Plans of other engines that launch the very same kernels for it."""
    best_rank: int | None = None
    """The best place at which the library was seen to offer a plan that fails so."""
    same_as: tuple[str, ...] = ()
    """Findings that an experiment showed to have this one's cause."""
    suspect_hardware: bool = False
    """Another GPU of the same model passes it."""
    baseline: str = ""
    """With `run --baseline`: the replay status on that build."""
    campaign: str = ""
    met_after: float = 0.0
    """Seconds into the campaign at which the original failed."""
    found_at: datetime = field(default_factory=now)

    @property
    def id(self) -> str:
        return short_hash(self.environment.target, self.run.verdict, str(self.run.pinned))

    @property
    def flaky(self) -> bool:
        return self.recurred < self.attempts


@dataclass(frozen=True)
class Failure:
    """One failing run of a campaign. It is pending until a finding explains it or it is dismissed."""

    run: Run
    """The corpus keeps its case, plan, verdict, detail and rank."""
    environment: Environment
    campaign: str = ""
    met_after: float = 0.0
    history: tuple[Case, ...] = ()
    """What its process ran before it, oldest first. Kept only while it is pending."""

    @property
    def id(self) -> str:
        """The same if a resumed campaign meets the run again, so that it counts once."""
        parts = (self.campaign, self.environment.id, self.run.verdict, str(self.run.case), self.run.plan)
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


class MarkState(StrEnum):
    OPEN = "open"
    KNOWN = "known"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Mark:
    """A user's word on a fault. The latest one on any of its findings holds."""

    finding: str
    state: MarkState
    note: str = ""
    link: str = ""
    at: datetime = field(default_factory=now)


class ReplayStatus(StrEnum):
    REPRODUCED = "reproduced"
    FIXED = "fixed"
    FLAKY = "flaky"
    NOT_APPLICABLE = "not-applicable"


@dataclass(frozen=True)
class Replay:
    finding: str
    environment: Environment
    status: ReplayStatus
    detail: str = ""
    at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Checkpoint:
    """A campaign's totals so far. Its checkpoints in order are its progress over time."""

    campaign: str
    seconds: float
    cases: int
    verdicts: dict[str, int]
    """Runs by verdict."""
    faults: int
    reached: dict[str, dict[str, int]]
    """For each environment's label, runs by "pass engine", such as "dgrad engine76"."""
    state: str = ""
    """JSON that lets the campaign resume."""
    at: datetime = field(default_factory=now)


@dataclass(frozen=True)
class Hits:
    """The stored failing runs that one finding explains."""

    count: int = 0
    plans: tuple[str, ...] = ()
    best_rank: int | None = None


class Harm(IntEnum):
    """Worst first."""

    SILENT_BY_DEFAULT = 0
    """Wrong values or corrupt memory on the library's first choice."""
    LOUD_BY_DEFAULT = 1
    SILENT_IF_OFFERED = 2
    """On a plan that the library offers, which an autotuner may pick."""
    LOUD_IF_OFFERED = 3
    PRECISION = 4
    NOT_OFFERED = 5
    DEPRECATED = 6

    @property
    def words(self) -> str:
        return _HARM_WORDS[self]


_HARM_WORDS = {
    Harm.SILENT_BY_DEFAULT: "silent, first choice",
    Harm.LOUD_BY_DEFAULT: "loud, first choice",
    Harm.SILENT_IF_OFFERED: "silent, offered",
    Harm.LOUD_IF_OFFERED: "loud, offered",
    Harm.PRECISION: "precision",
    Harm.NOT_OFFERED: "not offered",
    Harm.DEPRECATED: "deprecated setting",
}


@dataclass(frozen=True)
class Fault:
    """Findings with one cause. `triage.group` forms them each time a corpus is read."""

    findings: tuple[Finding, ...]
    """Oldest first."""
    hits: Hits = Hits()
    mark: Mark | None = None

    @property
    def id(self) -> str:
        return self.findings[0].id

    @property
    def ids(self) -> tuple[str, ...]:
        """Every id that names this fault."""
        return tuple(dict.fromkeys(finding.id for finding in self.findings))

    @property
    def smallest(self) -> Finding:
        """The finding that stands for the fault: if any is, reliable, failing alone, offered; and small."""
        return min(
            self.findings,
            key=lambda f: (
                f.flaky,
                bool(f.history),
                f.best_rank is None,
                max(f.run.case.work, math.prod(f.run.case.x)),
                len(str(f.run.case)),
            ),
        )

    @property
    def target(self) -> str:
        return self.findings[0].environment.target

    @property
    def verdict(self) -> Verdict:
        return self.smallest.run.verdict

    @property
    def plans(self) -> tuple[str, ...]:
        """Every plan that was seen to fail."""
        seen = [run.plan for finding in self.findings for run in (finding.run, *finding.siblings)]
        return tuple(plan for plan in dict.fromkeys([*seen, *self.hits.plans]) if plan)

    @property
    def engines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(engine_of, self.plans)))

    @property
    def best_rank(self) -> int | None:
        if any(not finding.run.plan and finding.run.verdict.fatal for finding in self.findings):
            return 0  # It died while it listed what it offers, which every caller asks.
        ranks = [self.hits.best_rank, *(finding.best_rank for finding in self.findings)]
        return min((rank for rank in ranks if rank is not None), default=None)

    @property
    def state(self) -> MarkState:
        return self.mark.state if self.mark else MarkState.OPEN

    @property
    def suspect_hardware(self) -> bool:
        return all(finding.suspect_hardware for finding in self.findings)

    @property
    def harm(self) -> Harm:
        verdicts = {finding.run.verdict for finding in self.findings}
        if self.best_rank is None:
            deprecated = all("deprecated" in finding.run.notes for finding in self.findings)
            return Harm.DEPRECATED if deprecated else Harm.NOT_OFFERED
        if verdicts <= {Verdict.IMPRECISE, Verdict.NONDETERMINISTIC}:
            return Harm.PRECISION
        if verdicts <= {Verdict.CRASH, Verdict.HANG, Verdict.ERROR}:
            return Harm.LOUD_BY_DEFAULT if self.best_rank == 0 else Harm.LOUD_IF_OFFERED
        return Harm.SILENT_BY_DEFAULT if self.best_rank == 0 else Harm.SILENT_IF_OFFERED
