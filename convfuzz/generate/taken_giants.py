"""Giants within a target's limits."""

import math
from collections.abc import Callable, Collection

from convfuzz.case.case import Case
from convfuzz.case.confining import confined
from convfuzz.case.kinds import Role
from convfuzz.case.limits import Limits, names_of, values_of
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.giants import Room, draw_giant
from convfuzz.generate.mix import Mix

_TRIES = 200
# Limits may ask for many channels and taps. The reference still does so many multiplications in seconds.
_MOST_WORK = 2e12
# The tensors get this much of the room, and the reference and the guards the rest.
_TENSORS_SHARE = 0.85


def taken_giant(choose: Chooser, mix: Mix, room: Room, wanted: Callable[[Case], bool] = bool) -> Case | None:
    """A giant that meets the limits of `mix`, and is `wanted`. None if none was found that fits in `room`."""
    for _ in range(_TRIES):
        if (drawn := draw_giant(choose, mix, room)) is None:
            return None
        case = _as_large(drawn, mix.limits) if mix.limits else drawn
        if case and (case == drawn or _is_affordable(case, room)) and case.is_giant and wanted(case):
            return case
    return None


def wraps_32_bits(case: Case, roles: Collection[Role] = tuple(Role)) -> bool:
    """Whether a sixteenth of one of these tensors lies past 2**31 elements, so that a wrapped index shows."""
    return max(each.span for role, each in case.placements.items() if role in roles) > 2**31 * 17 / 16


def _as_large(drawn: Case, limits: Limits) -> Case | None:
    """The nearest case within the limits, with its longest axis changed to keep its largest tensor's size."""
    if (case := confined(drawn, limits)) is None:
        return None
    values, growth = values_of(case), drawn.largest_bytes / case.largest_bytes
    longest = max(("batch", *names_of("size", values)), key=values.__getitem__)
    return confined(case, limits, {longest: math.ceil(values[longest] * growth)})


def _is_affordable(case: Case, room: Room) -> bool:
    return room.taken_by(case) <= _TENSORS_SHARE * room.bytes and case.work <= _MOST_WORK
