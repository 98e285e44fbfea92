"""What changes between two builds, for a finding and for a fault, and the verdict that sums that up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from convfuzz.records.fault import Fault, MarkState
from convfuzz.records.replay import Outcome, Replay
from convfuzz.words import counted

Results = Mapping[str, Replay]
"""What one build makes of findings, by their ids."""


class Change(StrEnum):
    """From an old build to a new one. A fault has the first of these that any of its findings has."""

    REGRESSION = "regression"
    """A case fails on the new build and is right on the old one, be it on a plan that is new."""
    UNDECIDED = "undecided"
    """It fails on the new build. The old one gave no verdict, or failed in another way."""
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    PLAN_GONE = "plan gone"
    """The plan that failed no longer takes the case, and the others are right. That shows no fix."""
    PASSES = "passes"
    UNTRIED = "not tried"
    """The new build gave no verdict."""


def change(old: Outcome, new: Outcome) -> Change:
    if new.fails:
        return Change.REGRESSION if old.is_right else Change.STILL_FAILING if old is new else Change.UNDECIDED
    if not new.is_right:
        return Change.UNTRIED
    if not old.fails:
        return Change.PASSES
    return Change.FIXED if new is Outcome.PASSES else Change.PLAN_GONE


def finding_change(old: Replay | None, new: Replay | None) -> Change:
    """A regression belongs to a case, so one of a finding's cases shows it even if another fails on both.

    A case that fails only now and then doesn't, since the old build may have passed it by luck.
    """
    if old and new:
        cases = [(old.smallest, new.smallest), (old.original, new.original)]
        # `flaky` speaks of the first case that fails.
        steady = [before for before, after in cases if after.fails][new.flaky :]
        if any(before.is_right for before in steady):
            return Change.REGRESSION
    return change(old.outcome if old else Outcome.UNKNOWN, new.outcome if new else Outcome.UNKNOWN)


def fault_change(fault: Fault, old: Results, new: Results) -> Change:
    """A fault isn't called fixed while one of its cases couldn't be run."""
    results = [new[id] for id in fault.ids if id in new]
    if any(each.is_unrun for each in results) and not any(each.outcome.fails for each in results):
        return Change.UNTRIED
    return gravest(finding_change(old.get(id), new.get(id)) for id in fault.ids)


def gravest(changes: Iterable[Change]) -> Change:
    return min(changes, key=list(Change).index)


@dataclass(frozen=True)
class Trial:
    """A fault on the build under test, beside the older builds that it is held against."""

    fault: Fault
    results: Results
    olds: Sequence[Results] = ()

    @property
    def change(self) -> Change | None:
        """None without an older build."""
        changes = [fault_change(self.fault, old, self.results) for old in self.olds]
        return gravest(changes) if changes else None

    def change_of(self, id: str) -> Change | None:
        """That of one finding."""
        changes = [finding_change(old.get(id), self.results.get(id)) for old in self.olds]
        return gravest(changes) if changes else None

    def is_covered(self, result: Replay) -> bool:
        """Whether a mark covers the way in which a finding fails."""
        is_marked = self.fault.state_of(result.finding) is not MarkState.OPEN
        return is_marked and result.outcome is not Outcome.FAILS_OTHERWISE


@dataclass(frozen=True)
class Upgrade:
    old: str
    new: str
    """The two builds in words, such as "onednn 3.2.0" and "3.13.4 on" a device."""
    changes: Mapping[str, Change]
    """By the id of each fault."""

    def ids(self, wanted: Change) -> list[str]:
        return [id for id, each in self.changes.items() if each is wanted]

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(self.changes.values())
        return {
            "regressions": found[Change.REGRESSION],
            "fixed": found[Change.FIXED],
            "unchanged": found[Change.STILL_FAILING] + found[Change.PASSES],
            "undecided": found[Change.UNDECIDED],
            "plan_gone": found[Change.PLAN_GONE],
            "untried": found[Change.UNTRIED],
        }

    @property
    def verdict(self) -> str:
        """Such as "2 regressions, 1 fixed, 5 unchanged"."""
        counts = self.counts
        regressions = counted(counts["regressions"], "regression")
        usual = f"{regressions}, {counts['fixed']:,} fixed, {counts['unchanged']:,} unchanged"
        rare = {"undecided": "undecided", "plan_gone": "whose plan is gone", "untried": "not tried"}
        return usual + "".join(f", {counts[key]:,} {words}" for key, words in rare.items() if counts[key])

    @property
    def words(self) -> str:
        return f"{self.verdict}, from {self.old} to {self.new}."
