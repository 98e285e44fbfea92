"""XLA's convolutions and `__cudnn$conv...` custom calls, in an HLO dump or in the autotuner's messages."""

import itertools
import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from convfuzz.case.case import Case, Shape
from convfuzz.case.keys import whole
from convfuzz.case.kinds import Layout, Op, Role
from convfuzz.errors import InvalidCase
from convfuzz.importers.cudnn_names import engine_plan
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import Note, Reader, Record, meaning, real, wholes
from convfuzz.importers.tensors import Tensor, case_of, gaps, layout_of, packed_strides
from convfuzz.importers.transposed import grown_size

_ARRAY = r"\b[a-z]+\d+\w{0,12}\[[\d,]*\](?:\{[^{}]{0,80}\})?"
_DEFINITION = re.compile(rf"(?<![\w.-])([\w.-]{{1,200}}) = ({_ARRAY})")
_CALL = re.compile(r"(?:custom-call|(?<=[\]}] )convolution)\(((?:[^()]|\([^()]*\))*)\)")
_PLAIN = re.compile(r"[\]}] convolution\(")
# A shell turns __cudnn$convForward between double quotes into __cudnn, which still deserves a message.
_TARGET = re.compile(r'custom_call_target=\\?"?__cudnn(?:\$(conv\w*)|\\?["\s,])')
_PASSES = {
    "convforward": Op.FWD,
    "convforwardgraph": Op.FWD,
    "convbiasactivationforward": Op.FWD,
    "convbackwardinput": Op.DGRAD,
    "convbackwardfilter": Op.WGRAD,
}
# Where x, w and y stand among the result and the two operands.
_POSITIONS = {Op.FWD: (1, 2, 0), Op.DGRAD: (0, 2, 1), Op.WGRAD: (1, 0, 2)}
_ACTIVATIONS = {"knone": "bias", "0": "bias", "krelu": "bias-relu", "2": "bias-relu"}
_ENGINE = re.compile(r"\beng(\d{1,9})\{([k\d=,-]*)\}")
_OLD_MISMATCH = re.compile(r"\bfor (\d{1,9})([#+]tc)? vs (\d{1,9})([#+]tc)?")
# Operands are defined shortly before their use. This many names take about 15 MB.
_MAX_NAMES = 2**16
# XLA prints a call on one line, and people wrap it after the result, after commas and inside braces.
_RESULT_ALONE = re.compile(r"= \([^()]*u8\[\d*\](?:\{0\})?\)$")
_MAX_WRAPPED_CHARACTERS = 8192


class XlaReader(Reader):
    """Newer dumps give an operand's shape only where it is defined, so the latest definitions are kept."""

    def __init__(self) -> None:
        self._shapes: OrderedDict[str, str] = OrderedDict()
        self._start, self._call = 0, ""

    def feed(self, number: int, line: str) -> Sequence[Record] | None:
        if not self._call and "[" not in line and "__" not in line:
            return None
        line = line.lower()
        starts = "custom-call(" in line or _PLAIN.search(line)
        if self._call or starts or _RESULT_ALONE.search(line) or _TARGET.search(line):
            # A call that was cut off mustn't swallow the next one.
            ended = self.finish() if starts and _CALL.search(self._call) else ()
            self._start = self._start if self._call else number
            call = self._call = f"{self._call} {line}"
            goes_on = line.endswith(",") or call.count("{") > call.count("}") or _RESULT_ALONE.search(line)
            return ended if goes_on and len(call) < _MAX_WRAPPED_CHARACTERS else [*ended, *self.finish()]
        self._remember(line)
        return None

    def finish(self) -> Sequence[Record]:
        call, self._call = self._call, ""
        parse = _parse if _TARGET.search(call) else _parse_plain if _PLAIN.search(call) else None
        records = [Record(self._start, _CALL.sub(self._with_shapes, call, count=1), parse)] if parse else []
        self._remember(call)
        return records

    def _remember(self, line: str) -> None:
        if " = " in line and (defined := _DEFINITION.search(line)) and defined[2].count(",") >= 2:
            self._shapes[defined[1]] = defined[2]
            self._shapes.move_to_end(defined[1])
            if len(self._shapes) > _MAX_NAMES:
                self._shapes.popitem(last=False)

    def _with_shapes(self, call: re.Match[str]) -> str:
        if "[" in call[1]:
            return call[0]
        names = [name.strip().lstrip("%") for name in call[1].split(",")[:2]]
        return f"custom-call({', '.join(self._shapes.get(name, name) for name in names)})"


def _parse(text: str, note: Note) -> Iterator[Case]:
    target = _TARGET.search(text)
    if not target or not target[1]:
        raise InvalidCase("The target lacks its $conv part. In a shell, put the line between single quotes.")
    op, text, nearest = meaning("the target", target[1], _PASSES), _without_metadata(text), Nearest()
    x, w, y = _tensors(text, op, note)
    settings = _window(text, w.shape[2:])
    if set(settings.pop("spread")) != {1}:
        raise InvalidCase("A case can't have lhs_dilate. Write the convolution as a dgrad with that stride.")
    if "bias" in target[1]:
        activation = _setting(text, "activation_mode", "0")
        if activation not in _ACTIVATIONS:
            nearest.lacks(f"A case can't have the activation {activation[:40]!r}.")
        settings["fuse"] = _ACTIVATIONS.get(activation, "bias")
        settings["beta"] = real("side_input_scale", _setting(text, "side_input_scale", "0"))
    # The graph of an fp8 call is like 1:[f32]conv();2:[f8e4m3fn]scale(1); and its scales are operands.
    steps = set(re.findall(r"\](\w+)\([\d,]*\);", text)) - {"conv"}
    if others := steps - {"scale", "invscale", "amax"}:
        nearest.lacks(f"A case can't have a graph with {min(others)[:40]}.")
    elif steps:
        note("The graph's scales, and its maximum if it takes one, are left out: the case has alpha=1.")
    alpha = real("conv_result_scale", _setting(text, "conv_result_scale", "1"))
    case = nearest.exactly(case_of(op, x, w, y, nearest, alpha=alpha, **settings, **_common(text, x)))
    # Engines are numbered anew for each form of graph, so only a plain call's number carries over.
    plans = [] if "bias" in target[1] or steps or "?" in text else _plans(text, note)
    yield from [case.replace(plan=plan) for plan in plans] or [case]


def _parse_plain(text: str, note: Note) -> Iterator[Case]:
    """A convolution before XLA has chosen a library, and with it the layouts."""
    text, nearest = _without_metadata(text), Nearest()
    x, w, y = _tensors(text, Op.FWD, note)
    op, settings, layout = Op.FWD, _window(text, w.shape[2:]), layout_of(x)
    if any(gaps(each, layout) != (0,) * len(x.shape) for each in (x, w, y)):
        note(f"The operands' layouts differ, and XLA will choose its own. The case has layout={layout}.")
    common = _common(text, x)
    if set(spread := settings.pop("spread")) != {1}:
        op, x, y, groups = Op.DGRAD, y, x, max(common["groups"], 1)
        w = w._replace(shape=(w.shape[1] * groups, w.shape[0] // groups, *w.shape[2:]))
        settings = _transposed(settings, spread, w.shape[2:])
    x, w, y = (each._replace(strides=packed_strides(each.shape, layout)) for each in (x, w, y))
    yield nearest.exactly(case_of(op, x, w, y, nearest, **settings, **common))


def _transposed(window: dict[str, Any], spread: Shape, taps: Shape) -> dict[str, Any]:
    """A window over an input with zeros between its elements, as that of the dgrad that computes the same."""
    if set(window["stride"]) != {1}:
        raise InvalidCase("A case can't have both lhs_dilate and a stride.")
    reaches = [(count - 1) * step for count, step in zip(taps, itertools.cycle(window["dilation"]))]
    before, after = (
        [reach - pad for reach, pad in zip(reaches, itertools.cycle(window[end]))]
        for end in ("pad_before", "pad_after")
    )
    return {
        "stride": spread,
        "dilation": window["dilation"],
        "pad_before": before,
        "pad_after": [max(pad, 0) for pad in after],  # The rest is output padding, which is part of x.
        "mode": "conv" if window["mode"] == "cross" else "cross",
    }


def _without_metadata(text: str) -> str:
    """The metadata repeats the framework's own parameters, which differ from the call's."""
    return re.sub(r'metadata=\{(?:[^{}"]|"[^"]*")*\}', "", text.replace('\\"', '"'))


def _tensors(text: str, op: Op, note: Note) -> tuple[Tensor, ...]:
    """x, w and y."""
    labels = re.search(r"dim_labels=([\w?]+)_([\w?]+)->([\w?]+)", text)
    if labels is None:
        raise InvalidCase("XLA's call has no dim_labels. Paste the whole line.")
    if _setting(text, "batch_group_count", "1") != "1":
        raise InvalidCase("A case can't have batch_group_count.")
    if "?" in labels[0]:
        note("Vectorized channels are no layout of a case, but some of its plans. The case has layout=nhwc.")
    arrays = _arrays(text)
    axes = dict(zip(_POSITIONS[op], zip(labels.groups(), ("bf", "oi", "bf"), strict=True), strict=True))
    if len(arrays) < len(axes):
        line = _line_to_fill_in(text, op, _tensor(arrays[0], *axes[0]))
        raise InvalidCase(
            "XLA's call names its operands without their shapes. "
            "Give the whole dump, or paste the lines that define them first."
            + (line and f" Or put your own sizes in place of the capitals: {line}")
        )
    return tuple(_tensor(arrays[position], *axes[position]) for position in _POSITIONS[op])


def _common(text: str, x: Tensor) -> dict[str, Any]:
    return {
        "groups": whole("feature_group_count", _setting(text, "feature_group_count", "1")),
        "tf32": x.dtype != "f32" or not re.search(r"operand_precision=\{[\w,]*highest", text),
    }


def _setting(text: str, name: str, default: str) -> str:
    """An attribute of the call, or a field of its JSON configuration."""
    match = re.search(rf'\b{name}"?\s*[=:]\s*"?([\w.+-]+)', text)
    return match[1] if match else default


def _arrays(text: str) -> list[str]:
    """The result, and those of the first two operands whose shapes it tells."""
    call = _CALL.search(text)
    # A custom call's result comes first in a tuple, which the workspace ends.
    head = text[: call.start()] if call else ""
    results = re.findall(_ARRAY, re.split(r"= | \((?=\w+\[)", head)[-1])
    if call is None or not results:
        raise InvalidCase("XLA's call has no result or no operands. Paste the whole line.")
    return [results[0], *re.findall(_ARRAY, call[1])[:2]]


def _line_to_fill_in(text: str, op: Op, result: Tensor) -> str:
    """The case of a call whose operands are unknown, with a capital for each size that stays open."""
    size = re.search(r"window=\{[^{}]*?size=([\dx]+)", text)
    taps = wholes("size", size[1], "x") if size else ()
    window, common = _window(text, taps), _common(text, result)
    groups, spatial, sizes = common["groups"], result.shape[2:], "DHW"[-len(taps) :]
    if set(window.pop("spread")) != {1} or len(taps) != len(spatial) or groups < 1:
        return ""
    # Ones stand in for the unknown sizes, so that the case can print its other keys.
    outputs = spatial if op is Op.FWD else (1,) * len(taps)
    along = (itertools.cycle(window[key]) for key in ("stride", "dilation", "pad_before", "pad_after"))
    smallest = [
        max(1, grown_size(output, count, stride, dilation, 0) - before - after)
        for output, count, stride, dilation, before, after in zip(outputs, taps, *along, strict=False)
    ]
    outer, inner = result.shape[:2]
    if op is Op.FWD:
        x, w = (outer, groups, *smallest), (inner, 1, *taps)
        known = smallest if set(window["stride"]) == {1} else sizes
        shown = (outer, "C", *known), (inner, f"(C/{groups})" if groups > 1 else "C", *taps)
    elif op is Op.DGRAD:
        x, w = result.shape, (groups, inner // groups, *taps)
        shown = x, ("K", *w[1:])
    else:
        x, w = (1, inner * groups, *smallest), result.shape
        shown = ("N", x[1], *sizes), w
    case = Case(op, x, w, layout=layout_of(result), **window, **common)
    case = Nearest().typed(case, dict.fromkeys((Role.X, Role.W, Role.Y), result.dtype))
    x_text, w_text = ("x".join(map(str, each)) for each in shown)
    return " ".join([op, f"x={x_text}", f"w={w_text}", *str(case).split()[3:]])


def _tensor(array: str, label: str, letters: str) -> Tensor:
    dtype, sizes, order = re.split(r"[\[\]]", array)[:3]
    shape = wholes("A shape", sizes)
    lanes = shape[label.index("?")] if "?" in label[: len(shape)] else None
    axes = letters + "012"[: len(shape) - 2 - bool(lanes)]
    # Without braces, the last axis is the innermost.
    inner_first = (
        wholes("A layout", order.strip("{}").partition(":")[0]) if order else range(len(shape))[::-1]
    )
    if (
        sorted(label) != sorted(axes + "?" * bool(lanes))
        or len(label) != len(shape)
        or sorted(inner_first) != list(range(len(shape)))
    ):
        raise InvalidCase(f"A case can't have {array[:60]} with the axes {label[:20]}.")
    strides, step = [0] * len(shape), 1
    for axis in inner_first:
        strides[axis], step = step, step * shape[axis]
    at = [label.index(axis) for axis in axes]
    if lanes:
        whole_shape = tuple(shape[i] * (lanes if i == at[1] else 1) for i in at)
        return Tensor(whole_shape, packed_strides(whole_shape, Layout.NHWC), dtype)
    return Tensor(tuple(shape[i] for i in at), tuple(strides[i] for i in at), dtype)


def _window(text: str, taps: Shape) -> dict[str, Any]:
    window = re.search(r"window=\{([^{}]*)\}", text)
    if window is None:
        raise InvalidCase("XLA's call has no window. Paste the whole line.")
    fields = dict(re.findall(r"(\w+)=(\S+)", window[1]))

    def along(name: str, default: str) -> Shape:
        return wholes(name, fields.get(name, default), "x")

    if along("size", "1") != taps:
        raise InvalidCase(f"The window's size={fields.get('size', '')[:40]} isn't that of the filter.")
    flipped = set(along("rhs_reversal", "0"))
    if len(flipped) > 1:
        raise InvalidCase("A case can't flip the filter on some axes only.")
    pads = [wholes("pad", pair, "_") for pair in fields.get("pad", "0_0").split("x")]
    return {
        "stride": along("stride", "1"),
        "spread": along("lhs_dilate", "1"),
        "dilation": along("rhs_dilate", "1"),
        "pad_before": [pad[0] for pad in pads],
        "pad_after": [pad[-1] for pad in pads],
        "mode": "cross" if flipped == {0} else "conv",
    }


def _plans(text: str, note: Note) -> list[str]:
    """The plans that a message names, or else the one that the autotuner chose."""
    if named := _ENGINE.findall(text):
        return [engine_plan(int(engine), _knobs(knobs)) for engine, knobs in named]
    if old := _OLD_MISMATCH.search(text):
        return [f"algo{int(old[i])}{'/tensor-op' if old[i + 1] else ''}" for i in (1, 3)]
    chosen = _setting(text, "algo_id", "")
    if not chosen:
        return []
    listed = re.search(r'tuning_knobs"\s*:\s*\{([^{}]*)\}', text)
    knobs = _knobs(listed[1]) if listed else {}
    if knobs or _setting(text, "is_cudnn_frontend", "false") == "true":
        return [engine_plan(whole("algo_id", chosen), knobs)]
    note("An algo_id without knobs may be an engine or a legacy algorithm, so all plans are run.")
    return []


def _knobs(text: str) -> dict[int, int]:
    pairs = re.findall(r'(\d{1,9})"?\s*[=:]\s*"?(-?\d{1,18})', text)
    return {int(knob): int(value) for knob, value in pairs}
