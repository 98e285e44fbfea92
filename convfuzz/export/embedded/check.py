"""The check: guarded buffers, and a reference in float64."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from convfuzz.export.embedded.bound import allowance, is_right
from convfuzz.export.embedded.data import POISON, Array, Format, Source, decode, generate, mix
from convfuzz.export.embedded.host_memory import CHUNK, GUARD, Memory, finish

RESULTS = {"fwd": "y", "dgrad": "x", "wgrad": "w"}


@dataclass
class Tensor:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    code: Any  # The library's name for the format.
    format: Format
    source: Source
    offset: int = 0  # Bytes from an aligned address to the first element.
    lanes: int = 1  # So many channels lie together as one vector, and the strides count those.
    address: int = 0
    bits: Array = None  # Its memory, gaps included.

    def place(self, index: list[Array]) -> Array:
        vector = [index[0], index[1] // self.lanes, *index[2:]]
        return (
            sum(at * stride * self.lanes for at, stride in zip(vector, self.strides, strict=False))
            + index[1] % self.lanes
        )

    def chunks(self) -> Iterator[tuple[Array, Array]]:
        """The indices of all elements, and their places in `bits`."""
        for i in chunks(math.prod(self.shape)):
            yield i, self.place(unravel(i, self.shape))

    def values(self, index: list[Array], inside: Array = True) -> Array:
        return decode(self.bits[self.place(index) * inside], self.format)


def chunks(count: int, size: int = CHUNK) -> Iterator[Array]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def unravel(i: Array, shape: tuple[int, ...]) -> list[Array]:
    return [i // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def products(c: Any, element: list[Array], term: list[Array]) -> Array:
    """One term of each element's sum, or 0 where it falls in the padding or between two strides."""
    (first, second, *spot), (summed, *step) = element, term
    channels, filters = c.w.shape[1], c.w.shape[0] // c.groups
    n, k, channel = {
        "fwd": (first, second, summed),
        "dgrad": (first, second // channels * filters + summed, second % channels),
        "wgrad": (summed, first, second),
    }[c.op]
    x, w, y, inside = [n, k // filters * channels + channel], [k, channel], [n, k], True
    for axis, stride in enumerate(c.stride):
        tap, other = (spot[axis], step[axis]) if c.op == "wgrad" else (step[axis], spot[axis])
        shift = (c.w.shape[axis + 2] - 1 - tap if c.flip else tap) * c.dilation[axis] - c.pad_before[axis]
        p = (other - shift) // stride if c.op == "dgrad" else other
        s = p * stride + shift
        if c.op == "dgrad":
            inside = inside & (s == other) & (p >= 0) & (p < c.y.shape[axis + 2])
        else:
            inside = inside & (s >= 0) & (s < c.x.shape[axis + 2])
        x, w, y = [*x, s], [*w, tap], [*y, p]
    factors = [(getattr(c, name), at) for name, at in (("x", x), ("w", w), ("y", y)) if name != RESULTS[c.op]]
    a, b = (t.values(at, inside) for t, at in factors)
    return np.where(inside, a * b, 0)


def reference(c: Any, i: Array) -> tuple[Array, Array]:
    """The expected values of these elements of the result, and how far rounding can move each."""
    t, (filters, _, *taps) = getattr(c, RESULTS[c.op]), c.w.shape
    summed = {
        "fwd": c.w.shape[1:],
        "dgrad": (filters // c.groups, *taps),
        "wgrad": (c.y.shape[0], *c.y.shape[2:]),
    }[c.op]
    element, sums, terms = unravel(i[:, None], t.shape), np.zeros(len(i)), np.zeros(len(i))
    for j in chunks(math.prod(summed), CHUNK // len(i)):
        each = products(c, element, unravel(j, summed))
        sums, terms = sums + each.sum(axis=1), terms + abs(each).sum(axis=1)
    old = c.beta * decode(generate(t.source, t.format, i), t.format) if c.beta else 0.0
    bias = c.bias.values([0, element[1][:, 0], *[0] * len(taps)]) if c.bias else 0.0
    exact = np.maximum(c.alpha * sums + old + bias, 0 if c.relu else -np.inf)
    expected = np.where(np.isfinite(exact), np.clip(exact, t.format.least, t.format.most), exact)
    size = np.minimum(abs(c.alpha * sums), t.format.most)
    return expected, allowance(c.bound, size, abs(c.alpha) * terms, abs(old) + abs(bias))


def compare(c: Any) -> str:
    """Says what is wrong with the result. It checks one element in `c.sample_step`, from `c.sample_start`."""
    name = RESULTS[c.op]
    t, wrong, unwritten = getattr(c, name), 0, 0
    size = math.prod(t.shape)
    samples = -(-size // c.sample_step)
    for sample in chunks(samples):
        i = (c.sample_start + sample * c.sample_step) % size
        index, (expected, allowed) = unravel(i, t.shape), reference(c, i)
        got = t.values(index)
        places = np.flatnonzero(~is_right(c.bound, got, expected, allowed, t.format.most))
        for at in places[: max(0, 8 - wrong)].tolist():
            values = f"{float(got[at]):.17g}, expected {float(expected[at]):.17g} +- {float(allowed[at]):.3g}"
            print(f"{name}{[int(each[at]) for each in index]} is {values}")
        wrong += len(places)
    if t.source.kind == POISON and t.format.signalling:
        unwritten = sum(int((t.bits[places] == t.format.poison).sum()) for _, places in t.chunks())
    never = f", and {unwritten} of all {size} were never written" * bool(unwritten)
    checked = f"{samples} sampled" if samples < size else samples
    return f"{wrong} of {checked} elements of {name} are wrong{never}" * bool(wrong or unwritten)


def digest(t: Tensor) -> int:
    """A hash of the values, in which -0 is 0 and all NaNs are one."""
    total = 0
    for i, places in t.chunks():
        values = decode(t.bits[places], t.format) + 0.0
        total += int(mix(np.where(np.isnan(values), np.nan, values).view("u8") ^ mix(i.astype("u8"))).sum())
    return total


def strays(name: str, memory: Memory, start: int, inside: Array, byte: int) -> str:
    """Says where bytes outside a buffer's elements have changed, once those are wiped."""
    count, first, last = 0, 0, 0
    for at in range(0, len(memory.bytes), 8 * CHUNK):
        if len(found := np.flatnonzero(memory.bytes[at : at + 8 * CHUNK] != byte) + at - start):
            count, first, last = count + len(found), first if count else int(found[0]), int(found[-1])
    where = f"at offsets {first} to {last}, where its size is {len(inside)}"
    return f"{count} bytes were written outside {name}, {where}" * bool(count)


def launch(c: Any, call: Callable[..., None], judge: Callable[[], str], fill: int = 0xFF) -> str:
    """Makes the call once in fresh buffers, and says what went wrong. `judge` does so for the result."""
    tensors = {name: t for name in ("x", "w", "y", "bias") if (t := getattr(c, name))}
    buffers: dict[str, tuple[Memory, int, Array]] = {}

    def around(name: str) -> int:
        """The byte in a buffer's guards. 0xFF is a NaN, which shows a stray read but would hide a sum."""
        return 0xA5 if name.split()[-1] == RESULTS[c.op] else 0xFF

    def guarded(name: str, size: int, offset: int = 0) -> tuple[Memory, int, Array]:
        memory, start = Memory(offset + size + 2 * GUARD), GUARD + offset
        memory.bytes.fill(around(name))
        return buffers.setdefault(name, (memory, start, memory.bytes[start : start + size]))

    def scratch(name: str, size: int) -> int:
        memory, start, inside = guarded(name, size)
        inside.fill(fill)
        memory.upload()
        return memory.address + start

    for name, t in tensors.items():
        span = t.place([size - 1 for size in t.shape]) + 1
        memory, start, inside = guarded(name, span * t.format.size, t.offset)
        t.address, t.bits = memory.address + start, inside.view(f"u{t.format.size}")
        for i, places in t.chunks():
            t.bits[places] = generate(t.source, t.format, i)
        memory.upload()
    call(c, scratch)
    if error := finish():
        return error
    for memory, _, _ in buffers.values():
        memory.download()
    for name, t in tensors.items():
        changes = (t.bits[places] != generate(t.source, t.format, i) for i, places in t.chunks())
        if name != RESULTS[c.op] and (changed := sum(int(each.sum()) for each in changes)):
            return f"{changed} elements of the input {name} were changed"
    wrong = judge()
    # Once all that may be written is wiped, only the guards' byte may be left.
    for name, (memory, start, inside) in buffers.items():
        if name in tensors:
            for _, places in tensors[name].chunks():
                tensors[name].bits[places] = np.iinfo(tensors[name].bits.dtype).max // 0xFF * around(name)
        else:
            inside.fill(around(name))
        wrong = strays(name, memory, start, inside, around(name)) or wrong
    return wrong


def check(c: Any, call: Callable[..., None], launches: int) -> str:
    """Says what went wrong first in so many launches; nothing if all are right."""
    results: set[int] = set()

    def judge() -> str:
        if (result := digest(getattr(c, RESULTS[c.op])) if launches > 1 else 0) in results:
            return ""
        results.add(result)
        varies = c.same_bits and len(results) > 1
        return compare(c) or "it gave another result than at first, on the same inputs" * varies

    # The workspace's old contents must not matter.
    return next(filter(None, (launch(c, call, judge, (0xFF, 0)[turn % 2]) for turn in range(launches))), "")
