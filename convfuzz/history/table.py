"""The version table: each fault in each environment, and the versions between which it fails."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from convfuzz.history.change import Effect, Results, Upgrade, fault_effect, has_verdict, is_right, recurs
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Replay, ReplayStatus
from convfuzz.records.stamps import now
from convfuzz.targets.registry import kind_of

_PRE_RELEASE = ("dev", "a", "alpha", "b", "beta", "pre", "rc")
_BASELINE = {"role": "baseline"}


class Change(StrEnum):
    """How a fault stands in one version, beside the older ones on the same model of device."""

    FAILING = "failing"
    """No older version has a verdict on what fails here."""
    REGRESSION = "new"
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    PASSES = "passes"
    """No older version is known to fail."""
    NOT_APPLICABLE = "not applicable"
    UNTRIED = "not tried"

    @property
    def fails(self) -> bool:
        return self in (Change.FAILING, Change.REGRESSION, Change.STILL_FAILING)

    @property
    def passes(self) -> bool:
        return self in (Change.FIXED, Change.PASSES)


@dataclass(frozen=True)
class Column:
    environment: Environment
    name: str
    """Its version, with whatever else tells it from the other columns of its device."""
    results: Results = dataclasses.field(repr=False, compare=False)
    baselines: tuple[str, ...] = ()
    """The ids of the environments that were named as its baseline, the latest first."""


@dataclass(frozen=True)
class Cell:
    column: Column
    change: Change
    flaky: bool = False
    detail: str = ""
    harm: Harm | None = None
    """In this environment, where the fault fails and the plan's rank was stored."""
    since: Column | None = None
    """For a regression: the older version that is right."""
    only: tuple[str, ...] = ()
    """For a regression in a fault that failed already: the ids of the findings that were right."""
    lacks_plan: bool = False
    """It passes only on other plans than its own."""

    @property
    def words(self) -> str:
        words = str(self.change)
        if self.change is Change.REGRESSION:
            words = "regression in part" if self.only else "regression"
        elif self.lacks_plan:
            words = "other plans pass"
        return f"{words} (flaky)" if self.flaky else words


@dataclass(frozen=True)
class Span:
    """The versions in which a fault fails on one model of device."""

    last_good: Column | None
    first_bad: Column
    first_good: Column | None
    """The first that passes after the last that fails."""
    regressed: Cell | None = None
    """The last version in which something fails that an older one gets right."""

    @property
    def regression(self) -> bool:
        return self.regressed is not None

    @property
    def words(self) -> str:
        start = f"after {self.last_good.name} passed" if self.last_good else "no older one is known to pass"
        end = f"first good {self.first_good.name}" if self.first_good else "no fix is known"
        words = f"first bad {self.first_bad.name} ({start}); {end}"
        if self.regressed is None or self.regressed.since is None:
            return words
        if self.regressed.column is self.first_bad:
            return f"a regression: {words}"
        step = f"a regression in {self.regressed.column.name} from {self.regressed.since.name}"
        if only := self.regressed.only:
            return (
                f"{step}, only of its finding{'s' * (len(only) > 1)} {', '.join(only)}; as a whole, {words}"
            )
        return f"{step}; {words}"


@dataclass(frozen=True)
class Row:
    fault: Fault
    cells: tuple[Cell, ...]

    @property
    def latest(self) -> Cell:
        """The newest version that has a verdict, if any has."""
        known = (cell for cell in reversed(self.cells) if cell.change.fails or cell.change.passes)
        return next(known, self.cells[-1])

    @property
    def span(self) -> Span | None:
        known = [cell for cell in self.cells if cell.change.fails or cell.change.passes]
        bad = [index for index, cell in enumerate(known) if cell.change.fails]
        if not bad:
            return None
        columns = [None, *(cell.column for cell in known), None]
        regressed = next((cell for cell in reversed(known) if cell.change is Change.REGRESSION), None)
        return Span(columns[bad[0]], known[bad[0]].column, columns[bad[-1] + 2], regressed)


@dataclass(frozen=True)
class Series:
    """One target on one model of device. Only there does a difference show a change between versions."""

    target: str
    device: str
    columns: tuple[Column, ...]
    """Oldest first."""
    rows: tuple[Row, ...]
    last_tried: Results = dataclasses.field(repr=False, compare=False)
    """The latest verdict on each finding in any of these versions, but for those given as a baseline."""

    @property
    def regressions_first(self) -> list[Row]:
        first = {Change.REGRESSION: 0, Change.FIXED: 1}
        return sorted(self.rows, key=lambda row: first.get(row.latest.change, len(first)))

    def upgrade(self, old: Column, new: Column) -> Upgrade:
        """Leaves out the faults that neither build was tried on."""
        tried = old.results.keys() | new.results.keys()
        faults = [row.fault for row in self.rows if not tried.isdisjoint(row.fault.ids)]
        effects = {fault.id: fault_effect(fault, old.results, new.results) for fault in faults}
        return Upgrade(f"{self.target} {old.name}", f"{new.name} on {self.device}", effects)

    def baseline_of(self, new: Column) -> Column | None:
        """The older build last named as this one's baseline, or else the one just before it."""
        older = self.columns[: self.columns.index(new)]
        named = (column for id in new.baselines for column in older if column.environment.id == id)
        return next(named, older[-1] if older else None)

    @property
    def latest_upgrade(self) -> Upgrade | None:
        old = self.baseline_of(self.columns[-1])
        return None if old is None else self.upgrade(old, self.columns[-1])


def natural(version: str) -> tuple[tuple[int, int, str], ...]:
    """A sort key that puts 9.9 before 9.10, and 3.0-rc1 before 3.0 before 3.0+build before 3.0.1."""
    release, _, build = version.lower().partition("+")
    parts = []
    for part in re.findall(r"[0-9]{1,30}|[a-z]+", release):
        if part.isdigit():
            parts.append((3, int(part), ""))
        else:
            parts.append((0, _PRE_RELEASE.index(part), "") if part in _PRE_RELEASE else (2, 0, part))
    return (*parts, (1, 0, build))


def version_table(
    faults: Sequence[Fault], sightings: Iterable[Finding], replays: Iterable[Replay]
) -> list[Series]:
    """The latest word on a finding in an environment holds, but "not applicable" replaces no result."""
    owned = {finding.id: finding for fault in faults for finding in fault.findings}
    stored = sorted([*map(as_result, sightings), *map(_apart, replays)], key=lambda result: result.at)
    results = [for_dating(result, owned[result.finding]) for result in stored if result.finding in owned]
    results.sort(key=has_verdict)
    latest: defaultdict[str, dict[str, Replay]] = defaultdict(dict)
    last_tried: defaultdict[tuple[str, str], dict[str, Replay]] = defaultdict(dict)
    environments = {}
    for result in results:
        environments[id := result.environment.id] = result.environment
        latest[id][result.finding] = result
        if has_verdict(result) and not result.baseline_for:
            last_tried[result.environment.target, result.environment.device][result.finding] = result
    ages = _ages(stored)
    ordered = sorted(environments.values(), key=lambda environment: _order(environment, ages))
    table = []
    for (target, device), group in itertools.groupby(ordered, lambda each: (each.target, each.device)):
        alike = list(group)
        columns = tuple(
            Column(each, _name(each, alike), latest[each.id], _baselines(each, stored)) for each in alike
        )
        if rows := tuple(_row(fault, columns) for fault in faults if fault.target == target):
            table.append(Series(target, device, columns, rows, last_tried[target, device]))
    return table


def rows_by_fault(table: Sequence[Series]) -> defaultdict[str, list[tuple[Series, Row]]]:
    rows = defaultdict(list)
    for series in table:
        for row in series.rows:
            rows[row.fault.id].append((series, row))
    return rows


def spans(fault: Fault, sightings: Iterable[Finding], replays: Iterable[Replay]) -> list[Span]:
    """One for each model of device on which the fault has failed."""
    return [span for series in version_table([fault], sightings, replays) if (span := series.rows[0].span)]


def met_again(result: Replay, back_in: str = "") -> Replay:
    """An earlier failing result, as of now."""
    return dataclasses.replace(result, detail="met again here", at=now(), back_in=back_in)


def last_passed(table: Sequence[Series], finding: str, environment: Environment) -> bool:
    """Whether the last word on a finding is a pass: in this environment, or else in an older version.

    For a function it is the latest word in any version, since a file that is restored is its newest again.
    """
    for series in table:
        if (series.target, series.device) == (environment.target, environment.device):
            if not kind_of(series.target).is_library:
                return is_right(series.last_tried.get(finding))
            words = [
                (column.environment.id == environment.id, place, result)
                for place, column in enumerate(series.columns)
                if has_verdict(result := column.results.get(finding))
                and _version(column.environment) <= _version(environment)
            ]
            return bool(words) and is_right(max(words)[2])
    return False


def harm_in(fault: Fault, results: Iterable[Replay]) -> Harm | None:
    """In the one environment of `results`. None unless it fails there and the plan's rank was stored."""
    failing = [result for result in results if recurs(result)]
    harms = [fault.harm_of(result) for result in failing if result.verdict]
    if failing and {finding.environment.id for finding in fault.findings} == {failing[0].environment.id}:
        harms.append(fault.harm)  # That also knows the ranks of its hits.
    return min(harms, default=None)


def as_result(finding: Finding) -> Replay:
    """A sighting, as a replay would give it."""
    status = ReplayStatus.FLAKY if finding.flaky else ReplayStatus.REPRODUCED
    seen = Replay(finding.id, finding.environment, status, "found here", finding.found_at)
    return dataclasses.replace(seen, verdict=finding.run.verdict, rank=finding.best_rank)


def variant(environment: Environment) -> str:
    """Which part of the library a build holds, such as "jit"; empty for a whole one."""
    return environment.versions.get("build", "").rstrip(" 0123456789")  # `compare` numbers like builds.


def for_dating(result: Replay, finding: Finding) -> Replay:
    """A build that leaves out the failing plan's whole family doesn't show that its version is good."""
    lacks_it = result.status is ReplayStatus.NOT_APPLICABLE and not result.baseline_for
    if lacks_it and variant(result.environment) not in ("", variant(finding.environment)):
        return dataclasses.replace(result, all_pass=False)
    return result


def _apart(replay: Replay) -> Replay:
    """A baseline that states the same version as the build under test gets a column of its own."""
    environment = replay.environment
    if not replay.baseline_for or replay.baseline_for != environment.id:
        return replay
    return dataclasses.replace(
        replay, environment=dataclasses.replace(environment, versions=environment.versions | _BASELINE)
    )


def _baselines(environment: Environment, results: Sequence[Replay]) -> tuple[str, ...]:
    """The ids of its baselines, the latest first. `results` are oldest first, and include outdated ones."""
    id = environment.id
    return tuple(dict.fromkeys(each.environment.id for each in reversed(results) if each.baseline_for == id))


def _ages(results: Sequence[Replay]) -> dict[str, tuple[datetime, int]]:
    """When each environment was last under test, by `results`, which are oldest first.

    One that has only been a baseline counts as just older than the build that it was last for.
    """
    tested = {result.baseline_for or result.environment.id: result.at for result in results}
    baselines = {
        each.environment.id: (tested[each.baseline_for], -1) for each in results if each.baseline_for
    }
    return baselines | {id: (at, 0) for id, at in tested.items()}


def _version(environment: Environment) -> tuple[Any, ...]:
    """A function's version is a hash, which says nothing of its age."""
    return natural(environment.versions.get("version", "")) if kind_of(environment.target).is_library else ()


def _order(environment: Environment, ages: dict[str, tuple[datetime, int]]) -> tuple[Any, ...]:
    versions = environment.versions
    others = [(name, natural(versions[name])) for name in sorted(versions) if name != "version"]
    version, later = _version(environment), not _BASELINE.items() <= versions.items()
    return (
        environment.target,
        environment.device,
        version,
        (later, others) if version else ages[environment.id],
    )


def _name(environment: Environment, alike: Sequence[Environment]) -> str:
    version = environment.versions.get("version")
    twins = [other.versions for other in alike if other.versions.get("version") == version]
    own = environment.versions.items()
    # A partial build, such as one with only the engines that compile, passes much that a whole one fails.
    apart = [
        f"{key} {value}"
        for key, value in own
        if key == "build" or any(twin.get(key) != value for twin in twins)
    ]
    return (version or "unversioned") + (f" ({', '.join(apart)})" if apart else "")


def _row(fault: Fault, columns: Sequence[Column]) -> Row:
    cells, ids = [], fault.ids
    # The last verdict on each finding in the versions so far, and the version that gave it.
    before: dict[str, Replay] = {}
    given_by: dict[str, Column] = {}
    has_failed = False
    for column in columns:
        results = [column.results[id] for id in ids if id in column.results]
        if not results:
            cells.append(Cell(column, Change.UNTRIED))
            continue
        telling = most_telling(results)
        cell = Cell(column, Change.NOT_APPLICABLE, telling.status is ReplayStatus.FLAKY, telling.detail)
        if recurs(telling):
            has_failed, effect = True, fault_effect(fault, before, column.results)
            right = [each.finding for each in results if recurs(each) and is_right(before.get(each.finding))]
            change = Change.STILL_FAILING if any(map(recurs, before.values())) else Change.FAILING
            cell = dataclasses.replace(
                cell,
                change=Change.REGRESSION if effect is Effect.REGRESSION else change,
                harm=harm_in(fault, results),
                since=next(map(given_by.get, right), None),
                only=tuple(right) if change is Change.STILL_FAILING else (),
            )
        elif telling.status is ReplayStatus.FIXED or (telling.all_pass and not has_failed):
            change = Change.FIXED if has_failed else Change.PASSES
            cell = dataclasses.replace(
                cell, change=change, lacks_plan=telling.status is not ReplayStatus.FIXED
            )
        cells.append(cell)
        for result in results:
            if has_verdict(result):
                before[result.finding], given_by[result.finding] = result, column
    return Row(fault, tuple(cells))


def most_telling(results: Iterable[Replay]) -> Replay:
    """Of the results of a fault's findings in one environment, the one that stands for the fault."""
    order = (ReplayStatus.REPRODUCED, ReplayStatus.FLAKY, ReplayStatus.FIXED, ReplayStatus.NOT_APPLICABLE)
    return min(
        results,
        key=lambda each: (
            not each.status.fails,
            not each.is_unrun,
            order.index(each.status),
            not each.all_pass,
        ),
    )
