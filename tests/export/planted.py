"""Convolutions with one fault each. All are right where the padding is below 3."""

import ctypes
import itertools
import os
import signal
import time

import numpy as np

from convfuzz import declare
from convfuzz.targets.example import convolve

_calls = itertools.count(1)


def _planted(harm):
    def function(case, x, w, y):
        before = y.copy()
        convolve(case, x, w, y)
        if case.pad_before[-1] >= 3:
            harm(x=x, w=w, y=y, before=before, at=(0,) * y.ndim, turn=next(_calls))

    return function


@_planted
def wrong(y, at, **_):
    y[at] += 1


@_planted
def unwritten(y, at, before, **_):
    y[..., :1] = before[..., :1]


@_planted
def overrun(y, **_):
    ctypes.memset(y.ctypes.data + y.nbytes, 0, 1)


@_planted
def adds_past(y, **_):
    ctypes.c_float.from_address(y.ctypes.data + y.nbytes).value += 1


@_planted
def underrun(y, **_):
    ctypes.memset(y.ctypes.data - 1, 0, 1)


@_planted
def guard_to_guard(x, w, **_):
    ctypes.memmove(w.ctypes.data + w.nbytes, x.ctypes.data + x.nbytes, 4)


@_planted
def leaps_the_guard(y, **_):
    ctypes.memset(y.ctypes.data + 2**22, 0, 1)


@_planted
def in_a_gap(y, **_):
    ctypes.memset(y.ctypes.data + y.shape[-1] * y.itemsize, 1, 1)


@_planted
def changes_x(x, at, **_):
    x[at] += 1


@_planted
def imprecise(y, **_):
    y[...] = y.astype(np.float16)


@_planted
def nondeterministic(y, turn, **_):
    y[...] = np.nextafter(y, np.where(y == 0, 0, np.inf).astype(y.dtype)) if turn % 2 else y


@_planted
def sometimes(y, at, turn, **_):
    y[at] += turn % 7 == 0


@_planted
def second_time(y, at, turn, **_):
    y[at] += turn > 1


@_planted
def refuses(**_):
    raise ValueError("no")


@_planted
def segfault(**_):
    ctypes.string_at(0)


@_planted
def exits(**_):
    os._exit(0)


@_planted
def hangs(**_):
    time.sleep(600)


@_planted
def killed(**_):
    os.kill(os.getpid(), signal.SIGKILL)


@_planted
def unsupported(**_):
    raise NotImplementedError("not here")


def recording(case, x, w, y, bias=None):
    """Saves what it is given, in the current folder."""
    given = {"x": x, "w": w, "y": y} | ({} if bias is None else {"bias": bias})
    np.savez("given.npz", **{name: each.view(f"u{each.itemsize}") for name, each in given.items()})
    np.savez("places.npz", **{name: (each.ctypes.data % 4096, *each.strides) for name, each in given.items()})
    convolve(case, x, w, y, bias)


@_planted
def loses_infinities(y, **_):
    y[~np.isfinite(y)] = 0


@declare(transform="fft")
def noisy_and_crashing(case, x, w, y):
    if max(case.pad_before) >= 3 and not os.environ.get("MENDED"):
        os.abort()
    convolve(case, x, w, y)
    y += np.float32(1e-6)
