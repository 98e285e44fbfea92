"""Takes an ordinary shape into a corner: an extreme size, odd padding, or an axis of size 1."""

from functools import cache
from itertools import combinations

from convfuzz.generate.budget import Axis, Draft, axes_of, reach, shortest
from convfuzz.generate.chooser import Chooser, Weights
from convfuzz.generate.families import count
from convfuzz.generate.mix import Mix

LEAST_POWER, MOST_POWER = 2, 17
# Tiles and packed fields end at the low powers, which are cheap too; 16-bit indices and grids, at the top.
_POWERS = {power: 3 if power <= 8 or power == 16 else 2 if power >= 15 else 1 for power in range(2, 18)}
# GPU engines launch kernels group by group, and walk a long filter in one thread, so there the time of a
# case doubles with each power. Past these powers, each has `Mix.taper` times the weight of the one before.
_COSTLY_PAST = {"groups": 8, "filter": 10}
# Enough for a chooser's resolution, so that the top powers are rare but never ruled out.
_LEAST_WEIGHT = 0.01
_NEAR = (0, 0, 0, 1, 1, -1, 2, -2)
# Limits that come from the size of shared memory or of a table lie anywhere.
_BETWEEN_SHARE = 0.2
# Channels one vector past a power of two keep the aligned kernels in play.
_NEAR_ALIGNED = (*_NEAR, 0, 8, 8, -8)
# Up to here a value can go on every spatial axis at once, as kernels for square filters need.
_SQUARE_LIMIT = 2**7 + 2
# Kernels work in vectors and tiles of these sizes, and have other code for what is left over.
_TILES = (4, 8, 8, 16, 32)
# Larger tiles than these are chunks of a sequence.
_MOST_CHANNELS_TILE, _MOST_IMAGE_TILE = 64, 128
# On one axis these add up in memory, where other parameters multiply. Each makes room for those before it.
_LENGTHS = ("pad", "size", "dilation", "stride")
# Two of these powers have a product from 2**30 to 2**34.
_WRAPPING_POWERS = (15, 16, 16, 17, 17)


@cache
def _powers(most: int, costly_past: int, taper: float) -> Weights[int]:
    return Weights.of(
        {
            power: max(weight * taper ** max(0, power - costly_past), _LEAST_WEIGHT)
            for power, weight in _POWERS.items()
            if power <= most
        }
    )


def near_power(choose: Chooser, kind: str, most_power: int, taper: float) -> int:
    aligned = kind in ("channels", "filters", "groups")
    power = choose.weighted(
        _powers(min(max(most_power, LEAST_POWER), MOST_POWER), _COSTLY_PAST.get(kind, MOST_POWER), taper)
    )
    if choose.chance(_BETWEEN_SHARE):
        return choose.between((1 << power - 1) + 1, 1 << power)
    return (1 << power) + choose.pick(_NEAR_ALIGNED if aligned and power > 3 else _NEAR)


def _most_power(mix: Mix, taken: int = 1) -> int:
    return (mix.max_elements // taken).bit_length() - 2


def push(choose: Chooser, mix: Mix, draft: Draft, taken: int = 1) -> list[str]:
    """Sets one kind of parameter near a power of two. Returns what the budget must spare, that first.

    `taken` is the product of the values that are pushed already.
    """
    kind = choose.weighted(mix.push)
    value = near_power(choose, kind, _most_power(mix, taken), mix.taper)
    if kind not in Axis._fields:
        draft[kind] = value
        return [kind]
    axes = axes_of(draft)
    if value > _SQUARE_LIMIT or not choose.chance(0.3):
        axes = (choose.pick(axes[::-1]),)
    pinned = []
    for axis in axes:
        name = getattr(axis, kind)
        draft[name] = value
        pinned += [name, *_give_effect(choose, draft, axis, kind)]
    return pinned


def push_product(choose: Chooser, mix: Mix, draft: Draft) -> list[str]:
    """Sets two lengths of one axis so that their product is near or past 32 bits, if the mix allows it."""
    kinds = [kind for kind in _LENGTHS if kind in mix.push.choices]
    if len(kinds) < 2 or _most_power(mix) < MOST_POWER:
        return []
    axis, pinned = choose.pick(axes_of(draft)[::-1]), []
    for kind in choose.pick(list(combinations(kinds, 2))):
        name = getattr(axis, kind)
        draft[name] = (1 << choose.pick(_WRAPPING_POWERS)) + choose.pick(_NEAR)
        pinned += [name, *_give_effect(choose, draft, axis, kind)]
    return pinned


def _give_effect(choose: Chooser, draft: Draft, axis: Axis, kind: str) -> list[str]:
    """Makes a pushed value matter: a stride needs a second window, a dilation a second tap, a filter room."""
    if kind == "stride" and choose.chance(0.75):
        draft[axis.size] = shortest(draft, axis) + draft[axis.stride] * choose.between(1, 2) + choose.below(3)
        return [axis.size]
    if kind not in ("filter", "dilation"):
        return []
    if kind == "dilation":
        draft[axis.filter] = min(max(draft[axis.filter], 2), 3)
    if choose.chance(0.4):
        draft[axis.pad] = reach(draft, axis) // 2
        return [axis.filter, axis.pad]
    draft[axis.size] += shortest(draft, axis) - 1
    return [axis.filter]


def near_tiles(choose: Chooser, mix: Mix, draft: Draft, pushed: list[str]) -> list[str]:
    """Puts each of a few sizes, by chance, one off a multiple of a tile. Returns what must be spared."""
    names = [name for name in ("channels", "filters", "size") if choose.chance(mix.near_tile)]
    pinned = [name for name in names if name != "size" and name not in pushed]
    for name in pinned:
        draft[name] = _near_tile(choose, min(mix.tile, _MOST_CHANNELS_TILE))
    axes = axes_of(draft)
    if "size" in names and (axis := choose.pick((axes[-1], *axes[::-1]))).size not in pushed:
        draft[axis.size] = _near_tile(choose, mix.tile if len(axes) == 1 else min(mix.tile, _MOST_IMAGE_TILE))
        pinned.append(axis.size)
        if choose.below(3):  # Most kernels tile their output.
            padding = 2 * draft[axis.pad] + draft[axis.skew]
            size = (draft[axis.size] - 1) * draft[axis.stride] + reach(draft, axis) - padding
            draft[axis.size] = max(size, 1)
            pinned += [axis.filter, axis.dilation, axis.pad, axis.skew]
    return pinned


def _near_tile(choose: Chooser, largest: int) -> int:
    larger = [1 << power for power in range(_TILES[-1].bit_length(), largest.bit_length())]
    # A sequence has no other axis to be large on, and its chunks are where state is carried over.
    chunks = [each for each in larger if each > _MOST_IMAGE_TILE]
    return choose.pick((*_TILES, *larger, *chunks)) * choose.between(1, 4) + choose.pick((-1, 1))


def overpad(choose: Chooser, draft: Draft) -> None:
    """Pads by more than the filter can use, so that some windows hold no input at all."""
    axes, extra = axes_of(draft), count(choose, 4)
    chosen = (choose.pick(axes[::-1]),) if choose.chance(0.5) else axes
    for axis in chosen:
        draft[axis.pad] = reach(draft, axis) - 1 + extra


def skew(choose: Chooser, draft: Draft) -> None:
    """Pads the two ends of an axis unequally: by one, as "same" padding does, causally, or anyhow."""
    axes = axes_of(draft)
    for axis in (choose.pick(axes[::-1]),) if choose.chance(0.5) else axes:
        style = choose.below(3)
        if style == 1:
            draft[axis.pad] = max(reach(draft, axis) - 1, 1)
        draft[axis.skew] = (1, -draft[axis.pad], count(choose, 3) * choose.pick((1, -1)))[style]


def flatten(choose: Chooser, draft: Draft) -> None:
    """Gives one axis of x, w or y size 1. Such an axis has no meaningful stride, so layouts get confused."""
    axis = choose.pick(axes_of(draft))
    name = choose.pick(("batch", "channels", "filters", axis.filter, axis.size, axis.size, "output"))
    if name == "output":
        draft[axis.size] = shortest(draft, axis)
        return
    draft[name] = 1
    if name == axis.size and shortest(draft, axis) > 1:
        draft[axis.pad] = reach(draft, axis) // 2
