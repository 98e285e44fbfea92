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
from convfuzz.runner.lane import AROUND_WORKSPACE, REFUSALS, Lane, Launch, LaunchResult, guard_word, stray
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import GARBAGE

# The bytes of each guard: so many that a long overrun still lands in memory that nothing else uses.
_GUARD = 2**20
# Beyond the guards lie so many bytes that fault when touched. They take no memory.
_FENCE = 2**24
# A mapping has this much room to spare, so that most cases fit in the last one's.
_SPARE = 2**18
# The reference and the comparison keep about this many bytes for each element of each tensor.
_BYTES_PER_ELEMENT = 128
_PROT_NONE = 0
_LIBC = ctypes.CDLL(None)
_LIBC.memcmp.argtypes = _LIBC.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


class _Guarded:
    """One buffer between guards, in a mapping of its own whose ends fault when touched."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._memory: Array = np.empty(0, np.uint8)
        self._start = self._end = self._word = self.address = 0
        self._is_intact = False
        """Whether the guards were seen to be untouched since they were laid."""

    def lay(self, size: int, offset: int, word: int) -> Array:
        """Fills the guards and the buffer with a word of two bytes, and returns the buffer."""
        needed = 2 * _GUARD + offset + size
        if not needed <= len(self._memory) <= needed + 4 * _SPARE:
            self._memory, self._is_intact = _map(needed), False
        stale = slice(self._start // 2, self._end // 2 + 1)
        self._memory.view("<u2")[stale if self._is_intact and word == self._word else slice(None)] = word
        self._start, self._end = _GUARD + offset, _GUARD + offset + size
        self.address, self._word, self._is_intact = self._memory.ctypes.data + self._start, word, False
        return self._memory[self._start : self._end]

    def view(self, placement: Placement) -> Array:
        dtype = numpy_type(placement.dtype)
        return np.ndarray(placement.shape, dtype, self._memory, self._start, placement.byte_strides)

    def strays(self) -> list[Stray]:
        found = self._strays_in("before", 0, self._start)
        found += self._strays_in("past", self._end, len(self._memory))
        self._is_intact = not found
        return found

    def strays_in_gaps(self, placement: Placement) -> list[Stray]:
        """Wipes the tensor's elements, after which anything but the guards' word lies in a gap."""
        filler = (self._word.to_bytes(2, "little") * 4)[: placement.dtype.itemsize]
        bits_of(self.view(placement))[...] = int.from_bytes(filler, "little")
        return self._strays_in("inside", self._start, self._end)

    def _strays_in(self, side: str, start: int, end: int) -> list[Stray]:
        guard, at = self._memory[start:end], self.address - self._start + start
        pair = self._word.to_bytes(2, "big" if start % 2 else "little")
        # Memory that equals itself two bytes on repeats its first two. No test in NumPy is as quick.
        if guard[:2].tobytes() == pair and not _LIBC.memcmp(at, at + 2, len(guard) - 2):
            return []
        written = np.flatnonzero(guard != np.resize(np.frombuffer(pair, np.uint8), len(guard)))
        return [stray(side, self.name, len(guard), len(written), int(written[0]), int(written[-1]))]


def _map(size: int) -> Array:
    size = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + _SPARE
    try:
        mapping = mmap.mmap(-1, size + 2 * _FENCE, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(str(error)) from None
    whole = np.frombuffer(mapping, np.uint8)
    for fence in (whole.ctypes.data, whole.ctypes.data + _FENCE + size):
        _LIBC.mprotect(fence, _FENCE, _PROT_NONE)
    return whole[_FENCE:-_FENCE]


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
            placement = self._placements[role]
            self._tensors[role].lay(placement.span_bytes, placement.offset_bytes, guard_word(case, role))
            bits_of(self.array(role))[...] = bits_of(values)
        workspace = self._workspace.lay(launch.runnable.workspace_bytes, 0, AROUND_WORKSPACE)
        workspace[:] = 0 if launch.clean_workspace else GARBAGE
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
