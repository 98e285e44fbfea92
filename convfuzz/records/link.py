"""A link: a reason to count two findings as one fault, or to keep them apart."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from convfuzz.records.stamps import now


class LinkSource(StrEnum):
    SIGNATURE = "signature"
    EXPERIMENT = "experiment"
    """Runs that were made to test just this pair."""
    SAMPLES = "samples"
    """What is stored with each of the two: its needs, its kernels and the other engines that fail it."""
    REPLAY = "replay"
    USER = "user"


@dataclass(frozen=True)
class Link:
    """It decides how findings are shown and counted, and never an exit status."""

    one: str
    other: str
    reason: str
    source: LinkSource = LinkSource.EXPERIMENT
    joins: bool = True
    """False if it keeps the two apart."""
    at: datetime = field(default_factory=now)
