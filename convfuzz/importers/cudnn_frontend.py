"""The cuDNN frontend's graphs as JSON: what Graph::print writes, and ONNX Runtime's errors quote."""

import json
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import Layout, Op, Role
from convfuzz.errors import InvalidCase
from convfuzz.importers.cudnn_epilogue import OTHER_FUSION, Step, is_epilogue, with_epilogue
from convfuzz.importers.cudnn_names import type_name
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import Note, Reader, Record, meaning, number_format, real, wholes
from convfuzz.importers.tensors import Tensor, case_of, groups_of, layout_of, packed_strides
from convfuzz.textfile import MAX_LINE_CHARACTERS

# Each pass, and its node's names for x, w and y.
_PASSES = {
    "conv_fprop": (Op.FWD, ("x", "w", "y")),
    "conv_dgrad": (Op.DGRAD, ("dx", "w", "dy")),
    "conv_wgrad": (Op.WGRAD, ("x", "dw", "dy")),
}
_MODES = {"cross_correlation": "cross", "convolution": "conv"}
_CLIPS = ("relu_lower_clip", "relu_lower_clip_slope", "relu_upper_clip")
# The frontend sorts its keys, so every graph starts like this.
_START = re.compile(r'"context"\s*:\s*\{\s*"(?:compute|intermediate|io)_data_type"')
_CONVOLUTION = re.compile(r'"tag"\s*:\s*"conv_(?:fprop|dgrad|wgrad)"')
# Enough of the line before to hold the start of a graph that is indented or wrapped.
_TAIL_CHARACTERS = 40


class FrontendReader(Reader):
    """A graph ends where its braces balance. As it may be cut, other readers get the lines between."""

    def __init__(self) -> None:
        self._tail = ""
        self._pieces: list[str] = []
        self._start = self._depth = self._length = 0

    def feed(self, number: int, line: str) -> Sequence[Record] | None:
        if not self._pieces and '"' not in line:
            return None
        line = line.lower().replace('\\"', '"')  # A log in JSON quotes the graph once more.
        text = line if self._pieces else self._tail + line
        starts = [match.start() for match in _START.finditer(text)]
        before, *graphs = (text[a:b] for a, b in zip([0, *starts], [*starts, None], strict=True))
        records: list[Record] = []
        if self._pieces:
            records += self._add(before)
        elif _CONVOLUTION.search(before, len(self._tail)):
            records.append(Record(number, before, _refuse_headless))
        for graph in graphs:
            records += self.finish()
            self._start = number
            records += self._add("{" + graph)
        self._tail = "" if self._pieces or records else text[-_TAIL_CHARACTERS:]
        return records if records or graphs else None

    def _add(self, piece: str) -> Sequence[Record]:
        for brace in re.finditer("[{}]", piece):
            self._depth += 1 if brace[0] == "{" else -1
            if not self._depth:
                piece = piece[: brace.end()]
                break
        self._pieces.append(piece)
        self._length += len(piece)
        return self.finish() if not self._depth or self._length > MAX_LINE_CHARACTERS else ()

    def finish(self) -> Sequence[Record]:
        text, self._pieces, self._depth, self._length = "".join(self._pieces), [], 0, 0
        return [Record(self._start, text, _parse)] if text else ()


def _refuse_headless(text: str, note: Note) -> Iterator[Case]:
    raise InvalidCase('This cuDNN graph lacks its start. Paste it whole, from {"context" on.')


class _Object(dict[str, Any]):
    """An object of the graph's JSON. What the frontend hasn't set or inferred yet is null or empty."""

    def __init__(self, pairs: Sequence[tuple[str, Any]] = ()) -> None:
        super().__init__(pairs)
        if len(self) < len(pairs):
            raise InvalidCase("The cuDNN graph has two names that differ at most in their letters' case.")

    def typed(self, key: str, kind: type | tuple[type, ...]) -> Any:
        if not isinstance(self.get(key), kind):
            raise InvalidCase(f"The cuDNN graph lacks {key[:40]!r}, or has it in an unknown form.")
        return self[key]

    def numbers(self, key: str) -> Shape:
        listed = self.typed(key, list)
        return wholes(key, ",".join(map(str, listed))) if listed else ()

    def number(self, key: str) -> float:
        """A float is written as its bits, in hexadecimal."""
        value = self.typed(key, (str, int, float))
        if isinstance(value, str) and re.fullmatch("[0-9a-f]{8}", value):
            (value,) = struct.unpack(">f", bytes.fromhex(value))
        return value if isinstance(value, float) else real(key, str(value))

    def objects(self, key: str) -> list["_Object"]:
        listed = self.typed(key, list)
        return [_Object([(key, each)]).typed(key, _Object) for each in listed]


class _Graph:
    def __init__(self, whole: _Object) -> None:
        self.context: _Object = whole.typed("context", _Object)
        self.nodes = whole.objects("nodes")
        # Version 1 of the format has the tensors by their names or uids, and version 2 lists them.
        self._tensors: _Object = (
            _Object([(str(each.typed("uid", int)), each) for each in whole.objects("tensors")])
            if isinstance(whole.get("tensors"), list)
            else whole.typed("tensors", _Object)
        )

    def tensor(self, key: str) -> _Object:
        tensor: _Object = self._tensors.typed(key, _Object)
        return tensor

    def described(self, key: str) -> Tensor:
        tensor = self.tensor(key)
        usual = "intermediate_data_type" if tensor.get("is_virtual") else "io_data_type"
        dtype = tensor.typed("data_type", str) if tensor.get("data_type") else self.context.typed(usual, str)
        if "int8x" in dtype or tensor.get("reordering_type") not in (None, "none"):
            raise InvalidCase(
                "A case can't have a vectorized or reordered tensor. Those forms are among the plans of a "
                "case with dtype=i8 layout=nhwc."
            )
        alignment = tensor.typed("alignment", int) if "alignment" in tensor else 0
        return Tensor(tensor.numbers("dim"), tensor.numbers("stride"), dtype, alignment)

    def steps_after(self, first: _Object) -> tuple[list[Step], str] | None:
        """What all other nodes do to this one's result in turn, and their result. None if they do more."""
        steps, result = [], _result(first)
        for node in (each for each in self.nodes if each is not first):
            inputs = list(_ports(node, "inputs").values())
            if (
                node["tag"] != "pointwise"
                or result not in inputs
                or not self.tensor(result).get("is_virtual")
            ):
                return None
            inputs.remove(result)
            if any(self.tensor(key).get("is_virtual") for key in inputs):
                return None
            steps.append(self._step(node, inputs))
            result = _result(node)
        return steps, result

    def _step(self, node: _Object, operands: Sequence[str]) -> Step:
        step = Step(node.typed("mode", str))
        if operands:
            given, operand = self.tensor(operands[0]).get("pass_by_value"), self.described(operands[0])
            value = given.number("value") if isinstance(given, _Object) else None
            return step._replace(operand=operand.shape, dtype=operand.dtype, value=value)
        floor, slope, ceiling = (
            usual if node.get(key) is None else node.number(key)
            for key, usual in zip(_CLIPS, step.clips, strict=True)
        )
        return step._replace(clips=(floor, slope, ceiling))


def _parse(text: str, note: Note) -> Iterator[Case]:
    try:
        whole = json.loads(text, object_pairs_hook=_Object)
    except InvalidCase:
        raise
    except (ValueError, RecursionError):
        raise InvalidCase(
            "The cuDNN graph is no valid JSON. Is it cut short, or mixed with other text?"
        ) from None
    if "nodes" in whole and not whole["nodes"]:  # An empty graph has null there, and for its tensors.
        return
    graph = _Graph(whole)
    for node in [each for each in graph.nodes if each.typed("tag", str) in _PASSES]:
        nearest = Nearest()
        yield nearest.exactly(_case(graph, node, note, nearest))


def _case(graph: _Graph, node: _Object, note: Note, nearest: Nearest) -> Case:
    op, ports = _PASSES[node["tag"]]
    stated = _Object(list((_ports(node, "inputs") | _ports(node, "outputs")).items()))
    keys = {role: stated.typed(port, str) for role, port in zip((Role.X, Role.W, Role.Y), ports, strict=True)}
    if len(set(keys.values())) < len(keys):
        raise InvalidCase(
            "The cuDNN graph has one name for two tensors, and so describes only one. Name each."
        )
    compute = (node if node.get("compute_data_type") else graph.context).typed("compute_data_type", str)
    settings: dict[str, Any] = {
        "stride": node.numbers("stride"),
        "dilation": node.numbers("dilation"),
        "pad_before": node.numbers("pre_padding"),
        "pad_after": node.numbers("post_padding"),
        "mode": meaning("the mode", str(node.get("math_mode", "cross_correlation")), _MODES),
    }
    steps, last = graph.steps_after(node) or (None, "")
    if steps is None or not is_epilogue(op, steps):
        nearest.lacks(OTHER_FUSION)
        steps, last = [], _result(node)
    elif graph.tensor(last).get("is_virtual"):
        nearest.lacks("The cuDNN graph doesn't describe its result: that is virtual, or shares a name.")
    tensors = {role: graph.described(key) for role, key in keys.items()}
    x, w = tensors[Role.X].shape, tensors[Role.W].shape
    plain = Case(op, x, w, groups=groups_of(x, w), **settings)
    own, final = tensors[plain.result], graph.described(last)
    # Where a graph is printed before it is validated, these are what the frontend will infer.
    shape = final.shape or own.shape or plain.y
    strides = final.strides or own.strides or packed_strides(shape, Layout.NHWC)
    tensors[plain.result] = final._replace(shape=shape, strides=strides)
    if graph.tensor(last).get("is_virtual"):  # For the nearest case, it is like the other activation.
        like = tensors[Role.Y if op is Op.DGRAD else Role.X]
        tensors[plain.result] = Tensor(shape, packed_strides(shape, layout_of(like)), like.dtype)
    case = case_of(
        op,
        tensors[Role.X],
        tensors[Role.W],
        tensors[Role.Y],
        nearest,
        **settings,
        compute=number_format(type_name(compute)),
    )
    return with_epilogue(case, steps, note, nearest)


def _ports(node: _Object, side: str) -> dict[str, str]:
    """The key of the tensor at each of a node's inputs or outputs."""
    return {port: str(key) for port, key in node.typed(side, _Object).items()}


def _result(node: _Object) -> str:
    return next(iter(_ports(node, "outputs").values()), "")
