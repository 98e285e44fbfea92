"""Small helpers for the sentences that commands print."""

import re
from collections.abc import Sequence

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def printable(text: str) -> str:
    """`text` without the control characters that would drive a terminal, or that HTML and XML can't hold."""
    return _UNPRINTABLE.sub("�", text)


def some(names: Sequence[str], most: int = 12, between: str = "  ") -> str:
    """The first few names, and how many more there are."""
    return between.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
