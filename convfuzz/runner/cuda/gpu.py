"""The GPU as the runner sees it: its identity, our kernels, and memory within a budget."""

import contextlib
import ctypes
import re
import time
from collections.abc import Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import cupy

from convfuzz.records.stamps import short_hash
from convfuzz.runner.lane import MemoryBudget
from convfuzz.targets.base import Fatal
from convfuzz.targets.cuda import OUT_OF_MEMORY

runtime = cupy.cuda.runtime

_NOT_READY = 600  # cudaErrorNotReady
# Each process needs about this much for its context and the library's kernels, besides its buffers.
_CONTEXT_BYTES = 2**30
# A worker has a second sandbox while it minimizes, so a shared GPU keeps more in reserve.
_USABLE_ALONE, _USABLE_SHARED = 0.9, 0.7
_SMALLEST_BUDGET = 2**28
# Of the GPU's memory, one heavy case may borrow the first share, as long as that leaves the second free.
_LOANED, _LEFT_FREE = 1 / 3, 1 / 16
# Another sandbox's heavy case mostly ends well within this time.
_LOAN_SECONDS, _POLL_SECONDS = 8.0, 0.02
# A stack is reserved for each thread that the GPU can hold, so on a large one 8 KiB come to 2 GB.
_USUAL_STACK_BYTES, MOST_STACK_BYTES = 2**10, 2**13


def identify() -> tuple[str, str, dict[str, str]]:
    """The GPU's model, which one of its model it is, and the versions of CUDA and the driver."""
    properties = runtime.getDeviceProperties(runtime.getDevice())
    cuda = runtime.runtimeGetVersion()
    versions = {"cuda": f"{cuda // 1000}.{cuda % 1000 // 10}", "driver": _driver_version()}
    return properties["name"].decode(), short_hash(repr(properties.get("uuid"))), versions


def _driver_version() -> str:
    found = re.search(r"libcuda\.so\.(\d+\.[\d.]+)", Path("/proc/self/maps").read_text())
    return found[1] if found else f"for CUDA {runtime.driverGetVersion()}"


def default_budget(sharing: int) -> MemoryBudget:
    _, total = runtime.memGetInfo()
    usable = total * (_USABLE_ALONE if sharing == 1 else _USABLE_SHARED)
    share = max(int(usable / sharing) - _CONTEXT_BYTES, _SMALLEST_BUDGET)
    return MemoryBudget(share, max(share, int(_LOANED * total)))


def is_nearly_full() -> bool:
    return bool(runtime.memGetInfo()[0] < _SMALLEST_BUDGET)


def shrink_stacks() -> None:
    """Gives back the memory of a kernel with large local arrays, which CUDA would keep from other workers."""
    if runtime.deviceGetLimit(runtime.cudaLimitStackSize) > MOST_STACK_BYTES:
        runtime.deviceSetLimit(runtime.cudaLimitStackSize, _USUAL_STACK_BYTES)


def is_over(event: Any) -> bool:
    """Whether an event has come, or an error keeps it from ever coming. CuPy's `done` would wait for ever."""
    return bool(runtime.eventQuery(event.ptr) != _NOT_READY)


@cache
def _module() -> Any:
    return cupy.RawModule(code=(resources.files("convfuzz.oracle") / "kernels.cu").read_text())


@cache
def kernel(name: str) -> Any:
    return _module().get_function(name).kernel


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """Turns a CUDA error in our own calls into Fatal: it is an earlier launch's, and spoils the context."""
    try:
        yield
    except (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        if error.status == OUT_OF_MEMORY:
            raise MemoryError("the GPU is full") from None
        raise Fatal(str(error)) from None


class Pinned:
    """Host memory that the GPU copies to and from without a wait."""

    def __init__(self, size: int) -> None:
        self.address = runtime.hostAlloc(size, 0)

    def write(self, content: bytes) -> None:
        ctypes.memmove(self.address, content, len(content))

    def read(self, size: int) -> bytes:
        return ctypes.string_at(self.address, size)


def _borrow(size: int) -> int:
    """Allocates memory beyond the sandbox's own share, once the GPU can spare it."""
    end = time.monotonic() + _LOAN_SECONDS
    while time.monotonic() < end:
        free, total = runtime.memGetInfo()
        if free - size >= _LEFT_FREE * total:
            with contextlib.suppress(MemoryError), watched():  # Another process may have been quicker.
                return int(runtime.malloc(size))
        time.sleep(_POLL_SECONDS)
    raise MemoryError("the GPU is full")


class Arena:
    """One lane's device memory. The arenas of a process keep to one budget together."""

    def __init__(self, stream: Any, all_arenas: list["Arena"]) -> None:
        self._stream, self._all = stream, all_arenas
        self.address = self.size = 0
        self.contents: object = None
        """What its start holds, for the lane to reuse. None once the memory is new."""
        all_arenas.append(self)

    def reserve(self, needed: int, usual: int, share: int) -> None:
        """Grows at once to `usual` bytes or more. Other arenas are freed to keep all within `share` bytes."""
        if needed <= self.size:
            return
        size = max(needed, usual)
        self.free()
        for other in sorted(self._all, key=lambda arena: -arena.size):
            if size + sum(arena.size for arena in self._all) > share:
                other.free()
        self.address, self.size = runtime.malloc(size) if size <= share else _borrow(size), size

    def free(self) -> None:
        if self.size:
            self._stream.synchronize()
            runtime.free(self.address)
        self.address = self.size = 0
        self.contents = None
