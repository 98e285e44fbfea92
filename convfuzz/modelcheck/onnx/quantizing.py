"""The types, scales and zero points of a quantized node: its own, or those of the nodes around it."""

from typing import Any, NamedTuple

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.formats import Array
from convfuzz.case.kinds import DType, Fuse, Op, Role
from convfuzz.case.quantization import LEAST_SCALE, MOST_SCALE
from convfuzz.errors import InvalidCase
from convfuzz.modelcheck.onnx.values import Values
from convfuzz.targets.graphs.form import QDQ, Form

_BYTES = (DType.U8, DType.I8)
# Stands for a zero point that the model works out as it runs: near the middle of the range, and odd.
_ANY_ZERO = {DType.U8: 113, DType.I8: -15}
# These only move elements, so a runtime can run them on bytes, and dequantize afterwards.
_MOVES = ("Identity", "MaxPool", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_MOST_MOVES = 8


class _Tensor(NamedTuple):
    dtype: str
    scales: Array
    zeros: Array


def of_qlinear_conv(case: Case, node: Any, values: Values) -> Case:
    """`case` has the node's shapes, here and below."""
    if len(node.input) < 8 or not node.output:
        raise InvalidCase("The node lacks some of its scales and zero points.")
    x, w = _tensor(values, *node.input[:3]), _tensor(values, *node.input[3:6])
    y = _tensor(values, node.input[7], *node.input[6:8])
    return _quantized(case, x, w, y, btype="i32")


def of_conv_integer(case: Case, form: Form, node: Any, values: Values) -> tuple[Case, Form]:
    source, weights, source_zero, weights_zero = [*node.input, "", ""][:4]
    is_dynamic = bool(source_zero) and not values.is_constant(source_zero)
    x = _tensor(values, source, "", "" if is_dynamic else source_zero)
    if is_dynamic:
        x, form = x._replace(zeros=np.array([_ANY_ZERO[DType(x.dtype)]])), form.having(zero="input")
    return _quantized(case, x, _tensor(values, weights, "", weights_zero), None, out="i32"), form


def of_neighbours(case: Case, form: Form, node: Any, values: Values) -> tuple[Case, Form]:
    """A Conv or ConvTranspose with the nodes that quantize around it; as they are if it runs in floats."""
    source, weights, bias = (_dequantizer(name, values) for name in [*node.input, ""][:3])
    relu = values.follower(node, "Relu")
    result = values.follower(relu or values.follower(node, "Clip") or node, "QuantizeLinear")
    if source and result and not weights:
        raise InvalidCase(
            "It lies between quantized tensors, so a runtime may quantize its float weights itself."
        )
    if not (source and weights):
        return case, form
    if case.dtype is not DType.F32:
        raise InvalidCase(f"convfuzz reads layers that are dequantized to f32, and this is {case.dtype}.")
    x, w = _tensor(values, *source.input[:3]), _tensor(values, *weights.input[:3])
    axis = next((each.i for each in weights.attribute if each.name == "axis"), 1) % len(case.w)
    if w.scales.size > 1 and axis != (0 if case.op is Op.FWD else 1):
        raise InvalidCase(
            f"Its weights have scales along axis {axis}, which isn't that of its result's channels."
        )
    y = _tensor(values, result.output[0], *result.input[1:3]) if result and result.output else None
    if y is None:  # A float result can be judged only under scales that are powers of two.
        x, w = (each._replace(scales=np.ldexp(0.5, np.frexp(each.scales)[1])) for each in (x, w))
    is_integer_bias = bias and values.dtype(bias.input[0]) == DType.I32
    fuse = Fuse.BIAS_RELU if relu and case.fuse is Fuse.BIAS else case.fuse
    form = form._replace(operator=QDQ)
    if values.producer(weights.input[0], "QuantizeLinear") and values.is_constant(weights.input[0]):
        form = form.having(weights="float")
    if not values.producer(source.input[0], "QuantizeLinear"):
        form = form.having(ends="bytes")
    return _quantized(case, x, w, y, fuse=fuse, btype="i32" if is_integer_bias else "auto"), form


def _dequantizer(name: str, values: Values) -> Any:
    """The DequantizeLinear that a value comes from; None if it has been computed on since."""
    for _ in range(_MOST_MOVES):
        mover = next(filter(None, (values.producer(name, each) for each in _MOVES)), None)
        name = mover.input[0] if mover else name
    return values.producer(name, "DequantizeLinear")


def _tensor(values: Values, name: str, scale: str = "", zero: str = "") -> _Tensor:
    """`name` is that of a value with the tensor's type. A scale or a zero point may be left out."""
    dtype = values.dtype(zero or name)
    if dtype not in _BYTES:
        raise InvalidCase(f"convfuzz reads layers that are quantized to i8 or u8, and {name} is {dtype}.")
    scales = values.constant(scale) if scale else np.ones(1)
    zeros = values.constant(zero) if zero else np.zeros(1, int)
    if scales is None or zeros is None or max(scales.ndim, zeros.ndim) > 1 or not scales.size * zeros.size:
        raise InvalidCase(
            f"The scale and zero point of {name} aren't constants for a tensor or its channels."
        )
    return _Tensor(dtype, scales.ravel(), zeros.ravel())


def _quantized(case: Case, source: _Tensor, w: _Tensor, result: _Tensor | None, **keys: Any) -> Case:
    keys = {"dtype": source.dtype, "wtype": w.dtype, "out": result.dtype if result else "f32", **keys}
    for role, tensor in ((case.factors[0], source), (case.result, result)):
        if tensor and max(tensor.scales.size, tensor.zeros.size) > 1:
            raise InvalidCase("Its input or its output has more than one scale, and a case has only one.")
        if tensor:
            keys |= {f"{role}scale": _short(tensor.scales[0]), f"{role}zero": int(tensor.zeros[0])}
    channels = _telling_channels(case, w)
    keys[f"{Role.W}scale"] = [_short(each) for each in w.scales.take(channels[: w.scales.size], mode="wrap")]
    zeros = w.zeros.take(channels, mode="wrap").tolist()
    return case.replace(**keys, wzero=zeros if len(set(zeros)) > 1 else zeros[0])


def _telling_channels(case: Case, w: _Tensor) -> list[int]:
    """Those with the least, the middle and the largest scale. A case repeats them, and so stays one line."""
    count = max(w.scales.size, w.zeros.size)
    if count <= 3 or (case.op is Op.DGRAD and case.groups > 1):
        return list(range(count))
    order = np.argsort(w.scales if w.scales.size > 1 else w.zeros).tolist()
    return [order[count // 2], order[0], order[-1]]


def _short(scale: Any) -> float:
    """With the fewest digits that give the same f32. A dead channel's may be smaller than a case allows."""
    value = float(str(np.float32(scale)))
    return min(max(value, LEAST_SCALE), MOST_SCALE) if value > 0 else value
