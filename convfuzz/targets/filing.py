"""What a library adds to a report: its own names for things, whom the fault concerns, and earlier reports."""

from typing import NamedTuple


class NamedTensor(NamedTuple):
    """A tensor as the library's interface takes it."""

    name: str
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Culprit(NamedTuple):
    """Something other than the library's convolution, in which the evidence places a fault."""

    name: str
    """With its version, if it has one of its own."""
    evidence: str
    """Plain sentences."""
    tracker: str
    """The address at which its maintainers take reports."""


class PublicReport(NamedTuple):
    """Someone else's report that probably describes the same fault."""

    url: str
    says: str
    """What it reports, as a clause."""
    likeness: str
    """What a fault must have in common with it to cite it, as a clause."""
