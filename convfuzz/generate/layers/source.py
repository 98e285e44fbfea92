"""Draws a pass of a published layer, at a batch size and in a type and layout that people use."""

from collections.abc import Collection
from random import Random

from convfuzz.case.case import Case
from convfuzz.case.features import FEATURES, lacking
from convfuzz.case.kinds import Op
from convfuzz.errors import UserError
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.layers.mix import LayerMix
from convfuzz.generate.layers.table import Layer
from convfuzz.generate.settings import SEEDS

# Libraries are tuned and tested on round sizes, which fill their tiles. A case whose batch × positions is a
# multiple of this is taken so much less often than one that ends in a partial tile.
_TILE, _ROUND_ODDS = 64, 0.25
# Random cases cover small sizes well. What real layers add is a large batch × positions, over which a library
# splits its work. Below this, a case is taken less often in proportion, down to the least odds.
_LARGE, _LEAST_ODDS = 2**14, 0.05
# After so many draws that were all turned down, the config and the target have nothing in common.
_MOST_DRAWS = 200_000


def draw_batch(random: Random, mix: LayerMix, layer: Layer) -> int:
    """A power of two, or the rest of a data set that such batches leave. 0 if no batch is within budget."""
    work, elements = layer.work(1), layer.elements(1)
    most = min(layer.most_batch, mix.max_work // work, mix.max_elements // elements)
    if not most:
        return 0
    is_partial = random.random() < mix.partial
    return random.randint(1, most) if is_partial else 1 << random.randrange(most.bit_length())


class LayerSource:
    """`takes` are the names in `case.features` that the target takes."""

    def __init__(self, mix: LayerMix, takes: Collection[str] = FEATURES) -> None:
        self._mix, self._takes, self._models = mix, takes, mix.models()

    def draw(self, random: Random) -> Case:
        for _ in range(_MOST_DRAWS):
            layer = random.choice(random.choice(self._models))
            batch = draw_batch(random, self._mix, layer)
            is_taken = batch and random.random() < self._odds(layer, batch)
            if is_taken and (case := self._case(Chooser(random.randrange), layer, batch)):
                return case
        raise UserError(
            "No layer of the config's [models] fits both its budgets and what the target takes. "
            "Name more models, allow more types, or raise max_work and max_elements."
        )

    def _odds(self, layer: Layer, batch: int) -> float:
        """How readily it is taken. One of n times the usual budget is taken one time in n."""
        mix, positions = self._mix, batch * layer.positions
        cheap = min(1.0, mix.work / layer.work(batch), mix.elements / layer.elements(batch))
        large = min(1.0, max(_LEAST_ODDS, positions / _LARGE))
        return cheap * large * (1.0 if positions % _TILE else _ROUND_ODDS)

    def _case(self, choose: Chooser, layer: Layer, batch: int) -> Case | None:
        """The layer with settings at random, unless nobody runs it so or the target doesn't take that."""
        mix = self._mix
        op, dtype = Op(choose.weighted(mix.op)), choose.weighted(mix.dtype)
        if not layer.is_run_with(op, dtype, "none"):
            return None
        case = layer.case(
            op,
            batch,
            dtype=dtype,
            layout=choose.weighted(mix.layout),
            fuse="bias" if layer.is_run_with(op, dtype, "bias") and choose.chance(mix.fused) else "none",
            threads=choose.between(2, 4) if choose.chance(mix.threaded) else 1,
            seed=choose.below(SEEDS),
        )
        return None if lacking(self._takes, case) else case
