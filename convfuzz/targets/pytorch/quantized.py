"""PyTorch's quantized engines, each as a plan of an integer case."""

import ctypes
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Mode, Op, Role
from convfuzz.records.plan import Plan, Traits
from convfuzz.targets.base import GARBAGE, Buffers, Refused, Runnable, Unsupported
from convfuzz.targets.pairs import may_saturate
from convfuzz.targets.pytorch.call import Call, Tensor
from convfuzz.targets.pytorch.plan import translating_errors
from convfuzz.targets.pytorch.settings import Settings
from convfuzz.targets.pytorch.unsigned import SHIFT

ENGINES = ("x86", "onednn", "fbgemm", "qnnpack")
FEATURES = frozenset({"i8", "u8", "dgrad-int8", "scales", "zero-points", "weight-zero"})
_STATED_LIMIT = re.compile(r"only supports|currently only|doesn't support|not supported", re.IGNORECASE)
# QNNPACK's table has a pointer for each tap of each output. From this size on, there may be no room for it.
_LARGE_TABLE_BYTES = 2**30


def built_engines() -> list[str]:
    """Those that this PyTorch has, its default first. They are deprecated, so there may be none."""
    if not (hasattr(torch, "_make_per_tensor_quantized_tensor") and hasattr(torch.ops.quantized, "conv2d")):
        return []
    switch = torch.backends.quantized
    built = [engine for engine in ENGINES if engine in switch.supported_engines]
    return sorted(built, key=lambda engine: engine != switch.engine)


def engine_plans(case: Case, built: list[str]) -> list[Runnable]:
    if case.plan in ENGINES and case.plan not in built:
        raise Unsupported(f"PyTorch {torch.__version__} is built without the quantized engine {case.plan}")
    if case.alpha <= 0 or case.beta:
        raise Unsupported("PyTorch's quantized convolutions take no beta, and only a positive alpha")
    if case.op is Op.DGRAD and _has_channel_values(case):
        raise Unsupported("PyTorch quantizes the weights of a transposed convolution only as a whole")
    return [QuantizedEngine(case, engine, rank) for rank, engine in enumerate(built)]


class QuantizedEngine(Runnable):
    def __init__(self, case: Case, engine: str, rank: int) -> None:
        self._call, self.rank = Call(case, transposed=case.op is Op.DGRAD), rank
        self.plan = Plan(engine, Traits(rounds_bias=engine == "qnnpack"))
        self._shift = SHIFT if case.dtype is DType.I8 else 0

    def prepare(self) -> None:
        if self.plan != "qnnpack" and may_saturate(self._call.case):
            raise Unsupported("a pair of such products may saturate, as documented under reduce_range")

    def launch(self, buffers: Buffers) -> None:
        call, case = self._call, self._call.case
        torch.backends.quantized.engine = str(self.plan)
        Settings().apply("cpu", case.threads)
        name = f"conv{'_transpose' * call.transposed}{case.rank}d"
        fuses_relu = case.epilogue.rectifies and not call.transposed
        stride, padding, dilation, _, output_padding, groups = call.geometry()
        paddings = (padding, output_padding) if call.transposed else (padding,)
        bias = torch.tensor(buffers.array(Role.BIAS).ravel()) if Role.BIAS in case.inputs else None
        with self._translating_errors():
            pack = getattr(torch.ops.quantized, f"{name}_prepack")
            packed = pack(self._weights(buffers), bias, stride, *paddings, dilation, groups)
            convolve = getattr(torch.ops.quantized, name + "_relu" * fuses_relu)
            output = convolve(self._input(buffers), packed, *self._scale_and_zero(case.result))
            values = (output.relu() if case.epilogue.rectifies and not fuses_relu else output).int_repr()
        # The next plan may get this memory for its result, where right values would hide unwritten ones.
        ctypes.memset(output.data_ptr(), GARBAGE, output.numel())
        values, result = call.cropped(values), buffers.array(case.result)
        if values.shape != result.shape:
            raise Refused(f"its result has the shape {tuple(values.shape)}")
        result[...] = values.numpy().astype(np.int16) - self._shift

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """An engine offers nothing beforehand, so a limit that its error states is no fault."""
        try:
            with translating_errors(), warnings.catch_warnings(action="ignore", category=UserWarning):
                yield
        except Refused as refusal:
            if _STATED_LIMIT.search(str(refusal)):
                raise Unsupported(str(refusal)) from None
            # PyTorch turns each status of QNNPACK into the same assertion, also that for lack of memory.
            if self.plan == "qnnpack" and (size := _table_bytes(self._call)) >= _LARGE_TABLE_BYTES:
                raise MemoryError(f"QNNPACK failed where it needs a table of {size:,} bytes") from None
            raise

    def _scale_and_zero(self, role: Role) -> tuple[float, int]:
        case = self._call.case
        return case.scales(role)[0], case.zero_points(role)[0] + self._shift

    def _input(self, buffers: Buffers) -> Tensor:
        role = self._call.case.factors[0]
        scale, zero = self._scale_and_zero(role)
        # Both conversions keep the order of the axes in memory.
        values = torch.from_numpy((buffers.array(role).astype(np.int16) + self._shift).astype(np.uint8))
        values = values if self._call.transposed else self._call.padded(values, zero)
        return torch._make_per_tensor_quantized_tensor(values, scale, zero)

    def _weights(self, buffers: Buffers) -> Tensor:
        case = self._call.case
        values = torch.from_numpy(buffers.array(Role.W))
        if case.mode is Mode.CONV:
            values = values.flip(list(range(2, values.dim())))
        if not _has_channel_values(case):
            return torch._make_per_tensor_quantized_tensor(values, case.alpha * case.wscale[0], case.wzero[0])
        scales, zeros = (torch.from_numpy(np.resize(each, case.w[0])) for each in (case.wscale, case.wzero))
        return torch._make_per_channel_quantized_tensor(values, case.alpha * scales, zeros, 0)


def _has_channel_values(case: Case) -> bool:
    return max(len(case.wscale), len(case.wzero)) > 1


def _table_bytes(call: Call) -> int:
    """A transposed convolution also computes the uneven part of the padding, which is then cut off."""
    case = call.case
    axes = zip(case.x[2:], case.pad_before, case.pad_after, strict=True)
    outputs = [size + abs(before - after) for size, before, after in axes] if call.transposed else case.y[2:]
    return 8 * case.x[0] * case.groups * math.prod(outputs) * math.prod(case.w[2:])
