"""Reads the convolutions of an ONNX file as calls."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase, UserError
from convfuzz.modelcheck.calls import Call, Recording, Runtime
from convfuzz.modelcheck.onnx.functions import inlined, operators_behind
from convfuzz.modelcheck.onnx.nodes import OPERATORS, as_written, with_folded_neighbours
from convfuzz.modelcheck.onnx.runtime import LibraryRuntime, OwnRuntime
from convfuzz.modelcheck.onnx.shapes import dynamism, fix_inputs, with_shapes
from convfuzz.modelcheck.onnx.values import ModelFacts, Values
from convfuzz.modelcheck.sandboxes import TargetSetup
from convfuzz.targets.graphs.form import PAD_INPUT_OPSET

_STANDARD = ("", "ai.onnx")
_CONVOLVES = re.compile("Conv(?!ert)")


def record_onnx(file: Path, setup: TargetSetup, dims: Sequence[str]) -> Recording:
    """`dims` are the values of --dim."""
    recording = Recording()
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
        if not model.graph.node or not model.graph.output or not model.opset_import:
            raise DecodeError("it lacks nodes, outputs or the version of its operators")
        free = dynamism(model.graph)
        recording.notes += fix_inputs(model.graph, dims)
        opset = max((each.version for each in model.opset_import if each.domain in _STANDARD), default=0)
        outermost = (node for node in model.graph.node if _is_read(node) and node.output)
        editable = {node.output[0] for node in outermost if opset >= PAD_INPUT_OPSET}
        model = with_shapes(inlined(model, file))
        nodes = list(
            _convolutions(model, model.graph, Values(model.graph, ModelFacts(opset, free, file.parent)))
        )
    except (
        DecodeError,
        TypeError,
        ValueError,
        RuntimeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise UserError(f"{file} is damaged, or no ONNX model: {str(error).strip().rstrip('.')}.") from None
    for node, values in nodes:
        output = str(node.output[0]) if node.output else ""
        layer = str(node.name or output or node.op_type)
        try:
            _require_readable(node, model)
            written = as_written(node, values)
            runtime: Runtime = LibraryRuntime(setup, str(file), output in editable)
            if setup.spec.kind.runs_onnx:
                if written.doubt:
                    raise InvalidCase(f"ONNX doesn't settle this node's result: {written.doubt}. State pads.")
                written = with_folded_neighbours(written, node, values)
                runtime = OwnRuntime(setup, str(file), output in editable, written.form)
            recording.calls[Call(layer, written.case, runtime, written.case.op is Op.DGRAD, output)] = None
        except InvalidCase as error:
            recording.unseen[layer] = str(error)
    return recording


def _is_read(node: Any) -> bool:
    return node.op_type in OPERATORS and node.domain in _STANDARD


def _require_readable(node: Any, model: Any) -> None:
    if operators_behind(node, model):
        raise InvalidCase(
            f"Its function {node.op_type} convolves, but has another version of the operators than "
            "the model, so onnx can't inline it. Export the model without functions."
        )
    if not _is_read(node):
        name = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
        raise InvalidCase(f"convfuzz reads ONNX's own {', '.join(OPERATORS)}, and this is {name}.")


def _convolutions(model: Any, graph: Any, values: Values) -> Iterator[tuple[Any, Values]]:
    """Each node that convolves, in branches and loops too, with the values that it sees."""
    for node in graph.node:
        if any(_CONVOLVES.search(str(each)) for each in operators_behind(node, model) or [node.op_type]):
            yield node, values
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _convolutions(model, inner, Values(inner, values.model, values))
