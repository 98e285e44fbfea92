"""Writes a graph in ONNX's own text, with the way in which a case's tensors go in and out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convfuzz.case.case import Case, Shape
from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.kinds import DType, Fuse, Role
from convfuzz.case.placement import axis_order
from convfuzz.targets.graphs.form import Form
from convfuzz.targets.graphs.padding import attributes

TYPE_NAMES = {
    DType.F16: "float16",
    DType.BF16: "bfloat16",
    DType.F32: "float",
    DType.F64: "double",
    DType.I8: "int8",
    DType.U8: "uint8",
    DType.I32: "int32",
}
_TYPE_CODES = {"float": 1, "float16": 10, "bfloat16": 16}
# Every runtime reads this version of the format, with any version of the operators.
_IR_VERSION = 8


class Port(NamedTuple):
    """How one of a case's tensors becomes a value of the graph: `(tensor + shift) * factor`, transposed."""

    role: Role
    order: Shape
    shape: Shape
    dtype: DType
    is_constant: bool = False
    factor: Any = 1
    """A number, or nested lists that broadcast against the tensor."""
    shift: Any = 0
    """Likewise."""

    @property
    def converts(self) -> bool:
        return (self.factor, self.shift) != (1, 0)

    def value(self, tensor: Array) -> Array:
        """It is the tensor's own memory wherever that can be."""
        if self.converts:
            tensor = (tensor.astype(np.float64) + self.shift) * self.factor
        return np.ascontiguousarray(tensor.transpose(self.order), numpy_type(self.dtype)).reshape(self.shape)

    def store(self, value: Array, tensor: Array) -> None:
        """The way back, for the graph's output. A whole number that the tensor can't hold wraps around."""
        if value.dtype != tensor.dtype:
            with np.errstate(invalid="ignore"):
                value = np.rint(value / self.factor - self.shift).astype(np.int64)
        tensor.transpose(self.order)[...] = value


class Graph(NamedTuple):
    text: str
    """It lists the constants of `inputs` as inputs too, since it doesn't hold their values."""
    inputs: dict[str, Port]
    numbers: dict[str, int]
    """Further inputs, each a single number in the type of the case's input."""
    output: Port


class Writer:
    """Collects a graph's inputs and nodes. Each method returns the name of the value that it adds."""

    def __init__(self, case: Case, form: Form) -> None:
        self.case, self.form = case, form
        self._inputs: dict[str, Port] = {}
        self._numbers: dict[str, int] = {}
        self._declared: list[str] = []
        self._literals: list[str] = []
        self._nodes: list[tuple[str, str]] = []
        self._order = axis_order(case.layout, len(case.x))
        self._plain_order = tuple(range(len(case.x)))

    def activation(self, name: str, role: Role, **changes: Any) -> str:
        """An input in the case's layout, which a Transpose brings into the only one that ONNX has."""
        port = self._laid_out(role)._replace(**changes)
        free = {"batch": [0], "dynamic": [0, *self._plain_order[2:]]}.get(
            self.form.setting("shape") or "", []
        )
        sizes = ["?" if axis in free else size for axis, size in zip(port.order, port.shape, strict=True)]
        self._declare(name, port, sizes)
        if self._order == self._plain_order:
            return name
        return self.node("Transpose", name, perm=[self._order.index(axis) for axis in self._plain_order])

    def weight(self, name: str, role: Role, shape: Shape, **changes: Any) -> str:
        is_constant = self.form.setting("weights") != "input"
        port = Port(role, self._plain_order, shape, self.case.placements[role].dtype, is_constant)
        self._declare(name, port._replace(**changes), shape)
        return name

    def number(self, name: str, value: int) -> str:
        self._numbers[name] = value
        self._declared.append(f"{TYPE_NAMES[self.case.dtype]} {name}")
        return name

    def literal(self, name: str, kind: str, values: float | Sequence[float], shape: Shape = ()) -> str:
        """`shape` is for a list, which otherwise has one axis."""
        if kind in ("float16", "bfloat16"):  # The text would hold their bits, which not every runtime reads.
            return self.cast(self.literal(name, "float", values), kind)
        listed = values if isinstance(values, Sequence) else [values]
        sizes = str(list(shape or [len(listed)])) if isinstance(values, Sequence) else ""
        self._literals.append(f"{kind}{sizes} {name} = {{{', '.join(map(repr, listed))}}}")
        return name

    def cast(self, value: str, kind: str) -> str:
        return self.node("Cast", value, to=_TYPE_CODES[kind])

    def rectified(self, value: str) -> str:
        """With the case's ReLU, if it has one."""
        return self.node("Relu", value) if self.case.fuse is Fuse.BIAS_RELU else value

    def node(self, operator: str, *inputs: str, **settings: Any) -> str:
        stated = ", ".join(f"{name} = {_attribute(value)}" for name, value in settings.items())
        name = f"t{len(self._nodes) + 1}"
        self._nodes.append((name, f"{operator}{f' <{stated}>' if stated else ''} ({', '.join(inputs)})"))
        return name

    def convolution(self, operator: str, *inputs: str) -> str:
        settings = attributes(self.case, self.form.spelling)
        if self.form.setting("kernel"):
            del settings["kernel_shape"]
        return self.node(operator, *inputs, **settings)

    def finished(self, value: str, **changes: Any) -> Graph:
        """`value` is the last node's. The output's sizes are left for the runtime to work out."""
        if self._order != self._plain_order:
            self.node("Transpose", value, perm=self._order)
        self._nodes[-1] = ("output", self._nodes[-1][1])
        output = self._laid_out(self.case.result)._replace(**changes)
        result = f"{TYPE_NAMES[output.dtype]}[{','.join('?' * len(output.shape))}] output"
        lines = [
            f'<ir_version: {_IR_VERSION}, opset_import: ["" : {self.form.opset(self.case)}]>',
            f"convolution ({', '.join(self._declared)}) => ({result})",
            *(["<" + ",\n ".join(self._literals) + ">"] if self._literals else []),
            "{",
            *(f"    {name} = {call}" for name, call in self._nodes),
            "}",
        ]
        return Graph("\n".join(lines), self._inputs, self._numbers, output)

    def _laid_out(self, role: Role) -> Port:
        placement = self.case.placements[role]
        return Port(role, self._order, tuple(placement.shape[axis] for axis in self._order), placement.dtype)

    def _declare(self, name: str, port: Port, sizes: Sequence[object]) -> None:
        self._inputs[name] = port
        self._declared.append(f"{TYPE_NAMES[port.dtype]}[{','.join(map(str, sizes))}] {name}")


def _attribute(value: object) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return repr(list(value) if isinstance(value, tuple) else value)
