"""Random choices whose lowest number is the plainest one, so that Hypothesis can shrink them."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic, TypeVar

T = TypeVar("T")

# Shares and weights are kept to one part in this many.
RESOLUTION = 4096


@dataclass(frozen=True)
class Weights(Generic[T]):
    """Choices with how often each is taken, the plainest first."""

    choices: tuple[T, ...]
    ends: tuple[float, ...]
    """The running total of the weights."""

    @staticmethod
    def of(weights: Mapping[T, float]) -> "Weights[T]":
        kept = {choice: weight for choice, weight in weights.items() if weight > 0}
        return Weights(tuple(kept), tuple(accumulate(kept.values())))

    def without(self, *unwanted: object) -> "Weights[T]":
        steps = zip(self.choices, (0, *self.ends), self.ends, strict=False)
        return Weights.of({choice: end - start for choice, start, end in steps if choice not in unwanted})

    def among(self, wanted: Sequence[T]) -> "Weights[T]":
        """Only these choices. If it has none of them, each gets the same weight."""
        kept = self.without(*(choice for choice in self.choices if choice not in wanted))
        return kept if kept.choices else Weights.of(dict.fromkeys(wanted, 1.0))


class Chooser:
    """Choices made from `below(n)`, which gives a whole number from 0 to n − 1."""

    def __init__(self, below: Callable[[int], int], resolution: int = RESOLUTION) -> None:
        self.below, self._resolution = below, resolution

    def between(self, least: int, most: int) -> int:
        return least + self.below(most - least + 1)

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.below(len(choices))]

    def chance(self, share: float) -> bool:
        return share > 0 and self.below(self._resolution) >= self._resolution * (1 - share)

    def weighted(self, weights: Weights[T]) -> T:
        point = self.below(self._resolution) * weights.ends[-1] / self._resolution
        return weights.choices[bisect_right(weights.ends, point)]
