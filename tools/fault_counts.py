"""Sorts the faults of one target into classes, and says how each fault stands on each version."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from convfuzz.history.builds import variant, version_key
from convfuzz.history.history import History
from convfuzz.history.table import most_telling
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.kind import Kind
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Verdict


class Class(StrEnum):
    """Each value is the heading of a table."""

    SERIOUS = "Wrong values, memory errors and crashes"
    ERROR = "Error statuses"
    APART = "Set apart"
    MISSING_REFUSAL = "Missing refusals"
    MISSING_NOTE = "Missing notes"
    WITHDRAWN = "Withdrawn"


class State(StrEnum):
    """A fault on one version. Only the first counts as present, and only the second as absent."""

    FAILS = "fails"
    PASSES = "passes"
    PASSES_IN_PART = "passes in part"
    DIFFERS = "differs"
    NO_PLAN = "no plan"
    UNKNOWN = "–"


class Version(NamedTuple):
    number: str
    variant: str
    """Such as "jit"; empty for a whole build."""

    @staticmethod
    def of(environment: Environment) -> "Version":
        return Version(environment.version.partition("+")[0], variant(environment))

    def __str__(self) -> str:
        return " ".join(filter(None, self))


class Count(NamedTuple):
    """The faults of one version: the first three are those that fail on it."""

    serious: int
    errors: int
    lesser: int
    passing: int
    undecided: int


def class_of(fault: Fault) -> Class:
    """A mark on a shipped fault says why it is set apart."""
    if fault.kind is not Kind.DEFECT:
        return Class[fault.kind.name]
    if fault.mark or fault.harm is Harm.DEPRECATED:
        return Class.APART
    return Class.ERROR if all(each.run.verdict is Verdict.ERROR for each in fault.findings) else Class.SERIOUS


class Census:
    """The faults of one target, on every version that has a stored result."""

    def __init__(self, target: str, faults: Sequence[Fault], history: History) -> None:
        self.target, self.faults = target, [each for each in faults if each.target == target]
        self._builds = [build for each in history.series if each.target == target for build in each.builds]
        versions = {Version.of(each.environment) for each in self._builds}
        self.versions = sorted(versions, key=lambda each: (version_key(each.number), each.variant))

    @property
    def newest(self) -> Version:
        """A partial build lacks most engines, so a whole one goes before it."""
        return max(self.versions, key=lambda each: (not each.variant, version_key(each.number)))

    def count(self, version: Version) -> Count:
        states = [(class_of(each), self.state(each, version)) for each in self.faults if not each.withdrawn]
        failing = Counter(each for each, state in states if state is State.FAILS)
        serious, errors = failing[Class.SERIOUS], failing[Class.ERROR]
        passing = sum(state is State.PASSES for _, state in states)
        lesser, undecided = failing.total() - serious - errors, len(states) - failing.total() - passing
        return Count(serious, errors, lesser, passing, undecided)

    def passing(self, version: Version) -> list[str]:
        """The ids of the faults that this version is seen not to have."""
        faults = (each for each in self.faults if not each.withdrawn)
        return [each.id for each in faults if self.state(each, version) is State.PASSES]

    def state(self, fault: Fault, version: Version) -> State:
        by_finding = [
            [each for each in self._telling_results(id) if Version.of(each.environment) == version]
            for id in fault.ids
        ]
        if failing := [each for results in by_finding for each in results if each.outcome.fails]:
            alike = [each for each in failing if each.outcome is Outcome.FAILS]
            if class_of(fault) is Class.SERIOUS:
                alike = [each for each in alike if each.verdict is not Verdict.ERROR]
            return State.FAILS if alike else State.DIFFERS
        outcomes = {most_telling(results).outcome if results else Outcome.UNKNOWN for results in by_finding}
        if Outcome.PASSES in outcomes:
            return State.PASSES_IN_PART if Outcome.UNKNOWN in outcomes else State.PASSES
        return State.UNKNOWN if Outcome.UNKNOWN in outcomes else State.NO_PLAN

    def failing_devices(self, fault: Fault) -> list[str]:
        results = (each for id in fault.ids for each in self._telling_results(id))
        return sorted({each.environment.device for each in results})

    def _telling_results(self, finding: str) -> list[Replay]:
        """Its results on the machines where some version fails it. A pass elsewhere shows no fix."""
        results = [build.results[finding] for build in self._builds if finding in build.results]
        failing = {_machine(each.environment) for each in results if each.outcome.fails}
        return [each for each in results if _machine(each.environment) in failing]


def _machine(environment: Environment) -> tuple[str, str]:
    """The device, with any cap on the instructions that the library may use there."""
    return environment.device, environment.versions.get("isa", "")
