"""The passes of published layers that lie in a finding's region. Only a run says whether one meets it."""

from collections.abc import Collection, Iterator
from itertools import count, islice, product
from random import Random
from typing import Any

from convfuzz.case.axes import PER_AXIS, family, plain
from convfuzz.case.case import Case
from convfuzz.case.features import FEATURES, lacking
from convfuzz.case.kinds import DType
from convfuzz.generate.config import load_config
from convfuzz.generate.layers.mix import LayerMix
from convfuzz.generate.layers.source import draw_batch
from convfuzz.generate.layers.table import Layer, distinct_layers
from convfuzz.records.run import Verdict
from convfuzz.regions.measures import MEASURES
from convfuzz.regions.parameters import fitted, unusual
from convfuzz.regions.rules import TILE
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import LIMIT, values_by_need

Settings = dict[str, Any]

_SHAPE = frozenset({"rank", "batch", "channels", "filters", "groups", *PER_AXIS}) - {"skew"}
# A round takes so many of the cheapest layers in the region. The next draws other batches and settings.
_ROUND = 48
_MOST_EMPTY_ROUNDS = 2
# Layers that cost less than this share of the usual budget count as equally cheap.
_CHEAP = 0.05
# One round in so many looks for scattered failures at any remainder, and the rest at those that have failed.
_ANY_REMAINDER = 4
# A layer runs once, on exact data, which shows neither.
_SUBTLE = (Verdict.IMPRECISE, Verdict.NONDETERMINISTIC)


def layers_in_region(known: Known, on_gpu: bool, takes: Collection[str] = FEATURES) -> Iterator[Case]:
    """Each case once, and mostly the cheaper ones first. It may go on for longer than anyone would wait."""
    if known.finding.history or known.run.verdict in _SUBTLE:
        return
    mix, random = load_config("models").layers(on_gpu), Random(known.finding.id)
    settings = _settings_in_region(known, mix)
    layers = dict.fromkeys(each for each in distinct_layers() if known.run.case.op in each.passes)
    given: set[Case] = set()
    empty = 0
    for number in count(1) if settings else ():
        cases = _round(known, mix, layers, settings, random)
        cases = (case for case in cases if case not in given and not lacking(takes, case))
        if known.is_scattered and number % _ANY_REMAINDER:
            cases = (case for case in cases if _has_a_failing_remainder(known, case))
        found = list(islice(cases, _ROUND))
        given.update(found)
        yield from found
        empty = 0 if found else empty + 1
        if empty > _MOST_EMPTY_ROUNDS + _ANY_REMAINDER * known.is_scattered:
            return


def _settings_in_region(known: Known, mix: LayerMix) -> list[Settings]:
    """Those of a layer's settings with which the smallest case's shape is still in the region."""
    smallest = known.run.case
    bare = {name: plain(smallest, name) for name in unusual(smallest) if family(name) not in _SHAPE}
    threads = (1, max(2, smallest.threads)) if mix.threaded else (1,)
    found = []
    for values in product(mix.dtype.choices, mix.layout.choices, ("none", "bias"), threads):
        settings: Settings = dict(zip(("dtype", "layout", "fuse", "threads"), values, strict=True))
        changes = bare | {"compute": str(DType(settings["dtype"]).default_compute)} | settings
        if (case := fitted(smallest, changes, stretch=True)) and _covers(known, case):
            found.append(settings)
    return found


def _round(
    known: Known, mix: LayerMix, layers: dict[Layer, None], settings: list[Settings], random: Random
) -> Iterator[Case]:
    """Each layer at one batch and with one of the settings. Those that no batch would help leave `layers`."""
    op = known.run.case.op
    batch_counts = not known.core or LIMIT in known.core or known.run.case.x[0] > 1

    def turn(layer: Layer, batch: int) -> float:
        cost = layer.work(batch) / mix.work + layer.elements(batch) / mix.elements
        return (_CHEAP + cost) * random.random()

    pairs = ((layer, draw_batch(random, mix, layer)) for layer in layers)
    for layer, batch in sorted((pair for pair in pairs if pair[1]), key=lambda pair: turn(*pair)):
        if usable := [each for each in settings if layer.is_run_with(op, each["dtype"], each["fuse"])]:
            if _covers(known, case := layer.case(op, batch, **random.choice(usable))):
                yield case
            elif not batch_counts:
                del layers[layer]


def _covers(known: Known, case: Case) -> bool:
    """A layer that lacks a size of the smallest case may fail too, but from another fault."""
    values = values_by_need(case)
    return known.covers(case, known.run.plan, values) and known.has_each_size(values)


def _has_a_failing_remainder(known: Known, case: Case) -> bool:
    limit = known.finding.region.limit
    assert limit
    return MEASURES[limit.measure](case) % TILE in {each % TILE for each in limit.failing}
