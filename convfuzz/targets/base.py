"""The interface between the runner and a library under test."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from convfuzz.case.case import Case
from convfuzz.case.features import BASIC, FEATURES, lacking
from convfuzz.case.kinds import Op, Role
from convfuzz.records.plan import Plan

GUARD_BYTES = 4096
# All ones is a NaN in every float type, so a stray read that reaches the result shows there.
GARBAGE = 0xFF
# What surrounds a result: a small number in every type. A NaN would hide an overrun that adds to it, since
# a CPU keeps a NaN's bits.
AROUND_RESULT = 0xA5
ALIGNMENT = 1024


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Unsupported(Exception):
    """The target or the plan doesn't take this case, and never said that it would."""


class Refused(Exception):
    """The library offered the plan, then refused to run it."""


class Raised(Refused):
    """A kernel raised an exception that may be a fault, or its way to refuse all cases of some kind."""

    def __init__(self, words: str, on_purpose: bool) -> None:
        super().__init__(words)
        self.on_purpose = on_purpose


class Overran(Refused):
    """The plan wrote to a guard that the target itself keeps."""

    def __init__(self, written: int, where: str) -> None:
        super().__init__(f"it wrote {written:,} bytes {where}")
        self.where = where


class Fatal(Exception):
    """The process can run nothing more, as after an illegal address on a GPU."""


@dataclass(frozen=True)
class Scope:
    """Which plans to list besides those that the library offers."""

    unlisted: bool = False
    """Each engine that the heuristics leave out, with its default settings."""
    knobs: int = 0
    """This many plans with sampled settings. The same case gives the same samples."""
    compiled: bool = False
    """Engines that compile a kernel at run time, which takes about a second each."""
    most_compiled: int | None = 2
    """How many of their plans, chosen by the case; None for all."""
    leading: bool = False
    """In any event a plan of each such engine that the library ranks before all others: callers get it."""
    find: bool = False
    """Also count as offered what the library's own benchmarking call returns."""
    also: frozenset[str] = frozenset()
    """Engines of which to list a plan in any event. They also get more of the sampled settings."""
    first: bool = False
    """Run only the library's first choices: the plans of the best rank at which any builds."""


OFFERED = Scope(leading=True)
FIRST_CHOICES = Scope(leading=True, first=True)
EVERY_ENGINE = Scope(unlisted=True, compiled=True, most_compiled=None, leading=True)


class Buffers(Protocol):
    """The guarded memory of one run, on the host or on the GPU as the target asks."""

    workspace: int
    """The address of `Runnable.workspace_bytes` bytes, at a multiple of ALIGNMENT and holding GARBAGE."""
    launch_stream: int
    """The CUDA stream for a plan that `roams`."""

    def address(self, role: Role) -> int:
        """Of the tensor's first element; `case.placements` has its strides."""

    def array(self, role: Role) -> Any:
        """A NumPy or CuPy view of the tensor, in N, C, spatial order."""


class Runnable(ABC):
    """One plan, set up for one case. Listing it is cheap and safe; the risky work starts in `prepare`."""

    plan: Plan
    """In lower case. Its traits are final once `prepare` has returned, like `workspace_bytes`."""
    rank: int | None = 0
    """Its place in what the library offers, from 0; None if it isn't offered."""
    workspace_bytes: int = 0
    filter_strides: tuple[int, ...] | None = None
    """For a library on a GPU that can't take w in the case's layout: the packed strides that it needs."""
    roams: bool = False
    """Whether it launches on `Buffers.launch_stream`, so that a case's plans can run side by side."""
    why_unwritten: str = ""
    """A likely cause, told if its last launch left the result unwritten."""

    def settle_rank(self) -> None:  # noqa: B027
        """Makes `rank` exact where that is too slow to do for every run; until then it is an upper limit.

        The runner calls it before a careful run, and after any that fails.
        """

    def prepare(self) -> None:  # noqa: B027
        """Builds the plan. May raise Unsupported, Refused or MemoryError."""

    @abstractmethod
    def launch(self, buffers: Buffers) -> None:
        """Computes the result, maybe more than once. Unless it `roams`, on the stream that `plans` was given.

        May raise Unsupported, Refused, MemoryError or Fatal.
        """

    def close(self) -> None:  # noqa: B027
        """Frees the plan, prepared or not, once its work has ended."""


def gathered(listings: Iterable[Callable[[], Sequence[Runnable]]]) -> list[Runnable]:
    """The plans of all listings. If there are none, raises the first Unsupported that a listing raised."""
    plans: list[Runnable] = []
    refusals = []
    for listing in listings:
        try:
            plans += listing()
        except Unsupported as refusal:
            refusals.append(refusal)
    if refusals and not plans:
        raise refusals[0]
    return plans


class Target(ABC):
    """A library under test. It lives in the sandbox, and knows nothing of Ray or the corpus."""

    on_gpu: bool = False

    def is_kernel(self) -> bool:
        """Whether it is a user's code with PyTorch's signature. Its cases are drawn for tiles and chunks."""
        return False

    def forward_pass(self) -> Op | None:
        """The pass from which autograd derives its others, if it has one."""
        return None

    def takes(self) -> frozenset[str]:
        """Words of `case.features`. A case outside them is `unsupported`, and campaigns don't draw it."""
        return BASIC

    def unstated(self) -> frozenset[str]:
        """The keys on which it may have limits that `takes` lacks. Those are learned from its refusals."""
        return frozenset()

    def require_taken(self, case: Case) -> None:
        missing = lacking(self.takes(), case)
        if features := [word for word in missing if word in FEATURES]:
            raise Unsupported(f"this target doesn't take cases with {' or '.join(features)}")
        if missing:
            raise Unsupported(f"this target takes only {' '.join(missing)}")

    @abstractmethod
    def versions(self) -> dict[str, str]:
        """Its library's version under "version", and those of what it stands on under their names."""

    def libraries(self) -> tuple[str, ...]:
        """The library's files that this process has loaded."""
        return ()

    def forget(self) -> None:  # noqa: B027
        """Empties the library's caches, where it has a way, so that one case can't sway the next."""

    @abstractmethod
    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        """The plans for `case`, each name once. May raise Unsupported or MemoryError.

        If `case.plan` is set, the runner keeps only the plans that it selects, so the target need list no
        others; it must list those whatever `scope` says. `stream` is a CUDA stream, or 0 on the host.
        """
