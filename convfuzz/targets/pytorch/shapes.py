"""PyTorch's answers about sizes. It checks shapes only as it runs, so each question is a real call."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from convfuzz.targets.base import Refused, Unsupported
from convfuzz.targets.pytorch.call import Tensor
from convfuzz.targets.pytorch.plan import require_sound_context, translating_errors
from convfuzz.targets.pytorch.settings import Settings
from convfuzz.targets.shapes import REFUSED, Answers, Axis, Question, answer_all


def answer_shapes(device: str, questions: Sequence[Question]) -> Answers:
    asker = _asker(device)
    Settings(library=False, nnpack=False).apply(device, 1)
    native = answer_all(questions, asker.takes_gradient, asker.forward)
    Settings().apply(device, 1)
    default = answer_all(questions, asker.takes_gradient, asker.forward)
    # PyTorch works out a transposed size by itself, and cuDNN would compile a kernel for many of them.
    Settings(library=device == "cpu").apply(device, 1)
    transposed = answer_all(questions, asker.takes_transposed, inferred_input=asker.inferred_input)
    # One wait serves the batch: after a death, the survey halves it to find the question.
    require_sound_context(device)
    return {"default": default, "native": native, "transposed": transposed}


class _Asker:
    def __init__(self, device: str) -> None:
        self._zeros = cache(lambda shape: torch.zeros(shape, device=device))
        # Each new shape costs mkldnn a millisecond to compile.
        self._transposed = cache(self._new_transposed)

    def forward(self, axis: Axis) -> int:
        x, w, _ = map(self._zeros, Question(axis, 1).shapes)
        return self._length(lambda: torch.ops.aten.convolution(x, w, None, *_geometry(axis)))

    def takes_gradient(self, question: Question) -> bool:
        x, w, y = map(self._zeros, question.shapes)
        backward, geometry = torch.ops.aten.convolution_backward, _geometry(question.axis)
        return self._length(lambda: backward(y, x, w, None, *geometry, [True, False, False])[0]) != REFUSED

    def inferred_input(self, question: Question) -> int:
        return self._transposed(Question(question.axis._replace(input=1), question.output), 0)

    def _new_transposed(self, question: Question, output_padding: int) -> int:
        _, w, y = map(self._zeros, question.shapes)
        geometry = _geometry(question.axis, True, output_padding)
        return self._length(lambda: torch.ops.aten.convolution(y, w, None, *geometry))

    def takes_transposed(self, question: Question) -> bool:
        """With the output padding that would give the question's input."""
        axis = question.axis
        missing = axis.input + 2 * axis.pad - (question.output - 1) * axis.stride - axis.reach
        if missing == 0:
            return self.inferred_input(question) == axis.input
        return self._new_transposed(question, missing) == axis.input

    def _length(self, call: Callable[[], Tensor]) -> int:
        with contextlib.suppress(Refused, Unsupported), translating_errors():
            return int(call().shape[-1])
        return REFUSED


_asker = cache(_Asker)


def _geometry(axis: Axis, transposed: bool = False, output_padding: int = 0) -> tuple[Any, ...]:
    return [1, axis.stride], [0, axis.pad], [1, axis.dilation], transposed, [0, output_padding], 1
