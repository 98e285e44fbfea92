"""The epilogue: the steps that lead from an element's sum of products to the result."""

from dataclasses import dataclass

from convfuzz.case.kinds import Role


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


Step = Scale | Add | Relu


class Epilogue:
    """The steps in their order, for a target to run, and what they come to, for the oracle:

    gain·sum + Σ weight·addend, and then ReLU if it `rectifies`
    """

    def __init__(self, *steps: Step) -> None:
        self.steps = steps
        self.gain = 1.0
        self.addends: dict[Role, float] = {}
        """Each tensor that is added, with its weight."""
        self.rectifies = False
        for step in steps:
            match step:
                case Scale(factor):
                    self.gain *= factor
                case Add(tensor, weight):
                    self.addends[tensor] = weight
                case Relu():
                    self.rectifies = True

    @property
    def multipliers(self) -> tuple[float, ...]:
        return (self.gain, *self.addends.values())
