"""How published layers are drawn: a config's [models] table, once it is checked."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase

from convfuzz.errors import UserError, suggest
from convfuzz.generate.chooser import Weights
from convfuzz.generate.layers.table import Layer, models
from convfuzz.generate.proportions import read_values
from convfuzz.generate.table import Table, as_list, shown


@dataclass(frozen=True)
class LayerMix:
    """configs/default.toml explains each key."""

    names: tuple[str, ...]
    share: float
    op: Weights[str]
    dtype: Weights[str]
    layout: Weights[str]
    partial: float
    fused: float
    threaded: float
    work: int
    max_work: int
    elements: int
    max_elements: int

    def models(self) -> list[list[Layer]]:
        """The layers of each model that `names` selects."""
        selected = (each for each in models().values() if any(_selects(name, each[0]) for name in self.names))
        return list(selected)


LAYER_KEYS = tuple(field.name for field in fields(LayerMix))


def read_layer_mix(tables: Sequence[Table]) -> LayerMix:
    """The mix in which each table overrides those before it."""
    values = read_values(tables, [key for key in LAYER_KEYS if key != "names"])
    return LayerMix(_names(next(table for table in reversed(tables) if "names" in table)), **values)


def _names(table: Table) -> tuple[str, ...]:
    names = as_list(table.values["names"])
    if not names or not all(isinstance(name, str) for name in names):
        raise table.wrong("names", 'models or kinds in quotes, as in ["resnet*", "audio"]')
    # Most configs select every model, and are spared the reading of the table.
    for name in (each for each in names if each != "*"):
        firsts = [layers[0] for layers in models().values()]
        if not any(_selects(name, layer) for layer in firsts):
            known = [word for layer in firsts for word in _words(layer)[1:]]
            advice = suggest(name.lower()[:60], known)
            advice = advice if advice.startswith("Did you mean") else "docs/configs.md lists the models."
            raise UserError(f"{table.path('names')}: {shown(name)} is no model and no kind. {advice}")
    return tuple(names)


def _selects(pattern: str, layer: Layer) -> bool:
    return any(fnmatchcase(word, pattern.lower()) for word in _words(layer))


def _words(layer: Layer) -> tuple[str, str, str]:
    return layer.model.lower(), layer.model.lower().partition("/")[2], layer.kind
