"""A fault: findings with one cause, with their hits, their harm and the marks that cover them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from functools import cached_property

from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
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

    @staticmethod
    def of(verdict: Verdict, rank: int | None, deprecated: bool) -> "Harm":
        """The harm of this verdict on a plan that the library offers at this place."""
        if rank is None:
            return Harm.DEPRECATED if deprecated else Harm.NOT_OFFERED
        if verdict in (Verdict.IMPRECISE, Verdict.NONDETERMINISTIC):
            return Harm.PRECISION
        if verdict in (Verdict.CRASH, Verdict.HANG, Verdict.ERROR):
            return Harm.LOUD_BY_DEFAULT if rank == 0 else Harm.LOUD_IF_OFFERED
        return Harm.SILENT_BY_DEFAULT if rank == 0 else Harm.SILENT_IF_OFFERED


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
        return min(Harm.of(each.run.verdict, self._rank_of(each), self._deprecated) for each in self.findings)

    def harm_of(self, replay: Replay) -> Harm:
        """Its harm in the environment of a replay in which it failed."""
        return Harm.of(replay.verdict, replay.rank, self._deprecated) if replay.verdict else self.harm

    @property
    def _deprecated(self) -> bool:
        return all(finding.run.plan.traits.deprecated for finding in self.findings)
