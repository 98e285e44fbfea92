"""The version table: how a fault stands on each build of a series, and between which builds it fails."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from convfuzz.history.builds import Build, Series
from convfuzz.history.change import Change, change, finding_change
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.replay import Outcome, Replay

_STATUSES = {
    Change.REGRESSION: "new",
    Change.UNDECIDED: "failing",
    Change.PLAN_GONE: "not applicable",
    Change.UNTRIED: "not applicable",
}
_TELLING = {outcome: place for place, outcome in enumerate(Outcome)}


class Cell(NamedTuple):
    """A fault on one build."""

    build: Build
    change: Change
    """From the older builds."""
    result: Replay | None = None
    """The one that stands for the fault."""
    since: Build | None = None
    """For a regression: the older build that is right."""
    only: tuple[str, ...] = ()
    """For a regression in a fault that failed already: the ids of the findings that were right."""

    @property
    def fails(self) -> bool:
        return self.result is not None and self.result.outcome.fails

    @property
    def has_verdict(self) -> bool:
        return self.change not in (Change.PLAN_GONE, Change.UNTRIED)

    @property
    def status(self) -> str:
        """Its word in JSON."""
        return _STATUSES.get(self.change, self.change.value) if self.result else "not tried"

    @property
    def words(self) -> str:
        words = self.status
        if self.change is Change.REGRESSION:
            words = "regression in part" if self.only else "regression"
        elif self.change is Change.PASSES and self.result and self.result.outcome is Outcome.OTHERS_PASS:
            words = "other plans pass"
        return f"{words} (flaky)" if self.result and self.result.flaky else words


class Span(NamedTuple):
    """The builds between which a fault fails on one model of device."""

    last_good: Build | None
    first_bad: Build
    first_good: Build | None
    """The first that passes after the last that fails."""
    regressed: Cell | None = None
    """The last build on which something fails that an older one gets right."""

    @property
    def is_telling(self) -> bool:
        """Whether some build is known to get it right."""
        return bool(self.last_good or self.first_good or self.regressed)

    @property
    def words(self) -> str:
        start = f"after {self.last_good.name} passed" if self.last_good else "no older one is known to pass"
        end = f"first good {self.first_good.name}" if self.first_good else "no fix is known"
        words = f"first bad {self.first_bad.name} ({start}); {end}"
        if self.regressed is None or self.regressed.since is None:
            return words
        if self.regressed.build is self.first_bad:
            return f"a regression: {words}"
        step = f"a regression in {self.regressed.build.name} from {self.regressed.since.name}"
        part = f"only of its finding{'s' * (len(self.regressed.only) > 1)} {', '.join(self.regressed.only)}"
        return f"{step}, {part}; as a whole, {words}" if self.regressed.only else f"{step}; {words}"


@dataclass(frozen=True)
class Row:
    series: Series
    fault: Fault

    @cached_property
    def cells(self) -> list[Cell]:
        cells, has_failed = [], False
        before: dict[str, tuple[Replay, Build]] = {}  # The last verdict on each finding, and who gave it.
        for build in self.series.builds:
            if not (results := [build.results[id] for id in self.fault.ids if id in build.results]):
                cells.append(Cell(build, Change.UNTRIED))
                continue
            telling = most_telling(results)
            fails = telling.outcome.fails
            failed = any(old.outcome.fails for old, _ in before.values()) if fails else has_failed
            cell = Cell(build, change(Outcome.FAILS if failed else Outcome.UNKNOWN, telling.outcome), telling)
            olds = [(before[each.finding], each) for each in results if fails and each.finding in before]
            right = {
                new.finding: since
                for (old, since), new in olds
                if finding_change(old, new) is Change.REGRESSION
            }
            if right:
                cell = Cell(
                    build, Change.REGRESSION, telling, next(iter(right.values())), tuple(right) * failed
                )
            cells.append(cell)
            has_failed |= fails
            before |= {each.finding: (each, build) for each in results if each.outcome is not Outcome.UNKNOWN}
        return cells

    @property
    def latest(self) -> Cell:
        """The newest build that has a verdict, if any has."""
        return next((cell for cell in reversed(self.cells) if cell.has_verdict), self.cells[-1])

    @cached_property
    def span(self) -> Span | None:
        known = [cell for cell in self.cells if cell.has_verdict]
        if not (bad := [index for index, cell in enumerate(known) if cell.fails]):
            return None
        builds = [None, *(cell.build for cell in known), None]
        regressed = next((cell for cell in reversed(known) if cell.change is Change.REGRESSION), None)
        return Span(builds[bad[0]], known[bad[0]].build, builds[bad[-1] + 2], regressed)

    def harm(self, cell: Cell) -> Harm | None:
        return harm_in(self.fault, filter(None, map(cell.build.results.get, self.fault.ids)))


def regressions_first(rows: Iterable[Row]) -> list[Row]:
    first = {Change.REGRESSION: 0, Change.FIXED: 1}
    return sorted(rows, key=lambda row: first.get(row.latest.change, len(first)))


def harm_in(fault: Fault, results: Iterable[Replay]) -> Harm | None:
    """A fault's harm in the one environment of `results`. None unless it fails there, with a stored rank."""
    failing = [result for result in results if result.outcome.fails]
    harms = [fault.harm_of(result) for result in failing if result.verdict]
    if failing and all(each.environment.id == failing[0].environment.id for each in fault.findings):
        harms.append(fault.harm)  # That also knows the ranks of its hits.
    return min(harms, default=None)


def most_telling(results: list[Replay]) -> Replay:
    """Of the results of a fault's findings in one environment, the one that stands for the fault."""
    if failing := [each for each in results if each.outcome.fails]:
        return min(failing, key=lambda each: each.flaky)
    return min(results, key=lambda each: (not each.is_unrun, _TELLING[each.outcome]))
