"""Neighbours of a case: a few changes, inside the same config and budget as a fresh case."""

from dataclasses import replace
from typing import Any

from convfuzz.case.axes import parameters
from convfuzz.case.case import Case
from convfuzz.case.kinds import DType
from convfuzz.case.quantization import UNQUANTIZED
from convfuzz.generate import corners
from convfuzz.generate.budget import Axis, Draft, axes_of
from convfuzz.generate.chooser import Chooser, Weights
from convfuzz.generate.drawing import PREFERRED_SIZES, SCALES, budget_for, finish
from convfuzz.generate.families import SHAPERS, count
from convfuzz.generate.mix import PUSHABLE, Mix
from convfuzz.generate.settings import SEEDS, draw_settings

_CHANGES = Weights.of({1: 3.0, 2: 4.0, 3: 3.0})
# Settings that are valid only together change together.
_SETTINGS = (
    ("op", "fuse"),
    ("dtype", "out", "compute", "tf32", *UNQUANTIZED),
    ("layout",),
    ("alpha",),
    ("beta",),
    ("data",),
    ("mode", "threads"),
    ("xgap", "ygap"),
    ("offset",),
)
# A redrawn feature at its usual share would nearly always come out absent.
_BOOSTED = ("flipped", "alpha", "beta", "gaps", "offsets")
_BOOSTED_SHARE = 0.7
# A stride costs nothing, so no budget would stop generations of doubling.
_MOST = 2**20


class Mutator:
    def __init__(self, choose: Chooser, mix: Mix) -> None:
        self.choose = choose
        self.mix = mix
        boosts: dict[str, Any] = {
            name: max(share, _BOOSTED_SHARE) for name in _BOOSTED if (share := getattr(mix, name))
        }
        self._boosted = replace(mix, **boosts)
        self._moves = Weights.of(
            {
                self._push: 4.5 * any(mix.extremes.choices),
                self._nudge: 4.0,
                self._change_settings: 2.5,
                self._reshape: 1.0,
                self._resize: 1.0,
                self._corner: 1.5,
            }
        )

    def neighbour(self, case: Case) -> Case:
        draft = draft_of(case)
        draft["seed"] = self.choose.below(SEEDS)
        # Each move makes one change, and returns the parameters that the budget must spare.
        moves = (self.choose.weighted(self._moves) for _ in range(self.choose.weighted(_CHANGES)))
        pinned = [name for move in moves for name in move(draft)]
        return self.finish(draft, pinned)

    def finish(self, draft: Draft, pinned: list[str]) -> Case:
        extreme = max((draft[name] for name in pinned), default=1)
        budget = budget_for(self.mix, self.choose.weighted(SCALES), extreme)
        return finish(draft, self.mix, budget, pinned, self.choose.pick(PREFERRED_SIZES))

    def _push(self, draft: Draft) -> list[str]:
        return corners.push(self.choose, self.mix, draft)

    def _nudge(self, draft: Draft) -> list[str]:
        choose, kind = self.choose, self.choose.pick(PUSHABLE)
        names = [getattr(axis, kind) for axis in axes_of(draft)] if kind in Axis._fields else [kind]
        if choose.chance(0.5):
            names = [choose.pick(names)]
        old = draft[names[0]]
        new = choose.pick((old + 1, old + 1, old - 1, old + 2, old * 2, old * 4, old // 2, count(choose, 4)))
        draft.update(dict.fromkeys(names, min(max(new, 0 if kind == "pad" else 1), _MOST)))
        return names

    def _change_settings(self, draft: Draft) -> list[str]:
        other: Draft = {"rank": draft["rank"]}
        draw_settings(self.choose, self._boosted, other)
        # Integers go with only some passes and kinds of data, so they come and go with them.
        kinds = self.choose.pick(_SETTINGS)
        integer = any(DType(each["dtype"]).integer for each in (draft, other))
        if integer and kinds[0] in ("op", "dtype", "data"):
            kinds = (*_SETTINGS[0], *_SETTINGS[1], "data")
        draft.update({name: other.get(name, 0) for name in draft if name.partition(".")[0] in kinds})
        return []

    def _reshape(self, draft: Draft) -> list[str]:
        """Keeps the channels, which decide most about an engine, and draws the spatial axes anew."""
        other = self._ordinary(draft)
        draft.update({name: other[name] for axis in axes_of(draft) for name in axis})
        return []

    def _resize(self, draft: Draft) -> list[str]:
        """Keeps the windows, and draws other counts anew, lest one extreme crowd out all else for good."""
        other = self._ordinary(draft)
        channels = ("channels", "filters", "groups") if self.choose.chance(0.5) else ()
        draft.update({name: other[name] for name in ("batch", *channels)})
        draft.update({axis.size: other[axis.size] for axis in axes_of(draft)})
        return []

    def _ordinary(self, draft: Draft) -> Draft:
        other = dict(draft)
        SHAPERS[self.choose.weighted(self.mix.family)](self.choose, self.mix, other)
        return other

    def _corner(self, draft: Draft) -> list[str]:
        moves = (
            (corners.overpad, self.mix.overpadded),
            (corners.flatten, self.mix.unit_axis),
            (corners.skew, self.mix.asymmetric),
        )
        move, share = self.choose.pick(moves)
        if share:
            move(self.choose, draft)
        return []


def draft_of(case: Case) -> Draft:
    return {**parameters(case), "op": case.op, "seed": case.seed}
