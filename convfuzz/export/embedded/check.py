"""The check: a reference in float64."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from convfuzz.export.embedded.bound import allowance, is_right
from convfuzz.export.embedded.data import POISON, Array, Format, Source, decode, generate, in_turn, mix

CHUNK = 2**24 if hasattr(np, "cuda") else 2**16  # Elements at a time: more on a GPU.
RESULTS_SEEN: set[int] = set()


@dataclass
class Tensor:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    code: Any  # The library's name for the format.
    guard: int  # The word that its guards and its gaps repeat.
    format: Format
    source: Source
    offset: int = 0  # Bytes from an aligned address to the first element.
    lanes: int = 1  # So many channels lie together as one vector, and the strides count those.
    address: int = 0
    bits: Array = None  # Its memory, gaps included.

    @property
    def size(self) -> int:
        return int(self.place([size - 1 for size in self.shape]) + 1) * self.format.size

    @property
    def filler(self) -> int:
        return int.from_bytes((self.guard.to_bytes(2, "little") * 4)[: self.format.size], "little")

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


def put(t: Tensor, memory: Array) -> None:
    t.bits = memory.view(f"u{t.format.size}")
    t.bits[:] = t.bits.dtype.type(t.filler)
    for i, places in t.chunks():
        t.bits[places] = generate(t.source, t.format, i)


def is_disturbed(t: Tensor, is_input: bool) -> bool:
    """Whether an input's elements have changed, or any tensor's gaps. It wipes the elements."""
    filler = t.bits.dtype.type(t.filler)
    for i, places in t.chunks():
        if is_input and (t.bits[places] != generate(t.source, t.format, i)).any():
            return True
        t.bits[places] = filler
    return any((t.bits[at : at + CHUNK] != filler).any() for at in range(0, len(t.bits), CHUNK))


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
    factors = (("x", x, c.xzero), ("w", w, in_turn(c.wzero, second)), ("y", y, c.yzero))
    a, b = (getattr(c, name).values(at, inside) - zero for name, at, zero in factors if name != c.result)
    return np.where(inside, a * b, 0)


def reference(c: Any, i: Array) -> tuple[Array, Array]:
    """The expected values of these elements of the result, and how far rounding can move each."""
    t, (filters, _, *taps) = getattr(c, c.result), c.w.shape
    summed = {
        "fwd": c.w.shape[1:],
        "dgrad": (filters // c.groups, *taps),
        "wgrad": (c.y.shape[0], *c.y.shape[2:]),
    }[c.op]
    element, sums, terms = unravel(i[:, None], t.shape), np.zeros(len(i)), np.zeros(len(i))
    for j in chunks(math.prod(summed), CHUNK // len(i)):
        each = products(c, element, unravel(j, summed))
        sums, terms = sums + each.sum(axis=1), terms + abs(each).sum(axis=1)
    before, after, shift = (c.yscale, c.xscale, c.xzero) if c.op == "dgrad" else (c.xscale, c.yscale, c.yzero)
    gain = c.alpha * before * in_turn(c.wscale, element[1][:, 0]) / after
    old = c.beta / after * decode(generate(t.source, t.format, i), t.format) if c.beta else 0.0
    bias = c.bias.values([0, element[1][:, 0], *[0] * len(taps)]) if c.bias else 0.0
    bias *= gain if c.bias and not c.bias.format.exponent_bits else 1 / after  # An integer joins the sum.
    exact = np.maximum(gain * sums + old + bias, 0 if c.relu else -np.inf) + shift
    expected = np.where(np.isfinite(exact), np.clip(exact, t.format.least, t.format.most), exact)
    size = np.minimum(abs(gain * sums), t.format.most)
    return expected, allowance(c.bound, size, abs(gain) * terms, abs(old) + abs(bias) + abs(shift))


def compare(c: Any) -> str:
    """Says what is wrong with the result. It checks one element in `c.sample_step`, from `c.sample_start`."""
    name = c.result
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


def compare_if_new(c: Any) -> str:
    """For one of many launches: a result that was seen before is right."""
    if (result := digest(getattr(c, c.result))) in RESULTS_SEEN:
        return ""
    RESULTS_SEEN.add(result)
    varies = c.same_bits and len(RESULTS_SEEN) > 1
    return compare(c) or "it gave another result than at first, on the same inputs" * varies
