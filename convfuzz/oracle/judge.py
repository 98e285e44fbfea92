"""From what was seen of one launch to its verdict."""

import math
from typing import NamedTuple

from convfuzz.records.run import Evidence, Verdict, is_conclusive


class Stray(NamedTuple):
    """Bytes that were written in a guard."""

    where: str
    """Such as "past the end of the workspace"."""
    written: int
    reach: int
    """How far from the buffer the farthest one lies."""


class Observation(NamedTuple):
    evidence: Evidence | None = None
    """None if the result was exact and the check conclusive."""
    strays: tuple[Stray, ...] = ()
    changed: tuple[str, ...] = ()
    """The inputs whose values changed."""


def judge(seen: Observation) -> tuple[Verdict, str]:
    if seen.strays:
        return Verdict.OUT_OF_BOUNDS, "; ".join(map(_stray_words, seen.strays))
    if seen.changed:
        return Verdict.INPUT_CHANGED, f"changed {' and '.join(seen.changed)}"
    evidence = seen.evidence
    if evidence is None:
        return Verdict.PASS, ""
    size = math.prod(evidence.shape)
    if evidence.unwritten:
        return Verdict.UNWRITTEN, f"{evidence.unwritten:,} of {size:,} elements were never written"
    if evidence.wrong:
        return (Verdict.WRONG if evidence.unexplained else Verdict.IMPRECISE), mismatch_words(evidence)
    conclusive = is_conclusive(evidence.sharp, evidence.touched)
    if evidence.swallowed:
        words = (
            f"an infinity or a NaN became finite in {evidence.swallowed:,} of {size:,} elements, "
            "but nothing promises to keep one here"
        )
        return Verdict.PASS if conclusive else Verdict.INCONCLUSIVE, words
    if conclusive:
        return Verdict.PASS, ""
    if evidence.nonfinite:
        return Verdict.INCONCLUSIVE, "the data holds an infinity or a NaN, which may spoil any element here"
    if not evidence.touched:
        return Verdict.INCONCLUSIVE, "every term is zero"
    return Verdict.INCONCLUSIVE, "the values are no larger than their error bound"


def mismatch_words(evidence: Evidence) -> str:
    words = f"{evidence.wrong:,} of {math.prod(evidence.shape):,} elements are off"
    if first := evidence.first:
        # Enough digits to show that the two differ.
        digits = 9 if f"{first.got:.9g}" != f"{first.expected:.9g}" else 17
        words += f"; {list(first.index)} is {first.got:.{digits}g}, not {first.expected:.{digits}g}"
    return words


def _stray_words(stray: Stray) -> str:
    reach = f", up to {stray.reach:,} bytes away" if stray.reach > stray.written else ""
    return f"wrote {stray.written:,} bytes {stray.where}{reach}"
