"""What is known of the values in one graph of an ONNX model, and of the nodes that make and use them."""

from collections import ChainMap, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper

from convfuzz.case.case import Shape
from convfuzz.case.formats import Array
from convfuzz.errors import InvalidCase
from convfuzz.importers.records import number_format
from convfuzz.modelcheck.onnx.shapes import is_weight

_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


class ModelFacts(NamedTuple):
    opset: int
    dynamism: str
    """Which axes of its inputs are free, as a value of a plan's setting `shape`."""
    folder: Path
    """Where its external tensors lie."""


class Values:
    """A branch or a loop's body also sees the values of the graph around it, which is `outer`."""

    def __init__(self, graph: Any, model: ModelFacts, outer: "Values | None" = None) -> None:
        self.model = model
        self._types: ChainMap[str, Any] = outer._types.new_child() if outer else ChainMap()
        self._tensors: ChainMap[str, Any] = outer._tensors.new_child() if outer else ChainMap()
        self._constant: set[str] = set(outer._constant if outer else ())
        self._producers: ChainMap[str, Any] = outer._producers.new_child() if outer else ChainMap()
        self._users: dict[str, list[Any]] = defaultdict(list)
        for each in (*graph.input, *graph.value_info, *graph.output):
            self._types[each.name] = each.type.tensor_type
        for each in graph.initializer:
            self._types[each.name] = helper.make_tensor_type_proto(each.data_type, each.dims).tensor_type
            self._tensors[each.name] = each
            self._constant.add(each.name)
        for node in graph.node:
            self._add(node)

    def _add(self, node: Any) -> None:
        self._producers.update(dict.fromkeys(node.output, node))
        for name in node.input:
            self._users[name].append(node)
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            self._tensors[node.output[0]] = node.attribute[0].t
        if node.op_type == "Identity" and node.input and node.output and node.input[0] in self._tensors:
            self._tensors[node.output[0]] = self._tensors[node.input[0]]
        if all(name in self._constant for name in node.input if name):
            self._constant.update(node.output)

    def shape(self, name: str) -> Shape:
        axes = self._types[name].shape.dim if name in self._types else ()
        if not axes or any(axis.dim_value < 1 for axis in axes):
            raise InvalidCase(
                f"The shape of {name} doesn't follow from those of the model's inputs. "
                "Export the model with fixed sizes."
            )
        return tuple(axis.dim_value for axis in axes)

    def dtype(self, name: str) -> str:
        number = self._types[name].elem_type if name in self._types else 0
        return number_format(_TYPE_NAMES.get(number, str(number)))

    def is_constant(self, name: str) -> bool:
        """Whether it follows from the model's own tensors alone."""
        return name in self._constant

    def constant(self, name: str) -> Array | None:
        """The value of one of the model's own tensors, unless that is a weight; None for any other value."""
        tensor = self._tensors.get(name)
        if tensor is None or is_weight(tensor):
            return None
        try:
            value: Array = numpy_helper.to_array(tensor, str(self.model.folder))
        except (KeyError, OSError, TypeError, ValueError, onnx.checker.ValidationError):
            return None
        return value

    def producer(self, name: str, operator: str) -> Any:
        """The node that makes the value, if it has this operator; else None."""
        node = self._producers.get(name)
        return node if node is not None and node.op_type == operator and node.input else None

    def follower(self, node: Any, operator: str) -> Any:
        """The only node that uses this one's output, if it has this operator; else None."""
        users = self._users.get(node.output[0], []) if node.output else []
        is_only = len(users) == 1 and users[0].op_type == operator and users[0].input[0] == node.output[0]
        return users[0] if is_only else None
