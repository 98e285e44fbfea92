"""The line notation: from a line to the arguments of a case, and from their values to text."""

import re
from typing import Any

from convfuzz.case.keys import KEYS, Shape, whole
from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase, suggest

_BORDERS = ("valid", "half", "full")
# Word processors and web pages swap these in.
_TYPOGRAPHY = str.maketrans({"×": "x", "−": "-", "–": "-"})


def read_line(line: str) -> dict[str, Any]:
    """The arguments of `Case`, and y if it is stated. Letter case and a `#` comment make no difference."""
    op, texts = _split(line)
    for key in ("x", "w"):
        if key not in texts:
            raise InvalidCase(f"The case has no {key}=. The shortest case is like: fwd x=1x3x8x8 w=4x3x3x3")
    values = {key: KEYS[key].read(key, text) for key, text in texts.items()}
    before, after = _padding(values.pop("pad", "valid"), values["w"][2:], values.get("dilation", (1,)))
    return {"op": op, "pad_before": before, "pad_after": after, **values}


def number_text(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")


def value_text(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(value_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number_text(value) if isinstance(value, float) else str(value)


def _split(line: str) -> tuple[str, dict[str, str]]:
    text = " ".join(line.partition("#")[0].translate(_TYPOGRAPHY).lower().split())
    text = re.sub(r"(?<=\d) x (?=\d)", "x", re.sub(r" ?([=,:]) ?", r"\1", text))
    if not text:
        raise InvalidCase("The case is empty. The shortest case is like: fwd x=1x3x8x8 w=4x3x3x3")
    op, *words = text.split()
    if op not in list(Op):
        raise InvalidCase(f"A case starts with its pass, not with {op[:40]!r}. {suggest(op[:40], Op)}")
    texts: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not value:
            raise InvalidCase(f"{word[:40]!r} has no value. Write key=value, as in stride=2.")
        if key not in KEYS:
            raise InvalidCase(f"{key[:40]!r} is no key of a case. {suggest(key[:40], KEYS)}")
        if key in texts:
            raise InvalidCase(f"{key} is given twice. Keep one.")
        texts[key] = value
    return op, texts


def _padding(text: str, taps: Shape, dilation: Shape) -> tuple[list[int], list[int]]:
    parts = text.split(",")
    parts = parts * len(taps) if len(parts) == 1 else parts
    before, after = [], []
    for axis, part in enumerate(parts):
        if part in _BORDERS:
            # Lists of the wrong length are left for Case to name.
            reach = (taps[axis % len(taps)] - 1) * dilation[axis % len(dilation)] if taps else 0
            part = str(max(0, {"valid": 0, "half": (reach + 1) // 2, "full": reach}[part]))
        elif part.isalpha():
            raise InvalidCase(f"pad can't be {part[:40]!r}. Use numbers, or {', '.join(_BORDERS)}.")
        first, colon, second = part.partition(":")
        before.append(whole("pad", first))
        after.append(whole("pad", second if colon else first))
    return before, after
