"""The three ways in which ONNX writes a quantized layer."""

from typing import Any, NamedTuple

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Fuse, Op, Role
from convfuzz.targets.graphs.form import is_per_channel
from convfuzz.targets.graphs.writer import TYPE_NAMES, Graph, Writer


class _Quantization(NamedTuple):
    """The names of a tensor's scale and zero point in the graph."""

    scale: str
    zero: str


def qlinear_conv(writer: Writer) -> Graph:
    case = writer.case
    inputs = [writer.activation("input", Role.X), *_quantization(writer, Role.X)]
    inputs += [writer.weight("weights", Role.W, case.w), *_quantization(writer, Role.W)]
    inputs += _quantization(writer, Role.Y)
    if case.fuse is not Fuse.NONE:
        inputs.append(writer.weight("bias", Role.BIAS, (case.w[0],)))
    return writer.finished(writer.convolution("QLinearConv", *inputs))


def conv_integer(writer: Writer) -> Graph:
    """For a float result, the nodes that dynamic quantization writes follow it."""
    case = writer.case
    inputs = [writer.activation("input", Role.X), writer.weight("weights", Role.W, case.w)]
    kind = TYPE_NAMES[case.dtype]
    is_given = writer.form.setting("zero")
    inputs.append(
        writer.number("x_zero", case.xzero) if is_given else writer.literal("x_zero", kind, case.xzero)
    )
    zeros = case.wzero[0] if len(case.wzero) == 1 else _for_channels(case, case.wzero)
    inputs.append(writer.literal("w_zero", TYPE_NAMES[case.placements[Role.W].dtype], zeros))
    value = writer.convolution("ConvInteger", *inputs)
    if case.out is DType.F32:
        shape = case.placements[Role.BIAS].shape
        scales = writer.literal("scale", "float", _products(case), shape)
        value = writer.node("Mul", writer.cast(value, "float"), scales)
        if case.fuse is not Fuse.NONE:
            value = writer.rectified(writer.node("Add", value, writer.weight("bias", Role.BIAS, shape)))
    return writer.finished(value)


def qdq(writer: Writer) -> Graph:
    """Runtimes know a quantized layer by pairs of nodes, so by default the graph's ends are floats."""
    case, source = writer.case, writer.case.factors[0]
    has_pairs = not writer.form.setting("ends")
    of_source = _quantization(writer, source)
    value = writer.activation("input", source, **(_as_floats(case, source) if has_pairs else {}))
    value = writer.node("QuantizeLinear", value, *of_source) if has_pairs else value
    inputs = [writer.node("DequantizeLinear", value, *of_source), _dequantized_weights(writer)]
    if case.fuse is not Fuse.NONE:
        inputs.append(writer.weight("bias", Role.BIAS, (case.placements[Role.BIAS].size,)))
    if case.btype == DType.I32:
        scale = writer.literal("bias_scale", "float", _products(case))
        inputs[2] = writer.node("DequantizeLinear", inputs[2], scale, **_along(case, 0))
    value = writer.rectified(writer.convolution("Conv" if case.op is Op.FWD else "ConvTranspose", *inputs))
    if not case.out.integer:
        return writer.finished(value)
    of_result = _quantization(writer, case.result)
    value = writer.node("QuantizeLinear", value, *of_result)
    if not has_pairs:
        return writer.finished(value)
    return writer.finished(
        writer.node("DequantizeLinear", value, *of_result), **_as_floats(case, case.result)
    )


def _dequantized_weights(writer: Writer) -> str:
    case, of_weights = writer.case, _quantization(writer, Role.W)
    along = _along(case, 0 if case.op is Op.FWD else 1)
    if writer.form.setting("weights") == "float":
        value = writer.weight("weights", Role.W, case.w, **_as_floats(case, Role.W))
        value = writer.node("QuantizeLinear", value, *of_weights, **along)
    else:
        value = writer.weight("weights", Role.W, case.w)
    return writer.node("DequantizeLinear", value, *of_weights, **along)


def _quantization(writer: Writer, role: Role) -> _Quantization:
    scale, zero = _scale_and_zero(writer.case, role)
    kind = TYPE_NAMES[writer.case.placements[role].dtype]
    return _Quantization(
        writer.literal(f"{role}_scale", "float", scale), writer.literal(f"{role}_zero", kind, zero)
    )


def _scale_and_zero(case: Case, role: Role) -> tuple[Any, Any]:
    """Two numbers, or two lists along the axis of w that the result's channels lie on."""
    if role is not Role.W or not is_per_channel(case):
        return case.scales(role)[0], case.zero_points(role)[0]
    count = case.w[0 if case.op is Op.FWD else 1]
    return _for_channels(case, case.wscale)[:count], _for_channels(case, case.wzero)[:count]


def _as_floats(case: Case, role: Role) -> dict[str, Any]:
    """The fields of a `Port` for the real numbers that a tensor stands for."""
    scale, zero = map(np.array, _scale_and_zero(case, role))
    shape = (-1,) + (1,) * (case.rank + (case.op is Op.FWD)) if scale.ndim else ()
    return {
        "dtype": DType.F32,
        "factor": scale.reshape(shape).tolist(),
        "shift": (-zero).reshape(shape).tolist(),
    }


def _products(case: Case) -> Any:
    """What a 1 in the integer sum stands for, as a tool that works in f32 finds it."""
    of_weights = _for_channels(case, case.wscale) if is_per_channel(case) else case.wscale[0]
    return (np.float32(case.scales(case.factors[0])[0]) * np.array(of_weights, np.float32)).tolist()


def _for_channels(case: Case, values: tuple[Any, ...]) -> list[Any]:
    listed: list[Any] = np.resize(values, case.placements[Role.BIAS].size).tolist()
    return listed


def _along(case: Case, axis: int) -> dict[str, int]:
    return {"axis": axis} if is_per_channel(case) else {}
