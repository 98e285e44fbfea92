"""The builds on which findings were tried: their order, their names, and their latest results."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from packaging.version import InvalidVersion, Version

from convfuzz.history.change import Results, Upgrade, fault_change
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Outcome, Replay
from convfuzz.targets.registry import kind_of

_BASELINE = {"role": "baseline"}


@dataclass(frozen=True, eq=False)
class Build:
    environment: Environment
    name: str
    """Its version, with whatever else tells it from the other builds on its device."""
    results: Results
    """The latest on each finding. A result without a verdict replaces none that has one."""
    baselines: tuple[str, ...] = ()
    """The ids of the environments that were named as its baseline, the latest first."""


@dataclass(frozen=True, eq=False)
class Series:
    """The builds of one target on one model of device. Only there does a difference show a change."""

    target: str
    device: str
    builds: tuple[Build, ...]
    """Oldest first."""

    def upgrade(self, faults: Iterable[Fault], old: Build, new: Build) -> Upgrade:
        """Leaves out the faults that neither build was tried on."""
        tried = old.results.keys() | new.results.keys()
        faults = (each for each in faults if not tried.isdisjoint(each.ids))
        changes = {each.id: fault_change(each, old.results, new.results) for each in faults}
        return Upgrade(f"{self.target} {old.name}", f"{new.name} on {self.device}", changes)

    def baseline_of(self, new: Build) -> Build | None:
        """The older build last named as this one's baseline, or else the one just before it."""
        older = self.builds[: self.builds.index(new)]
        named = (build for id in new.baselines for build in older if build.environment.id == id)
        return next(named, older[-1] if older else None)


def version_key(text: str) -> tuple[Version, str]:
    """Sorts 9.9 before 9.10. What is no version comes first, in the order of its letters."""
    try:
        return Version(text), ""
    except InvalidVersion:
        return Version("0"), text


def version_of(environment: Environment) -> tuple[Any, ...]:
    """Empty for a function, whose version is a hash that says nothing of its age."""
    return version_key(environment.version) if kind_of(environment.target).is_library else ()


def variant(environment: Environment) -> str:
    """Which part of the library a build holds, such as "jit"; empty for a whole one."""
    return environment.versions.get("build", "").rstrip(" 0123456789")  # `compare` numbers like builds.


def newest_builds(series: Sequence[Series]) -> set[Build]:
    """A function's last build on each device, and a library's highest version on any.

    A partial build, such as "jit", is compared only with its like.
    """
    newest = {each.builds[-1] for each in series if not kind_of(each.target).is_library}
    alike = defaultdict(list)
    for each in series:
        for build in each.builds if kind_of(each.target).is_library else ():
            alike[each.target, variant(build.environment)].append(build)
    for builds in alike.values():
        highest = max(version_of(build.environment) for build in builds)
        newest |= {build for build in builds if version_of(build.environment) == highest}
    return newest


def series_of(results: Sequence[Replay]) -> list[Series]:
    """`results` are oldest first."""
    environments: dict[str, Environment] = {}
    latest: defaultdict[str, dict[str, Replay]] = defaultdict(dict)
    baselines: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
    tested: dict[str, datetime] = {}
    for result in results:
        environment = result.environment
        if result.baseline_for == environment.id:  # It states the version of the build under test.
            environment = dataclasses.replace(environment, versions=environment.versions | _BASELINE)
        environments[id := environment.id] = environment
        held = latest[id].get(result.finding, result)
        if result.outcome is not Outcome.UNKNOWN or held.outcome is Outcome.UNKNOWN:
            latest[id][result.finding] = result
        tested[result.baseline_for or id] = result.at
        if result.baseline_for:
            baselines[result.baseline_for][id] = result.at
    # A function's version is as old as its last test. One that was only a baseline is just older than that.
    ages = {id: (tested[new], -1) for new, olds in baselines.items() for id in olds}
    ages |= {id: (at, 0) for id, at in tested.items()}

    def order(environment: Environment) -> tuple[Any, ...]:
        versions, version = environment.versions, version_of(environment)
        others = [(name, version_key(versions[name])) for name in sorted(versions) if name != "version"]
        rest = (not _BASELINE.items() <= versions.items(), others) if version else ages[environment.id]
        return environment.target, environment.device, version, rest

    def build(each: Environment, alike: Sequence[Environment]) -> Build:
        named = sorted(baselines[each.id], key=baselines[each.id].__getitem__, reverse=True)
        return Build(each, _name(each, alike), latest[each.id], tuple(named))

    groups = defaultdict(list)
    for each in sorted(environments.values(), key=order):
        groups[each.target, each.device].append(each)
    return [Series(*key, tuple(build(each, alike) for each in alike)) for key, alike in groups.items()]


def _name(environment: Environment, alike: Sequence[Environment]) -> str:
    version = environment.version
    twins = [other.versions for other in alike if other.version == version]
    # A partial build, such as one with only the engines that compile, passes much that a whole one fails.
    apart = [
        f"{key} {value}"
        for key, value in environment.versions.items()
        if key == "build" or any(twin.get(key) != value for twin in twins)
    ]
    return (version or "unversioned") + (f" ({', '.join(apart)})" if apart else "")
