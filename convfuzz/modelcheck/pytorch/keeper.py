"""The parent of a user's program: it adopts every process that the program starts, and ends them all.

It is a process of its own, so that this holds however convfuzz ends. It ends the program once its pipe from
convfuzz closes. Until then it reports each process that has loaded PyTorch without the recorder.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from convfuzz.modelcheck.pytorch.recorder.channel import FLAG, send

_PR_SET_CHILD_SUBREAPER = 36
_TICK_SECONDS = 0.02
# Importing PyTorch takes several times as long as so many ticks.
_TICKS_PER_LOOK = 8
_MOST_WORDS = 400
# A helper of PyTorch's data loaders, which is linked against its library and computes nothing.
_SHARED_MEMORY_MANAGER = b"/torch_shm_manager"


def main(location: str, lifeline: int, command: list[str], variables: dict[str, str]) -> None:
    folder = Path(location)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # The program would inherit SIG_IGN.
    try:
        # A group of its own, since a launcher may signal its whole group.
        program = subprocess.Popen(command, env=os.environ | variables, process_group=0)
    except OSError as error:
        send(folder, "unstarted", program=command[0], words=error.strerror)
        return
    try:
        send(folder, "launched", child=program.pid)
        _watch(folder, lifeline)
    finally:
        _end_all()


def _watch(folder: Path, lifeline: int) -> None:
    """Until the program's last process has ended, or the lifeline closes."""
    suspects: set[psutil.Process] = set()
    escaped: set[psutil.Process] = set()
    while True:
        for _ in range(_TICKS_PER_LOOK):
            if not _reap(folder) or select.select([lifeline], [], [], _TICK_SECONDS)[0]:
                return
        # It takes two looks in a row, since the list of a process that is ending may be read only in part.
        commands = dict(_unrecorded(folder, escaped))
        for process in suspects.intersection(commands):
            escaped.add(process)
            send(folder, "escaped", command=commands[process])
        suspects = set(commands)


def _unrecorded(folder: Path, known: set[psutil.Process]) -> Iterator[tuple[psutil.Process, str]]:
    """The other processes that have loaded PyTorch without the recorder, with their commands."""
    harmless = (os.fsencode(f"/{folder.name}/{FLAG}"), _SHARED_MEMORY_MANAGER)
    for process in set(psutil.Process().children(recursive=True)) - known:
        with contextlib.suppress(psutil.Error, OSError):
            mapped = Path(f"/proc/{process.pid}/maps").read_bytes()
            if b"/libtorch_cpu." in mapped and not any(each in mapped for each in harmless):
                yield process, " ".join(process.cmdline())[-_MOST_WORDS:]


def _reap(folder: Path) -> bool:
    """Reports the children that have ended. Tells whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            send(folder, "reaped", child=ended[0], status=ended[1])
    except ChildProcessError:
        return False
    return True


def _end_all() -> None:
    """All are frozen first, so that no parent goes on as if its child had finished."""
    while processes := psutil.Process().children(recursive=True):
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    action(process)
        with contextlib.suppress(ChildProcessError):
            os.wait()
