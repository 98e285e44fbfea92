"""Limits on a case's parameters, such as `filter=2..4`. They are words of what a target takes.

A feature's name lets more cases in, and a limit keeps some out.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from convfuzz.case.axes import AXES, PER_AXIS, family, parameters
from convfuzz.case.case import Case
from convfuzz.case.keys import KEYS
from convfuzz.case.kinds import DType, Fuse, Layout, Mode, Op
from convfuzz.errors import suggest

Values = Mapping[str, Any]
"""A case's parameters, named as in `case.axes`, and its pass under "op"."""

DEPTHWISE = "depthwise"
WORDS: dict[str, tuple[str, ...]] = {
    "op": tuple(Op),
    "dtype": tuple(DType),
    "layout": tuple(Layout),
    "fuse": tuple(Fuse),
    "mode": tuple(Mode),
    "pad": ("valid", "half", "same", "causal", "symmetric", "any"),
    "groups": (DEPTHWISE,),
    "square": ("filter", "stride", "dilation", "pad", "size"),
}
"""The words that a limit may list, by its key."""
COUNTS = ("rank", "batch", "channels", "filters", "groups", "size", "filter", "stride", "dilation")
COUNTS_FROM_ZERO = ("output_padding", "xgap", "ygap", "offset", "alpha", "beta")
ENDLESS = sys.maxsize
KEYS_OF_LIMITS = tuple(dict.fromkeys(("op", "rank", "dtype", "layout", *COUNTS, *WORDS, *COUNTS_FROM_ZERO)))
_NUMBER = r"([0-9]{1,10})"
# 8,16,.. or 8,16,..,64; then 2..4 or 2..; then 3; then a word.
_ITEM = re.compile(
    rf"{_NUMBER},{_NUMBER},\.\.(?:,{_NUMBER})?(?:,|$)|{_NUMBER}\.\.{_NUMBER}?(?:,|$)|{_NUMBER}(?:,|$)|([^,]+),?"
)


@dataclass(frozen=True)
class Limit:
    """The values that one kind of parameter may have, on every axis. `str` gives its word."""

    key: str
    words: tuple[str, ...] = ()
    ranges: tuple[range, ...] = ()

    @staticmethod
    def of(key: str, values: Iterable[int | str]) -> "Limit":
        listed = list(values)
        words = tuple(str(each) for each in listed if isinstance(each, str))
        return Limit(key, words, tuple(range(each, each + 1) for each in listed if isinstance(each, int)))

    def __str__(self) -> str:
        return f"{self.key}={','.join([*map(_range_text, self.ranges), *self.words])}"

    def __contains__(self, value: object) -> bool:
        if isinstance(value, int | float):
            return value % 1 == 0 and any(int(value) in each for each in self.ranges)
        return value in self.words

    def nearest(self, count: int, least: int = 0) -> int:
        """The allowed count that is nearest to `count` and at least `least`. Without one, `count` itself."""
        near = []
        for each in self.ranges:
            below = (min(max(count, least), each[-1]) - each.start) // each.step
            near += [value for value in each[max(below, 0) : max(below, 0) + 2] if value >= least]
        return min(near, key=lambda value: abs(value - count), default=count)

    def holds(self, values: Values) -> bool:
        axes = AXES[-values["rank"] :]
        if self.key == "pad":
            return any(is_padded(values, style) for style in self.words)
        if self.key == "square":
            return all(len({values[f"{word}.{axis}"] for axis in axes}) == 1 for word in self.words)
        if self.key == "output_padding":
            return all(unread(values, axis) in self for axis in axes)
        if DEPTHWISE in self.words and values["channels"] == values["filters"] == 1:
            return True
        return all(values[name] in self for name in names_of(self.key, values))


Limits = Mapping[str, Limit]
"""By their keys."""


def values_of(case: Case) -> dict[str, Any]:
    return {**parameters(case), "op": case.op, "seed": case.seed}


def names_of(key: str, values: Values) -> list[str]:
    """The parameters that a limit with this key is about."""
    if key in PER_AXIS:
        return [f"{key}.{axis}" for axis in AXES[-values["rank"] :]]
    return [name for name in values if family(name) == key]


def span(values: Values, axis: str) -> int:
    """How far the dilated filter's last tap lies from its first."""
    return int((values[f"filter.{axis}"] - 1) * values[f"dilation.{axis}"])


def slack(values: Values, axis: str) -> int:
    """By how much the padded input is longer than the dilated filter."""
    padded = values[f"size.{axis}"] + 2 * values[f"pad.{axis}"] + values[f"skew.{axis}"]
    return int(padded - span(values, axis) - 1)


def unread(values: Values, axis: str) -> int:
    """The places after the last window. A transposed convolution calls them its output padding."""
    return int(slack(values, axis) % values[f"stride.{axis}"])


def padding(values: Values, axis: str, style: str) -> tuple[int, int]:
    """The parameters `pad` and `skew` of an axis in that style."""
    whole, pad = span(values, axis), values[f"pad.{axis}"]
    return {
        "valid": (0, 0),
        "half": ((whole + 1) // 2, 0),
        "same": (whole // 2, whole % 2),
        "causal": (whole, -whole),
        "symmetric": (pad, 0),
        "any": (pad, values[f"skew.{axis}"]),
    }[style]


def is_padded(values: Values, style: str) -> bool:
    """Whether every axis has that style. As in PyTorch, `same` goes only with a stride of 1."""
    return all(
        (values[f"pad.{axis}"], values[f"skew.{axis}"]) == padding(values, axis, style)
        and (style != "same" or values[f"stride.{axis}"] == 1)
        for axis in AXES[-values["rank"] :]
    )


def limits_in(takes: Iterable[str]) -> dict[str, Limit]:
    """The limits among the words of what a target takes, in the order in which they are printed."""
    found = {limit.key: limit for limit in (read_limit(word) for word in takes if "=" in word)}
    return {key: found[key] for key in KEYS_OF_LIMITS if key in found}


def with_limits(takes: Iterable[str], limits: Iterable[Limit]) -> frozenset[str]:
    """`takes` with these limits in place of any that it has on their keys."""
    words = {limit.key: str(limit) for limit in limits}
    kept = (word for word in takes if "=" not in word or word.partition("=")[0] not in words)
    return frozenset([*kept, *words.values()])


@cache
def read_limit(word: str) -> Limit:
    """Raises a ValueError that names the cause."""
    key, _, text = word.lower().partition("=")
    if key not in KEYS_OF_LIMITS:
        raise ValueError(f"{key!r} is no key of a limit. {suggest(key, KEYS_OF_LIMITS)}")
    words, ranges = [], []
    for first, second, last, low, high, count, name in _ITEM.findall(text):
        if name:
            words.append(_word(key, name))
        elif key not in (*COUNTS, *COUNTS_FROM_ZERO):
            raise ValueError(f"{word} lists a number. {suggest('', WORDS[key])}")
        else:
            start, step = int(first or low or count), int(second) - int(first) if first else 1
            ranges.append(range(start, int(last or high or count or ENDLESS - 1) + 1, max(step, 1)))
            if step < 1 or not ranges[-1] or start < (key in COUNTS):
                raise ValueError(f"{word} must count upwards, from {int(key in COUNTS)} or more.")
    if not (words or ranges):
        raise ValueError(f"{word} allows nothing. Write its values without spaces, as in filter=1,3.")
    return Limit(key, tuple(words), tuple(ranges))


def _word(key: str, name: str) -> str:
    name = KEYS[key].read(key, name) if key in ("dtype", "layout") else name
    if name in WORDS.get(key, ()):
        return name
    if key in (*COUNTS, *COUNTS_FROM_ZERO):
        raise ValueError(f"{key} can't be {name!r}. Write numbers, as in 1,3 or 2..4 or 8,16,..")
    raise ValueError(f"{key} can't be {name!r}. {suggest(name, WORDS[key])}")


def _range_text(values: range) -> str:
    if len(values) <= 2:
        return ",".join(map(str, values))
    last = "" if values.stop == ENDLESS else str(values[-1])
    if values.step == 1:
        return f"{values.start}..{last}"
    return f"{values[0]},{values[1]},..,{last}".rstrip(",")
