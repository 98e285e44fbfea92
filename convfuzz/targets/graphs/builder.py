"""A case as an ONNX graph, in ONNX's own text. The targets and their reproducers parse the same text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convfuzz.case.case import Case, Shape
from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.kinds import DType, Fuse, Op, Role
from convfuzz.case.placement import axis_order
from convfuzz.targets.graphs.form import Form
from convfuzz.targets.graphs.padding import PAD_NODE, attributes

TYPE_NAMES = {
    DType.F16: "float16",
    DType.BF16: "bfloat16",
    DType.F32: "float",
    DType.F64: "double",
    DType.I8: "int8",
    DType.U8: "uint8",
    DType.I32: "int32",
}
_NARROW_CODES = {"float16": 10, "bfloat16": 16}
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
    shift: int = 0

    def value(self, tensor: Array) -> Array:
        """It is the tensor's own memory wherever that can be."""
        if (self.factor, self.shift) != (1, 0):
            tensor = (tensor.astype(np.float64) + self.shift) * self.factor
        return np.ascontiguousarray(tensor.transpose(self.order), numpy_type(self.dtype)).reshape(self.shape)

    def store(self, value: Array, tensor: Array) -> None:
        """The way back, for the graph's output."""
        tensor.transpose(self.order)[...] = value


class Graph(NamedTuple):
    text: str
    """It lists the constants of `inputs` as inputs too, since it doesn't hold their values."""
    inputs: dict[str, Port]
    output: Port


def graph_of(case: Case, form: Form) -> Graph:
    """`form` must be able to state the case."""
    writer = _Writer(case, form)
    value = writer.activation("input", case.factors[0])
    return writer.finished(_floating(writer, value))


class _Writer:
    """Collects a graph's inputs and nodes. Each method returns the name of the value that it adds."""

    def __init__(self, case: Case, form: Form) -> None:
        self.case, self.form = case, form
        self._inputs: dict[str, Port] = {}
        self._declared: list[str] = []
        self._literals: list[str] = []
        self._nodes: list[tuple[str, str]] = []
        self._order = axis_order(case.layout, len(case.x))
        self._plain_order = tuple(range(len(case.x)))

    def activation(self, name: str, role: Role) -> str:
        """An input in the case's layout, which a Transpose brings into the only one that ONNX has."""
        port = self._laid_out(role)
        free = {"batch": [0], "dynamic": [0, *self._plain_order[2:]]}.get(
            self.form.setting("shape") or "", []
        )
        sizes = ["?" if axis in free else size for axis, size in zip(port.order, port.shape, strict=True)]
        self._declare(name, port, sizes)
        if self._order == self._plain_order:
            return name
        return self.node("Transpose", name, perm=[self._order.index(axis) for axis in self._plain_order])

    def weight(self, name: str, role: Role, shape: Shape, **changes: Any) -> str:
        is_constant = not self.form.setting("weights")
        port = Port(role, self._plain_order, shape, self.case.placements[role].dtype, is_constant)
        self._declare(name, port._replace(**changes), shape)
        return name

    def literal(self, name: str, kind: str, values: float | Sequence[float]) -> str:
        if kind in _NARROW_CODES:  # The text would hold their bits, which not every runtime reads.
            return self.node("Cast", self.literal(name, "float", values), to=_NARROW_CODES[kind])
        listed = values if isinstance(values, Sequence) else [values]
        shape = f"[{len(listed)}]" if isinstance(values, Sequence) else ""
        self._literals.append(f"{kind}{shape} {name} = {{{', '.join(map(repr, listed))}}}")
        return name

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

    def finished(self, value: str) -> Graph:
        """`value` is the last node's. The output's sizes are left for the runtime to work out."""
        if self._order != self._plain_order:
            self.node("Transpose", value, perm=self._order)
        self._nodes[-1] = ("output", self._nodes[-1][1])
        output = self._laid_out(self.case.result)
        result = f"{TYPE_NAMES[output.dtype]}[{','.join('?' * len(output.shape))}] output"
        lines = [
            f'<ir_version: {_IR_VERSION}, opset_import: ["" : {self.form.opset(self.case)}]>',
            f"convolution ({', '.join(self._declared)}) => ({result})",
            *([f"<{', '.join(self._literals)}>"] if self._literals else []),
            "{",
            *(f"    {name} = {call}" for name, call in self._nodes),
            "}",
        ]
        return Graph("\n".join(lines), self._inputs, output)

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


def _floating(writer: _Writer, value: str) -> str:
    """The convolution, and its epilogue as the nodes that a runtime folds into it."""
    case, form, kind = writer.case, writer.form, TYPE_NAMES[writer.case.dtype]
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
    return writer.node("Relu", value) if case.fuse is Fuse.BIAS_RELU else value


def _signs(case: Case) -> tuple[list[int], Any]:
    """A sign for each channel of the result, and the factor of w that makes up for them.

    They differ, so that it shows if a runtime folds a BatchNormalization into the wrong weights.
    """
    axis = 0 if case.op is Op.FWD else 1
    signs = [1 if place % 3 else -1 for place in range(case.w[axis])]
    factor = np.reshape(signs, (-1,) + (1,) * (len(case.w) - axis - 1)).tolist()
    return signs * (case.groups if axis else 1), factor
