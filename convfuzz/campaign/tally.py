"""What a search has covered, and where its time went."""

import heapq
from dataclasses import dataclass, field, fields
from typing import Any

from convfuzz.case.case import Case
from convfuzz.runner.messages import JobCost
from convfuzz.runner.totals import Totals

SLOWEST_KEPT = 12
# Launches are told apart by these seconds.
_DURATIONS = {0.001: "under 1 ms", 0.01: "1 to 10 ms", 0.1: "10 to 100 ms", 1.0: "0.1 to 1 s"}


@dataclass
class Tally:
    """Totals that add up: a batch's go into its campaign's."""

    passes: Totals = field(default_factory=Totals)
    """Cases by pass, as are the next four by type, layout, rank and frontier. A case may be on several."""
    types: Totals = field(default_factory=Totals)
    layouts: Totals = field(default_factory=Totals)
    ranks: Totals = field(default_factory=Totals)
    frontiers: Totals = field(default_factory=Totals)
    frontier_seconds: Totals = field(default_factory=Totals)
    task_seconds: Totals = field(default_factory=Totals)
    """The workers' time in searching, and in each kind of triage."""
    phase_seconds: Totals = field(default_factory=Totals)
    """The sandboxes' time while searching."""
    engine_seconds: Totals = field(default_factory=Totals)
    """The time of timed launches, by pass and engine. On a GPU they overlap."""
    duration_seconds: Totals = field(default_factory=Totals)
    """The same time, by how long the launch took."""
    skipped: Totals = field(default_factory=Totals)
    """The plans that were left out as slow, by pass and engine."""
    restarts: Totals = field(default_factory=Totals)
    """How often a searching sandbox needed a new process, by the reason."""
    slowest: list[tuple[float, str]] = field(default_factory=list)
    """The slowest launches, each with its line."""

    def add_case(self, case: Case, cost: JobCost) -> None:
        self.passes[case.op.value] += 1
        self.types[case.dtype.value] += 1
        self.layouts[case.layout.value] += 1
        self.ranks[str(case.rank)] += 1
        self.phase_seconds.add(cost.phases)
        for engine in cost.skipped:
            self.skipped[f"{case.op} {engine}"] += 1
        for engine, seconds in cost.launches:
            self.engine_seconds[f"{case.op} {engine}"] += seconds
            self.duration_seconds[_duration(seconds)] += seconds
        if cost.launches:
            engine, seconds = max(cost.launches, key=lambda each: each[1])
            self._keep_slowest([(seconds, f"{case} plan={engine}")])

    def add(self, other: "Tally") -> None:
        for name in _TOTALS:
            getattr(self, name).add(getattr(other, name))
        self._keep_slowest(other.slowest)

    def _keep_slowest(self, launches: list[tuple[float, str]]) -> None:
        self.slowest = heapq.nlargest(SLOWEST_KEPT, [*self.slowest, *launches])

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Tally":
        """The inverse of `vars`."""
        slowest = [(seconds, line) for seconds, line in saved.get("slowest", ())]
        return Tally(**{name: Totals(saved[name]) for name in saved.keys() & _TOTALS}, slowest=slowest)


_TOTALS = tuple(each.name for each in fields(Tally) if each.name != "slowest")


def _duration(seconds: float) -> str:
    for limit, words in _DURATIONS.items():
        if seconds < limit:
            return words
    return "over 1 s"
