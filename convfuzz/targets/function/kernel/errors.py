"""Tells a kernel's refusals from its errors, by the exception and by who raised it."""

import contextlib
import dis
import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from convfuzz.targets.base import Raised, Refused, Unsupported
from convfuzz.targets.function.kernel.call import BackwardError, Mistake
from convfuzz.targets.function.words import FRAMEWORKS, error_words

# PyTorch's functions for stating a condition, which raise on their caller's behalf.
_CHECKING = re.compile(r"_check\w*|_assert")
# Triton's own autotuner passes over a configuration that raises one of these.
_UNFIT = {"OutOfResources", "CompileTimeAssertionFailure"}
_DEVICE_FAILED = re.compile(
    r"CUDA (kernel )?(error|failure)|cudaError|Triton Error|launch fail", re.IGNORECASE
)
# The limits that PyTorch states for its own operators.
_STATED_LIMIT = re.compile(r"not implemented for|32BitIndexMath|32-bit index")
# TORCH_CHECK raises the same RuntimeError for a condition as for a failure, so only its words can tell.
_CONDITION = re.compile(
    r"\b(must|only|should|needs?|has to|have to|expect|requir|(un)?support|(un)?implemented|invalid|can ?not"
    r"|can't|not (a|an|be|allowed|contiguous|aligned)\b|multiple|divisible|at (least|most)|too|exceed|limit)"
    r"|[<>=!]=|[<>%]",
    re.IGNORECASE,
)


def translated(error: BaseException, again: Callable[[], object]) -> Exception:
    """The runner's exception for one that a call raised. `again` repeats the call."""
    is_backward = isinstance(error, BackwardError)
    error = (error.__cause__ if is_backward else None) or error
    if isinstance(error, MemoryError):
        return error
    if isinstance(error, Mistake):
        return Refused(str(error))
    words, text = error_words(error), str(error)
    if _DEVICE_FAILED.search(text):
        return Refused(words)
    is_unfit = any(type(each).__name__ in _UNFIT for each in (error, error.__cause__))
    if isinstance(error, NotImplementedError) or is_unfit or _STATED_LIMIT.search(text):
        return Unsupported(words.removeprefix("NotImplementedError: "))
    is_check = isinstance(error, AssertionError | ValueError | TypeError | RuntimeError)
    on_purpose = is_check and _is_on_purpose(error, again)
    if on_purpose and (not isinstance(error, RuntimeError) or _CONDITION.search(text)):
        return Unsupported(words)
    return Refused(words) if is_backward else Raised(words, on_purpose)


def _is_on_purpose(error: BaseException, again: Callable[[], object]) -> bool:
    """Whether it comes from the kernel's own `raise` or `assert`, or from a check in its compiled code."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    while frames and _package(frames[-1]) == "torch" and _CHECKING.fullmatch(frames[-1].f_code.co_name):
        frames.pop()
        if _package(frames[-1]) not in FRAMEWORKS:
            return True
    frame = frames[-1]
    if frame.f_globals.get("__name__") == "torch._ops":  # An operator raised it: PyTorch's, or the user's.
        operator = frame.f_locals.get("self")
        return not str(operator).startswith(("aten.", "prim")) and isinstance(
            error, RuntimeError | ValueError
        )
    if _package(frame) in FRAMEWORKS:
        return False
    instruction = _instruction(error, frame)
    if instruction in ("RAISE_VARARGS", "RERAISE"):
        return True
    is_call = instruction.startswith(("CALL", "PRECALL")) and not isinstance(error, TypeError)
    return is_call and not _frameworks_function_raises(frame, again)


def _instruction(error: BaseException, frame: FrameType) -> str:
    """The name of the bytecode at which the exception left this frame."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame is not frame:
        entry = entry.tb_next
    assert entry is not None
    # A call may be recorded at the end of its instruction.
    before = (each.opname for each in dis.get_instructions(frame.f_code) if each.offset <= entry.tb_lasti)
    return list(before)[-1]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _frameworks_function_raises(failed: FrameType, again: Callable[[], object]) -> bool:
    """Whether the compiled function that raises in this frame is PyTorch's or Python's."""
    owners = []

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_exception" and frame.f_code is failed.f_code:
            owners.append((function.__module__ or "builtins").partition(".")[0])

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        with contextlib.suppress(Exception):
            again()
    finally:
        sys.setprofile(before)
    return any(owner in FRAMEWORKS for owner in owners)
