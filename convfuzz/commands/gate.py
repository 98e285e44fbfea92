"""The exit status, and the one policy by which `run`, `replay` and `compare` choose theirs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import NamedTuple

from convfuzz.errors import UserError
from convfuzz.history.change import Effect
from convfuzz.importers.messages import Skipped
from convfuzz.records.fault import Fault, MarkState
from convfuzz.views.facts import counted, some

_MOST_NAMED = 4


class Exit(IntEnum):
    CLEAN = 0
    """What was asked was checked, and nothing fails the gate."""
    FAILED = 1
    """The target has a fault."""
    UNABLE = 2
    """The command could not do its job."""
    INTERRUPTED = 130


class FailOn(StrEnum):
    ANY = "any"
    NEW = "new"
    REGRESSION = "regression"


class Decision(NamedTuple):
    status: Exit
    reason: str

    def despite(self, skipped: Skipped) -> "Decision":
        """Says too what the input had that was never run, since the warnings about it may be far above."""
        if not skipped.records:
            return self
        left_out = f"{counted(skipped.records, 'record')} of the input could not be checked, as warned above"
        return Decision(self.status, f"{self.reason}; {left_out}")


class Failing(NamedTuple):
    """One finding that was seen to fail. Gates judge findings, so that a link decides no status."""

    fault: Fault
    finding: str
    new: bool = False
    """The corpus didn't know its signature, or its last word on it was a pass."""
    effect: Effect | None = None
    """Beside the older build, if there is one."""
    unlike: bool = False
    """Its case fails in another way than was stored, which no mark covers."""

    @property
    def is_open(self) -> bool:
        return self.unlike or self.fault.state_of(self.finding) is MarkState.OPEN


@dataclass(frozen=True)
class Gate:
    fail_on: FailOn | None = None
    """None is `any`, less what a baseline has too."""
    has_baseline: bool = False

    def __post_init__(self) -> None:
        if self.fail_on is FailOn.REGRESSION and not self.has_baseline:
            raise UserError("--fail-on regression needs the older build. Name it with --baseline.")

    def counts(self, failing: Failing) -> bool:
        """Whether it makes the exit status 1."""
        if not failing.is_open:
            return False
        if self.fail_on is FailOn.REGRESSION:
            return failing.effect is Effect.REGRESSION
        if self.fail_on is FailOn.NEW:
            return failing.new or failing.unlike
        return not self._forgives_the_baselines or failing.effect is not Effect.STILL_FAILING

    def decide(self, failing: Sequence[Failing], gaps: Iterable[str] = (), void: str = "") -> Decision:
        """`gaps` say what was asked and not checked. `void` says why not even a failure can be relied on."""
        counting = [each for each in failing if self.counts(each)]
        verdict = self._fails(counting) if counting else ""
        if void:
            return Decision(Exit.UNABLE, f"{void}; besides, {verdict}" if verdict else void)
        if counting:
            return Decision(Exit.FAILED, verdict)
        undecided = [each for each in failing if each.is_open and each.effect is Effect.UNDECIDED]
        if undecided and self.fail_on is FailOn.REGRESSION:
            gaps = [f"the older build gave no verdict on {_named(undecided, 'fault')}", *gaps]
        if gap := "; ".join(gaps):
            return Decision(Exit.UNABLE, gap)
        return Decision(Exit.CLEAN, self._passes(failing))

    @property
    def _forgives_the_baselines(self) -> bool:
        return self.fail_on is None and self.has_baseline

    def _fails(self, counting: Sequence[Failing]) -> str:
        if self.fail_on is FailOn.NEW:
            return _named(counting, "new fault")
        if self.fail_on is not FailOn.ANY and all(each.effect is Effect.REGRESSION for each in counting):
            return _named(counting, "regression")
        lacking = " that the baseline wasn't seen to have" if self._forgives_the_baselines else ""
        return f"{_named(counting, 'unmarked fault')}{lacking}"

    def _passes(self, failing: Sequence[Failing]) -> str:
        spared = {each.fault.id for each in failing if each.is_open}
        marked = {each.fault.id for each in failing} - spared
        sought = {FailOn.NEW: "new fault", FailOn.REGRESSION: "regression"}.get(self.fail_on or FailOn.ANY)
        parts = [
            f"no {sought or ('regression' if spared else 'unmarked fault' if marked else 'fault')} shows"
        ]
        if spared:
            why = "found earlier" if self.fail_on is FailOn.NEW else "that the older build has too"
            parts.append(f"it lets pass {counted(len(spared), 'fault')} {why}")
        if marked:
            parts.append(f"{len(marked):,} marked as known or ignored still fail{'s' * (len(marked) == 1)}")
        return "; ".join(parts)


def _named(failing: Iterable[Failing], noun: str) -> str:
    ids = list(dict.fromkeys(each.fault.id for each in failing))
    return f"{counted(len(ids), noun)} ({some(ids, _MOST_NAMED, ', ')})"
