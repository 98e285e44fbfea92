"""A fault: findings with one cause, with their hits, their harm and the marks that cover them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum, StrEnum, auto
from functools import cached_property

from convfuzz.records.error_size import is_slight, relative_error
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.layer_run import LayerRun, distinct
from convfuzz.records.link import Link
from convfuzz.records.plan import Plan
from convfuzz.records.replay import Replay
from convfuzz.records.run import Run, Verdict, best_rank, by_rank
from convfuzz.records.stamps import now


class MarkState(StrEnum):
    OPEN = "open"
    KNOWN = "known"
    IGNORED = "ignored"
    WITHDRAWN = "withdrawn"
    """No user sets this: the library doesn't promise what the finding asked of it."""


@dataclass(frozen=True)
class Mark:
    """A user's word on the signatures that a fault had when the mark was made."""

    finding: str
    state: MarkState
    note: str = ""
    link: str = ""
    at: datetime = field(default_factory=now)
    covers: tuple[str, ...] = ()
    """The ids of the fault's findings at that time."""


@dataclass(frozen=True)
class Hits:
    """The stored failing runs that one finding explains."""

    count: int = 0
    plans: tuple[Plan, ...] = ()
    best_rank: int | None = None


class Harm(IntEnum):
    """Worst first."""

    SILENT_IN_A_MODEL = auto()
    """Wrong values or corrupt memory on the library's first choice for a published layer."""
    LOUD_IN_A_MODEL = auto()
    SILENT_BY_DEFAULT = auto()
    """On its first choice for any other case."""
    LOUD_BY_DEFAULT = auto()
    SILENT_IF_OFFERED = auto()
    """On a plan that the library offers, which an autotuner may pick."""
    LOUD_IF_OFFERED = auto()
    PRECISION = auto()
    """Lost precision, or wrong values whose error is as slight."""
    NOT_OFFERED = auto()
    DEPRECATED = auto()

    @property
    def words(self) -> str:
        return _HARM_WORDS[self]

    @property
    def is_silent_by_default(self) -> bool:
        return self in (Harm.SILENT_IN_A_MODEL, Harm.SILENT_BY_DEFAULT)

    @staticmethod
    def of(verdict: Verdict, rank: int | None, deprecated: bool, slight: bool = False) -> "Harm":
        """The harm of this verdict on a plan that the library offers at this place."""
        if rank is None:
            return Harm.DEPRECATED if deprecated else Harm.NOT_OFFERED
        if verdict in (Verdict.IMPRECISE, Verdict.NONDETERMINISTIC) or (slight and verdict is Verdict.WRONG):
            return Harm.PRECISION
        if verdict in (Verdict.CRASH, Verdict.HANG, Verdict.ERROR):
            return Harm.LOUD_BY_DEFAULT if rank == 0 else Harm.LOUD_IF_OFFERED
        return Harm.SILENT_BY_DEFAULT if rank == 0 else Harm.SILENT_IF_OFFERED


_IN_A_MODEL = {Harm.SILENT_BY_DEFAULT: Harm.SILENT_IN_A_MODEL, Harm.LOUD_BY_DEFAULT: Harm.LOUD_IN_A_MODEL}
_HARM_WORDS = {
    Harm.SILENT_IN_A_MODEL: "silent, published layer",
    Harm.LOUD_IN_A_MODEL: "loud, published layer",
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
    """Findings that links join. `corpus.catalog` forms them each time a corpus is read."""

    findings: tuple[Finding, ...]
    """Oldest first."""
    hits: Hits = Hits()
    marks: Mapping[str, Mark] = field(default_factory=dict, hash=False)
    """For each finding's id, the latest mark that covers it."""
    links: tuple[Link, ...] = ()
    """What joins its findings, and what keeps them apart from others that they would join."""
    kind: Kind = Kind.DEFECT
    limit: str = ""
    """Unless it is a defect: the library's documented limit, with where that is stated."""
    outside: frozenset[str] = frozenset()
    """The findings whose smallest cases lie outside the library's documented support."""
    hit_ranks: Mapping[str, int | None] = field(default_factory=dict, hash=False)
    """For each finding's id, the best rank among its own hits."""
    known: str | None = None
    """The id of the shipped fault that it is."""

    @property
    def id(self) -> str:
        return self.findings[0].id

    @cached_property
    def ids(self) -> tuple[str, ...]:
        """Every id that names this fault."""
        return tuple(dict.fromkeys(finding.id for finding in self.findings))

    def finding(self, id: str) -> Finding:
        return next(each for each in self.findings if each.id == id)

    def having(self, findings: Iterable[Finding]) -> "Fault":
        """The fault with these in place of its findings that have their ids."""
        newer = {each.id: each for each in findings}
        return replace(self, findings=tuple(newer.get(each.id, each) for each in self.findings))

    @cached_property
    def smallest(self) -> Finding:
        """The finding that stands for the fault: supported, reliable, failing alone, offered, and small."""
        return min(
            self.findings,
            key=lambda f: (
                f.id in self.outside,
                f.flaky,
                bool(f.history),
                f.best_rank is None,
                max(f.run.case.work, math.prod(f.run.case.x)),
                len(str(f.run.case)),
            ),
        )

    @property
    def picked(self) -> Run | None:
        """The smallest failing run on the plan that the library offers soonest, if it offers any."""
        like_smallest = self.smallest.id in self.outside
        usable = (f for f in self.findings if not f.history and (f.id in self.outside) == like_smallest)
        runs = (run for f in usable for run in (f.run, f.picked, *f.siblings) if run)
        offered = [run for run in runs if run.rank is not None]
        return min(offered, key=lambda run: (by_rank(run), run.case.work), default=None)

    @cached_property
    def seen_in(self) -> tuple[LayerRun, ...]:
        """The published layers that were run and meet it."""
        return distinct(each for finding in self.findings for each in finding.seen_in)

    @property
    def target(self) -> str:
        return self.findings[0].environment.target

    @property
    def verdict(self) -> Verdict:
        return self.smallest.run.verdict

    @property
    def plans(self) -> tuple[Plan, ...]:
        """Every plan that was seen to fail."""
        seen = [plan for finding in self.findings for plan in finding.plans]
        return tuple(plan for plan in dict.fromkeys([*seen, *self.hits.plans]) if plan)

    @property
    def engines(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(plan.engine for plan in self.plans))

    @property
    def best_rank(self) -> int | None:
        return best_rank([self.hits.best_rank, *map(self._rank_of, self.findings)])

    def _rank_of(self, finding: Finding) -> int | None:
        if finding.seen_in:
            return 0
        if not finding.run.plan and finding.run.verdict.fatal:
            return 0  # It died while it listed what it offers, which every caller asks.
        return best_rank([self.hit_ranks.get(finding.id), finding.best_rank])

    @property
    def withdrawn(self) -> str:
        """Why it is no fault after all; empty if it is one."""
        return self.limit if self.kind is Kind.WITHDRAWN else ""

    @property
    def mark(self) -> Mark | None:
        """The latest mark on any of its findings. It need not cover them all."""
        return max(self.marks.values(), key=lambda mark: mark.at, default=None)

    def state_of(self, finding: Finding | str) -> MarkState:
        """What a gate goes by, for one of its findings or that finding's id."""
        mark = self.marks.get(finding if isinstance(finding, str) else finding.id)
        return MarkState.WITHDRAWN if self.withdrawn else mark.state if mark else MarkState.OPEN

    @cached_property
    def state(self) -> MarkState:
        """Open if any finding is, and ignored only if all are."""
        return min(map(self.state_of, self.findings), key=list(MarkState).index)

    @property
    def suspect_hardware(self) -> bool:
        return all(finding.suspect_hardware for finding in self.findings)

    @property
    def harm(self) -> Harm:
        """The worst of its findings'. Each has its own rank: the first choice may be the one that is loud."""
        own = (self._harm(each.run.verdict, self._rank_of(each)) for each in self.findings)
        return min([*own, *map(self._harm_to, self.seen_in)])

    @property
    def layer_error(self) -> float:
        """The largest relative error on a published layer; 0 without one. It orders faults of one harm."""
        return max((relative_error(each.run) for each in self.seen_in), default=0.0)

    def harm_of(self, replay: Replay) -> Harm:
        """Its harm in the environment of a replay in which it failed."""
        if not replay.verdict:
            return self.harm
        there = (each for each in self.seen_in if each.environment.id == replay.environment.id)
        return min([self._harm(replay.verdict, replay.rank), *map(self._harm_to, there)])

    def _harm(self, verdict: Verdict, rank: int | None) -> Harm:
        return Harm.of(verdict, rank, self._deprecated, self._is_slight)

    def _harm_to(self, layer: LayerRun) -> Harm:
        harm = self._harm(layer.run.verdict, 0)
        return _IN_A_MODEL.get(harm, harm)

    @cached_property
    def _is_slight(self) -> bool:
        """Whether every wrong result that is stored has only a slight error."""
        wrong = [run for each in self.findings for run in each.runs if run.verdict is Verdict.WRONG]
        return bool(wrong) and all(map(is_slight, wrong))

    @property
    def _deprecated(self) -> bool:
        return all(finding.run.plan.traits.deprecated for finding in self.findings)
