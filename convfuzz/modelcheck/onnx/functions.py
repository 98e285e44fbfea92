"""Puts the bodies of an ONNX model's own functions in place of their calls."""

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import onnx.inliner

from convfuzz.errors import UserError

Key = tuple[str, str, str]

# What inlining may add to a model. A node takes about this much memory, besides what the file holds of it.
_MOST_ADDED_BYTES, _NODE_BYTES = 2**26, 256


def graphs_in(graph: Any) -> Iterator[Any]:
    """A graph or a function, and the branches and loop bodies within it."""
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs_in(inner)


def inlined(model: Any, file: Path) -> Any:
    """The model without calls, except those of functions with another version of the operators."""
    if not model.functions:
        return model
    functions = {_key(each): each for each in model.functions}
    # onnx's inliner forgets a function's defaults, so each call states them.
    for node in (node for body in (model.graph, *model.functions) for node in _nodes_in(body)):
        if function := functions.get(_called(node)):
            stated = {each.name for each in node.attribute}
            node.attribute.extend(each for each in function.attribute_proto if each.name not in stated)
    _require_bounded(model, functions, file)
    return onnx.inliner.inline_local_functions(model)


def _require_bounded(model: Any, functions: dict[Key, Any], file: Path) -> None:
    """A runtime inlines every function too, so this comes before any runtime sees the file."""
    calls = {key: set(map(_called, _nodes_in(each))) & functions.keys() for key, each in functions.items()}
    sizes: dict[Key, Counter[str]] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = _inlined_size(functions[key], sizes)
    except CycleError as error:
        raise UserError(
            f"{file} expands without bound: its function {error.args[1][0][1]} calls itself."
        ) from None
    if (
        _inlined_size(model.graph, sizes)[""] - _inlined_size(model.graph, {})[""]
        > _MOST_ADDED_BYTES + model.ByteSize()
    ):
        raise UserError(
            f"{file} expands too far: with its functions in place of their calls, it would grow by more "
            f"than {_MOST_ADDED_BYTES >> 20} MiB. Export the model without functions."
        )


def _inlined_size(body: Any, functions: dict[Key, Counter[str]]) -> Counter[str]:
    """Its bytes under the empty name, and the number of copies that it makes of each attribute of its own."""
    size: Counter[str] = Counter()
    for node in body.node:
        called = functions.get(_called(node))
        size[""] += _NODE_BYTES + (called[""] if called else 0)
        for attribute in node.attribute:
            inner = [attribute.g] if attribute.HasField("g") else attribute.graphs
            own = Counter(
                {attribute.ref_attr_name: 1} if attribute.ref_attr_name else {"": attribute.ByteSize()}
            )
            for name, count in sum((_inlined_size(each, functions) for each in inner), own).items():
                size[name] += count * (called[attribute.name] if called else 1)
    return size


def operators_behind(node: Any, model: Any) -> set[str]:
    """The operators that a call of one of the model's functions runs, at any depth; none for another node."""
    functions = {_key(each): each for each in model.functions}
    operators: set[str] = set()
    calls = [_called(node)]
    while calls:
        if function := functions.pop(calls.pop(), None):
            operators.update(each.op_type for each in _nodes_in(function))
            calls += map(_called, _nodes_in(function))
    return operators


def _called(node: Any) -> Key:
    return node.domain, node.op_type, node.overload


def _key(function: Any) -> Key:
    return function.domain, function.name, function.overload


def _nodes_in(graph: Any) -> Iterator[Any]:
    return (node for each in graphs_in(graph) for node in each.node)
