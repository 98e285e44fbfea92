"""What an upgrade from one build to another does to each fault, and the verdict that sums that up."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from convfuzz.records.fault import Fault
from convfuzz.records.replay import Replay, ReplayStatus
from convfuzz.sameness.signature import signature

Results = Mapping[str, Replay]
"""What one build makes of findings, by their ids."""


class Effect(StrEnum):
    """Of an upgrade on a finding. A fault takes the first of these that any of its findings has."""

    REGRESSION = "regression"
    """Right on every plan of the old build, and failing on the new one, be it on a plan that is new."""
    UNDECIDED = "undecided"
    """Failing on the new build, and the old one gave no verdict."""
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    PLAN_GONE = "plan gone"
    """The plan that failed no longer takes the case, and the others are right. That shows no fix."""
    PASSES = "passes"
    UNTRIED = "not tried"
    """The new build gave no verdict."""


def recurs(result: Replay | None) -> bool:
    return result is not None and result.status.fails


def is_right(result: Replay | None) -> bool:
    """Whether the finding's own plan passes its cases or, where that plan doesn't run them, every other."""
    return result is not None and (result.status is ReplayStatus.FIXED or result.all_pass)


def has_verdict(result: Replay | None) -> bool:
    return recurs(result) or is_right(result)


def finding_effects(fault: Fault, old: Results, new: Results) -> dict[str, Effect]:
    """By the id of each finding. Only a signature speaks for another finding here, never a link."""
    effects = {finding.id: _effect(old.get(finding.id), new.get(finding.id)) for finding in fault.findings}
    if any(new[id].is_unrun for id in effects if id in new):
        effects = {id: each if recurs(new.get(id)) else Effect.UNTRIED for id, each in effects.items()}
    if Effect.UNDECIDED in effects.values():
        had = {
            signature(each) for each in fault.findings if recurs(old.get(each.id)) and not old[each.id].unlike
        }
        for each in fault.findings:
            if effects[each.id] is Effect.UNDECIDED and not new[each.id].unlike and signature(each) in had:
                effects[each.id] = Effect.STILL_FAILING
    return effects


def fault_effect(fault: Fault, old: Results, new: Results) -> Effect:
    return worst(finding_effects(fault, old, new).values())


def worst(effects: Iterable[Effect]) -> Effect:
    return min(effects, key=list(Effect).index)


def _effect(old: Replay | None, new: Replay | None) -> Effect:
    if new is not None and recurs(new):
        if is_right(old):
            return Effect.REGRESSION
        same_way = old is not None and recurs(old) and old.unlike == new.unlike
        return Effect.STILL_FAILING if same_way else Effect.UNDECIDED
    if new is None or not is_right(new):
        return Effect.UNTRIED
    if not recurs(old):
        return Effect.PASSES
    return Effect.FIXED if new.status is ReplayStatus.FIXED else Effect.PLAN_GONE


@dataclass(frozen=True)
class Upgrade:
    old: str
    new: str
    """The two builds in words, such as "onednn 3.2.0" and "3.13.4 on" a device."""
    effects: Mapping[str, Effect]
    """By the id of each fault."""

    def ids(self, effect: Effect) -> list[str]:
        return [id for id, each in self.effects.items() if each is effect]

    @property
    def verdict(self) -> str:
        """Such as "2 regressions, 1 fixed, 5 unchanged"."""
        counts = self.counts
        parts = [
            f"{counts['regressions']:,} regression{'s' * (counts['regressions'] != 1)}",
            f"{counts['fixed']:,} fixed",
            f"{counts['unchanged']:,} unchanged",
        ]
        rare = {"undecided": "undecided", "plan_gone": "whose plan is gone", "untried": "not tried"}
        return ", ".join(parts + [f"{counts[key]:,} {words}" for key, words in rare.items() if counts[key]])

    @property
    def words(self) -> str:
        return f"{self.verdict}, from {self.old} to {self.new}."

    @property
    def counts(self) -> dict[str, int]:
        tally = Counter(self.effects.values())
        return {
            "regressions": tally[Effect.REGRESSION],
            "fixed": tally[Effect.FIXED],
            "unchanged": tally[Effect.STILL_FAILING] + tally[Effect.PASSES],
            "undecided": tally[Effect.UNDECIDED],
            "plan_gone": tally[Effect.PLAN_GONE],
            "untried": tally[Effect.UNTRIED],
        }

    @property
    def record(self) -> dict[str, Any]:
        return {"old": self.old, "new": self.new, "verdict": self.verdict, **self.counts}
