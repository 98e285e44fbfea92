"""The lane for targets that work in host memory."""

import ctypes
import mmap
from collections.abc import Sequence

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.kinds import Role
from convfuzz.case.placement import Placement
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.oracle.judge import Observation, Stray
from convfuzz.runner.floating import float_environment_restored
from convfuzz.runner.lane import REFUSALS, Lane, Launch, LaunchResult, stray
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import AROUND_RESULT, GARBAGE, GUARD_BYTES

# Room for the guards and beyond them, so that a long overrun still lands in memory that nothing else uses.
_SLACK = 2**20
# The reference and the comparison keep about this many bytes for each element of each tensor.
_BYTES_PER_ELEMENT = 128
_PROT_NONE = 0


class _Guarded:
    """One buffer between guards, in a mapping of its own whose ends fault when touched.

    A wrong stride leaps further in a larger buffer, so a guard is as long as its buffer, within limits.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._memory: Array = np.empty(0, np.uint8)
        self._start = self._end = self._guard = self.address = 0
        self._byte = GARBAGE

    def lay(self, size: int, offset: int, byte: int = GARBAGE, zeroed: bool = False) -> None:
        """Fills the guards with `byte`, and the buffer too unless it is `zeroed`."""
        needed = 2 * _SLACK + offset + size
        if not needed <= len(self._memory) <= 4 * needed:
            self._memory = _map(needed)
        self._start, self._end = _SLACK + offset, _SLACK + offset + size
        self.address = self._memory.ctypes.data + self._start
        self._guard, self._byte = min(max(size, GUARD_BYTES), _SLACK), byte
        self._memory[self._start - self._guard : self._end + self._guard] = byte
        if zeroed:
            self._memory[self._start : self._end] = 0

    def view(self, placement: Placement) -> Array:
        dtype = numpy_type(placement.dtype)
        return np.ndarray(placement.shape, dtype, self._memory, self._start, placement.byte_strides)

    def strays(self) -> list[Stray]:
        before = self._memory[self._start - self._guard : self._start]
        past = self._memory[self._end : self._end + self._guard]
        return self._strays_in("before", before) + self._strays_in("past", past)

    def strays_in_gaps(self, placement: Placement) -> list[Stray]:
        """Wipes the tensor's elements, after which anything but the guards' byte lies in a gap."""
        bits_of(self.view(placement))[...] = int.from_bytes([self._byte] * placement.dtype.itemsize)
        return self._strays_in("inside", self._memory[self._start : self._end])

    def _strays_in(self, side: str, guard: Array) -> list[Stray]:
        if guard.min() == self._byte == guard.max():
            return []
        written = np.flatnonzero(guard != self._byte)
        return [stray(side, self.name, len(guard), len(written), int(written[0]), int(written[-1]))]


def _map(size: int) -> Array:
    size = -(-size // _SLACK) * _SLACK
    try:
        mapping = mmap.mmap(-1, size + 2 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(str(error)) from None
    whole = np.frombuffer(mapping, np.uint8)
    for fence in (whole.ctypes.data, whole.ctypes.data + mmap.PAGESIZE + size):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(mmap.PAGESIZE), _PROT_NONE)
    return whole[mmap.PAGESIZE : -mmap.PAGESIZE]


class HostLane(Lane):
    """Runs one launch at a time, at once. It is also the `Buffers` that a plan sees."""

    def __init__(self, status: SharedStatus, budget: int) -> None:
        self._status = status
        self._budget = budget
        self._tensors = {role: _Guarded(str(role)) for role in Role}
        self._workspace = _Guarded("the workspace")
        self._expectation: Expectation | None = None
        self._outcomes: list[LaunchResult] = []
        self._placements: dict[Role, Placement] = {}
        self.workspace = 0

    def address(self, role: Role) -> int:
        return self._tensors[role].address

    def array(self, role: Role) -> Array:
        return self._tensors[role].view(self._placements[role])

    def capacity(self, case: Case, launches: Sequence[Launch]) -> int:
        needed = sum(each.span_bytes + each.size * _BYTES_PER_ELEMENT for each in case.placements.values())
        return int(needed + launches[0].runnable.workspace_bytes <= self._budget)

    def submit(self, case: Case, launches: Sequence[Launch], detailed: bool) -> None:
        if self._expectation is None or self._expectation.case != case:
            self._expectation = Expectation(case)
        self._placements = case.placements
        self._outcomes = [self._run(self._expectation, launch, detailed) for launch in launches]

    def collect(self) -> list[LaunchResult]:
        return self._outcomes

    def _run(self, expectation: Expectation, launch: Launch, detailed: bool) -> LaunchResult:
        case = expectation.case
        contents = {**expectation.inputs, case.result: expectation.before}
        for role, values in contents.items():
            placement, byte = self._placements[role], AROUND_RESULT if role is case.result else GARBAGE
            self._tensors[role].lay(placement.span_bytes, placement.offset_bytes, byte)
            bits_of(self.array(role))[...] = bits_of(values)
        self._workspace.lay(launch.runnable.workspace_bytes, 0, zeroed=launch.clean_workspace)
        self.workspace = self._workspace.address
        self._status.enter(Phase.LAUNCH, launch.runnable)
        try:
            with float_environment_restored():
                launch.runnable.launch(self)
        except REFUSALS as refusal:
            return refusal
        finally:
            self._status.enter(Phase.OURS)
        evidence = expectation.compare(self.array(case.result), limits(case, launch.plan.traits), detailed)
        changed = [
            str(role)
            for role, values in expectation.inputs.items()
            if not np.array_equal(bits_of(self.array(role)), bits_of(values))
        ]
        strays = self._workspace.strays()
        for role in contents:
            strays += self._tensors[role].strays()
            if self._placements[role].has_gaps:
                strays += self._tensors[role].strays_in_gaps(self._placements[role])
        return Observation(evidence, tuple(strays), tuple(changed))
