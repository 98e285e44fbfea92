"""Giants: cases in which a tensor or a view's span passes 2**31 or 2**32 bytes or elements.

32-bit offsets and counts wrap there. Each sum has few terms, so that a giant takes well under a second.
"""

import math
from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from convfuzz.case.axes import varied
from convfuzz.case.case import GIANT_BYTES, MAX_EXTENT, Case
from convfuzz.case.kinds import Op, Role
from convfuzz.generate.budget import Draft, axes_of, reach
from convfuzz.generate.chooser import Chooser, Weights
from convfuzz.generate.families import count
from convfuzz.generate.mix import Mix
from convfuzz.generate.settings import draw_settings


class Limit(NamedTuple):
    bits: int
    in_bytes: bool


class Room(NamedTuple):
    """The memory that a giant must fit in."""

    bytes: int
    per_element: int = 0
    """What checking takes for each element, besides the tensors themselves."""

    def taken_by(self, case: Case) -> int:
        return sum(each.span_bytes + each.size * self.per_element for each in case.placements.values())


# The lower limits are cheaper to pass, and a library's tuned kernels still take such tensors.
_LIMITS = Weights.of(
    {Limit(31, True): 6.5, Limit(32, True): 2.0, Limit(31, False): 2.5, Limit(32, False): 1.5}
)
_ROLES = Weights.of({Role.X: 6.0, Role.Y: 6.0, Role.W: 1.0})
# What makes x or y large. With "all", no one axis is remarkable.
_ROUTES = Weights.of({"batch": 3.0, "image": 3.5, "channels": 1.5, "all": 2.0, "strides": 1.5})
# A wrapped count shows just past a limit. A wrapped offset into a sparse tensor may show only well past it.
_JUST_PAST_SHARE = 0.4
# Multiplications. A library's generic kernel does about 10**11 of them a second on a large GPU.
_WORK = Weights.of({5e10: 4.0, 1.5e11: 3.0, 4e11: 3.0})
# The second check of a failure sums one element's terms on the host.
_MOST_TERMS = 2**26
# For a part of the reference, the guards and a small workspace.
_SPARE_BYTES = 9 * 2**26
# Repeats in these tables are weights.
_CHANNELS = (1, 2, 3, 4, 8, 8, 8, 16, 16, 16, 24, 32, 32, 64, 64, 128, 256)
_TAPS = (1, 1, 3, 3, 3, 2)
_ALIGNMENT = 8
# So many shapes are tried for each draw of settings, lest those with small tensors crowd out the others.
_SHAPES, _SETTINGS = 24, 400


def draw_giant(choose: Chooser, mix: Mix, room: Room) -> Case | None:
    """A giant with the settings of `mix`, on exact data; None if none was found that fits in `room`."""
    mix = replace(mix, data=Weights.of({"ints": 1.0}), gaps=0.0)
    for _ in range(_SETTINGS if room.bytes > GIANT_BYTES + _SPARE_BYTES else 0):
        settings: Draft = {"rank": choose.weighted(mix.rank)}
        draw_settings(choose, mix, settings)
        role, route, limit = choose.weighted(_ROLES), choose.weighted(_ROUTES), choose.weighted(_LIMITS)
        itemsize = _plain(settings).placements[role].dtype.itemsize
        past = 1 if choose.chance(_JUST_PAST_SHARE) else 1 + choose.between(1, 100) / 100
        elements, work = past * 2**limit.bits / (itemsize if limit.in_bytes else 1), choose.weighted(_WORK)
        dense = role is Role.W or route != "strides"
        if elements * (itemsize + dense * room.per_element) + _SPARE_BYTES > room.bytes:
            continue
        for _ in range(_SHAPES):
            draft = {**settings, **_plain_shape(choose, mix, settings)}
            grown = (
                _widen_filter(choose, draft, elements)
                if role is Role.W
                else _widen(choose, draft, role, route, elements)
            )
            case = _grow(draft, grown, role, elements)
            if case and _reference_work(case) <= work and case.terms <= _MOST_TERMS and _fits(case, room):
                return case
    return None


def _plain(draft: Draft) -> Case:
    """A case of one element with the draft's settings."""
    case = varied(Case(draft["op"], (1, 1, 1), (1, 1, 1), seed=draft["seed"]), draft)
    assert case is not None, draft
    return case


def _plain_shape(choose: Chooser, mix: Mix, settings: Draft) -> Draft:
    """A small layer with few channels and a filter of 1 to 3 taps on each axis."""
    shape: Draft = {"batch": choose.between(2, 4), "groups": 1}
    shape.update(channels=choose.pick(_CHANNELS), filters=choose.pick(_CHANNELS))
    if choose.chance(mix.grouped):
        shape["groups"] = choose.pick((2, 4, 8, 32, 64))
        if choose.chance(0.6):
            shape.update(channels=1, filters=1)
    square = choose.chance(0.6)
    for number, axis in enumerate(axes_of(settings)):
        if not (square and number):
            taps, padded = choose.pick(_TAPS), choose.chance(0.5)
            stride, dilation = (2 if choose.chance(share) else 1 for share in (mix.strided, mix.dilated))
        shape.update({axis.filter: taps, axis.stride: stride, axis.dilation: dilation, axis.skew: 0})
        shape[axis.pad] = reach(shape, axis) // 2 * padded
        shape[axis.size] = reach(shape, axis) + count(choose, 4)
    if settings["rank"] == 3 and choose.chance(0.5):  # Video models convolve each frame on its own.
        depth = axes_of(settings)[0]
        shape.update({depth.filter: 1, depth.stride: 1, depth.pad: 0})
    return shape


def _widen(choose: Chooser, draft: Draft, role: Role, route: str, elements: float) -> str:
    """Brings x or y to about that many elements. Returns the parameter that is to settle its size."""
    axes, depth = axes_of(draft), "channels" if role is Role.X else "filters"
    if route == "strides":
        return f"{role}gap.{choose.pick(['c', *(axis.size[-1] for axis in axes)])}"
    grown = choose.pick(axes).size
    if route == "batch":
        draft["batch"], grown = 2 ** choose.between(7, 20), "batch"
    elif route == "channels":
        grown = "groups" if draft["groups"] > 1 else depth
        draft[grown] = 2 ** choose.between(9, 12 if grown == "groups" else 16)
    elif route == "all":
        draft["batch"] = 1 + count(choose, 6)
        draft["groups" if draft["groups"] > 1 else depth] = 2 ** choose.between(5, 9)
    else:
        draft["batch"] = 1
    image = elements / (draft["batch"] * draft[depth] * draft["groups"])
    shares = [choose.between(2, 4) for _ in axes]
    for axis, share in zip(axes, shares, strict=True):
        size = int(image ** (share / sum(shares))) * (draft[axis.stride] if role is Role.Y else 1)
        draft[axis.size] = max(reach(draft, axis), size - size % choose.pick((1, _ALIGNMENT)))
    return grown


def _widen_filter(choose: Chooser, draft: Draft, elements: float) -> str:
    """Brings w to about that many elements, over an output of a few."""
    draft.update(batch=choose.between(1, 2), channels=int(math.sqrt(elements)) >> choose.between(0, 4))
    draft["channels"] -= draft["channels"] % _ALIGNMENT
    for axis in axes_of(draft):
        draft.update({axis.pad: 0, axis.size: reach(draft, axis) + choose.below(2) * draft[axis.stride]})
    return "filters"


def _grow(draft: Draft, name: str, role: Role, elements: float) -> Case | None:
    """The case with the least value of `name` at which that tensor spans more than so many elements."""
    plain = Case(draft["op"], (1, 1, 1), (1, 1, 1), seed=draft["seed"])
    # Channels and gaps stay aligned, so that the fast kernels stay in play.
    step = 1 if name == "batch" or name.startswith("size") else _ALIGNMENT

    def case_with(value: int) -> Case | None:
        return varied(plain, {**draft, name: value})

    def passes(value: int) -> bool:
        place = (case := case_with(value)) and case.placements[role]
        return bool(place and place.span_bytes > elements * place.dtype.itemsize)

    low, high = 0, max(draft.get(name, 0) // step, 1) * step
    while not passes(high):
        low, high = high, 2 * high
        if high > MAX_EXTENT:
            return None
    values = range(low + step, high + 1, step)
    draft[name] = values[bisect_left(values, True, key=passes)]
    return case_with(draft[name])


def _reference_work(case: Case) -> int:
    """A dgrad's reference tries every tap for each element of x, however long the stride is."""
    return case.work * (math.prod(case.stride) if case.op is Op.DGRAD else 1)


def _fits(case: Case, room: Room) -> bool:
    return room.taken_by(case) + _SPARE_BYTES <= room.bytes
