"""How a stored finding came out on one build."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from convfuzz.records.environment import Environment
from convfuzz.records.run import Verdict
from convfuzz.records.stamps import now


class Outcome(StrEnum):
    """How a case on a plan comes out on a build. For a finding, that of the worst of its cases."""

    FAILS = "fails"
    FAILS_OTHERWISE = "fails otherwise"
    """It fails, but not as the finding did. No mark covers that."""
    PASSES = "passes"
    OTHERS_PASS = "others pass"
    """The plan doesn't run it here, and all that do are right."""
    UNKNOWN = "unknown"

    def __init__(self, value: str) -> None:
        self.fails = value in ("fails", "fails otherwise")
        self.is_right = value in ("passes", "others pass")


@dataclass(frozen=True, slots=True)
class Replay:
    """One finding in one environment."""

    finding: str
    environment: Environment
    outcome: Outcome
    detail: str = ""
    at: datetime = field(default_factory=now)
    flaky: bool = False
    verdict: Verdict | None = None
    """How it failed here; `inconclusive` if one of its cases couldn't be run, as for lack of memory."""
    rank: int | None = None
    """The best place at which the library offers a plan that fails so here."""
    smallest: Outcome = Outcome.UNKNOWN
    original: Outcome = Outcome.UNKNOWN
    """If it fails: the outcomes of its smallest case and of the case that first failed. One may pass."""
    baseline_for: str = ""
    """The id of the environment whose --baseline this build was."""
    back_in: str = ""
    """The id of the campaign that met it here, if it had passed when it was last tried."""

    @property
    def is_unrun(self) -> bool:
        """Whether it may still fail here unseen, so that its fault can't be called fixed."""
        return self.verdict is Verdict.INCONCLUSIVE

    @property
    def status(self) -> str:
        """The word that `replay` prints, and that a corpus stores."""
        if self.outcome.fails:
            return "flaky" if self.flaky else "reproduced"
        return "fixed" if self.outcome is Outcome.PASSES else "not-applicable"
