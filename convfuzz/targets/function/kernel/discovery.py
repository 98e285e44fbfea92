"""Finds a kernel's device and form by calling it on plain cases, where nothing else says what they are."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch

from convfuzz.case import data
from convfuzz.case.case import Case
from convfuzz.case.confining import confined, plain_cases
from convfuzz.case.limits import Limit, Limits, limits_in
from convfuzz.oracle.compare import Expectation
from convfuzz.targets.function.kernel.allocations import Allocations
from convfuzz.targets.function.kernel.call import Call, Form
from convfuzz.targets.function.kernel.signature import Signature
from convfuzz.targets.pytorch.call import stand_ins
from convfuzz.targets.pytorch.plan import require_sound_context

# On small whole numbers, any arithmetic comes this near.
_NEAR = 0.25
# Under a wrong reading, about one element in eight is right by chance.
_MOSTLY = 0.5


class Reading(NamedTuple):
    """One thing that a kernel may be."""

    form: Form
    limits: Limits
    """Of the cases that its signature can state."""


def readings(signature: Signature) -> list[Reading]:
    """All that the signature leaves open, the likeliest first."""
    has, named = signature.arguments, signature.named
    is_plain = {"padding", "groups"} <= named and not signature.is_layer
    turns = (
        [True] if signature.is_transposed else [False] if is_plain or signature.is_layer else [False, True]
    )
    paddings = [""] if "padding" in named and not signature.is_layer else ["", "half", "causal"]
    groupings = [("", False)] * ("groups" in has)
    if "groups" not in named:
        depthwise = "channels=1 filters=1"
        groupings += [("groups=1", False), (depthwise, False), (depthwise, True)]
    return [
        Reading(form, limits_in([*_words(signature, form), *grouping.split()]))
        for transposed, padding, (grouping, flat) in product(turns, paddings, groupings)
        if (form := Form(transposed, padding, flat)) and not (transposed and (padding or flat))
    ]


def _words(signature: Signature, form: Form) -> Iterator[str]:
    # A flat weight is none of PyTorch's, so whatever such a kernel takes as **kwargs is something else.
    has = signature.named if form.flat else signature.arguments
    yield "op=dgrad,fwd,wgrad" if form.transposed else "op=fwd,dgrad,wgrad"
    if signature.ranks:
        yield f"rank={','.join(map(str, signature.ranks))}"
    yield "fuse=none,bias" if "bias" in signature.arguments else "fuse=none"
    if form.padding:
        # Kernels differ in how they pad under a stride, and on which side of an even filter.
        yield from (f"pad={form.padding}", "stride=1", *["filter=1,3,.."] * (form.padding == "half"))
    elif "padding" in has:
        yield "pad=symmetric" if form.transposed else "pad=symmetric,same"
    else:
        yield "pad=valid"
    yield from (f"{name}=1" for name in ("stride", "dilation") if name not in has)
    yield from ["output_padding=0"] * (form.transposed and "output_padding" not in has)


def likeliest(signature: Signature, among: Sequence[Reading], stated: Limits, device: str) -> Reading | None:
    """The reading with the most right elements; None if the kernel never returns a result.

    A faulty kernel is still nearer to what it is meant to be than to anything else.
    """
    best, likeliest, taken = -1.0, None, None
    limits = [{**each.limits, **stated, "op": Limit.of("op", each.limits["op"].words[:1])} for each in among]
    score_of = cache(lambda form, case: _score(signature, form, case, device))
    for plain in plain_cases(stated):
        for reading, own in (
            zip(among, limits, strict=True) if taken in (None, (plain.dtype, plain.layout)) else ()
        ):
            if (case := confined(plain, own)) and (score := score_of(reading.form, case)) > best:
                best, likeliest, taken = score, reading, (plain.dtype, plain.layout)
            if best == 1:
                break
        if best >= _MOSTLY:
            break
    return likeliest


def stand_ins_of(case: Case, device: str) -> dict[str, Any]:
    """Unfilled tensors for a call, by their names."""
    tensors = stand_ins(case, device)
    return {role: tensors[role] for role in (*case.inputs, case.result)}


def _score(signature: Signature, form: Form, case: Case, device: str) -> float:
    """The share of right elements; below 0 if the kernel gives no result of the right shape."""
    tensors, call = stand_ins_of(case, device), Call(signature, form, case)
    # Most calls are refused, and zeros are quicker to make than data.
    for is_real in (False, True):
        for role in case.inputs:
            tensors[role].copy_(
                torch.from_numpy(data.tensor(case, role).astype(float)) if is_real else torch.zeros(())
            )
        try:
            call.run(tensors, Allocations({}))
        except Exception:
            return -1.0
        finally:
            require_sound_context(device)
    errors = tensors[case.result].cpu().double().numpy() - Expectation(case).expected
    return float((abs(errors) < _NEAR).mean())
