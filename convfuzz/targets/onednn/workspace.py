"""How a plan divides the runner's workspace: reordered tensors between guards, and then the scratchpad.

The scratchpad ends where the workspace does, so the first byte of an overrun lands in the runner's guard.
It starts on a page, as in the reproducers: oneDNN aligns its buffers within it, so how far an overrun reaches
depends on that.
"""

import ctypes
import mmap
from collections.abc import Mapping

from convfuzz.targets.base import AROUND_RESULT, GARBAGE, GUARD_BYTES, Overran


class Workspace:
    def __init__(self, slots: Mapping[str, int], scratchpad_bytes: int, result: str | None = None) -> None:
        """`result` names the slot that the convolution writes, if one does."""
        self._starts: dict[str, int] = {}
        self._guards: list[tuple[int, int, int]] = []
        self.scratchpad = 0
        """Its offset."""
        for name, size in slots.items():
            self._starts[name] = start = self.scratchpad
            self.scratchpad = -(-(start + size + GUARD_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
            byte = AROUND_RESULT if name == result else GARBAGE
            self._guards.append((start + size, self.scratchpad - start - size, byte))
        self.size = self.scratchpad + scratchpad_bytes

    def lay(self, address: int) -> dict[str, int]:
        """Fills the guards, and returns the address of each slot."""
        for start, length, byte in self._guards:
            ctypes.memset(address + start, byte, length)
        return {name: address + start for name, start in self._starts.items()}

    def check(self, address: int) -> None:
        names = [*self._starts, "the scratchpad"]
        for index, (start, length, byte) in enumerate(self._guards):
            if written := length - ctypes.string_at(address + start, length).count(byte):
                raise Overran(written, f"between {names[index]} and {names[index + 1]}")
