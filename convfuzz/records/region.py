"""The samples that say where a fault fails and where it passes."""

from dataclasses import dataclass
from enum import StrEnum

from convfuzz.case.axes import Value
from convfuzz.case.case import Case

KNOB = "knob."
"""Begins the name of a sweep that varies a setting of the plan, such as knob.k2."""


class SampleStatus(StrEnum):
    """How a neighbour of a failing case came out."""

    FAILS = "fails"
    PASSES = "passes"
    UNKNOWN = "unknown"
    """Unsupported or inconclusive."""


@dataclass(frozen=True)
class Sweep:
    """One parameter of `case.axes.parameters`, or a plan's setting as knob.NAME, varied alone."""

    parameter: str
    samples: tuple[tuple[Value, SampleStatus], ...]
    """In ascending order for numbers. The smallest case's own value is among them."""


@dataclass(frozen=True)
class SizeLimit:
    """A product of sizes that decides whether a case fails, whichever of its factors is large."""

    measure: str
    """A name in `regions.measures`, such as "elements of y"."""
    passes: int
    """The largest value below `fails` that was seen to pass."""
    fails: int
    """The least value that was seen to fail."""
    failing: tuple[int, ...] = ()
    """Where remainders count too: each value that was seen to fail, in ascending order."""
    spared: tuple[int, ...] = ()
    """And those above `fails` that were seen to pass."""


@dataclass(frozen=True)
class Region:
    """Where a fault fails. `regions.conditions` turns it into conditions and words."""

    sweeps: tuple[Sweep, ...] = ()
    passing: tuple[Case, ...] = ()
    """The nearest cases that the same engine was seen to pass, each with its plan."""
    inside: tuple[int, int] = (0, 0)
    """Of fresh cases drawn inside the region: how many failed, and how many had a verdict."""
    outside: tuple[int, int] = (0, 0)
    """Likewise for fresh cases that break one condition."""
    limit: SizeLimit | None = None
    stated: tuple[int, int] = (0, 0)
    """Likewise for fresh cases that have what the smallest case needs, and anything else at random."""
