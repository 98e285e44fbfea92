"""One convolution node with its neighbours, as a case and the form of graph that states it likewise."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from convfuzz.case.case import Case, Shape, shape_text
from convfuzz.case.kinds import Fuse, Op
from convfuzz.errors import InvalidCase
from convfuzz.importers.records import meaning
from convfuzz.importers.tensors import check_output
from convfuzz.modelcheck.onnx import quantizing
from convfuzz.modelcheck.onnx.values import Values
from convfuzz.targets.graphs.form import CONV, CONV_INTEGER, CONV_TRANSPOSE, QLINEAR_CONV, Form
from convfuzz.targets.graphs.padding import AUTO_PADS, PAD_NODE, PADS, padding_of, spelling_of

OPERATORS = {
    "Conv": CONV,
    "ConvTranspose": CONV_TRANSPOSE,
    "QLinearConv": QLINEAR_CONV,
    "ConvInteger": CONV_INTEGER,
}
# The places of the weights and the bias among a node's inputs.
_PLACES = {QLINEAR_CONV: (3, 8), CONV_INTEGER: (1, 4)}
_AUTO_PADS = {word: word for word in ("NOTSET", *AUTO_PADS.values())}


class Written(NamedTuple):
    case: Case
    form: Form
    """Without a device, and with each setting stated."""
    doubt: str
    """Why the ONNX specification doesn't settle the node's result, if it doesn't."""


def as_written(node: Any, values: Values) -> Written:
    """The node with its quantizing neighbours. Raises InvalidCase if no case can stand for it."""
    operator, inputs = OPERATORS[node.op_type], dict(enumerate(node.input))
    weights, bias = (inputs.get(place, "") for place in _PLACES.get(operator, (1, 2)))
    if not (weights and (source := inputs[0])):
        raise InvalidCase("The node lacks its input or its weight.")
    given, w = values.shape(source), values.shape(weights)
    stated, is_transposed = _attributes(node, given, w), node.op_type == "ConvTranspose"
    padding = padding_of(stated, given[2:], is_transposed, values.model.opset)
    case = Case(
        Op.DGRAD if is_transposed else Op.FWD,
        (given[0], w[1] * stated["group"] if is_transposed else given[1], *padding.sizes),
        w,
        stride=stated["strides"],
        dilation=stated["dilations"],
        pad_before=padding.before,
        pad_after=padding.after,
        groups=stated["group"],
        dtype=values.dtype(source),
        fuse="bias" if bias else "none",
    )
    if is_transposed:
        check_output(case, given)
    form = Form("", operator, spelling_of(stated)).having(
        weights="constant" if values.is_constant(weights) else "input",
        shape=values.model.dynamism,
        kernel="stated" if any(each.name == "kernel_shape" for each in node.attribute) else "inferred",
        opset=str(values.model.opset),
    )
    if operator == QLINEAR_CONV:
        case = quantizing.of_qlinear_conv(case, node, values)
    elif operator == CONV_INTEGER:
        case, form = quantizing.of_conv_integer(case, form, node, values)
    else:
        case, form = quantizing.of_neighbours(case, form, node, values)
    return Written(case, form, padding.doubt)


def with_folded_neighbours(written: Written, node: Any, values: Values) -> Written:
    """Adds the nodes around a float one that a runtime folds into it: Pad, BatchNormalization and Relu."""
    case, form, doubt = written
    if case.dtype.integer:
        return written
    counts = _zero_padding(node.input[0], values, len(case.x))
    has_own = any(case.pad_before + case.pad_after) or form.spelling not in (PADS, "valid")
    if counts and case.op is Op.FWD and not has_own:
        x = values.shape(values.producer(node.input[0], "Pad").input[0])
        case = case.replace(x=x, pad_before=counts[0], pad_after=counts[1])
        form = form._replace(spelling=PAD_NODE)
    last = node
    if case.fuse is Fuse.NONE and (norm := values.follower(node, "BatchNormalization")):
        case, form, last = case.replace(fuse="bias"), form.having(bias="batchnorm"), norm
    if case.fuse is Fuse.BIAS and values.follower(last, "Relu"):
        case = case.replace(fuse="bias-relu")
    return Written(case, form, doubt)


def _zero_padding(name: str, values: Values, axes: int) -> tuple[Shape, Shape] | None:
    """The zeros at each end of the spatial axes, if the value comes from a Pad node that adds only those."""
    pad = values.producer(name, "Pad")
    if pad is None or len(pad.input) < 2 or any(pad.input[3:]):
        return None
    if any(each.name == "mode" and each.s != b"constant" for each in pad.attribute):
        return None
    counts, *filling = (values.constant(each) for each in pad.input[1:3] if each)
    if counts is None or counts.size != 2 * axes or any(each is None or each.any() for each in filling):
        return None
    ends = counts.reshape(2, axes)
    if ends[:, :2].any() or ends.min() < 0 or not ends.any():
        return None
    return tuple(ends[0, 2:].tolist()), tuple(ends[1, 2:].tolist())


def _attributes(node: Any, given: Shape, w: Shape) -> Mapping[str, Any]:
    """Those that the node states, once checked, and the defaults of those that every node has."""
    found, rank = {each.name: each for each in node.attribute}, len(given) - 2
    stated: dict[str, Any] = {"kernel_shape": w[2:], "strides": (1,) * rank, "dilations": (1,) * rank}
    least = {
        "kernel_shape": 1,
        "strides": 1,
        "dilations": 1,
        "pads": 0,
        "output_padding": 0,
        "output_shape": 1,
    }
    for name in least.keys() & found.keys():
        # An output_shape may start with the batch and the channels.
        numbers = tuple(found[name].ints[-rank:] if name == "output_shape" else found[name].ints)
        if len(numbers) != rank * (2 if name == "pads" else 1) or min(numbers, default=1) < least[name]:
            raise InvalidCase(f"The node's {name} are {list(numbers)}, for {rank} spatial axes.")
        stated[name] = numbers
    if len(w) != len(given) or stated["kernel_shape"] != w[2:] or rank < 1:
        raise InvalidCase(f"The weight {shape_text(w)} doesn't fit the node's input or its kernel_shape.")
    auto = found["auto_pad"].s.decode(errors="replace") if "auto_pad" in found else ""
    stated["auto_pad"] = meaning("auto_pad", auto or "NOTSET", _AUTO_PADS)
    stated["group"] = found["group"].i if "group" in found else 1
    return stated
