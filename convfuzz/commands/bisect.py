"""Finds the first version that has a fault and the first that is rid of it, trying few builds."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from convfuzz.commands.inputs import spec_for
from convfuzz.commands.replay import Replayer
from convfuzz.errors import UserError
from convfuzz.history.builds import variant, version_key
from convfuzz.history.history import for_dating
from convfuzz.history.table import most_telling
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Outcome
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import published_versions
from convfuzz.words import one_line


class Candidate(NamedTuple):
    """A build that may be tried."""

    version: str
    library: Path
    """What follows --library."""


class Probe(NamedTuple):
    build: Candidate
    outcome: Outcome
    detail: str

    @property
    def grade(self) -> str:
        """A build that fails the fault's cases in another way may hide the fault, so it is skipped too."""
        return "bad" if self.outcome is Outcome.FAILS else "good" if self.outcome.is_right else "skipped"


@dataclass
class Bisection:
    """A bisection assumes that the bad versions lie next to one another."""

    probes: list[Probe] = field(default_factory=list)
    """In the order in which they were made."""
    last_good: Candidate | None = None
    first_bad: Candidate | None = None
    last_bad: Candidate | None = None
    first_good: Candidate | None = None
    unsure: list[Candidate] = field(default_factory=list)
    """Skipped builds at the edges, any of which may be the true first bad or first good one."""


def bisect(
    builds: Sequence[Candidate], probe: Callable[[Candidate], Probe], likely_bad: Sequence[str] = ()
) -> Bisection:
    """`builds` are oldest first. The search starts at any whose version begins one of `likely_bad`."""
    result = Bisection()
    grades: dict[int, Outcome] = {}

    def grade(place: int) -> Outcome:
        if place not in grades:
            result.probes.append(probe(builds[place]))
            grades[place] = result.probes[-1].outcome
        return grades[place]

    seen = [at for at, build in enumerate(builds) for each in likely_bad if _is_same(build.version, each)]
    bad = next((place for place in (*seen, *_spread(len(builds))) if grade(place) is Outcome.FAILS), None)
    if bad is not None:
        first_bad, last_good = _edge(range(bad, -1, -1), grade, grades)
        last_bad, first_good = _edge(range(bad, len(builds)), grade, grades)
        result.first_bad, result.last_bad = builds[first_bad], builds[last_bad]
        result.last_good = builds[last_good] if last_good >= 0 else None
        result.first_good = builds[first_good] if first_good < len(builds) else None
        result.unsure = [*builds[last_good + 1 : first_bad], *builds[last_bad + 1 : first_good]]
    return result


def _edge(places: range, grade: Callable[[int], Outcome], known: dict[int, Outcome]) -> tuple[int, int]:
    """Going along `places` from a bad one: the last bad place, and the first good one or the range's stop."""
    steps = {place: step for step, place in enumerate(places)}
    bad, good = 0, min((steps[at] for at in known if at in steps and known[at].is_right), default=len(steps))
    while open := [n for n in range(bad + 1, good) if known.get(places[n], Outcome.FAILS) is Outcome.FAILS]:
        # The far end first: many faults are as old as the oldest build, or not fixed yet.
        step = open[-1] if good == len(places) else open[len(open) // 2]
        if grade(places[step]) is Outcome.FAILS:
            bad = step
        elif known[places[step]].is_right:
            good = step
    return places[bad], places[good] if good < len(places) else places.stop


def _spread(count: int) -> Iterator[int]:
    """Every place below `count`: the two ends, and then always the middle of the widest gap."""
    yield from (count - 1, 0)[:count]
    gaps = deque([(0, count - 1)])
    while gaps:
        low, high = gaps.popleft()
        if high - low > 1:
            yield (middle := (low + high) // 2)
            gaps += [(middle, high), (low, middle)]


def _is_same(published: str, loaded: str) -> bool:
    """A wheel's version may have one more number than the library states, as 9.14.0.64 has."""
    return f"{published}.".startswith(f"{loaded}.") or f"{loaded}.".startswith(f"{published}.")


def given_builds(fault: Fault, libraries: Sequence[Path], notice: Callable[[str], None]) -> list[Candidate]:
    """In the order of the versions that they state, which takes loading each."""
    builds = []
    for library in dict.fromkeys(libraries):
        spec = spec_for(fault.target, None, library)
        try:
            with Sandbox(spec) as sandbox:
                parts = sandbox.environment.version, variant(sandbox.environment)
                builds.append(Candidate("+".join(filter(None, parts)), library))
        except UserError as error:
            notice(f"Skipping {library}: {one_line(str(error))}")
    if not builds:
        raise UserError("None of these builds loads here.")
    return sorted(builds, key=lambda build: version_key(build.version))


def published_builds(
    fault: Fault, series: str | None, oldest: str | None, newest: str | None
) -> list[Candidate]:
    for option, end in (("--oldest", oldest), ("--newest", newest)):
        if end is not None and not re.fullmatch(r"[0-9]+(\.[0-9]+)*", end):
            raise UserError(f"{option} takes a version such as 9.12, not {end[:40]!r}.")
    kind = spec_for(fault.target, None, None).kind
    series = (series or kind.name).lower()
    if not series.startswith(kind.name):
        raise UserError(f"{fault.id} is a fault of {kind.name}, which --series {series} doesn't hold.")
    versions = published_versions(kind, series)
    wanted = [
        version
        for version in versions
        if (oldest is None or version_key(version) >= version_key(oldest))
        and (newest is None or version_key(version) <= version_key(newest) or _is_same(version, newest))
    ]
    if not wanted:
        raise UserError(f"No published version of {series} lies there. These exist: {', '.join(versions)}.")
    return [Candidate(version, Path(f"{series}=={version}")) for version in wanted]


def probe_build(replayer: Replayer, fault: Fault, build: Candidate) -> Probe:
    """Replays the fault on a build, and stores that for `compare`, `show` and the report."""
    try:
        (replayed,) = replayer.on_build(spec_for(fault.target, None, build.library), [fault])
    except UserError as error:
        return Probe(build, Outcome.UNKNOWN, one_line(str(error)))
    replayer.store(replayed.results.values())
    results = [for_dating(replayed.results[each.id], each) for each in fault.findings]
    telling = most_telling([each for each in results if each.outcome is Outcome.FAILS] or results)
    return Probe(build, telling.outcome, one_line(telling.detail))
