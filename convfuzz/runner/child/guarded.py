"""Host memory between guards, and the search for bytes that were written there.

A mapping is a fence, a guard, the room for a buffer, a guard and a fence. The guards are private copies of
one file, so the kernel knows which of their pages were written, and only those need to be read.
"""

import ctypes
import mmap
import os
from functools import cache

import numpy as np

from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.placement import Placement
from convfuzz.oracle.compare import bits_of
from convfuzz.oracle.judge import Stray
from convfuzz.runner.lane import stray

# The bytes of each guard: so many that a long overrun still lands in memory that nothing else uses.
GUARD = 2**20
# Beyond the guards lie so many bytes that fault when touched. They take no memory.
FENCE = 2**24
# Rooms of up to this size come in powers of two, and are kept for later cases: new pages are slow to get.
_LARGEST_KEPT = 2**20
_PROT_NONE, _MAP_FIXED = 0, 0x10
# /proc/self/pagemap has 8 bytes for each page. The last says whether it is present (0x80), swapped (0x40),
# and still the file's (0x20).
_ENTRY_BYTES = 8
_UNWRITTEN = bytes(flags for flags in range(256) if flags & 0xE0 in (0, 0xA0))
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.memcmp.argtypes = _LIBC.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_LIBC.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_LIBC.mmap.restype = ctypes.c_void_p


class PageMap:
    """Asks the kernel which guards this process has written to."""

    def __init__(self) -> None:
        try:
            self._file: int | None = os.open("/proc/self/pagemap", os.O_RDONLY)
            trial = _Mapping(mmap.PAGESIZE, 0)
            trial.memory[0] = 1
            if not self.may_be_written(trial.address):
                self._file = None
        except OSError:  # Some containers hide the file.
            self._file = None

    def may_be_written(self, guard: int) -> bool:
        """False only if the kernel says that no page of the guard at this address was written."""
        if self._file is None:
            return True
        size = GUARD // mmap.PAGESIZE * _ENTRY_BYTES
        entries = os.pread(self._file, size, guard // mmap.PAGESIZE * _ENTRY_BYTES)
        flags = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
        return len(entries) < size or bool(flags.translate(None, delete=_UNWRITTEN))


class _Mapping:
    """`memory` is both guards and the room between them, all filled with a word of two bytes."""

    def __init__(self, room: int, word: int) -> None:
        size = room + 2 * GUARD
        try:
            mapping = mmap.mmap(-1, size + 2 * FENCE, flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(str(error)) from None
        self.memory: Array = np.frombuffer(mapping, np.uint8)[FENCE:-FENCE]
        self.address: int = self.memory.ctypes.data
        for fence in (self.address - FENCE, self.address + size):
            _LIBC.mprotect(fence, FENCE, _PROT_NONE)
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        for guard in (self.address, self.address + size - GUARD):
            if _LIBC.mmap(guard, GUARD, access, flags, _guard_file(word), 0) != guard:
                raise MemoryError(os.strerror(ctypes.get_errno()))
        self.memory[GUARD:-GUARD].view("<u2")[:] = word


@cache
def _guard_file(word: int) -> int:
    file = os.memfd_create("convfuzz-guard")
    os.write(file, word.to_bytes(2, "little") * (GUARD // 2))
    return file


class Guarded:
    """One buffer at a time between guards, in a mapping of its own whose ends fault when touched."""

    def __init__(self, name: str, pages: PageMap) -> None:
        self._name, self._pages = name, pages
        self._kept: dict[tuple[int, int], _Mapping] = {}
        """Mappings that hold nothing but their word, by their room and that word."""
        self._mapping: _Mapping
        self._start = self._end = self._room = self._word = self.address = 0
        self._is_intact = False
        """Whether the guards were seen to be untouched since the buffer was laid."""

    def lay(self, size: int, offset: int, word: int) -> Array:
        """Returns a buffer that is filled, like its guards, with a word of two bytes."""
        if self._is_intact:
            self._mapping.memory.view("<u2")[self._start // 2 : (self._end + 1) // 2] = self._word
            self._kept[self._room, self._word] = self._mapping
        self._is_intact = False
        room = _room_for(offset + size)
        if self._room != room or self._word != word:
            self._kept = {key: each for key, each in self._kept.items() if key[0] <= _LARGEST_KEPT}
        self._mapping = self._kept.pop((room, word)) if (room, word) in self._kept else _Mapping(room, word)
        self._room, self._word = room, word
        self._start, self._end = GUARD + offset, GUARD + offset + size
        self.address = self._mapping.address + self._start
        return self._mapping.memory[self._start : self._end]

    def view(self, placement: Placement) -> Array:
        dtype = numpy_type(placement.dtype)
        return np.ndarray(placement.shape, dtype, self._mapping.memory, self._start, placement.byte_strides)

    def strays(self) -> list[Stray]:
        first, last = GUARD, GUARD + self._room
        found = []
        if self._pages.may_be_written(self._mapping.address) or not self._holds_word(first, self._start):
            found += self._strays_in("before", 0, self._start)
        if self._pages.may_be_written(self._mapping.address + last) or not self._holds_word(self._end, last):
            found += self._strays_in("past", self._end, last + GUARD)
        self._is_intact = not found
        return found

    def strays_in_gaps(self, placement: Placement) -> list[Stray]:
        """Wipes the tensor's elements, after which anything but the guards' word lies in a gap."""
        filler = (self._word.to_bytes(2, "little") * 4)[: placement.dtype.itemsize]
        bits_of(self.view(placement))[...] = int.from_bytes(filler, "little")
        return self._strays_in("inside", self._start, self._end)

    def _pair_at(self, start: int) -> bytes:
        return self._word.to_bytes(2, "big" if start % 2 else "little")

    def _holds_word(self, start: int, end: int) -> bool:
        length, at = end - start, self._mapping.address + start
        if ctypes.string_at(at, min(length, 2)) != self._pair_at(start)[:length]:
            return False
        # Memory that equals itself two bytes on repeats its first two. No test in NumPy is as quick.
        return length <= 2 or not _LIBC.memcmp(at, at + 2, length - 2)

    def _strays_in(self, side: str, start: int, end: int) -> list[Stray]:
        if self._holds_word(start, end):
            return []
        guard = self._mapping.memory[start:end]
        untouched = np.frombuffer(self._pair_at(start) * (len(guard) // 2 + 1), np.uint8, len(guard))
        written = np.flatnonzero(guard != untouched)
        return [stray(side, self._name, len(guard), len(written), int(written[0]), int(written[-1]))]


def _room_for(size: int) -> int:
    if size <= _LARGEST_KEPT:
        return max(mmap.PAGESIZE, 1 << (size - 1).bit_length())
    return -(-size // _LARGEST_KEPT) * _LARGEST_KEPT
