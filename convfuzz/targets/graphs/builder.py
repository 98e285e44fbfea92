"""A case as an ONNX graph. The targets and their reproducers parse the same text."""

from typing import Any

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.kinds import Fuse, Op, Role
from convfuzz.targets.graphs import quantized
from convfuzz.targets.graphs.form import CONV_INTEGER, QDQ, QLINEAR_CONV, Form
from convfuzz.targets.graphs.padding import PAD_NODE
from convfuzz.targets.graphs.writer import TYPE_NAMES, Graph, Writer


def graph_of(case: Case, form: Form) -> Graph:
    """`form` must be able to state the case."""
    integer = {QLINEAR_CONV: quantized.qlinear_conv, CONV_INTEGER: quantized.conv_integer, QDQ: quantized.qdq}
    return integer.get(form.operator, _floating)(Writer(case, form))


def _floating(writer: Writer) -> Graph:
    """The convolution, and its epilogue as the nodes that a runtime folds into it."""
    case, form, kind = writer.case, writer.form, TYPE_NAMES[writer.case.dtype]
    value = writer.activation("input", case.factors[0])
    if form.spelling == PAD_NODE:
        counts = writer.literal("counts", "int64", (0, 0, *case.pad_before, 0, 0, *case.pad_after))
        value = writer.node("Pad", value, counts)
    bias = None if case.fuse is Fuse.NONE else form.setting("bias") or ("own" if case.alpha == 1 else "add")
    channels = case.placements[Role.BIAS].size
    signs, factor = _signs(case) if bias == "batchnorm" else ([], 1)
    inputs = [value, writer.weight("weights", Role.W, case.w, factor=factor)]
    if bias == "own":
        inputs.append(writer.weight("bias", Role.BIAS, (channels,)))
    value = writer.convolution("Conv" if case.op is Op.FWD else "ConvTranspose", *inputs)
    if case.alpha != 1:
        value = writer.node("Mul", value, writer.literal("alpha", kind, case.alpha))
    if bias == "batchnorm":
        # It multiplies by scale / sqrt(variance + epsilon), which is exactly the channel's sign.
        scale = writer.literal("scale", kind, [2.0 * sign for sign in signs])
        mean = writer.literal("mean", kind, [0.0] * channels)
        variance = writer.literal("variance", kind, [3.0] * channels)
        shift = writer.weight("bias", Role.BIAS, (channels,))
        value = writer.node("BatchNormalization", value, scale, shift, mean, variance, epsilon=1.0)
    elif bias == "add":
        value = writer.node("Add", value, writer.weight("bias", Role.BIAS, case.placements[Role.BIAS].shape))
    if case.beta:
        old = writer.activation("old", case.result)
        if case.beta != 1:
            old = writer.node("Mul", old, writer.literal("beta", kind, case.beta))
        value = writer.node("Add", value, old)
    return writer.finished(writer.rectified(value))


def _signs(case: Case) -> tuple[list[int], Any]:
    """A sign for each channel of the result, and the factor of w that makes up for them.

    They differ, so that it shows if a runtime folds a BatchNormalization into the wrong weights.
    """
    axis = 0 if case.op is Op.FWD else 1
    signs = [1 if place % 3 else -1 for place in range(case.w[axis])]
    factor = np.reshape(signs, (-1,) + (1,) * (len(case.w) - axis - 1)).tolist()
    return signs * (case.groups if axis else 1), factor
