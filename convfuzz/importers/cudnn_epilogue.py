"""The pointwise operations after a convolution in a cuDNN graph, as the keys of a case."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import Op, Role
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import Note, number_format

OTHER_FUSION = "A case can't have this graph: it fuses only a bias and a ReLU after a fwd or a dgrad."
_AFTER_SCALES = re.compile("add( add)?( relu_fwd)?")
# A ReLU without a ceiling may state the largest number of its type.
_LARGEST_F32 = 3.4e38


class Step(NamedTuple):
    """One operation on the result of the one before it."""

    mode: str
    """cuDNN's name in lower case, such as relu_fwd."""
    operand: Shape = ()
    """The shape of its second input."""
    dtype: str = ""
    """The type of that input, if the graph tells it."""
    value: float | None = None
    """Of a second input that is one number, if the graph tells it."""
    weights: tuple[float, float] = (1.0, 1.0)
    """The factors on its two inputs."""
    clips: tuple[float, float, float] = (0.0, 0.0, _LARGEST_F32)
    """A ReLU's floor, its slope below that, and its ceiling."""

    @property
    def is_scale(self) -> bool:
        """Whether it multiplies by one number, or only converts."""
        return self.mode == "identity" or (self.mode == "mul" and set(self.operand) == {1})


def is_epilogue(op: Op, steps: Sequence[Step]) -> bool:
    """Whether the operations are of the kinds and in the order that a case has."""
    rest = " ".join(step.mode for step in itertools.dropwhile(lambda step: step.is_scale, steps))
    return not rest or (op is not Op.WGRAD and bool(_AFTER_SCALES.fullmatch(rest)))


def with_epilogue(case: Case, steps: Sequence[Step], note: Note, nearest: Nearest) -> Case:
    """Steps that pass `is_epilogue`: scales, adding a tensor like the result, a bias and a ReLU."""
    alpha, beta = case.alpha, case.beta
    for scale in (step for step in steps if step.mode == "mul"):
        if scale.value is None:
            note("The scales after the convolution are left out: the case has alpha=1.")
        else:
            alpha *= scale.value
    adds = [step for step in steps if step.mode == "add"]
    if not adds:
        return case.replace(alpha=alpha)
    bias_shape, fuse = case.placements[Role.BIAS].shape, "bias"
    if steps[-1].mode == "relu_fwd":
        (floor, slope, ceiling), fuse = steps[-1].clips, "bias-relu"
        if floor or slope or ceiling < _LARGEST_F32:
            nearest.lacks("A case can't have a clipped or leaky ReLU.")
    if all(step.weights == (1, 1) for step in adds):  # Then their order is free.
        adds.sort(key=lambda step: step.operand == bias_shape)
    *addends, bias = adds
    fits = not case.beta and bias.operand == bias_shape and bias.weights == (1, 1)
    for addend in addends:
        fits = fits and addend.operand == case.placements[case.result].shape
        alpha, beta = alpha * addend.weights[0], addend.weights[1]
    if not fits:
        nearest.lacks(OTHER_FUSION)
    case = case.replace(alpha=alpha, beta=beta, fuse=fuse)
    for step, role in zip(reversed(adds), (Role.BIAS, case.result), strict=False):
        if step.dtype and number_format(step.dtype) is not (own := case.placements[role].dtype):
            note(f"A tensor that the graph adds is in {step.dtype}, and the case has it in {own}.")
    return case
