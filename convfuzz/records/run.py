"""Verdicts, and the record of one run."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from convfuzz.case.case import Case
from convfuzz.records.plan import Plan

# The picture of where the wrong elements lie: the last axis across, all the others down.
PICTURE_ROWS = 32
PICTURE_COLUMNS = 64
# A check counts if it would notice the loss of the convolution in one of every so many elements.
_SHARP_ONE_IN = 16


class Verdict(StrEnum):
    PASS = "pass"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"
    WRONG = "wrong"
    IMPRECISE = "imprecise"
    UNWRITTEN = "unwritten"
    OUT_OF_BOUNDS = "out-of-bounds"
    INPUT_CHANGED = "input-changed"
    NONDETERMINISTIC = "nondeterministic"
    ACCEPTED_INVALID = "accepted-invalid"
    ERROR = "error"
    CRASH = "crash"
    HANG = "hang"

    @property
    def fails(self) -> bool:
        return self not in (Verdict.PASS, Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE)

    @property
    def fatal(self) -> bool:
        """Whether the run took its process with it."""
        return self in (Verdict.CRASH, Verdict.HANG)


@dataclass(frozen=True)
class Mismatch:
    """The first element, in index order, that lies outside its bound."""

    index: tuple[int, ...]
    got: float
    expected: float
    bound: float


@dataclass(frozen=True)
class Evidence:
    """A result beside the reference. An error is result − reference, over the finite elements."""

    shape: tuple[int, ...]
    wrong: int
    """Elements outside their bound."""
    unwritten: int
    """Wrong elements that still hold what the buffer held before the run."""
    unexplained: int
    """Wrong elements that not even 16-bit arithmetic explains."""
    touched: int
    """Elements with a non-zero term."""
    sharp: int
    """Elements where a lost term, or the loss of the whole convolution, would show."""
    leaked: int
    """Elements without a non-zero term that differ from the reference: the mark of a transform."""
    min_error: float
    max_error: float
    mean_error: float
    """The mean of |error|."""
    max_bound: float
    max_ratio: float
    """The largest |error| / bound, among the elements that have a bound above 0."""
    result_hash: str
    first: Mismatch | None = None
    box: tuple[tuple[int, int], ...] = ()
    """For each axis, the lowest and the highest index of a wrong element."""
    picture: tuple[int, ...] = ()
    """Bit c of row r is set if a wrong element lies there. Element (i, j) of the result, seen as a matrix
    of m × n with n its last axis, falls in row i·min(m, 32) // m and column j·min(n, 64) // n."""
    nonfinite: int = 0
    """Elements where the data makes the reference an infinity or a NaN."""
    swallowed: int = 0
    """Those of them where the result is finite."""
    unbounded: int = 0
    """Other elements where any value stands, since a sum may overflow or meet an infinity."""


@dataclass(frozen=True)
class Cause:
    """Why a run failed, for code to read. `Run.detail` says it for people."""

    signal: int = 0
    """The signal of which its process died."""
    message: str = ""
    """The library's own words: its error, or the last line that it printed before it died."""
    strays: tuple[str, ...] = ()
    """Where it wrote outside its buffers, such as "past the end of the workspace"."""
    intermittent: bool = False
    """Its launches on the same inputs didn't all come out alike."""
    reads_workspace: bool = False
    """Its result depends on the workspace's old contents."""
    raised: bool = False
    """Its error is an exception in a kernel's forward call."""
    on_purpose: bool = False
    """The kernel's own code raised that exception."""


NO_CAUSE = Cause()


@dataclass(frozen=True)
class Run:
    """One case on one plan."""

    case: Case
    """Without a plan."""
    plan: Plan
    """Empty if the target failed or refused before it named any plan."""
    verdict: Verdict
    detail: str = ""
    rank: int | None = None
    """The plan's place in what the library offers for this case, from 0; None if it isn't offered."""
    evidence: Evidence | None = None
    cause: Cause = NO_CAUSE

    @property
    def engine(self) -> str:
        return self.plan.engine

    @property
    def is_unrun(self) -> bool:
        """Whether something on our side, such as a lack of memory, kept it from giving a result."""
        return self.verdict is Verdict.INCONCLUSIVE and self.evidence is None

    @property
    def pinned(self) -> Case:
        """The case with this run's plan: its line repeats just this run."""
        return self.case.replace(plan=self.plan or None)


def by_rank(run: Run) -> tuple[bool, int | None]:
    """Sorts the library's first choice first, and plans that it doesn't offer last."""
    return run.rank is None, run.rank


def best_rank(ranks: Iterable[int | None]) -> int | None:
    """The best of some places in what the library offers; None if it offers none of the plans."""
    return min((rank for rank in ranks if rank is not None), default=None)


def is_conclusive(sharp: int, touched: int) -> bool:
    """Whether a check with these counts, as `Evidence` defines them, could have failed."""
    return sharp > 0 and sharp * _SHARP_ONE_IN >= touched
