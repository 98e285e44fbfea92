"""oneDNN's notation for a problem, which benchdnn and the verbose log share."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.case import Case, output_size
from convfuzz.case.kinds import DType, Fuse, Layout, Op, Role
from convfuzz.errors import InvalidCase
from convfuzz.importers import transposed
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import Note, number_format, real
from convfuzz.importers.tensors import check_output

ON_GPU = "This is for oneDNN's GPU engine, which convfuzz can't run: its target onednn runs on the CPU."
ENTRY = r"(g|mb|[io][cdhw]|[kspd][dhw])(-?[0-9]{1,18})_?"
_DEFAULT_BATCH = 2
# With a slope of 0, an unused second parameter, and in older versions a scale of 1.
_RELU = re.compile(r"(eltwise_)?relu(:0(\.0*)?(:[-\d.]+(:1(\.0*)?)?)?)?")
_TAGS = {
    Layout.NCHW: ("abx", "abc", "abcd", "abcde", "ncw", "nchw", "ncdhw"),
    Layout.NHWC: ("axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc"),
    Layout.CHWN: ("bxa", "bca", "bcda", "bcdea", "chwn"),
}
LAYOUTS = {tag: layout for layout, tags in _TAGS.items() for tag in tags}


class _Axis(NamedTuple):
    """One spatial axis of the plain convolution."""

    size: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int

    @property
    def after(self) -> int:
        """The notation leaves the far padding to follow from the output's size. Equal sides come first."""
        if (
            output_size(self.size, self.taps, self.stride, self.dilation, self.before, self.before)
            == self.outputs
        ):
            return self.before
        return max(0, _needed_padding(self) - self.before)


def problem(descriptor: str, op: Op, is_transposed: bool) -> Case:
    """The case of a descriptor such as mb2ic16ih7oc16oh7kh5ph2, with the defaults of benchdnn."""
    entries = _entries(descriptor)
    for name in ("ic", "oc"):
        if name not in entries:
            raise InvalidCase(f"The descriptor {descriptor[:60]!r} has no {name}.")
    stated = "".join(a for a in "dhw" if any(entries.get(kind + a, 0) > (kind == "s") for kind in "ioksdp"))
    # A lone d stands for a cube, and a lone h for a square.
    names = {"d": "ddd", "h": "hh", "w": "w", "hw": "hw", "dhw": "dhw"}.get(stated)
    if names is None:
        raise InvalidCase(
            f"The descriptor {descriptor[:60]!r} needs sizes for w, h, h and w, d, or all three."
        )
    sizes, outputs, taps, stride, dilation, before = zip(
        *(axes := [_axis(entries, name, is_transposed) for name in names]), strict=True
    )
    batch, groups = entries.get("mb", _DEFAULT_BATCH), entries.get("g", 1)
    channels, filters = (entries[name] for name in (("oc", "ic") if is_transposed else ("ic", "oc")))
    case = Case(
        transposed.PASSES[op] if is_transposed else op,
        (batch, channels, *sizes),
        (filters, max(channels // max(groups, 1), 1), *taps),
        stride=stride,
        dilation=dilation,
        pad_before=before,
        pad_after=[axis.after for axis in axes],
        groups=groups,
    )
    check_output(case, (batch, filters, *outputs))
    return case


def looks_transposed(descriptor: str) -> bool:
    """Whether its sizes take absurd padding as a plain convolution, and usual padding as a transposed one."""

    def is_usual(is_transposed: bool) -> bool:
        try:
            case = problem(descriptor, Op.FWD, is_transposed)
        except InvalidCase:
            return False
        axes = zip(case.pad_before, case.pad_after, case.w[2:], case.dilation, strict=True)
        return all(after - 1 <= before <= (taps - 1) * step for before, after, taps, step in axes)

    return not is_usual(False) and is_usual(True)


def typed(case: Case, is_transposed: bool, types: Sequence[str], fpmath: str, nearest: Nearest) -> Case:
    """`case` with the types of src, wei and dst, and with what its fpmath mode lets f32 be rounded to."""
    roles = (Role.Y, Role.W, Role.X) if is_transposed else (Role.X, Role.W, Role.Y)
    case = nearest.typed(case, dict(zip(roles, types, strict=True)))
    mode = fpmath.partition(":")[0]
    if mode not in ("", "strict", "tf32", "f16", "bf16", "any"):
        raise InvalidCase(f"The fpmath mode {mode[:40]!r} isn't known.")
    if case.dtype is DType.F32 and mode in ("bf16", "any"):
        nearest.lacks(
            f"A case can't have the fpmath mode {mode}: it lets f32 be rounded to TF32 or f16 only."
        )
    return case.replace(tf32=False) if case.dtype is DType.F32 and mode == "strict" else case


def fused(case: Case, is_transposed: bool, bias: str, post_ops: str, note: Note, nearest: Nearest) -> Case:
    """`case` with a bias of this type, unless that is undef, and with post-ops such as sum:0.5+relu."""
    is_forward = case.op is (Op.DGRAD if is_transposed else Op.FWD)
    if bias != "undef" and is_forward:
        case = case.replace(fuse="bias")
        if not _is_type(bias, ours := case.placements[Role.BIAS].dtype):
            note(f"The bias is {bias[:40]} here, and {ours} in the case.")
    elif bias != "undef" and case.op is Op.WGRAD:
        note("The gradient of the bias is left out.")
    steps = [step for step in post_ops.split("+") if step]
    # A sum has a scale, a zero point, and the type in which it reads the result's old contents.
    summed = re.fullmatch(r"sum(?::([^:]+)(?::0(?::(\w+))?)?)?", steps[0]) if steps else None
    if summed and (summed[2] in (None, "undef") or _is_type(summed[2], case.out)):
        case = case.replace(beta=real("sum", summed[1] or "1"))
        del steps[0]
    if steps and is_forward and _RELU.fullmatch(steps[0]):
        if case.fuse is Fuse.NONE:
            nearest.lacks("A case has a ReLU only after a bias.")
        case = case.replace(fuse="bias-relu")
        del steps[0]
    if steps:
        nearest.lacks(
            f"A case can't have the post-ops {post_ops[:60]!r}: only a sum, and a ReLU after a bias."
        )
    return case


def _is_type(word: str, dtype: DType) -> bool:
    try:
        return number_format(word) is dtype
    except InvalidCase:
        return False


def _entries(descriptor: str) -> dict[str, int]:
    entries, at = {}, 0
    pattern = re.compile(ENTRY)
    while match := pattern.match(descriptor, at):
        entries[match[1]], at = int(match[2]), match.end()
    # `n` starts the problem's name.
    if descriptor[at:] and descriptor[at] != "n":
        raise InvalidCase(
            f"The descriptor {descriptor[:60]!r} can't be read from {descriptor[at:][:20]!r} on."
        )
    return entries


def _axis(entries: dict[str, int], name: str, is_transposed: bool) -> _Axis:
    # oneDNN counts the holes between taps, so its dilation starts at 0.
    stride, dilation = entries.get(f"s{name}", 1), entries.get(f"d{name}", 0) + 1
    source, taps, pad = entries.get(f"i{name}", 0), entries.get(f"k{name}", 0), entries.get(f"p{name}")
    for kind, value in (("i", source), ("k", taps), ("s", stride)):
        if value < 1:
            raise InvalidCase(f"The descriptor needs {kind}{name} with a size of 1 or more.")
    result = entries.get(f"o{name}")
    if not result:
        pad = pad or 0
        if is_transposed:
            result = transposed.grown_size(source, taps, stride, dilation, pad)
        else:
            result = output_size(source, taps, stride, dilation, pad, pad)
    size, outputs = (result, source) if is_transposed else (source, result)
    axis = _Axis(size, outputs, taps, stride, dilation, pad or 0)
    # As in C, half of −1 is 0.
    return axis._replace(before=math.trunc(_needed_padding(axis) / 2)) if pad is None else axis


def _needed_padding(axis: _Axis) -> int:
    return transposed.grown_size(axis.outputs, axis.taps, axis.stride, axis.dilation, 0) - axis.size
