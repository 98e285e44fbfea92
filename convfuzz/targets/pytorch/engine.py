"""Whether cuDNN runs a transform under PyTorch, which chooses an engine for each shape and doesn't say which.

The test runs the case's shapes on data of its own: sparse, and positive. A direct sum of such terms is
exactly 0 or at least one whole term, even if it takes the wrong ones. A transform leaves noise in between.
"""

import math

import torch

from convfuzz.records.plan import Algorithm
from convfuzz.targets.pytorch.call import Call, stand_ins
from convfuzz.targets.transforms import likely_transform, possible_algorithm

# Large enough that the noise of f32 arithmetic doesn't round to 0 in f16, small enough not to overflow there.
_LEAST, _MOST = 8.0, 16.0
_LARGEST_NOISE = _LEAST**2 / 4
# About a third of the elements have no term. Among this many, a transform leaks into some.
_ENOUGH_ELEMENTS = 512
_MOST_ROUNDS = 8


def observed(call: Call, device: str) -> Algorithm:
    """The kind of engine that runs under the present settings; the worst possible for a small result."""
    case = call.case
    rounds = -(-_ENOUGH_ELEMENTS // case.placements[case.result].size)
    if rounds > _MOST_ROUNDS:
        return possible_algorithm(case)
    tensors = stand_ins(case, device)
    for tensor in tensors.values():
        tensor.zero_()
    generator = torch.Generator(device).manual_seed(0)
    density = min(0.5, math.sqrt(1 / case.terms))
    for _ in range(rounds):
        for role in case.factors:
            kept = torch.empty_like(tensors[role]).bernoulli_(density, generator=generator)
            tensors[role].uniform_(_LEAST, _MOST, generator=generator).mul_(kept)
        sums = call.convolution(tensors).abs_()
        if ((sums > 0) & (sums < _LARGEST_NOISE)).any():
            return likely_transform(case)
    return Algorithm.DIRECT
