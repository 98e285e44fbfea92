"""Convolution functions with planted faults, and correct ones that sum in other ways."""

import ctypes
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np

import convfuzz
from convfuzz.targets.example import convolve


def result_of(case, x, w, y):
    return {"fwd": y, "dgrad": x, "wgrad": w}[case.op]


def _first(array):
    return (0,) * array.ndim


def four_faults(case, x, w, y):
    result = result_of(case, x, w, y)
    if case.x[0] >= 3 and case.groups > 1:
        ctypes.string_at(0)
    before = result[..., -1].copy()
    convolve(case, x, w, y)
    if max(case.pad_before) >= 3:
        result[_first(result)] += 1
    if case.w[1] == 5 and case.mode == "conv":
        result[..., -1] = before
    if case.stride[-1] == 3 and case.beta == 1:
        result[_first(result)] += 2


def five_symptoms(case, x, w, y):
    if case.x[0] >= 3 and case.groups > 1:
        ctypes.string_at(0)
    if case.dilation[-1] == 3:
        time.sleep(1000)
    if case.w[1] == 4:
        return
    convolve(case, x, w, y)
    if max(case.pad_before) >= 3:
        y[_first(y)] += 1
    elif case.stride[-1] == 3:
        ctypes.memset(y.ctypes.data + case.placements[case.result].span_bytes, 0, 12)


def off_by_one(case, x, w, y):
    convolve(case, x, w, y)
    result = result_of(case, x, w, y)
    result[_first(result)] += 1


def shifted(case, x, w, y):
    convolve(case, x, w, y)
    result = result_of(case, x, w, y)
    result[...] = np.roll(result, 1, axis=-1)


def drops_last_channel(case, x, w, y):
    if case.w[1] >= 6:
        x = x.copy()
        x[:, -1] = 0
    convolve(case, x, w, y)


def doubles_last_channel(case, x, w, y):
    if case.op == "fwd" and w.shape[1] > 5:
        w = w.copy()
        w[:, -1] *= 2
    convolve(case, x, w, y)


def large_results(case, x, w, y):
    convolve(case, x, w, y)
    if y.size >= 24:
        y[_first(y)] += 1


def reads_result(case, x, w, y):
    old = y.copy()
    convolve(case, x, w, y)
    with np.errstate(invalid="ignore"):
        y += 0 * old


def overruns(case, x, w, y):
    convolve(case, x, w, y)
    ctypes.memset(y.ctypes.data + y.nbytes, 0, 12)


def _element_at(tensor, index):
    """A view of one element of a tensor's memory, wherever that lies."""
    return np.frombuffer(
        (ctypes.c_char * tensor.itemsize).from_address(tensor.ctypes.data + index * tensor.itemsize),
        tensor.dtype,
    )


def adds_past(case, x, w, y):
    """Adds to the element after the result's first row: the guard, or a gap."""
    convolve(case, x, w, y)
    result = result_of(case, x, w, y)
    _element_at(result, result.shape[-1])[...] += result.dtype.type(1)


def copies_a_guard(case, x, w, y):
    """Goes one element too far in x and in y alike, as a loop without a tail does."""
    convolve(case, x, w, y)
    _element_at(y, y.shape[-1])[...] = _element_at(x, x.shape[-1])


def leaps_out(case, x, w, y):
    """Writes one byte half of y's length away from it: past it, or before it with a seed of 1."""
    convolve(case, x, w, y)
    ctypes.memset(y.ctypes.data + y.nbytes * (-1 if case.seed == 1 else 3) // 2, 0, 1)


def fills_gaps(case, x, w, y):
    convolve(case, x, w, y)
    ctypes.memset(y.ctypes.data + y.shape[-1] * y.itemsize, 0, y.itemsize)


def changes_input(case, x, w, y):
    convolve(case, x, w, y)
    x[_first(x)] += 1


def raises(case, x, w, y):
    raise KeyError("no such kernel")


def raises_or_is_off_by_one(case, x, w, y):
    if case.w[0] >= 40:
        raise RuntimeError("too many filters")
    off_by_one(case, x, w, y)


def declines(case, x, w, y):
    raise NotImplementedError


def runs_out_of_memory(case, x, w, y):
    raise MemoryError


def dies_by_seed(case, x, w, y):
    print("chatter that must not reach the caller's output")
    if case.seed == 1:
        ctypes.string_at(0)
    if case.seed == 2:
        time.sleep(1000)
    if case.seed == 3:
        os._exit(7)
    if case.seed == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    convolve(case, x, w, y)


def fails_once_ever(case, x, w, y):
    flag = Path(os.environ["PLANTED_FLAG"])
    (convolve if flag.exists() else off_by_one)(case, x, w, y)
    flag.touch()


def flaky(case, x, w, y):
    unlucky = case.x[0] >= 2 and random.SystemRandom().random() < 0.4
    (off_by_one if unlucky else convolve)(case, x, w, y)


_calls = Counter()


def fails_every_other_time(case, x, w, y):
    """On integers it starts with a pass."""
    _calls[case] += 1
    (convolve if _calls[case] % 2 == (case.data == "ints") else off_by_one)(case, x, w, y)


def hides_on_integers(case, x, w, y):
    """It always fails on real values, and on integers at every eighth launch of a case."""
    _calls[case] += 1
    (convolve if case.data == "ints" and _calls[case] % 8 else off_by_one)(case, x, w, y)


_first_betas = {}


def caches_beta(case, x, w, y):
    convolve(case.replace(beta=_first_betas.setdefault((case.x, case.w), case.beta)), x, w, y)


_bad_shapes = set()


def caches_a_bad_kernel(case, x, w, y):
    """The cache's key leaves out the layout."""
    if case.layout == "nhwc":
        _bad_shapes.add(case.x)
    (off_by_one if case.x in _bad_shapes else convolve)(case, x, w, y)


_errors = []


def _raise_from_now_on(begins):
    _errors.extend([RuntimeError("code is too big")] * begins)
    if _errors:
        raise _errors[0]


def keeps_an_error(case, x, w, y):
    _raise_from_now_on(case.seed == 1)
    convolve(case, x, w, y)


def keeps_an_error_and_beta(case, x, w, y):
    _raise_from_now_on(case.op == "fwd" and case.stride[-1] >= 9)
    caches_beta(case, x, w, y)


_leaked = []


def leaks(case, x, w, y):
    _leaked.append(np.ones(2**22, np.uint8))
    convolve(case, x, w, y)


def jitters(case, x, w, y):
    convolve(case, x, w, y)
    y[...] = np.nextafter(y, np.random.default_rng().choice([-np.inf, np.inf], y.shape).astype(y.dtype))


@convfuzz.declare(nondeterministic=True)
def admits_jitter(case, x, w, y):
    jitters(case, x, w, y)


def _tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def uses_tf32(case, x, w, y):
    convolve(case, _tf32(x), _tf32(w), y)


@convfuzz.declare(tf32=True)
def admits_tf32(case, x, w, y):
    uses_tf32(case, x, w, y)


def _terms(case, x, w, dtype):
    """Of a plain forward pass: one array like y for each term."""
    if case.op != "fwd" or case.groups > 1 or case.mode != "cross" or {*case.stride, *case.dilation} != {1}:
        raise NotImplementedError
    padded = np.pad(x.astype(dtype), [(0, 0), (0, 0), *zip(case.pad_before, case.pad_after, strict=True)])
    ones = (1,) * case.rank
    for channel, *tap in np.ndindex(w.shape[1:]):
        window = [slice(at, at + size) for at, size in zip(tap, case.y[2:], strict=True)]
        yield padded[(slice(None), [channel], *window)] * w[:, channel, *tap].astype(dtype).reshape(
            1, -1, *ones
        )


def _store(case, total, y):
    total = total * total.dtype.type(case.alpha)
    y[...] = total + total.dtype.type(case.beta) * y.astype(total.dtype) if case.beta else total


def _compute_type(case):
    return {"f16": np.float16, "f32": np.float32, "f64": np.float64}[case.compute]


def sums_in_f16(case, x, w, y):
    _store(case, sum(_terms(case, x, w, np.float16)), y)


@np.errstate(all="ignore")
def sums_into_the_result(case, x, w, y):
    y *= case.beta
    for term in _terms(case, x, w, y.dtype):
        y += term


def sums_in_f32(case, x, w, y):
    _store(case, sum(_terms(case, x, w, np.float32)), y)


@np.errstate(all="ignore")
def sums_backwards(case, x, w, y):
    _store(case, sum(reversed(list(_terms(case, x, w, _compute_type(case))))), y)


@np.errstate(all="ignore")
def sums_sorted(case, x, w, y):
    _store(case, sum(np.sort(list(_terms(case, x, w, _compute_type(case))), axis=0)), y)


@np.errstate(all="ignore")
def sums_pairwise(case, x, w, y):
    terms = list(_terms(case, x, w, _compute_type(case)))
    while len(terms) > 1:
        terms = [sum(terms[at : at + 2]) for at in range(0, len(terms), 2)]
    _store(case, terms[0], y)


def unlabelled_fft(case, x, w, y):
    import scipy.signal

    next(_terms(case, x, w, np.float32))
    kind = np.float64 if case.dtype == "f64" else np.float32
    padded = np.pad(x.astype(kind), [(0, 0), (0, 0), *zip(case.pad_before, case.pad_after, strict=True)])
    flipped = np.flip(w.astype(kind), tuple(range(2, w.ndim)))
    planes = scipy.signal.fftconvolve(padded[:, None], flipped[None], "valid", axes=range(3, w.ndim + 1))
    _store(case, planes.sum(axis=2), y)


@convfuzz.declare(transform="fft")
def fft_off_by_one(case, x, w, y):
    unlabelled_fft(case, x, w, y)
    y[_first(y)] += 1


def unlabelled_winograd(case, x, w, y):
    """F(2, 3) along the last axis."""
    if case.rank != 2 or case.w[2:] != (3, 3):
        raise NotImplementedError
    next(_terms(case, x, w, np.float32))
    rows, columns = case.y[2:]
    pads = [(0, 0), (0, 0), *zip(case.pad_before, (case.pad_after[0], case.pad_after[1] + 1), strict=True)]
    padded, g = np.pad(x.astype(np.float32), pads), w.astype(np.float32)
    total = np.zeros((*case.y[:3], columns + columns % 2), np.float32)
    for row in range(3):
        d = [padded[:, :, row : row + rows, at : at + total.shape[-1] : 2] for at in range(4)]
        g0, g1, g2 = (g[:, :, row, at] for at in range(3))
        factors = [(d[0] - d[2], g0), (d[1] + d[2], (g0 + g1 + g2) / 2), (d[2] - d[1], (g0 - g1 + g2) / 2)]
        m = [np.einsum("nchw,kc->nkhw", *pair) for pair in [*factors, (d[1] - d[3], g2)]]
        total[..., 0::2] += m[0] + m[1] + m[2]
        total[..., 1::2] += m[1] - m[2] - m[3]
    _store(case, total[..., :columns], y)


@convfuzz.declare(cupy=True)
def on_cupy(case, x, w, y):
    import cupy

    if case.w[2:] != (1,):
        raise NotImplementedError
    if case.seed == 1:
        cupy.RawKernel('extern "C" __global__ void bad(int* p) { *p = 1; }', "bad")((1,), (1,), (8,))
        return
    y[...] = (x[:, None] * w[None]).sum(axis=2) + (case.seed == 2)
