"""The memory: pages of the host."""

import mmap

import numpy as np

GUARD = 2**20  # Bytes around each buffer, so many that an overrun spares this program's own memory.
CHUNK = 2**16  # Elements at a time.


class Memory:
    def __init__(self, size: int) -> None:
        self.bytes = np.frombuffer(mmap.mmap(-1, size), "u1")
        self.address = self.bytes.ctypes.data

    def upload(self) -> None: ...

    def download(self) -> None: ...


def finish() -> str:
    return ""
