"""A case as independent parameters, so that one can change while the others stay."""

from collections.abc import Mapping
from typing import Any

from convfuzz.case.case import Case, default_of, following_dtype
from convfuzz.case.keys import DEFAULTS, KEYS, SAME, Rarity
from convfuzz.case.keys import Value as Value
from convfuzz.case.line import value_text
from convfuzz.case.quantization import PER_CHANNEL
from convfuzz.errors import InvalidCase

Parameters = dict[str, Value]

# Spatial axes are named from the last one back, so a name keeps its meaning when the rank changes.
AXES = "dhw"
PER_AXIS = {
    "size": 1,
    "filter": 1,
    **{key: DEFAULTS[key] for key in ("stride", "dilation", "pad")},
    "skew": 0,
}
"""Each per-axis parameter with its plainest value. `skew` is the padding after, less that before."""
GAPS = ("xgap", "ygap")
CHOICES = {name: key.choices for name, key in KEYS.items() if key.choices}
"""The parameters that aren't counts, each with its usual values from plainest on."""
SETTINGS = tuple(name for name in KEYS if name in CHOICES or name == "threads")


def family(parameter: str) -> str:
    """pad for pad.w."""
    return parameter.partition(".")[0]


def plain(case: Case, parameter: str) -> Value:
    """The plainest value of a parameter: its key's default, or 1 for a size."""
    name = family(parameter)
    if name == "out":
        return SAME
    default = default_of(case, name) if name in KEYS else None
    return PER_AXIS.get(name, 1) if default is None else default


def rarity(parameter: str) -> Rarity:
    name = family(parameter)
    return KEYS[name].rarity if name in KEYS else Rarity.RARE if name == "skew" else Rarity.COMMON


def parameters(case: Case) -> Parameters:
    """Such as batch, channels and filters (both per group), size.w, pad.h, xgap.c, offset.y and dtype."""
    found: Parameters = {
        "rank": case.rank,
        "batch": case.x[0],
        "channels": case.w[1],
        "filters": case.w[0] // case.groups,
        "groups": case.groups,
    }
    names = AXES[-case.rank :]
    for axis, name in enumerate(names):
        found[f"size.{name}"] = case.x[axis + 2]
        found[f"filter.{name}"] = case.w[axis + 2]
        found[f"stride.{name}"] = case.stride[axis]
        found[f"dilation.{name}"] = case.dilation[axis]
        found[f"pad.{name}"] = case.pad_before[axis]
        found[f"skew.{name}"] = case.pad_after[axis] - case.pad_before[axis]
    for axis, name in enumerate("nc" + names):
        found[f"xgap.{name}"] = case.xgap[axis]
        found[f"ygap.{name}"] = case.ygap[axis]
    for name, offset in zip("xwy", case.offset, strict=True):
        found[f"offset.{name}"] = offset
    for name in SETTINGS:
        value = getattr(case, name)
        if name in PER_CHANNEL:
            value = value[0] if len(value) == 1 else value_text(value)
        found[name] = str(value) if isinstance(value, str) else value
    if case.out is case.dtype:
        found["out"] = SAME
    return found


def varied(case: Case, changes: Mapping[str, Value]) -> Case | None:
    """`case` with some parameters changed, or None if that is no convolution.

    A higher rank adds plain axes in front, and a lower one drops the first axes.
    """
    values: dict[str, Any] = {**parameters(case), **changes}
    if values["dtype"] != case.dtype:
        values |= {**following_dtype(case, values["dtype"]), **changes}
    if not 1 <= values["rank"] <= len(AXES):
        return None
    names = AXES[-values["rank"] :]
    for name in PER_CHANNEL:
        if isinstance(values[name], str):
            values[name] = KEYS[name].read(name, values[name])

    def along(name: str, axes: str = names) -> list[int]:
        return [values.get(f"{name}.{axis}", PER_AXIS.get(name, 0)) for axis in axes]

    try:
        return Case(
            case.op,
            (values["batch"], values["channels"] * values["groups"], *along("size")),
            (values["filters"] * values["groups"], values["channels"], *along("filter")),
            stride=along("stride"),
            dilation=along("dilation"),
            pad_before=along("pad"),
            pad_after=[pad + skew for pad, skew in zip(along("pad"), along("skew"), strict=True)],
            groups=values["groups"],
            xgap=along("xgap", "nc" + names),
            ygap=along("ygap", "nc" + names),
            offset=along("offset", "xwy"),
            density=case.density,
            seed=case.seed,
            plan=case.plan,
            **{name: values[name] for name in SETTINGS},
        )
    except InvalidCase:
        return None
