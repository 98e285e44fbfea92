"""Learns from timings how long each engine takes on a case.

An engine's seconds are taken to be a sum over causes, such as multiplications, groups or the length of one
sum, each at a rate of its own. A rate is the time put down to its cause over the amount of that cause so
far. Both are plain totals, so what many workers have learned adds up.
"""

import math
from collections.abc import Iterable

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.formats import Array
from convfuzz.case.matrices import matrix_sizes

# The tile of a typical matrix kernel: a smaller matrix costs as much as this.
_TILE = 64
# A cause is counted in units that would cost a slow engine some milliseconds: of kernels launched one after
# another, of steps that one thread takes, and of elements and multiplications that are spread over threads.
_LAUNCHES, _STEPS, _ELEMENTS, _PRODUCTS = 2e3, 5e4, 1e7, 1e8
# Each cause starts with this many units that cost nothing. An engine's first launches, which are small and
# load its kernels, then go to its fixed time, and don't make every larger case look slow.
_FREE_UNITS = 1.0
# Rounds of expectation-maximization in which a launch's time is shared out among its causes.
_ROUNDS = 6


def causes(case: Case) -> Array:
    """The amounts that a launch's time may be in proportion to. The first stands for a fixed time."""
    batch, groups, channels, filters = case.x[0], case.groups, case.w[1], case.w[0] // case.groups
    taps, outputs = math.prod(case.w[2:]), math.prod(case.y[2:])
    padded = math.prod(map(sum, zip(case.x[2:], case.pad_before, case.pad_after, strict=True)))
    rows, columns, terms = matrix_sizes(case)
    tiles = -(-rows // _TILE) * -(-columns // _TILE)
    strides, dilations = math.prod(case.stride), math.prod(case.dilation)
    launches = (groups, batch, groups * batch, strides, dilations, groups * strides, groups * dilations)
    steps = (terms, groups * terms, taps, groups * taps, outputs, padded)
    elements = (
        groups * tiles * terms,
        groups * batch * outputs * taps,
        groups * rows * columns,
        groups * batch * padded * (channels + filters),
    )
    products = (case.work, groups * padded * channels * filters)
    return np.array(
        [
            1,
            *(each / _LAUNCHES for each in launches),
            *(each / _STEPS for each in steps),
            *(each / _ELEMENTS for each in elements),
            *(each / _PRODUCTS for each in products),
        ]
    )


_CAUSES = len(causes(Case("fwd", (1, 1, 1), (1, 1, 1))))


class EngineCosts:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], int] = {}
        """By pass and engine."""
        self._totals = np.zeros((0, 2, _CAUSES))
        """For each engine and cause: the seconds put down to it, and its amount."""

    def slower_than(self, case: Case, seconds: float) -> dict[str, float]:
        """The engines that are predicted to take longer on this case, with their seconds.

        An engine's fixed time is left out: it is mostly waiting and loading, which no skipping would save.
        """
        rates = self._totals[:, 0, 1:] / (self._totals[:, 1, 1:] + _FREE_UNITS)
        predicted, keys = rates @ causes(case)[1:], list(self._rows)
        slow = np.flatnonzero(predicted > seconds)
        return {keys[row][1]: float(predicted[row]) for row in slow if keys[row][0] == case.op}

    def observe(self, case: Case, launches: Iterable[tuple[str, float]], also: "EngineCosts") -> None:
        """Learns from each launch's engine and seconds, and adds just what was learned to `also`."""
        counts: dict[tuple[str, str], tuple[int, float]] = {}
        for engine, seconds in launches:
            count, total = counts.get((str(case.op), engine), (0, 0.0))
            counts[str(case.op), engine] = (count + 1, total + seconds)
        if not counts:
            return
        rows, new = self._rows_of(counts), np.array(list(counts.values()))
        amounts, spent, before = new[:, :1] * causes(case), new[:, 1:], self._totals[rows]
        parts = amounts / (before[:, 1] + amounts + _FREE_UNITS)
        shares = spent / _CAUSES
        for _ in range(_ROUNDS):
            explained = (before[:, 0] + shares) * parts + np.finfo(float).tiny
            shares = spent * explained / explained.sum(axis=1, keepdims=True)
        learned = np.stack([shares, amounts], axis=1)
        self._add(counts, learned)
        also._add(counts, learned)

    def add(self, other: "EngineCosts") -> None:
        self._add(other._rows, other._totals)

    def _add(self, keys: Iterable[tuple[str, str]], totals: Array) -> None:
        rows = self._rows_of(keys)
        self._totals[rows] += totals

    def _rows_of(self, keys: Iterable[tuple[str, str]]) -> list[int]:
        rows = [self._rows.setdefault(key, len(self._rows)) for key in keys]
        if missing := len(self._rows) - len(self._totals):
            self._totals = np.concatenate([self._totals, np.zeros((missing, 2, _CAUSES))])
        return rows
