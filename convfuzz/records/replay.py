"""The result of trying a stored finding again."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from convfuzz.records.environment import Environment
from convfuzz.records.run import Verdict
from convfuzz.records.stamps import now


class ReplayStatus(StrEnum):
    REPRODUCED = "reproduced"
    FIXED = "fixed"
    FLAKY = "flaky"
    NOT_APPLICABLE = "not-applicable"

    @property
    def fails(self) -> bool:
        return self in (ReplayStatus.REPRODUCED, ReplayStatus.FLAKY)


@dataclass(frozen=True)
class Replay:
    """One finding in one environment. In format 1 a row stood for the whole fault that has this id."""

    finding: str
    environment: Environment
    status: ReplayStatus
    detail: str = ""
    at: datetime = field(default_factory=now)
    all_pass: bool = False
    """Its cases pass on some plan here and fail on none, whether or not its own plan exists."""
    verdict: Verdict | None = None
    """How it failed here; `inconclusive` if one of its cases couldn't be run, as for lack of memory."""
    rank: int | None = None
    """The best place at which the library offers a plan that fails so here."""
    unlike: bool = False
    """One of its cases fails here, but not as the finding did. No mark covers that."""
    baseline_for: str = ""
    """The id of the environment whose --baseline this build was."""
    back_in: str = ""
    """The id of the campaign that met it here, if it had passed when it was last tried."""

    @property
    def is_unrun(self) -> bool:
        """Whether it may still fail here unseen, so that its fault can't be called fixed."""
        return self.verdict is Verdict.INCONCLUSIVE
