"""The epilogue: the steps that lead from an element's sum of products to the result."""

from dataclasses import dataclass

import numpy as np

from convfuzz.case.formats import Array
from convfuzz.case.kinds import Role

PerChannel = tuple[float, ...]
"""A value for each channel of the result in turn. After the last one, the first comes again."""


@dataclass(frozen=True)
class Dequantize:
    scales: PerChannel
    """The product of the two factors' scales."""


@dataclass(frozen=True)
class Scale:
    factor: float


@dataclass(frozen=True)
class Add:
    tensor: Role
    """The bias, or the result itself for its old contents."""
    weight: float = 1.0


@dataclass(frozen=True)
class Relu:
    pass


@dataclass(frozen=True)
class Requantize:
    """Divides by the result's scale, and adds its zero point."""

    scale: float
    zero: int


Step = Dequantize | Scale | Add | Relu | Requantize


class Epilogue:
    """The steps in their order, for a target to run, and what they come to, for the oracle:

    gain·sum + Σ weight·addend, then ReLU if it `rectifies`, and then plus `shift`
    """

    def __init__(self, *steps: Step) -> None:
        self.steps = steps
        self.gains: PerChannel = (1.0,)
        self.addends: dict[Role, PerChannel] = {}
        """Each tensor that is added, with its weights."""
        self.rectifies = False
        self.shift = 0
        for step in steps:
            match step:
                case Dequantize(scales):
                    self._multiply(scales)
                case Scale(factor):
                    self._multiply((factor,))
                case Add(tensor, weight):
                    self.addends[tensor] = (weight,)
                case Relu():
                    self.rectifies = True
                case Requantize(scale, zero):
                    # A scale is positive, so it can change places with ReLU.
                    self._multiply((1 / scale,))
                    self.shift = zero
        self.gain = max(map(abs, self.gains))
        """The size of the largest gain."""

    @property
    def multipliers(self) -> tuple[float, ...]:
        """All gains and weights."""
        return (*self.gains, *(weight for weights in self.addends.values() for weight in weights))

    def _multiply(self, factors: PerChannel) -> None:
        """Only one step has a value for each channel, so one of the two lists always has a single value."""

        def times(values: PerChannel) -> PerChannel:
            return tuple(value * factor for value in values for factor in factors)

        self.gains = times(self.gains)
        self.addends = {role: times(weights) for role, weights in self.addends.items()}


def along_channels(values: PerChannel, shape: tuple[int, ...]) -> Array | float:
    """The values in a form that broadcasts against a result of this shape."""
    if len(values) == 1:
        return values[0]
    return np.resize(values, shape[1]).reshape(-1, *[1] * (len(shape) - 2))
