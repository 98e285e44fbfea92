"""A campaign's totals at one time."""

from dataclasses import dataclass, field
from datetime import datetime

from convfuzz.records.stamps import now


@dataclass(frozen=True)
class Checkpoint:
    """A campaign's totals so far. Its checkpoints in order are its progress over time."""

    campaign: str
    seconds: float
    cases: int
    verdicts: dict[str, int]
    """Runs by verdict."""
    faults: int
    reached: dict[str, dict[str, int]]
    """For each environment's label, runs by "pass engine", such as "dgrad engine76"."""
    state: str = ""
    """JSON that lets the campaign resume."""
    at: datetime = field(default_factory=now)
