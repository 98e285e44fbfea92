"""The table of a case's keys: each one's default, parser, column, usual choices and rarity."""

import re
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from convfuzz.case.formats import FORMATS
from convfuzz.errors import InvalidCase

Shape = tuple[int, ...]
Value = int | float | str | bool

SAME = "same"
"""`out` as a parameter, where the result has the type of the factors, whichever that is."""
AUTO = "auto"
"""`wtype` or `btype`, where the type follows from `dtype`."""

_TYPE_NAMES = {other: name for name, form in FORMATS.items() for other in (form.numpy, *form.spellings)}
_TYPE_NAMES |= {"s8": "i8", "s32": "i32", "f8_e4m3": "e4m3", "f8_e5m2": "e5m2"}
_LAYOUT_NAMES = {"ncw": "nchw", "ncdhw": "nchw", "nwc": "nhwc", "ndhwc": "nhwc", "channels_last": "nhwc"}
_SWITCHES = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
# 19 digits hold any seed; the cap also keeps int() quick.
_WHOLE = re.compile(r"[+-]?[0-9]{1,19}")


class Rarity(IntEnum):
    """How seldom real convolutions leave a key's default."""

    COMMON = 0
    UNCOMMON = 1
    """The minimizer first tries a case without all of these at once."""
    RARE = 2
    """Besides, samples around a fault leave these at their default unless the fault needs them."""


class Key(NamedTuple):
    default: Any
    """What a line without the key means. With None, the value follows from the other keys."""
    read: Callable[[str, str], Any]
    """From the key's name and its text in a line to the argument of `Case`."""
    column: Any
    """The type of its column in a corpus."""
    choices: tuple[Value, ...] = ()
    """For a key that is no count, its usual values from the plainest on."""
    rarity: Rarity = Rarity.COMMON


def whole(key: str, text: str) -> int:
    if not _WHOLE.fullmatch(text):
        raise InvalidCase(f"{key} takes whole numbers, and {text[:40]!r} is none.")
    return int(text)


def _shape(key: str, text: str) -> Shape:
    if "," in text:
        raise InvalidCase(f"Write the sizes of {key} with x between them, as in {key}=2x3x8x8.")
    return tuple(whole(key, part) for part in text.split("x"))


def _wholes(key: str, text: str) -> Shape:
    return tuple(whole(key, part) for part in text.split(","))


def _real(key: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InvalidCase(f"{key} takes a number such as 2 or 0.5, and {text[:40]!r} is none.") from None


def _reals(key: str, text: str) -> tuple[float, ...]:
    return tuple(_real(key, part) for part in text.split(","))


def _switch(key: str, text: str) -> bool:
    if text not in _SWITCHES:
        raise InvalidCase(f"{key} takes yes or no, not {text[:40]!r}.")
    return _SWITCHES[text]


def _word(**spellings: str) -> Callable[[str, str], str]:
    return lambda _key, text: spellings.get(text, text)


# In the order of a line. `Case` checks the values, since its arguments need not come from a line.
KEYS = {
    "x": Key(None, _shape, Shape),
    "w": Key(None, _shape, Shape),
    "y": Key(None, _shape, Shape),
    "stride": Key(1, _wholes, Shape),
    "pad": Key(0, _word(), Shape),  # The line reads it last: `half` and `full` depend on the filter.
    "dilation": Key(1, _wholes, Shape),
    "groups": Key(1, whole, int),
    "mode": Key("cross", _word(), str, ("cross", "conv"), Rarity.UNCOMMON),
    "dtype": Key("f32", _word(**_TYPE_NAMES), str, ("f32", "f16", "bf16", "f64")),
    "out": Key(None, _word(**_TYPE_NAMES), str, (SAME, "f32", "i32")),
    "wtype": Key(AUTO, _word(**_TYPE_NAMES), str, (AUTO, "u8"), Rarity.RARE),
    "compute": Key(None, _word(**_TYPE_NAMES), str, ("f32", "f16")),
    "layout": Key("nchw", _word(**_LAYOUT_NAMES), str, ("nchw", "nhwc", "chwn")),
    "alpha": Key(1.0, _real, float, (1.0, 2.0, -1.0), Rarity.UNCOMMON),
    "beta": Key(0.0, _real, float, (0.0, 1.0, 2.0), Rarity.UNCOMMON),
    "fuse": Key("none", _word(), str, ("none", "bias", "bias-relu"), Rarity.RARE),
    "btype": Key(AUTO, _word(**_TYPE_NAMES), str, (AUTO, "i32"), Rarity.RARE),
    "xscale": Key(1.0, _real, float, (1.0, 2.0, 0.5), Rarity.RARE),
    "wscale": Key(1.0, _reals, tuple[float, ...], (1.0, 2.0, "1,2"), Rarity.RARE),
    "yscale": Key(1.0, _real, float, (1.0, 0.5, 2.0), Rarity.RARE),
    "xzero": Key(0, whole, int, (0, 1, 128), Rarity.RARE),
    "wzero": Key(0, _wholes, Shape, (0, 1, "0,1"), Rarity.RARE),
    "yzero": Key(0, whole, int, (0, 1, 128), Rarity.RARE),
    "xgap": Key(0, _wholes, Shape, rarity=Rarity.RARE),
    "ygap": Key(0, _wholes, Shape, rarity=Rarity.RARE),
    "offset": Key(0, _wholes, Shape, rarity=Rarity.RARE),
    "tf32": Key(True, _switch, bool, (True, False), Rarity.RARE),
    "threads": Key(1, whole, int, rarity=Rarity.RARE),
    "data": Key("ints", _word(), str, ("ints", "wide", "uniform"), Rarity.RARE),
    "density": Key(None, lambda key, text: None if text == "auto" else _real(key, text), float),
    "seed": Key(0, whole, int),
    "plan": Key(None, _word(), str),
}
DEFAULTS = {name: key.default for name, key in KEYS.items()}
COLUMNS = {"op": str} | {
    attribute: key.column
    for name, key in KEYS.items()
    for attribute in {"pad": ("pad_before", "pad_after"), "plan": ()}.get(name, (name,))
}
"""The attributes of a case that a corpus stores beside its line, with their types. A run has the plan."""
