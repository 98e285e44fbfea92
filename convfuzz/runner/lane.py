"""A lane runs plans in guarded memory and observes them. The host has one; a GPU has one per stream."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import Role
from convfuzz.oracle.judge import Observation, Stray
from convfuzz.records.plan import Plan
from convfuzz.targets.base import AROUND_RESULT, Refused, Runnable, Unsupported

REFUSALS = (Unsupported, Refused, MemoryError)
LaunchResult = Observation | Unsupported | Refused | MemoryError

AROUND_WORKSPACE = 0xFFF0
# Only two bytes are a NaN in e4m3, so the third input gets its most negative number.
_AROUND_BYTES = (0xFF, 0x7F, 0xFE)


def guard_word(case: Case, role: Role) -> int:
    """The two bytes that are repeated around a tensor.

    Each buffer has its own, so that a copy from one guard to another shows. An input's are a NaN in its
    type, so that a stray read spoils the result.
    """
    if role is case.result:
        return AROUND_RESULT * 0x0101
    place = case.inputs.index(role)
    return _AROUND_BYTES[place] * 0x0101 if case.placements[role].dtype.itemsize == 1 else 0xFFF1 + place


class MemoryBudget(NamedTuple):
    """The bytes that a sandbox's lanes may hold."""

    share: int
    """What is its own, however many others share the device."""
    loan: int
    """What a heavy case may take instead, until it ends. On a GPU it waits until that much is free."""

    def of(self, case: Case) -> int:
        return self.loan if case.is_heavy else self.share


class Launch(NamedTuple):
    runnable: Runnable
    plan: Plan
    """The runnable's, with the traits by which this launch is judged."""
    clean_workspace: bool = False
    """Whether the workspace holds zeros instead of garbage."""


class Lane(ABC):
    stream: int = 0
    launch_stream: int = 0
    timed: bool = False
    """Whether a lane that doesn't wait for its launches is to time them."""

    @abstractmethod
    def capacity(self, case: Case, launches: Sequence[Launch]) -> int:
        """How many of the first launches one `submit` can take. With 0, the first is over the budget."""

    @abstractmethod
    def submit(self, case: Case, launches: Sequence[Launch], detailed: bool) -> None:
        """Starts the launches, each on its own copy of the result. May raise MemoryError."""

    @abstractmethod
    def collect(self) -> list[LaunchResult]:
        """Waits for what was submitted. What happened to the inputs is part of every observation."""

    def ready(self) -> bool:
        """Whether `collect` would return at once."""
        return True

    def timings(self) -> list[tuple[str, float]]:
        """The engine and the seconds of each launch that was last collected, if the lane timed them."""
        return []

    def release(self) -> None:  # noqa: B027
        """Gives back the memory that it keeps between cases."""


def stray(side: str, name: str, length: int, written: int, first: int, last: int) -> Stray:
    """`written` bytes, from offset `first` to `last`, in a guard "before", "past" or "inside" a buffer."""
    if side == "before":
        return Stray(f"before the start of {name}", written, length - first)
    if side == "past":
        return Stray(f"past the end of {name}", written, last + 1)
    return Stray(f"between the elements of {name}", written, 0)
