"""The way from a program's processes to `convfuzz model`: files in a folder that a variable names.

Every Python of the program imports this module, so it keeps to what old ones have.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import threading
from pathlib import Path

FOLDER, STEP, TORCH = "CONVFUZZ_MODEL_FOLDER", "CONVFUZZ_MODEL_STEP", "CONVFUZZ_MODEL_TORCH"
"""The variables with the folder, the value of --step, and the PyTorch on which the calls are checked."""
EVENTS = "events"
"""A pipe, with a message of JSON on each line."""
FLAG = "flag"
"""One byte, which is set when the program is to stop.

Each recorded process maps it. A fork keeps a mapping and an exec drops it, as they do the recorder. So the
kernel's list of a process's mappings tells whether it is recorded.
"""


class Channel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with (folder / FLAG).open("rb") as flag:
            self._flag = mmap.mmap(flag.fileno(), 1, access=mmap.ACCESS_READ)
        # Python would unmap it as it shuts down, while PyTorch is still loaded.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._flag))

    @property
    def is_stopping(self) -> bool:
        return bool(self._flag[0])

    def send(self, kind: str, **fields: object) -> None:
        send(self.folder, kind, **fields)


def send(folder: Path, kind: str, **fields: object) -> None:
    """The pipe is opened anew each time, since a program may close descriptors that it doesn't know."""
    message = {"kind": kind, "process": os.getpid(), "thread": threading.get_ident(), **fields}
    with contextlib.suppress(FileNotFoundError):
        pipe = os.open(folder / EVENTS, os.O_RDWR)
        try:
            os.write(pipe, f"{json.dumps(message)}\n".encode())
        finally:
            os.close(pipe)
