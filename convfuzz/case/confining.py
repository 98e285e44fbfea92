"""Brings a case's parameters inside some limits, with as little change as it takes."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from convfuzz.case.axes import AXES, PER_AXIS, varied
from convfuzz.case.case import Case
from convfuzz.case.kinds import DType
from convfuzz.case.limits import (
    COUNTS,
    COUNTS_FROM_ZERO,
    DEPTHWISE,
    Limit,
    Limits,
    Values,
    names_of,
    padding,
    slack,
    unread,
    values_of,
)

_SETTINGS = ("op", "dtype", "layout", "fuse", "mode")
# Counts that depend on no other. The rest of them are settled one by one.
_FREE = tuple(key for key in (*COUNTS, *COUNTS_FROM_ZERO) if key not in ("rank", "size", "output_padding"))
# The likeliest first. Each is a batch, channels and filters of a group, groups, size, filter, stride and pad.
_PLAIN_SHAPES = (
    (2, 4, 1, 8, 3, 1, 0),
    (2, 4, 1, 8, 3, 1, 1),
    (2, 1, 4, 8, 3, 1, 1),
    (2, 1, 4, 8, 4, 1, 0),
    (2, 4, 1, 8, 1, 1, 0),
    (1, 32, 1, 8, 3, 1, 1),
    (1, 32, 1, 8, 3, 1, 0),
    (1, 64, 1, 8, 1, 1, 0),
    (1, 1, 64, 16, 3, 1, 1),
    (1, 1, 64, 16, 4, 1, 0),
    (1, 1, 32, 8, 7, 1, 3),
    (1, 8, 1, 8, 5, 1, 2),
    (1, 16, 1, 8, 3, 2, 1),
    (1, 16, 1, 8, 2, 2, 0),
    (1, 16, 1, 8, 4, 2, 1),
    (1, 3, 1, 16, 7, 2, 3),
    (1, 128, 1, 4, 3, 1, 1),
)
_PLAIN_TYPES = ("f32", "f16", "bf16", "f64")


def confine(values: dict[str, Any], limits: Limits) -> None:
    """Changes `values` until they meet the limits. Limits that contradict each other can't all be met."""
    if "rank" in limits:
        _change_rank(values, min(limits["rank"].nearest(values["rank"]), len(AXES)))
    for key in _SETTINGS:
        if key in limits and values[key] not in limits[key]:
            # The last of the fusions is the nearest to one that is not allowed.
            values[key] = limits[key].words[-1 if key == "fuse" else 0]
            values.update({"compute": DType(values[key]).default_compute} if key == "dtype" else {})
    _regroup(values, limits)
    square = limits["square"].words if "square" in limits else ()
    _make_square(values, square)
    for key in _FREE:
        if key in limits and not limits[key].holds(values):
            values.update({name: limits[key].nearest(int(values[name])) for name in names_of(key, values)})
    if "pad" in limits:
        _pad(values, limits["pad"], "pad" in square)
    _lengthen(values, limits, "size" in square)


def confined(case: Case, limits: Limits, changes: Values | None = None) -> Case | None:
    """The case within the limits that is nearest to this one with some parameters changed, or None."""
    values = {**values_of(case), **(changes or {})}
    confine(values, limits)
    plain = Case(values["op"], (1, 1, 1), (1, 1, 1), density=case.density, seed=case.seed, plan=case.plan)
    found = varied(plain, values)
    return found if found and meets(found, limits) else None


def meets(case: Case, limits: Limits) -> bool:
    values = values_of(case) if limits else {}
    return all(limit.holds(values) for limit in limits.values())


def plain_cases(limits: Limits) -> Iterator[Case]:
    """Small and usual cases within the limits, of which nearly any kernel takes one."""
    seen: set[Case] = set()
    op = limits["op"].words[0] if "op" in limits else "fwd"
    for shape, dtype, layout, rank in product(_PLAIN_SHAPES, _PLAIN_TYPES, ("nchw", "nhwc"), (2, 1, 3)):
        batch, channels, groups, size, taps, stride, pad = shape
        # A kernel that takes nothing is asked them all, so the unlikely kinds get fewer shapes.
        if (dtype == "f64" or rank == 3) and batch == 1 and (dtype, taps, stride, pad) != ("f16", 3, 1, 1):
            continue
        x, w = (batch, channels * groups, *[size] * rank), (channels * groups, channels, *[taps] * rank)
        case = Case(op, x, w, stride=stride, pad_before=pad, groups=groups, dtype=dtype, layout=layout)
        if (found := confined(case, limits)) and found not in seen:
            seen.add(found)
            yield found


def _change_rank(values: dict[str, Any], rank: int) -> None:
    """A new axis is like the last one."""
    for axis in AXES[-rank : -values["rank"]]:
        values.update({f"{key}.{axis}": values[f"{key}.{AXES[-1]}"] for key in PER_AXIS})
    values["rank"] = rank


def _regroup(values: dict[str, Any], limits: Limits) -> None:
    """Keeps the tensors' channels, where they must all lie in one group or each in its own."""
    groups, channels = limits.get("groups"), limits.get("channels")
    is_single = channels is not None and channels.nearest(2, least=2) not in channels
    if is_single or (groups and DEPTHWISE in groups.words and not groups.holds(values)):
        values.update(groups=values["groups"] * values["channels"], channels=1)
        values.update({} if is_single and not (groups and groups.words) else {"filters": 1})
    elif groups and not groups.holds(values) and values["channels"] == 1:
        values.update(channels=values["groups"], filters=values["groups"] * values["filters"], groups=1)


def _make_square(values: dict[str, Any], keys: tuple[str, ...]) -> None:
    for key in keys:
        values.update(dict.fromkeys(names_of(key, values), values[f"{key}.{AXES[-1]}"]))


def _pad(values: dict[str, Any], limit: Limit, is_square: bool) -> None:
    axes = AXES[-values["rank"] :]
    style = limit.words[values["seed"] % len(limit.words)]
    if limit.holds(values):
        return
    if is_square and style not in ("valid", "symmetric"):
        _make_square(values, ("filter", "dilation"))
    for axis in axes:
        values[f"pad.{axis}"], values[f"skew.{axis}"] = padding(values, axis, style)
        if style == "same":
            values[f"stride.{axis}"] = 1


def _lengthen(values: dict[str, Any], limits: Limits, is_square: bool) -> None:
    """Gives each axis a length that holds the filter, and that the limits allow."""
    axes = AXES[-values["rank"] :]
    shortest = {axis: max(1, values[f"size.{axis}"] - slack(values, axis)) for axis in axes}
    for axis in axes:
        name, least = f"size.{axis}", max(shortest.values()) if is_square else shortest[axis]
        values[name] = max(values[name], least)
        if "size" in limits:
            values[name] = limits["size"].nearest(values[name], least)
        if "output_padding" in limits and unread(values, axis) not in limits["output_padding"]:
            values[name] += values[f"stride.{axis}"] - unread(values, axis)
