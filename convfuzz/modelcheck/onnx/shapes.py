"""Gives an ONNX model's dynamic axes their sizes, and infers the shapes of all its values."""

import contextlib
import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from convfuzz.case.case import Shape
from convfuzz.case.keys import KEYS
from convfuzz.errors import UserError
from convfuzz.modelcheck.onnx.functions import graphs_in

# Exporters compute paddings and sizes with these, and onnx's inference follows only some of them.
_ARITHMETIC = frozenset(
    "Add Cast Ceil Clip Concat Constant ConstantOfShape Div Equal Floor Gather Identity Max Min Mod Mul Neg "  # noqa: SIM905
    "Reshape Slice Squeeze Sub Transpose Unsqueeze Where".split()
)
# More than any shape or list of paddings has, and than any layer has channels.
_MOST_ELEMENTS, _MOST_CHANNELS = 64, 2**16
# For the operators that ONNX Runtime's quantizer writes between convolutions: one of ONNX's own that gives
# the same shape, and which of the inputs it takes.
_STAND_INS = {
    "QLinearAdd": ("Add", slice(0, 4, 3)),
    "QLinearMul": ("Mul", slice(0, 4, 3)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearAveragePool": ("AveragePool", slice(1)),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1)),
    "QLinearLeakyRelu": ("Identity", slice(1)),
    "QLinearSigmoid": ("Identity", slice(1)),
    "QLinearSoftmax": ("Identity", slice(1)),
    "QuantizeLinear": ("QuantizeLinear", slice(3)),
    "DequantizeLinear": ("DequantizeLinear", slice(3)),
}


def with_shapes(model: Any) -> Any:
    """The model with the shapes that follow from its inputs'. It loses its weights' values.

    The file's own inner shapes fill the gaps, unless one is wrong, as when only its inputs were made dynamic.
    """
    graph = model.graph
    for tensor in (*graph.initializer, *(each.t for node in graph.node for each in node.attribute)):
        if is_weight(tensor):
            tensor.ClearField("raw_data")
    for node in (node for each in graphs_in(graph) for node in each.node):
        _stand_in_for(node)
    bare = copy.deepcopy(model)
    _forget_inner_shapes(bare.graph)
    bare = _inferred(bare)
    stated, found = _known_sizes(graph), _known_sizes(bare.graph)
    return bare if any(found.get(axis, size) != size for axis, size in stated.items()) else _inferred(model)


def _stand_in_for(node: Any) -> None:
    is_channels_last = any(each.name == "channels_last" and each.i for each in node.attribute)
    if node.domain == "com.microsoft" and node.op_type in _STAND_INS and not is_channels_last:
        node.op_type, taken = _STAND_INS[node.op_type]
        node.input[:], node.domain = node.input[taken], ""


def _known_sizes(graph: Any) -> dict[tuple[str, int], int]:
    """By the name of an inner value or an output, and its axis."""
    return {
        (value.name, place): axis.dim_value
        for each in graphs_in(graph)
        for value in (*each.value_info, *each.output)
        for place, axis in enumerate(value.type.tensor_type.shape.dim)
        if axis.dim_value > 0
    }


def _forget_inner_shapes(graph: Any) -> None:
    for each in graphs_in(graph):
        del each.value_info[:]
        for value in each.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")


def _inferred(model: Any) -> Any:
    values = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer if _is_small(each)}
    while True:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        if not _fold(model, values):
            return model


def is_weight(tensor: Any) -> bool:
    """Whether its values don't matter, as those of a shape, a padding or a list of scales do."""
    return math.prod(tensor.dims) > (_MOST_CHANNELS if len(tensor.dims) == 1 else _MOST_ELEMENTS)


def _is_small(tensor: Any) -> bool:
    is_readable = (
        tensor.data_location != TensorProto.EXTERNAL and tensor.data_type in TensorProto.DataType.values()
    )
    return is_readable and math.prod(tensor.dims) <= _MOST_ELEMENTS


def _fold(model: Any, values: dict[str, Any]) -> bool:
    """Replaces arithmetic on known `values` by constants, and adds those. Tells whether there was any."""
    graph, known = model.graph, len(values)
    axes = {each.name: each.type.tensor_type.shape.dim for each in (*graph.input, *graph.value_info)}
    opsets = {each.domain: each.version for each in model.opset_import}
    for node in graph.node:
        given = {name: values[name] for name in node.input if name in values}
        if (
            node.op_type == "Shape"
            and node.input
            and (shape := [each.dim_value for each in axes.get(node.input[0], ())])
        ):
            given = {node.input[0]: np.broadcast_to(0, shape)} if min(shape) > 0 else {}
        elif node.op_type not in _ARITHMETIC or not _stays_small(node, list(given.values())):
            continue
        if len(node.output) != 1 or node.output[0] in values or set(node.input) - {"", *given}:
            continue
        # A node that can't be evaluated only leaves a shape unknown.
        with contextlib.suppress(Exception):
            (value,) = ReferenceEvaluator(node, opsets).run(None, given)
            constant = helper.make_node(
                "Constant", [], node.output, value=numpy_helper.from_array(np.asarray(value))
            )
            values[node.output[0]] = value
            node.CopyFrom(constant)
    return len(values) > known


def _stays_small(node: Any, inputs: list[Any]) -> bool:
    if node.op_type == "ConstantOfShape" and any(
        math.prod(each.ravel().tolist()) > _MOST_ELEMENTS for each in inputs
    ):
        return False
    return all(each.size <= _MOST_ELEMENTS for each in inputs) and all(
        _is_small(each.t) for each in node.attribute
    )


def dynamism(graph: Any) -> str:
    """Which axes of the inputs are free, as a value of a plan's setting `shape`."""
    shapes = (each.type.tensor_type.shape.dim for each in graph.input)
    free = {place for axes in shapes for place, axis in enumerate(axes) if axis.dim_value < 1}
    return "dynamic" if free - {0} else "batch" if free else "fixed"


def fix_inputs(graph: Any, dims: Sequence[str]) -> list[str]:
    """Gives each dynamic axis its size, and says what it assumed."""
    weights = {each.name for each in graph.initializer}
    inputs = {each.name: each.type.tensor_type.shape.dim for each in graph.input if each.name not in weights}
    names = {axis.dim_param for axes in inputs.values() for axis in axes} - {""}
    sizes: dict[str, int] = {}
    for dim in dims:
        name, _, text = dim.rpartition("=")
        shape: Shape = KEYS["x"].read("--dim", text.strip().lower().replace("×", "x")) if name else ()
        if name in inputs and shape and len(inputs[name]) in (0, len(shape)) and min(shape) > 0:
            del inputs[name][:]
            inputs[name].extend(onnx.TensorShapeProto.Dimension(dim_value=size) for size in shape)
        elif name in names and len(shape) == 1 and shape[0] > 0:
            sizes[name] = shape[0]
        else:
            forms = [f"{each}=N" for each in sorted(names)] + [_form(*each) for each in inputs.items()]
            raise UserError(
                f"--dim {dim[:80]} fits no dynamic axis and no input. These do: {', '.join(forms)}."
            )
    notes = []
    for name, axes in inputs.items():
        for place, axis in enumerate(axes):
            if axis.dim_value > 0:
                continue
            if axis.dim_param not in sizes and place:
                wanted = f"{axis.dim_param}=N" if axis.dim_param else _form(name, axes)
                raise UserError(f"Axis {place} of the input {name} is dynamic. Give its size: --dim {wanted}")
            if axis.dim_param not in sizes:
                notes = [
                    "The batch is dynamic, and is taken as 1. --dim sets it, and --batch adds other sizes."
                ]
                sizes.update({axis.dim_param: 1} if axis.dim_param else {})
            axis.dim_value = sizes.get(axis.dim_param, 1)
    # What the file says of inner shapes is all there is for operators that onnx doesn't know.
    for value in (*graph.value_info, *graph.output):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in sizes:
                axis.dim_value = sizes[axis.dim_param]
    if any(dim.rpartition("=")[0] in inputs for dim in dims):
        _forget_inner_shapes(graph)
    return notes


def _form(name: str, axes: Any) -> str:
    return (
        f"{name}={'x'.join(str(axis.dim_value) if axis.dim_value > 0 else 'N' for axis in axes) or 'NxCxHxW'}"
    )
