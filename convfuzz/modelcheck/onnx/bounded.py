"""Reads a file in a process with limited memory and time, since onnx's inference of shapes has neither."""

import multiprocessing
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Recording
from convfuzz.runner.limits import lacks_memory

# Besides a fixed allowance, a file gets room for the copies that parsing and inference make of it.
_SPARE_BYTES, _COPIES = 2**29, 8
_SECONDS, _BYTES_A_SECOND = 60, 2**24
_EXPANDS = "its shapes or its graphs expand without bound"


def within_limits(file: Path, read: Callable[[], Recording]) -> Recording:
    """What `read` returns or raises. Raises UserError if it runs into a limit."""
    size = file.stat().st_size
    memory, seconds = _SPARE_BYTES + _COPIES * size, _SECONDS + size // _BYTES_A_SECOND
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(read, memory, seconds, theirs))
    child.start()
    theirs.close()
    try:
        answer = ours.recv()
    except EOFError:
        answer = None
        child.join()
    finally:
        ours.close()
        child.kill()
        child.join()
    if isinstance(answer, Recording):
        return answer
    if child.exitcode == -signal.SIGXCPU:
        raise UserError(f"Reading {file} takes more than {seconds} s of a core: {_EXPANDS}.")
    if answer is None or isinstance(answer, MemoryError) or lacks_memory(str(answer)):
        damaged = "" if answer else ", or it is damaged"
        raise UserError(f"{file} can't be read in {memory // 2**20:,} MiB: {_EXPANDS}{damaged}.")
    raise answer


def _serve(read: Callable[[], Recording], memory: int, seconds: int, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    address_space = psutil.Process().memory_info().vms + memory
    for kind, most in {
        resource.RLIMIT_AS: address_space,
        resource.RLIMIT_CPU: seconds,
        resource.RLIMIT_CORE: 0,
    }.items():
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if soft == resource.RLIM_INFINITY else min(most, soft), hard))
    try:
        connection.send(read())
    except Exception as error:
        connection.send(error)
