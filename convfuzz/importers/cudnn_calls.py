"""One call of cuDNN's API log as a case: the legacy functions and cudnnBackendExecute."""

import re
from collections.abc import Iterator
from typing import Any

from convfuzz.case.case import Case, Shape
from convfuzz.case.keys import whole
from convfuzz.case.kinds import Layout, Op, Role
from convfuzz.errors import InvalidCase
from convfuzz.importers import cudnn_names as names
from convfuzz.importers.cudnn_epilogue import OTHER_FUSION, Step, is_epilogue, with_epilogue
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import Note, meaning, number_format, real, wholes
from convfuzz.importers.tensors import Tensor, case_of, packed_strides

_FUSED = "cudnnconvolutionbiasactivationforward"
_LEGACY = {
    "cudnnconvolutionforward": Op.FWD,
    "cudnnconvolutionbackwarddata": Op.DGRAD,
    "cudnnconvolutionbackwardfilter": Op.WGRAD,
    _FUSED: Op.FWD,
}
FUNCTIONS = (*_LEGACY, "cudnnbackendexecute")
_OPERATIONS = {
    "cudnn_backend_operation_convolution_forward_descriptor": Op.FWD,
    "cudnn_backend_operation_convolution_backward_data_descriptor": Op.DGRAD,
    "cudnn_backend_operation_convolution_backward_filter_descriptor": Op.WGRAD,
}
_TENSORS = {Op.FWD: ("x", "w", "y"), Op.DGRAD: ("dx", "w", "dy"), Op.WGRAD: ("x", "dw", "dy")}
_RESULTS = {Op.FWD: Role.Y, Op.DGRAD: Role.X, Op.WGRAD: Role.W}
_ACTIVATIONS = {"cudnn_activation_identity": "bias", "cudnn_activation_relu": "bias-relu"}
_RESULT_UIDS = ("dxdesc.uid", "dwdesc.uid", "ydesc.uid")
_UNSET_KNOB = "-1"

_FIELD = re.compile(r"([\w=-]+):\s*(?:type=([\w*]+))?(?:.*?(?:val|addr)=([^;]*))?")
# Pasting often loses the indentation, so a field's name tells whether it belongs to the descriptor above it.
_OF_THE_CALL = re.compile(r"alpha[12]?|beta|algo|engine_id|\w+data|uid=.*|cudnn_knob_type_\w+")


class _Fields(dict[str, str]):
    """One operation's values by name, such as alpha or xdesc.dima."""

    def __missing__(self, name: str) -> str:
        raise InvalidCase(f"The logged call has no {name}. Is the log cut short?")

    def word(self, name: str) -> str:
        """An enum's name, without the number that follows it."""
        return self[name].partition(" ")[0]

    def numbers(self, name: str) -> Shape:
        return wholes(name, self[name])

    def number(self, name: str) -> float:
        return real(name, self[name])


def parse(text: str, note: Note) -> Iterator[Case]:
    function, *lines = text.split("\n")
    call, *operations = _fields(lines)
    nearest = Nearest()
    if function in _LEGACY:
        yield nearest.exactly(_legacy(function, call, note, nearest))
    elif not operations:
        raise InvalidCase("The logged cudnnBackendExecute has no operation. Is the log cut short?")
    elif any(operation["operation"] in _OPERATIONS for operation in operations):
        yield nearest.exactly(_backend(operations, note, nearest))


def _fields(lines: list[str]) -> list[_Fields]:
    """The call's own fields, then each operation's. What follows the graph goes to the last operation."""
    parts, descriptor = [_Fields()], ""
    for match in filter(None, map(_FIELD.match, lines)):
        name, kind, value = match.groups()
        # The field's name differs between versions: operation, convForwardOp.
        if kind and kind.startswith("cudnn_backend_operation_"):
            parts.append(_Fields(operation=kind))
        elif value is None:
            descriptor = name
        else:
            parts[-1][name if _OF_THE_CALL.fullmatch(name) else f"{descriptor}.{name}"] = value.strip()
    return parts


def _legacy(function: str, call: _Fields, note: Note, nearest: Nearest) -> Case:
    op, fused = _LEGACY[function], function == _FUSED
    algo = whole("algo", call["algo"].partition("(")[2].rstrip(")"))
    math_type = meaning("the math type", call.word("convdesc.mathtype"), names.MATH_TYPES)
    x, w, y = (_tensor(call, name, "datatype", call.get(f"{name}data", ""), note) for name in _TENSORS[op])
    return case_of(
        op,
        x,
        w,
        y,
        nearest,
        **_convolution(call, "datatype"),
        pad_before=call.numbers("convdesc.pada"),
        groups=whole("groupCount", call["convdesc.groupcount"]),
        alpha=call.number("alpha1" if fused else "alpha"),
        beta=call.number("alpha2" if fused else "beta"),
        fuse=meaning("the activation", call.word("activationdesc.mode"), _ACTIVATIONS) if fused else "none",
        plan=f"algo{algo}/{math_type}" if _lanes(call, "w") == 1 else None,
    )


def _backend(operations: list[_Fields], note: Note, nearest: Nearest) -> Case:
    first, last = operations[0], operations[-1]
    op = _OPERATIONS.get(first["operation"])
    if op is None:
        raise InvalidCase(OTHER_FUSION)
    steps = [_step(each) for each in operations[1:]]
    sources = {role: (first, name) for role, name in zip((Role.X, Role.W, Role.Y), _TENSORS[op], strict=True)}
    if not (is_epilogue(op, steps) and _is_chain(operations)):
        nearest.lacks(OTHER_FUSION)
        steps = []
    elif last is not first:
        sources[_RESULTS[op]] = (last, "y")
    x, w, y = (
        _tensor(part, name, "type", last.get("uid=" + part.get(f"{name}desc.uid", ""), ""), note)
        for part, name in sources.values()
    )
    case = case_of(
        op,
        x,
        w,
        y,
        nearest,
        **_convolution(first, "computetype"),
        pad_before=first.numbers("convdesc.lowerpada"),
        pad_after=first.numbers("convdesc.upperpada"),
        alpha=first.number("alpha"),
        beta=first.number("beta"),
    )
    # Engines are numbered anew for each form of graph, so a fused graph's number doesn't carry over.
    if last is not first:
        return with_epilogue(case, steps, note, nearest)
    return case.replace(plan=_engine(last, note)) if _lanes(first, _TENSORS[op][1]) == 1 else case


def _step(fields: _Fields) -> Step:
    """The log holds no tensor's values, and so not those of the scales that fp8 comes with."""
    mode = fields.get("pwdesc.mode", fields["operation"]).partition(" ")[0].removeprefix("cudnn_pointwise_")
    if mode == "relu_fwd":
        floor, slope, ceiling = (
            fields.number(f"pwdesc.relu{name}") for name in ("lowerclip", "lowerclipslope", "upperclip")
        )
        return Step(mode, clips=(floor, slope, ceiling))
    if mode == "add":
        return Step(mode, _shape(fields, "b"), weights=(fields.number("alpha1"), fields.number("alpha2")))
    return Step(mode, _shape(fields, "b") if mode == "mul" else ())


def _is_chain(operations: list[_Fields]) -> bool:
    """Whether each operation takes the result of the one before it."""
    results = [next(filter(None, map(each.get, _RESULT_UIDS)), None) for each in operations]
    return results[:-1] == [each["xdesc.uid"] for each in operations[1:]]


def _engine(fields: _Fields, note: Note) -> str:
    engine = whole("engine_id", fields["engine_id"])
    knobs = {k: v for k, v in fields.items() if k.startswith("cudnn_knob_type_") and v != _UNSET_KNOB}
    if unknown := knobs.keys() - names.KNOBS.keys():
        note(f"The number of {min(unknown).upper()} isn't known, so all plans of engine {engine} are run.")
        knobs = {}
    return names.engine_plan(engine, {names.KNOBS[knob]: whole(knob, value) for knob, value in knobs.items()})


def _convolution(fields: _Fields, type_field: str) -> dict[str, Any]:
    return {
        "stride": fields.numbers("convdesc.stridea"),
        "dilation": fields.numbers("convdesc.dilationa"),
        "mode": meaning("the mode", fields.word("convdesc.mode"), names.MODES),
        "compute": number_format(names.type_name(fields.word(f"convdesc.{type_field}"))),
    }


def _tensor(fields: _Fields, name: str, type_field: str, address: str, note: Note) -> Tensor:
    shape, dtype = _shape(fields, name), fields.word(f"{name}desc.{type_field}")
    if _lanes(fields, name) > 1:
        note("Vectorized channels are no layout of a case, but some of its plans. The case has layout=nhwc.")
        strides = packed_strides(shape, Layout.NHWC)
    elif f"{name}desc.format" in fields:
        layout = meaning("the filter format", fields.word(f"{name}desc.format"), names.FILTER_LAYOUTS)
        strides = packed_strides(shape, layout)
    else:
        strides = fields.numbers(f"{name}desc.stridea")
    pointer = int(address, 16) if re.fullmatch("0x[0-9a-f]+", address) else 0
    return Tensor(shape, strides, names.type_name(dtype), pointer)


def _shape(fields: _Fields, name: str) -> Shape:
    """The log counts vectors of channels, and a case the channels."""
    sizes = fields.numbers(f"{name}desc.dima")
    return tuple(size * _lanes(fields, name) if axis == 1 else size for axis, size in enumerate(sizes))


def _lanes(fields: _Fields, name: str) -> int:
    """Channels in one vector. The legacy functions have them in the type's name."""
    in_name = re.search(r"int8x(\d+)", fields.get(f"{name}desc.datatype", ""))
    return whole("vectCount", in_name[1] if in_name else fields.get(f"{name}desc.vectcount", "1"))
