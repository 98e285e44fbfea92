"""Starts the recorder in one Python process, and reports how that process, its threads and its children end.

A launcher may be another Python than convfuzz's, so this module keeps to what old ones have.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from convfuzz.modelcheck.pytorch.recorder.channel import FOLDER, STEP, TORCH, Channel
from convfuzz.modelcheck.pytorch.recorder.patches import Patches

# Inductor's workers import PyTorch only to compile and time kernels, and may end by killing themselves.
_INDUCTOR = "/torch/_inductor/"
_MOST_WORDS = 400


def record() -> None:
    """Reports for the rest of this process's life, if `convfuzz model` still listens."""
    try:
        process = _Process(Channel(Path(os.environ[FOLDER])), os.environ[STEP], os.environ[TORCH])
    except (KeyError, OSError):
        return  # If it loads PyTorch, the keeper sees that it isn't recorded.
    process.watch()


class _Process:
    def __init__(self, channel: Channel, step: str, checked_torch: str) -> None:
        self._channel, self._step, self._checked_torch = channel, step, checked_torch
        self._patches = Patches()

    def watch(self) -> None:
        patches = self._patches
        patches.when_imported("torch", self._record_torch)
        patches.wrap(os, "waitpid", self._wait)
        patches.wrap(os, "wait", self._wait)
        patches.wrap(os, "kill", self._kill)
        patches.wrap(os, "_exit", self._exit)
        atexit.register(self._leave)

    def _record_torch(self, torch: Any) -> None:
        if _INDUCTOR in sys.argv[0]:
            return
        home = str(Path(torch.__file__).resolve().parent)
        if home != self._checked_torch:
            self._channel.send("foreign", command=_command(), torch=home)
            return
        from convfuzz.modelcheck.pytorch.recorder.reporter import report

        report(self._channel, self._step)
        # A program may replace `threading.excepthook`. Each thread reaches that through this.
        self._patches.wrap(
            threading, "_make_invoke_excepthook", lambda plain: partial(self._thread_fails, plain())
        )
        self._join()
        os.register_at_fork(after_in_child=self._join)

    def _join(self) -> None:
        """Only a process with PyTorch counts. A program may well expect `git` or `nvidia-smi` to fail."""
        self._channel.send("started", command=_command())

    def _leave(self) -> None:
        error = getattr(sys, "last_value", None)
        self._channel.send("left", failure="" if error is None else f"failed: {_words(error)}")

    def _exit(self, plain: Callable[[int], None], status: int) -> None:
        self._channel.send("left", failure=f"failed with status {status}" if status else "")
        plain(status)

    def _wait(self, plain: Callable[..., tuple[int, int]], *arguments: int) -> tuple[int, int]:
        child, status = plain(*arguments)
        if child and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            self._channel.send("reaped", child=child, status=status)
        return child, status

    def _kill(self, plain: Callable[[int, int], None], process: int, number: int) -> None:
        if process != os.getpid():
            self._channel.send("signalled", child=process, signal=int(number))
        plain(process, number)

    def _thread_fails(self, plain: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
        error = sys.exc_info()[1]
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self._channel.send("thread failed", name=thread.name, failure=_words(error))
        plain(thread)


def _command() -> str:
    return " ".join([Path(sys.argv[0]).name, *sys.argv[1:]])[:_MOST_WORDS]


def _words(error: BaseException) -> str:
    return traceback.format_exception_only(type(error), error)[-1].strip().partition("\n")[0][:_MOST_WORDS]
