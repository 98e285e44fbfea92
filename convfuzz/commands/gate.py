"""Which faults count against a build, for `run`, `replay` and `compare`."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from convfuzz.account import PASSED, Account, Entry, Fate, worst
from convfuzz.errors import UserError
from convfuzz.history.change import Change, Trial
from convfuzz.history.history import History
from convfuzz.records.fault import MarkState
from convfuzz.records.replay import Outcome, Replay

REGRESSION = Entry(Fate.FAILED, "a regression")


class FailOn(StrEnum):
    ANY = "any"
    NEW = "new"
    REGRESSION = "regression"


def require_baseline(fail_on: FailOn | None, baseline: object) -> None:
    if fail_on is FailOn.REGRESSION and baseline is None:
        raise UserError("--fail-on regression needs the older build. Name it with --baseline.")


@dataclass(frozen=True)
class Gate:
    """It judges findings one by one, so that no link decides an exit status."""

    before: History
    """What was known when the command began."""
    fail_on: FailOn | None = None
    """None is `any`, less what a baseline has too."""
    named: bool = False
    """Whether the user named the faults, so that each needs a verdict."""
    shipped: bool = False
    """Whether they came with convfuzz, so that some are of targets and devices that the user lacks."""
    new: Collection[str] = ()
    """The ids of the findings whose signatures the corpus lacked."""

    def entry(self, trial: Trial, why_untried: str = "it wasn't tried there") -> Entry:
        """That of the fault's worst finding."""
        return worst(
            self._tried(trial, trial.results[id])
            if id in trial.results
            else self._untried(trial, id, why_untried)
            for id in trial.fault.ids
        )

    def met(self, trial: Trial) -> Entry:
        """As `entry`, for a campaign, which says nothing of the findings that it didn't meet."""
        return worst(self._tried(trial, result) for result in trial.results.values())

    def all_clear(self, account: Account) -> str:
        if self.fail_on is FailOn.NEW:
            return "no new fault shows"
        if self.fail_on is FailOn.REGRESSION:
            return "no regression shows"
        return "no other fault shows" if account.count("fault", Fate.EXCUSED) else "no fault shows"

    def _tried(self, trial: Trial, result: Replay) -> Entry:
        if result.outcome.fails:
            return self._failing(trial, result)
        if result.outcome is Outcome.UNKNOWN:
            return self._untried(trial, result.finding, result.detail, is_unrun=result.is_unrun)
        if result.outcome is Outcome.PASSES or trial.olds:
            return PASSED
        if self.named:
            return Entry(Fate.UNCHECKED, result.detail)
        return Entry(Fate.LEFT_OUT, "its plan is gone")

    def _failing(self, trial: Trial, result: Replay) -> Entry:
        fault, id, change = trial.fault, result.finding, trial.change_of(result.finding)
        if change is Change.REGRESSION:
            return REGRESSION
        if change is None and self.before.regresses(fault, id, result.environment):
            return REGRESSION
        if trial.is_covered(result):
            return Entry(Fate.EXCUSED, f"marked {fault.state_of(id)}")
        if self.fail_on is FailOn.NEW:
            is_unlike = result.outcome is Outcome.FAILS_OTHERWISE
            is_new = is_unlike or id in self.new or self.before.had_passed(fault, id, result.environment)
            return Entry(Fate.FAILED, "new") if is_new else Entry(Fate.EXCUSED, "found earlier")
        if self.fail_on is not FailOn.ANY and change is Change.STILL_FAILING:
            return Entry(Fate.EXCUSED, "the older build has it too")
        if self.fail_on is FailOn.REGRESSION:
            return Entry(Fate.UNCHECKED, "it fails, and no older build gave a verdict")
        return Entry(Fate.FAILED, "the older build gave no verdict" * (change is Change.UNDECIDED))

    def _untried(self, trial: Trial, id: str, why: str, *, is_unrun: bool = False) -> Entry:
        if any(id in old and old[id].outcome.is_right for old in trial.olds):
            return Entry(Fate.UNCHECKED, f"the older build passes it, but {why}")
        if not self.named and trial.fault.state_of(id) is not MarkState.OPEN:
            return Entry(Fate.LEFT_OUT, "marked, and can't be tried here")
        if not self.named and self.shipped and not is_unrun:
            return Entry(Fate.LEFT_OUT, "can't be tried here")
        return Entry(Fate.UNCHECKED, why)


def enter_faults(account: Account, entries: Iterable[tuple[str, Entry]]) -> None:
    """Enters each fault's id once, with its worst entry in any environment."""
    by_fault = defaultdict(list)
    for id, entry in entries:
        by_fault[id].append(entry)
    for id, own in by_fault.items():
        account.enter("fault", worst(own), id)
