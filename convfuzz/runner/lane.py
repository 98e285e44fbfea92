"""A lane runs plans in guarded memory and observes them. The host has one; a GPU has one per stream."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.model import Case
from convfuzz.oracle.judge import Observation, Stray
from convfuzz.oracle.traits import Traits
from convfuzz.targets.base import Plan, Refused, Unsupported

GUARD_BYTES = 4096
# All ones is a NaN in every float type, so a stray read that reaches the result shows there.
GARBAGE = 0xFF
ALIGNMENT = 1024

REFUSALS = (Unsupported, Refused, MemoryError)
Outcome = Observation | Unsupported | Refused | MemoryError


class Launch(NamedTuple):
    plan: Plan
    traits: Traits
    clean_workspace: bool = False
    """Whether the workspace holds zeros instead of garbage."""


class Lane(ABC):
    stream: int = 0
    launch_stream: int = 0

    @abstractmethod
    def capacity(self, case: Case, launches: Sequence[Launch]) -> int:
        """How many of the first launches one `submit` can take. With 0, the first is over the budget."""

    @abstractmethod
    def submit(self, case: Case, launches: Sequence[Launch], detailed: bool) -> None:
        """Starts the launches, each on its own copy of the result. May raise MemoryError."""

    @abstractmethod
    def collect(self) -> list[Outcome]:
        """Waits for what was submitted. What happened to the inputs is part of every observation."""

    def ready(self) -> bool:
        """Whether `collect` would return at once."""
        return True


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def stray(side: str, name: str, length: int, written: int, first: int, last: int) -> Stray:
    """`written` bytes, from offset `first` to `last`, in a guard "before", "past" or "inside" a buffer."""
    if side == "before":
        return Stray(f"before the start of {name}", written, length - first)
    if side == "past":
        return Stray(f"past the end of {name}", written, last + 1)
    return Stray(f"between the elements of {name}", written, 0)
