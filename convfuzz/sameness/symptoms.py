"""How a run failed, and what one verdict says about the cause of another."""

import re

from convfuzz.records.run import Run, Verdict

# One bad address can show as any of these, depending on what lies there.
_MEMORY = {
    Verdict.WRONG,
    Verdict.UNWRITTEN,
    Verdict.OUT_OF_BOUNDS,
    Verdict.INPUT_CHANGED,
    Verdict.NONDETERMINISTIC,
    Verdict.CRASH,
    Verdict.HANG,
}
# Sizes and addresses change from case to case.
_NUMBERS = re.compile(r"(?:0x[0-9a-f]+|(?<![A-Za-z\d])\d+)(?:[,. x]+\d+)*")
_LONGEST_MESSAGE = 160


def symptom(run: Run) -> str:
    """Its verdict, with the signal or the library's message: "crash (signal 11)"."""
    cause = f"signal {run.cause.signal}" if run.cause.signal else message(run)
    return f"{run.verdict} ({cause})" if cause else str(run.verdict)


def message(run: Run) -> str:
    """The library's words without their numbers. What it printed before a signal may be about anything."""
    return "" if run.cause.signal else _NUMBERS.sub("N", run.cause.message)[:_LONGEST_MESSAGE]


def same_symptom(followed: Verdict, seen: Verdict) -> bool:
    """Whether `seen` is still the failure that is followed.

    An unwritten element can be told from a wrong one only once beta is 0, so that is no change.
    """
    return seen is followed or (followed, seen) == (Verdict.WRONG, Verdict.UNWRITTEN)


def could_share_a_cause(one: Verdict, other: Verdict) -> bool:
    return one is other or (one in _MEMORY and other in _MEMORY)


def is_memory_error(verdict: Verdict) -> bool:
    """Whether a bad address can show so."""
    return verdict in _MEMORY


def unrelated(one: Verdict, other: Verdict) -> bool:
    """Whether no one cause gives both. A slight error is wrong on some data, and imprecise on other."""
    return not could_share_a_cause(one, other) and {one, other} != {Verdict.WRONG, Verdict.IMPRECISE}
