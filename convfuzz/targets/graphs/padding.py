"""The ways in which an ONNX node spells its padding: from a node's attributes to a case, and back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase

Attributes = Mapping[str, Any]

PADS, PAD_NODE, OUTPUT_SHAPE = "pads", "pad-node", "output-shape"
AUTO_PADS = {"valid": "VALID", "same-upper": "SAME_UPPER", "same-lower": "SAME_LOWER"}
_PLAIN = (PADS, *AUTO_PADS)
SPELLINGS = {
    Op.FWD: (*_PLAIN, PAD_NODE),
    Op.DGRAD: (*_PLAIN, OUTPUT_SHAPE, *(f"{each}+{OUTPUT_SHAPE}" for each in _PLAIN)),
}
"""For Conv and for ConvTranspose, the usual one first."""

# Before this version of the operators, ConvTranspose's equations put an odd element at the other end.
_MENDED_OPSET = 11


class Padding(NamedTuple):
    """What a node's attributes come to, by the ONNX specification."""

    before: Shape
    after: Shape
    sizes: Shape
    """Of a case's x, which is a Conv's input and a ConvTranspose's output."""
    doubt: str = ""
    """Why a runtime may read the node otherwise, if it may."""


def plainer_spellings(spelling: str) -> list[str]:
    """Those that use only a part of this one's attributes, with plain pads first."""
    padding, _, shape = spelling.partition("+")
    parts = (padding, f"{PADS}+{shape}") if shape else ()
    return [each for each in dict.fromkeys((PADS, *parts)) if each != spelling]


def padding_of(node: Attributes, given: Shape, transposed: bool, opset: int) -> Padding:
    """`given` are the spatial sizes of the node's input. `node` has kernel_shape, strides and dilations."""
    rank, auto = len(given), node.get("auto_pad", "NOTSET")
    stated = tuple(node.get("pads", (0,) * 2 * rank))
    spans = [
        (taps - 1) * step + 1 for taps, step in zip(node["kernel_shape"], node["dilations"], strict=True)
    ]
    axes = list(zip(given, node["strides"], spans, strict=True))
    if transposed:
        padding = _transposed(node, axes, stated, opset)
    elif auto.startswith("SAME"):
        totals = [(-(-size // stride) - 1) * stride + span - size for size, stride, span in axes]
        # Conv has no formula for this. That of the pooling operators would cut the start of the input off.
        doubt = "auto_pad needs a negative padding" if min(totals) < -1 else ""
        padding = Padding(*_split(totals, auto), given, doubt)
    else:
        padding = Padding(stated[:rank], stated[rank:], given)
    meant = (0,) * 2 * rank if auto == "VALID" else padding.before + padding.after
    if auto != "NOTSET" and "pads" in node and stated != meant:
        return padding._replace(doubt="it has both auto_pad and pads, and they differ")
    return padding


def _transposed(node: Attributes, axes: list[tuple[int, int, int]], stated: Shape, opset: int) -> Padding:
    rank, auto = len(axes), node.get("auto_pad", "NOTSET")
    added = node.get("output_padding", (0,) * rank)
    full = [(size - 1) * stride + span + more for (size, stride, span), more in zip(axes, added, strict=True)]
    if "output_shape" not in node and not auto.startswith("SAME"):
        sizes = tuple(size - sum(stated[axis::rank]) for axis, size in enumerate(full))
        return Padding(stated[:rank], stated[rank:], sizes)
    sizes = tuple(node.get("output_shape") or [size * stride for size, stride, _ in axes])
    totals = [whole - size for whole, size in zip(full, sizes, strict=True)]
    before, after = _split(totals, auto)
    doubts = {
        "its output is longer than its input reaches": min(totals) < 0,
        "onnx infers no shape from an output_shape below the input's": any(
            size < given for size, (given, _, _) in zip(sizes, axes, strict=True)
        ),
        "auto_pad and output_padding give different sizes": "output_shape" not in node and any(added),
        "the equations for output_shape and onnx's reference evaluator give different paddings": (
            not auto.startswith("SAME") and before + after != stated
        ),
        f"opset {_MENDED_OPSET} moved its odd element of padding": opset < _MENDED_OPSET and before != after,
    }
    return Padding(before, after, sizes, next((doubt for doubt, holds in doubts.items() if holds), ""))


def _split(totals: list[int], auto: str) -> tuple[Shape, Shape]:
    """Each axis's padding at its two ends. Only SAME_UPPER puts an odd element at the far one."""
    totals = [max(total, 0) for total in totals]
    before = tuple(total // 2 if auto == "SAME_UPPER" else total - total // 2 for total in totals)
    return before, tuple(total - first for total, first in zip(totals, before, strict=True))


def spelling_of(node: Attributes) -> str:
    """The name of the way in which a node spells its padding."""
    auto = next((name for name, word in AUTO_PADS.items() if word == node.get("auto_pad")), None)
    if "output_shape" not in node:
        return auto or PADS
    return f"{auto or PADS}+{OUTPUT_SHAPE}" if auto or "pads" in node else OUTPUT_SHAPE


def attributes(case: Case, spelling: str) -> dict[str, Any]:
    """The node's attributes in this spelling. They compute the case only if `can_spell` says so."""
    node: dict[str, Any] = {"kernel_shape": case.w[2:], "strides": case.stride, "dilations": case.dilation}
    node["group"] = case.groups
    for word in spelling.split("+"):
        if word in AUTO_PADS:
            node["auto_pad"] = AUTO_PADS[word]
        elif word == PADS:
            node["pads"] = case.pad_before + case.pad_after
        elif word == OUTPUT_SHAPE:
            node["output_shape"] = case.x[2:]
    if case.op is Op.DGRAD and any(unread := _unread(case)):
        node["output_padding"] = unread
    return node


def can_spell(case: Case, spelling: str, opset: int) -> bool:
    """Whether a node in this spelling computes the case, beyond doubt."""
    if spelling == PAD_NODE:
        return any(case.pad_before + case.pad_after)
    given = case.y if case.op is Op.DGRAD else case.x
    meant = padding_of(attributes(case, spelling), given[2:], case.op is Op.DGRAD, opset)
    return meant == Padding(case.pad_before, case.pad_after, case.x[2:])


def padded_as_spelled(case: Case, spelling: str) -> Case:
    """The case with the padding that this spelling gives its node's input; itself if there is none such."""
    node, is_transposed = attributes(case, spelling), case.op is Op.DGRAD
    if spelling in (PADS, PAD_NODE):
        return case
    if spelling.startswith("same") and OUTPUT_SHAPE not in spelling:
        node.pop("output_padding", None)
    meant = padding_of(node, (case.y if is_transposed else case.x)[2:], is_transposed, _MENDED_OPSET)
    try:
        return case.replace(x=(*case.x[:2], *meant.sizes), pad_before=meant.before, pad_after=meant.after)
    except InvalidCase:
        return case


def _unread(case: Case) -> Shape:
    """The elements at the end of each padded axis that no window reaches: ONNX's output_padding."""
    axes = zip(
        case.x[2:], case.pad_before, case.pad_after, case.w[2:], case.dilation, case.stride, strict=True
    )
    return tuple(
        (size + before + after - (taps - 1) * dilation - 1) % stride
        for size, before, after, taps, dilation, stride in axes
    )
