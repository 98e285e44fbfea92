"""Functions that misbehave toward their process, and not in their results."""

import ctypes
import os
import platform
import time
from pathlib import Path

import numpy as np

from convfuzz import declare
from convfuzz.targets.example import convolve

FE_UPWARD = 0x800 if platform.machine() == "x86_64" else 0x400000


def forks_and_crashes(case, x, w, y):
    fork = os.fork()
    if fork == 0:
        if case.seed:
            os.setsid()
        time.sleep(600)
        os._exit(0)
    Path(os.environ["FORK_FILE"]).write_text(str(fork))
    ctypes.string_at(0)


def prints_and_aborts(case, x, w, y):
    for _ in range(200):
        os.write(1, b"x" * 2**20)
    held = os.fstat(1).st_size
    os.write(1, f"\nits output takes {held} bytes\n".encode())
    os.abort()


def rounds_upward(case, x, w, y):
    libm = ctypes.CDLL("libm.so.6")
    libm.fesetround(0)
    convolve(case, x, w, y)
    libm.fesetround(FE_UPWARD)


@declare(transform="fft", nondeterministic=True)
def noisy_and_crashing(case, x, w, y):
    if case.seed:
        time.sleep(600)
    os.abort()


def lacks_memory(case, x, w, y):
    os.write(2, b"terminate called after throwing an instance of 'std::bad_alloc'\n")
    os.abort()


def breaks_its_process(case, x, w, y):
    """Breaks NumPy for the judge, as an overrun might, in the first `case.seed` processes."""
    convolve(case, x, w, y)
    with Path(os.environ["COUNT_FILE"]).open("a") as count:
        if count.tell() < case.seed:
            count.write(".")
            np.count_nonzero = None


def cannot_allocate(case, x, w, y):
    raise RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 34359738368 bytes")


_compiled = set()


def compiles(case, x, w, y):
    """Takes one and a half times the wait for a hang, on each new shape."""
    if x.shape not in _compiled:
        _compiled.add(x.shape)
        time.sleep(15 * float(os.environ["CONVFUZZ_DEADLINE_SCALE"]))
    convolve(case, x, w, y)


def is_in_a_compiler(case, x, w, y):
    exec(
        "compiles(*given)",
        {"__name__": "triton.compiler.compiler", "compiles": compiles, "given": (case, x, w, y)},
    )


def is_always_slow(case, x, w, y):
    _compiled.clear()
    compiles(case, x, w, y)


def _end(array):
    return array.ctypes.data + array.nbytes


def leaps_the_guard(case, x, w, y):
    convolve(case, x, w, y)
    ctypes.memset(_end(y) + 4096, 0, 4)


def leaps_far(case, x, w, y):
    convolve(case, x, w, y)
    ctypes.memset(_end(y) + 2**23, 0, 4)


def copies_guard_to_guard(case, x, w, y):
    convolve(case, x, w, y)
    ctypes.memmove(_end(w), _end(x), 64)


def writes_all_ones(case, x, w, y):
    convolve(case, x, w, y)
    ctypes.memset(_end(x), 0xFF, 4)
