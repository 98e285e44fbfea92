"""A case as one call of PyTorch, and what convfuzz does around it: padding, flipping, alpha, beta, ReLU."""

import ctypes
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch

from convfuzz.case.case import Case
from convfuzz.case.epilogue import Add, Relu, Scale
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType, Mode, Op, Role
from convfuzz.case.placement import Placement

Tensor = Any
Tensors = Mapping[Role, Tensor]

TYPES = {
    dtype: getattr(torch, FORMATS[dtype].numpy) for dtype in (DType.F16, DType.BF16, DType.F32, DType.F64)
}


def borrowed(address: int, placement: Placement, device: str) -> Tensor:
    """A view of memory that the runner owns. It goes by way of bytes, since no protocol knows bf16."""
    if device == "cpu":
        raw = torch.frombuffer(
            (ctypes.c_char * placement.span_bytes).from_address(address), dtype=torch.uint8
        )
    else:
        interface = {
            "shape": (placement.span_bytes,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }
        raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)
    return raw.view(TYPES[placement.dtype]).as_strided(placement.shape, placement.strides)


def stand_ins(case: Case, device: str) -> Tensors:
    """Unfilled tensors with the case's strides and alignment, which decide what PyTorch picks."""
    tensors = {}
    for role, placement in case.placements.items():
        itemsize = placement.dtype.itemsize
        offset, span = placement.offset_bytes // itemsize, placement.span_bytes // itemsize
        flat = torch.empty(offset + span, dtype=TYPES[placement.dtype], device=device)
        tensors[role] = flat.as_strided(placement.shape, placement.strides, offset)
    return tensors


class Call:
    """One case as a call. With `transposed` it is a transposed convolution's, in which x and y change places.

    A dgrad is then the forward pass, and a fwd the gradient of its input.
    """

    def __init__(self, case: Case, transposed: bool) -> None:
        self.case, self.transposed = case, transposed
        # PyTorch pads both ends alike. The rest becomes zeros in a copy of x.
        self._padding = list(map(min, case.pad_before, case.pad_after))
        self._rest = [
            (before - both, after - both)
            for before, after, both in zip(case.pad_before, case.pad_after, self._padding, strict=True)
        ]
        self._uneven = case.pad_before != case.pad_after
        self._spatial = list(range(2, len(case.x)))
        self.is_forward = case.op is (Op.DGRAD if transposed else Op.FWD)
        # PyTorch's own bias would be scaled along with the sums.
        self._own_bias = Role.BIAS in case.inputs and case.epilogue.gains == (1,) and self.is_forward

    def backend(self, tensors: Tensors) -> str:
        """The backend that PyTorch picks under its present settings, by the name that it has there."""
        first = tensors[Role.Y] if self.transposed else self.padded(tensors[Role.X])
        name = str(torch._C._select_conv_backend(first, tensors[Role.W], None, *self.geometry()).name)
        # Python's copy of the enum lacks this member, and calls it "???".
        return name if name.isalnum() else "MkldnnTranspose" if self.transposed else "Unnamed"

    def convolution(self, tensors: Tensors) -> Tensor:
        """A new tensor with the sums, and with the bias if PyTorch can add it."""
        case, aten = self.case, torch.ops.aten
        x, w, y = self.padded(tensors[Role.X]), tensors[Role.W], tensors[Role.Y]
        source, output = (y, x) if self.transposed else (x, y)
        flips = case.mode is Mode.CONV
        if case.op is Op.WGRAD:
            sums = aten.convolution_backward(output, source, w, None, *self.geometry(), [False, True, False])[
                1
            ]
            return sums.flip(self._spatial) if flips else sums
        w = w.flip(self._spatial) if flips else w
        if self.is_forward:
            bias = tensors[Role.BIAS].flatten() if self._own_bias else None
            sums = aten.convolution(source, w, bias, *self.geometry())
        else:
            sums = aten.convolution_backward(output, source, w, None, *self.geometry(), [True, False, False])[
                0
            ]
        return self.cropped(sums)

    def cropped(self, sums: Tensor) -> Tensor:
        """A dgrad's result without the padding that `padded` adds to x."""
        if self.case.op is Op.FWD or not self._uneven:
            return sums
        ends = zip(self._rest, sums.shape[2:], strict=True)
        return sums[(..., *(slice(before, size - after) for (before, after), size in ends))]

    def store(self, sums: Tensor, tensors: Tensors) -> None:
        case, result = self.case, tensors[self.case.result]
        total, wide = sums, TYPES[case.compute]
        for step in case.epilogue.steps:
            match step:
                case Scale(factor):
                    total = total.to(wide) * factor
                case Add(role, weight) if not (role is Role.BIAS and self._own_bias):
                    total = total.to(wide) + tensors[role].to(wide) * weight
                case Relu():
                    total = total.relu()
        result.copy_(total)
        # The next plan may get this memory for its result, where right values would hide unwritten ones.
        sums.fill_(torch.nan)

    def padded(self, x: Tensor, zero: int = 0) -> Tensor:
        if not self._uneven:
            return x
        return torch.nn.functional.pad(
            x, [count for ends in reversed(self._rest) for count in ends], value=zero
        )

    def geometry(self) -> tuple[Any, ...]:
        """Stride, padding, dilation, whether it is transposed, output padding and groups."""
        case = self.case
        axes = zip(
            case.x[2:], case.pad_before, case.pad_after, case.w[2:], case.dilation, case.stride, strict=True
        )
        unread = [
            (size + before + after - (taps - 1) * dilation - 1) % stride if self.transposed else 0
            for size, before, after, taps, dilation, stride in axes
        ]
        return list(case.stride), self._padding, list(case.dilation), self.transposed, unread, case.groups
