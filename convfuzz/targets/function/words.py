"""A user's exception in one line."""

import traceback
from pathlib import Path

FRAMEWORKS = {"torch", "triton", "numpy", "einops", "convfuzz", "importlib", "contextlib", "builtins", "math"}
"""Packages whose frames and functions are not the user's."""
_MOST_CHARACTERS = 300


def error_words(error: BaseException) -> str:
    """Its type and text, and the last place in the user's own code. A bare `assert` gets its source line."""
    places = zip(
        traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=False
    )
    own = [
        place
        for (frame, _), place in places
        if place.line and str(frame.f_globals.get("__name__")).partition(".")[0] not in FRAMEWORKS
    ]
    text = " ".join(str(error).split()) or (own[-1].line if own else "") or ""
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {text[:_MOST_CHARACTERS]}{place}"
