"""A case as one call of PyTorch, and what convfuzz does around it: padding, flipping, alpha, beta, ReLU."""

import ctypes
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from convfuzz.case.case import Case
from convfuzz.case.epilogue import Add, Relu, Scale
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType, Mode, Op, Role
from convfuzz.case.placement import Placement
from convfuzz.targets.pytorch import operators
from convfuzz.targets.pytorch.invocation import PLAIN, Invocation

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
        offset = placement.offset_bytes // placement.dtype.itemsize
        flat = torch.empty(offset + placement.span, dtype=TYPES[placement.dtype], device=device)
        tensors[role] = flat.as_strided(placement.shape, placement.strides, offset)
    return tensors


def restrided(tensor: Tensor, strides: Sequence[int], offset: int) -> Tensor:
    """A copy with these strides, that many elements into memory of its own. Its gaps hold NaN."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    return (
        tensor.new_full((offset + span,), torch.nan).as_strided(tensor.shape, strides, offset).copy_(tensor)
    )


class Call:
    """One case as a call. With `transposed` it is a transposed convolution's, in which x and y change places.

    A dgrad is then the forward pass, and a fwd the gradient of its input.
    """

    def __init__(self, case: Case, transposed: bool, invocation: Invocation = PLAIN) -> None:
        self.case, self.transposed, self.invocation = case, transposed, invocation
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
        if self.invocation.operator:
            return operators.BACKENDS[self.invocation.operator]
        first = tensors[Role.Y] if self.transposed else self.padded(tensors[Role.X])
        name = str(
            torch._C._select_conv_backend(first, self._laid(tensors[Role.W]), None, *self.geometry()).name
        )
        # Python's copy of the enum lacks this member, and calls it "???".
        return name if name.isalnum() else "MkldnnTranspose" if self.transposed else "Unnamed"

    def convolution(self, tensors: Tensors) -> Tensor:
        """A new tensor with the sums, and with the bias if PyTorch can add it."""
        if self.case.op is Op.WGRAD:
            return self._flipped(self.gradients(tensors)[1])
        if not self.is_forward:
            return self.cropped(self.gradients(tensors)[0])
        source, w, _ = self._operands(tensors)
        bias = tensors[Role.BIAS].flatten() if self._own_bias else None
        if self.invocation.operator:
            return self.cropped(self._by_name(source, w, bias=bias))
        return self.cropped(torch.ops.aten.convolution(source, w, bias, *self.geometry()))

    def gradients(self, tensors: Tensors) -> Sequence[Tensor]:
        """The backward call's gradients of its input, its weight and its bias, where it is asked."""
        source, w, output = self._operands(tensors)
        mask = self.invocation.mask(self.case)
        results: Sequence[Tensor]
        if self.invocation.operator:
            results = self._by_name(source, w, grad_output=output, output_mask=mask)
        else:
            bias_sizes = [output.shape[1]] if mask[2] else None
            results = torch.ops.aten.convolution_backward(
                output, source, w, bias_sizes, *self.geometry(), mask
            )
        return results

    def _operands(self, tensors: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """The input, the weight and the output, as PyTorch sees them."""
        x, w, y = self.padded(tensors[Role.X]), tensors[Role.W], tensors[Role.Y]
        w = self._laid(w if self.case.op is Op.WGRAD else self._flipped(w))
        return (y, w, x) if self.transposed else (x, w, y)

    def _flipped(self, w: Tensor) -> Tensor:
        return w.flip(self._spatial) if self.case.mode is Mode.CONV else w

    def _laid(self, w: Tensor) -> Tensor:
        strides = self.invocation.weight_strides
        return restrided(w, strides, self.case.offset[1]) if strides else w

    def _by_name(self, source: Tensor, w: Tensor, **given: Any) -> Any:
        """Calls the backend's own operator. Each takes some of the same arguments, in an order of its own."""
        name, cudnn = self.invocation.operator, torch.backends.cudnn
        operator = getattr(getattr(torch.ops.aten, name), operators.overload(name))
        stride, padding, dilation, _, output_padding, groups = self.geometry()
        given |= {"self": source, "input": source, "weight": w, "kernel_size": w.shape[2:], "groups": groups}
        given |= {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "output_padding": output_padding,
        }
        given |= {name: getattr(cudnn, name) for name in ("benchmark", "deterministic", "allow_tf32")}
        return operator(*(given[argument.name] for argument in operator._schema.arguments))

    def is_possible(self) -> bool:
        """Whether the invocation can stand for the case. An operator may lack an argument that it needs."""
        case, name = self.case, self.invocation.operator
        if not self.invocation.fits(case, self.transposed):
            return False
        if not name:
            return True
        schema = getattr(getattr(torch.ops.aten, name), operators.overload(name))._schema
        has = {argument.name: argument for argument in schema.arguments}
        needs = {"dilation": max(case.dilation) > 1, "bias": self._own_bias}
        is_grouped_right = case.w[1] == 1 if "depthwise" in name else case.groups == 1 or "groups" in has
        has_rank = case.rank == has["padding"].N if has["padding"].N else case.rank > 1
        return is_grouped_right and has_rank and all(each in has for each in needs if needs[each])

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
