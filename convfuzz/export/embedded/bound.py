"""The bound: how far rounding can move an element, in any order of summation."""

from typing import NamedTuple

import numpy as np

from convfuzz.export.embedded.data import Array


class Bound(NamedTuple):
    """The worst case for the types that the plan declares."""

    exact_below: float
    sums_exact_below: float
    summation: float
    operands: float
    absolute: float
    output: float
    sum_largest: float
    output_largest: float
    finite: bool  # Whether all inputs are.
    keeps_nan: bool  # Whether the plan promises that no NaN or infinity gets lost.
    spreads_nan: bool  # Whether one may spoil the elements that it doesn't reach.


def allowance(b: Bound, size: Array, terms: Array, added: Array) -> Array:
    """Of an element with |gain·sum| = size and |gain|·Σ|terms| = terms. `added` is the size of all else."""
    total, parts = terms + added, size + added
    error = np.where(total <= b.sums_exact_below, 0, b.summation * total) + b.operands * terms + b.absolute
    error += b.output * (parts + error)
    may_overflow = ~((total + error < b.sum_largest) & (parts + error < b.output_largest))
    return np.where(total <= b.exact_below, 0, np.where(may_overflow, np.inf, error))


def is_right(b: Bound, got: Array, expected: Array, allowed: Array, most: float) -> Array:
    close = (abs(got - expected) <= allowed) | np.isinf(allowed)
    if b.finite:  # A conversion may overflow where it could saturate at `most`.
        return close | (~np.isfinite(got) & (abs(expected) + allowed >= most))
    # Padding times infinity may put a NaN anywhere.
    return ~np.isfinite(got) | np.where(np.isfinite(expected), close | b.spreads_nan, not b.keeps_nan)
