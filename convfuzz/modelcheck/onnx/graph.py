"""Reads the Conv and ConvTranspose nodes of an ONNX file as calls."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from convfuzz.case.case import Case, Shape, shape_text
from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase, UserError
from convfuzz.importers.records import meaning, number_format
from convfuzz.importers.tensors import check_output
from convfuzz.importers.transposed import grown_size
from convfuzz.modelcheck.calls import Call, Recording
from convfuzz.modelcheck.onnx.functions import inlined, operators_behind
from convfuzz.modelcheck.onnx.runtime import LibraryRuntime
from convfuzz.modelcheck.onnx.shapes import fix_inputs, with_shapes
from convfuzz.modelcheck.sandboxes import TargetSetup

_READ = ("Conv", "ConvTranspose")
_STANDARD = ("", "ai.onnx")
_CONVOLVES = re.compile("Conv(?!ert)")
# Whether the odd element of padding goes to the far end.
_AUTO_PADS = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": False}
# From this version of the operators on, Pad takes its counts as an input.
_PAD_INPUT_OPSET = 11


def record_onnx(file: Path, setup: TargetSetup, dims: Sequence[str]) -> Recording:
    """`dims` are the values of --dim."""
    recording = Recording()
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
        if not model.graph.node or not model.graph.output or not model.opset_import:
            raise DecodeError("it lacks nodes, outputs or the version of its operators")
        recording.notes += fix_inputs(model.graph, dims)
        opset = max((each.version for each in model.opset_import if each.domain in _STANDARD), default=0)
        outermost = (node for node in model.graph.node if _is_read(node) and node.output)
        editable = {node.output[0] for node in outermost if opset >= _PAD_INPUT_OPSET}
        model = with_shapes(inlined(model))
        nodes = list(_convolutions(model, model.graph, ChainMap()))
    except (
        DecodeError,
        TypeError,
        ValueError,
        RuntimeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise UserError(f"{file} is damaged, or no ONNX model: {str(error).strip().rstrip('.')}.") from None
    for node, types in nodes:
        output = str(node.output[0]) if node.output else ""
        layer = str(node.name or output or node.op_type)
        try:
            if operators_behind(node, model):
                raise InvalidCase(
                    f"Its function {node.op_type} convolves, but has another version of the operators than "
                    "the model, so onnx can't inline it. Export the model without functions."
                )
            if not _is_read(node):
                raise InvalidCase(f"convfuzz reads only Conv and ConvTranspose, and this is {node.op_type}.")
            runtime = LibraryRuntime(setup, str(file), output in editable)
            recording.calls[Call(layer, _case(node, types), runtime, node.op_type != "Conv", output)] = None
        except InvalidCase as error:
            recording.unseen[layer] = str(error)
    return recording


def _is_read(node: Any) -> bool:
    return node.op_type in _READ and node.domain in _STANDARD


def _convolutions(
    model: Any, graph: Any, outer: ChainMap[str, Any]
) -> Iterator[tuple[Any, Mapping[str, Any]]]:
    """Each node that convolves, in branches and loops too, with the types of the values that it sees."""
    types = outer.new_child(
        {each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)}
    )
    for each in graph.initializer:
        types[each.name] = onnx.helper.make_tensor_type_proto(each.data_type, each.dims).tensor_type
    for node in graph.node:
        if any(_CONVOLVES.search(str(each)) for each in operators_behind(node, model) or [node.op_type]):
            yield node, types
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from _convolutions(model, inner, types)


def _case(node: Any, types: Mapping[str, Any]) -> Case:
    if len(node.input) < 2:
        raise InvalidCase("The node lacks its input or its weight.")
    given, w = (_shape(name, types) for name in node.input[:2])
    rank = len(given) - 2
    found = {each.name: each for each in node.attribute}

    def ints(name: str, default: int, count: int = rank) -> Shape:
        values = tuple(found[name].ints) if name in found else (default,) * count
        if len(values) != count or min(values, default=default) < default:
            raise InvalidCase(f"The node's {name} are {list(values)}, for {rank} spatial axes.")
        return values

    if len(w) != len(given) or ("kernel_shape" in found and ints("kernel_shape", 1) != w[2:]):
        raise InvalidCase(f"The weight {shape_text(w)} doesn't fit the node's input or its kernel_shape.")
    stride, dilation, pads = ints("strides", 1), ints("dilations", 1), ints("pads", 0, 2 * rank)
    auto = found["auto_pad"].s.decode(errors="replace") if "auto_pad" in found else "NOTSET"
    upper = meaning("auto_pad", auto or "NOTSET", _AUTO_PADS)
    groups, is_transposed = found["group"].i if "group" in found else 1, node.op_type != "Conv"
    x, total = given, None
    if is_transposed:
        reaches = map(grown_size, given[2:], w[2:], stride, dilation, (0,) * rank)
        full = [reach + more for reach, more in zip(reaches, ints("output_padding", 0), strict=True)]
        sizes = [size - sum(pads[axis::rank]) for axis, size in enumerate(full)]
        if "output_shape" in found or auto.startswith("SAME"):
            stated = found["output_shape"].ints[-rank:] if "output_shape" in found else []
            sizes = stated or [size * step for size, step in zip(given[2:], stride, strict=True)]
            total = [whole - size for whole, size in zip(full, sizes, strict=False)]
        x = (given[0], w[1] * groups, *sizes)
    elif auto.startswith("SAME"):
        axes = zip(given[2:], w[2:], stride, dilation, strict=True)
        total = [grown_size(-(-size // step), taps, step, gap, 0) - size for size, taps, step, gap in axes]
    if total is not None:
        before = [(max(each, 0) + (not upper)) // 2 for each in total]
        pads = (*before, *(max(each, 0) - first for each, first in zip(total, before, strict=True)))
    case = Case(
        Op.DGRAD if is_transposed else Op.FWD,
        x,
        w,
        stride=stride,
        dilation=dilation,
        pad_before=pads[:rank],
        pad_after=pads[rank:],
        groups=groups,
        dtype=_type(types[node.input[0]].elem_type),
        fuse="bias" if any(node.input[2:]) else "none",
    )
    if is_transposed:
        check_output(case, given)
    return case


def _type(number: int) -> str:
    names = {value: name.lower() for name, value in onnx.TensorProto.DataType.items()}
    return number_format(names.get(number, str(number)))


def _shape(name: str, types: Mapping[str, Any]) -> Shape:
    axes = types[name].shape.dim if name in types else ()
    if not axes or any(axis.dim_value < 1 for axis in axes):
        raise InvalidCase(
            f"The shape of {name} doesn't follow from those of the model's inputs. "
            "Export the model with fixed sizes."
        )
    return tuple(axis.dim_value for axis in axes)
