"""The bias's gradient, which a backward call computes beside the others. No case has it as its result."""

import torch

from convfuzz.case.kinds import Role
from convfuzz.targets.pytorch.call import Call, stand_ins

# The output's gradient holds 1 and 2, and as many zeros as keep each sum at half of what is exact.
_MEAN_TERM = 1.5


def wrong_bias_gradient(call: Call, device: str) -> str:
    """How the gradient differs from the exact one, under the present settings; empty if it doesn't."""
    case = call.case
    tensors = stand_ins(case, device)
    for tensor in tensors.values():
        tensor.fill_(1)
    output = tensors[Role.X if call.transposed else Role.Y]
    exact_up_to, terms = 2**case.dtype.precision.bits, output.numel() // output.shape[1]
    generator = torch.Generator(device).manual_seed(case.seed)
    density = min(1.0, exact_up_to / 2 / _MEAN_TERM / terms)
    output.random_(1, 3, generator=generator)
    output.mul_(torch.empty_like(output).bernoulli_(density, generator=generator))
    expected = output.sum([0, *range(2, output.dim())], dtype=torch.float64)
    got = call.gradients(tensors)[2]
    if got is None or got.shape != expected.shape:
        return f"it isn't one value for each of the {len(expected):,} channels"
    wrong = ((got.double() != expected) & (expected <= exact_up_to)).nonzero().flatten().tolist()
    if not wrong:
        return ""
    first = wrong[0]
    return (
        f"{len(wrong):,} of {len(expected):,} elements are off; "
        f"[{first}] is {got[first].item():.9g}, not {expected[first].item():.9g}"
    )
