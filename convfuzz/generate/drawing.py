"""One random case: settings, an ordinary shape, maybe a corner, and then a budget."""

import math

from convfuzz.case.axes import varied
from convfuzz.case.case import Case
from convfuzz.case.confining import confine
from convfuzz.generate import corners
from convfuzz.generate.budget import PREFERRED, Budget, Draft, axes_of, fit
from convfuzz.generate.chooser import Chooser, Weights
from convfuzz.generate.families import SHAPERS
from convfuzz.generate.mix import Mix
from convfuzz.generate.settings import draw_settings

# Multiples of the usual budget. Most faults show in small cases, but some kernels take only large ones.
SCALES = Weights.of({1 / 16: 20.0, 1 / 4: 32.0, 1.0: 40.0, 8.0: 7.0, 64.0: 1.0})
# A real layer is several times the usual case.
_NETWORK_SCALE = 4
# Of the cases with two extremes. Otherwise the two must fit in one tensor, so their product stays small.
_PRODUCT_SHARE = 0.12
# Each case spares something else from the budget, or all would shrink towards one shape.
_SPARED = ((), ("channels", "filters"), ("size",), ("batch",), ("channels",), ("filters", "groups"))
PREFERRED_SIZES = tuple({**PREFERRED, **{kind: 8 * PREFERRED[kind] for kind in kinds}} for kinds in _SPARED)


def draw_case(choose: Chooser, mix: Mix) -> Case:
    draft: Draft = {"rank": choose.weighted(mix.rank)}
    draft.update({axis.skew: 0 for axis in axes_of(draft)})
    draw_settings(choose, mix, draft)
    family = choose.weighted(mix.family)
    SHAPERS[family](choose, mix, draft)
    if choose.chance(mix.overpadded):
        corners.overpad(choose, draft)
    if choose.chance(mix.unit_axis):
        corners.flatten(choose, draft)

    pushed, extreme = _push(choose, mix, draft)
    if choose.chance(mix.asymmetric):
        corners.skew(choose, draft)
    if mix.limits:
        confine(draft, mix.limits)
    pinned = corners.near_tiles(choose, mix, draft, pushed)
    extreme = max([extreme, *(draft[name] for name in pinned)])

    scale = choose.weighted(SCALES) * (_NETWORK_SCALE if family == "network" else 1)
    return finish(draft, mix, budget_for(mix, scale, extreme), pinned + pushed, choose.pick(PREFERRED_SIZES))


def _push(choose: Chooser, mix: Mix, draft: Draft) -> tuple[list[str], int]:
    """Pushes some parameters to extremes. Returns what the budget must spare, and the room that they take."""
    pushes, pinned, extreme = choose.weighted(mix.extremes), [], 1
    is_product = pushes == 2 and choose.chance(_PRODUCT_SHARE)
    if is_product and (names := corners.push_product(choose, mix, draft)):
        return names, draft[names[0]]
    for _ in range(pushes):
        names = corners.push(choose, mix, draft, extreme)
        pinned += names
        extreme *= draft[names[0]]
    return pinned, extreme


def budget_for(mix: Mix, scale: float, extreme: int) -> Budget:
    """`scale` times the usual budget, and enough to leave some room around a parameter of `extreme`."""
    return Budget(
        work=min(mix.max_work, max(mix.work * scale, extreme * mix.headroom**2)),
        elements=min(mix.max_elements, max(mix.elements * math.sqrt(scale), extreme * mix.headroom)),
    )


def finish(
    draft: Draft, mix: Mix, budget: Budget, pinned: list[str], preferred: dict[str, float] = PREFERRED
) -> Case:
    """The case nearest to `draft` that is valid, within `budget`, and free of what `mix` forbids."""
    if forbidden := mix.forbidden:
        draft.update({name: 1 for name in draft if name.partition(".")[0] in forbidden})
    if mix.limits:
        confine(draft, mix.limits)
        # What the limits would restore is halved last.
        pinned = [*pinned, *(name for name in draft if _has_floor(mix, name))]
    fit(draft, budget, pinned, preferred)
    if mix.limits:
        confine(draft, mix.limits)
    case = varied(Case(draft["op"], (1, 1, 1), (1, 1, 1), seed=draft["seed"]), draft)
    assert case is not None, draft
    return case


def _has_floor(mix: Mix, name: str) -> bool:
    limit = mix.limits.get(name.partition(".")[0])
    return limit is not None and limit.nearest(1) > 1
