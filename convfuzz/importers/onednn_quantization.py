"""oneDNN's attributes for scales and zero points, such as src:common:0.5+wei:per_oc, as keys of a case."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.keys import whole
from convfuzz.errors import InvalidCase
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import Note, real

# An argument, a policy or its mask, and maybe a value and a type. A star once meant "given at run time".
_ENTRY = re.compile(r"(src0?|wei|dst):(\w+)(?::([-+.\d][^:*]*)?\*?)?(?::([a-z]\w*))?")
_COMMON = ("common", "host_scalar", "0")
# The masks are those of w's filters, without groups and with them.
_PER_CHANNEL = ("per_oc", "1", "3")
# For values that the text leaves out. They keep the data exact.
_SCALE, _CHANNEL_SCALES, _ZERO = 0.5, (1.0, 2.0, 4.0), 3
_STAND_INS = "The text lacks the values of some scales or zero points, so the case has its own."


class _Entry(NamedTuple):
    text: str
    argument: str
    """src, wei or dst; empty if the entry can't be read."""
    is_common: bool
    value: str | None


def quantized(case: Case, scales: str, zero_points: str, note: Note, nearest: Nearest) -> Case:
    """`case`, which has its types, with these two attributes."""
    entries = list(_entries(scales, "f32"))
    if not case.dtype.integer or (not zero_points and all(map(_multiplies, entries))):
        if zero_points:
            nearest.lacks(f"Only i8 and u8 cases have zero points, such as {zero_points[:40]!r}.")
        return case.replace(alpha=_alpha(entries, nearest))
    tensors = {"src": case.factors[0], "wei": "w", "dst": case.result}
    is_guessed = False
    for kind, listed in (("scale", entries), ("zero", _entries(zero_points, "s32"))):
        for entry in listed:
            try:
                value = _value(kind, entry)
                case = case.replace(**{f"{tensors[entry.argument]}{kind}": value})
            except InvalidCase as error:
                nearest.lacks(f"A case can't have {entry.text[:40]!r}: {error}")
            is_guessed |= entry.value is None or not entry.is_common
    if is_guessed:
        note(_STAND_INS)
    return case


def _entries(attribute: str, usual_type: str) -> Iterator[_Entry]:
    for text in filter(None, attribute.split("+")):
        found = _ENTRY.fullmatch(text)
        policies = (*_COMMON, *_PER_CHANNEL) if text.startswith("wei") and usual_type == "f32" else _COMMON
        if found and found[2] in policies and found[4] in (None, usual_type):
            yield _Entry(text, found[1][:3], found[2] in _COMMON, found[3])
        else:
            yield _Entry(text, "", False, None)


def _value(kind: str, entry: _Entry) -> Any:
    if not entry.argument:
        raise InvalidCase("each tensor has one scale in f32 and one zero point, and wei a scale for each oc.")
    if kind == "zero":
        return _ZERO if entry.value is None else whole("A zero point", entry.value)
    if not entry.is_common:
        return _CHANNEL_SCALES
    return _SCALE if entry.value is None else real("A scale", entry.value)


def _multiplies(entry: _Entry) -> bool:
    """Whether it only multiplies the convolution, as alpha does."""
    if not entry.is_common or entry.value is None:
        return False
    return entry.argument != "dst" or real("A scale", entry.value) == 1


def _alpha(entries: list[_Entry], nearest: Nearest) -> float:
    alpha = 1.0
    for entry in entries:
        if _multiplies(entry):
            alpha *= real("A scale", str(entry.value))
        else:
            nearest.lacks(
                f"A case can't have the scale {entry.text[:40]!r}: floats take a common one on src or wei."
            )
    return alpha
