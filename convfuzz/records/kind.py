"""How a failure stands against what its library promises."""

from enum import StrEnum


class Kind(StrEnum):
    """Worst first."""

    DEFECT = "defect"
    MISSING_REFUSAL = "missing-refusal"
    """The library ran what it documents as unsupported."""
    MISSING_NOTE = "missing-note"
    """The result would be right if the plan declared its arithmetic."""
    WITHDRAWN = "withdrawn"
    """The library promises nothing else, so it is no fault."""
