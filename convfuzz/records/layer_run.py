"""A published layer that was run, and that meets a fault."""

from collections.abc import Iterable
from dataclasses import dataclass

from convfuzz.records.environment import Environment
from convfuzz.records.run import Run


@dataclass(frozen=True)
class LayerRun:
    model: str
    """Its library and its name there, as in torchvision/resnet50."""
    layer: str
    run: Run
    """On the library's first choice."""
    environment: Environment


def distinct(runs: Iterable[LayerRun]) -> tuple[LayerRun, ...]:
    """The first of each layer in each environment."""
    found: dict[tuple[str, ...], LayerRun] = {}
    for each in runs:
        found.setdefault((each.model, each.layer, each.environment.id), each)
    return tuple(found.values())
