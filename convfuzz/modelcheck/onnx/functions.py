"""Puts the bodies of an ONNX model's own functions in place of their calls."""

from collections.abc import Iterator
from typing import Any

import onnx.inliner


def graphs_in(graph: Any) -> Iterator[Any]:
    """A graph or a function, and the branches and loop bodies within it."""
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from graphs_in(inner)


def inlined(model: Any) -> Any:
    """The model without calls, except those of functions with another version of the operators."""
    if not model.functions:
        return model
    functions = {_key(each): each for each in model.functions}
    # onnx's inliner forgets a function's defaults, so each call states them.
    for node in (node for body in (model.graph, *model.functions) for node in _nodes_in(body)):
        if function := functions.get(_called(node)):
            stated = {each.name for each in node.attribute}
            node.attribute.extend(each for each in function.attribute_proto if each.name not in stated)
    return onnx.inliner.inline_local_functions(model)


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


def _called(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _key(function: Any) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def _nodes_in(graph: Any) -> Iterator[Any]:
    return (node for each in graphs_in(graph) for node in each.node)
