"""Remedies that wrap a function such as F.conv2d, and change only the calls with some shapes of weight.

Layers call those functions too. So one form serves layers and functional calls, and needs no name from the
user's script.
"""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from convfuzz.case.case import Case, shape_text
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DataKind, DType, Layout
from convfuzz.modelcheck.calls import Call, Remedy, padded_beforehand
from convfuzz.words import some

_HEAD = """\
# Runs the convolutions whose weight is {weights} {how}.
# Paste it at the top of the script.
import torch
"""
_WRAPPER = """

def mended_{function}({parameters}, plain=torch.{function}, **keywords):
    if {unaffected}:
        return plain({arguments}, **keywords)
{body}


torch.{function} = torch.nn.functional.{function} = mended_{function}
"""
_PLAIN_ARGUMENTS = {
    "parameters": "input, weight, bias=None, *rest",
    "arguments": "input, weight, bias, *rest",
}
_NAMED_WEIGHTS = 3


def other_format(failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
    """Both of its tensors are packed afterwards."""
    (old, *others), ranks = {each.case.layout for each in failing}, {each.case.rank for each in failing}
    if others or 1 in ranks:
        return
    new = Layout.NCHW if old is Layout.NHWC else Layout.NHWC

    def body(rank: int) -> str:
        # Unlike `contiguous`, `clone` also sets the strides of axes of size 1, which PyTorch goes by.
        # The result goes back to its old format, so that the later layers get the calls that were checked.
        return f"""\
            input, weight = (each.clone(memory_format={_format(new, rank)}) for each in (input, weight))
            return plain(input, weight, bias, *rest, **keywords).clone(memory_format={_format(old, rank)})"""

    code = _head(failing, f"in {_format(new, min(ranks))}") + _by_weight(failing, body)
    yield Remedy(code, _changed(_alike(failing, calls), lambda case: case.replace(layout=new)))


def explicit_padding(failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
    # A model's own tensors fit only their own shape.
    if any(each.transposed or each.case.data_kind is DataKind.FILE for each in failing):
        return
    if not all(any(each.case.pad_before) for each in failing):
        return
    padded = {_padding(each): each for each in failing}
    code = _head(failing, "on an input that is padded beforehand") + "".join(map(_padder, padded.values()))
    yield Remedy(code, _changed((each for each in calls if _padding(each) in padded), padded_beforehand))


def wider_type(failing: Sequence[Call], calls: Sequence[Call], device: str) -> Iterator[Remedy]:
    dtypes = {each.case.dtype for each in failing}
    if DType.F64 in dtypes:
        return
    wider = DType.F64 if DType.F32 in dtypes else DType.F32
    name = f"torch.{FORMATS[wider].numpy}"
    body = f"""\
        dtype = torch.get_autocast_dtype("{device}") if torch.is_autocast_enabled("{device}") else input.dtype
        input, weight, bias = (each if each is None else each.to({name}) for each in (input, weight, bias))
        with torch.autocast("{device}", enabled=False):
            return plain(input, weight, bias, *rest, **keywords).to(dtype)"""
    code = _head(failing, f"in {name}") + _by_weight(failing, lambda _: body)
    yield Remedy(code, _changed(_alike(failing, calls), lambda case: case.replace(dtype=wider)))


def _format(layout: Layout, rank: int) -> str:
    return "torch.contiguous_format" if layout is Layout.NCHW else "torch.channels_last" + "_3d" * (rank == 3)


def _padding(call: Call) -> tuple[object, ...]:
    return call.transposed, call.case.w, call.case.pad_before, call.case.dilation


def _padder(call: Call) -> str:
    case = call.case
    pad, dilation = case.pad_before, case.dilation
    spellings = _spellings(pad)
    reaches = [(taps - 1) * step for taps, step in zip(case.w[2:], dilation, strict=True)]
    if tuple(reach // 2 for reach in reaches) == pad and not any(reach % 2 for reach in reaches):
        spellings.append("same")
    ends = tuple(count for count in reversed(pad) for _ in range(2))
    body = f"""\
        input = torch.nn.functional.pad(input, {ends})
        return plain(input, weight, bias, stride, 0, dilation, groups)"""
    return _wrapper(
        call,
        f"weight.shape != {case.w} or padding not in {spellings} or dilation not in {_spellings(dilation)}",
        body,
        parameters="input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1",
        arguments="input, weight, bias, stride, padding, dilation, groups",
    )


def _spellings(values: tuple[int, ...]) -> list[object]:
    """The ways to pass one number for each axis."""
    return [values, list(values), *values[:1] * (len(set(values)) == 1)]


def _head(failing: Sequence[Call], how: str) -> str:
    weights = list(dict.fromkeys(shape_text(each.case.w) for each in failing))
    return _HEAD.format(weights=some(weights, _NAMED_WEIGHTS, " or "), how=how)


def _by_weight(failing: Sequence[Call], body: Callable[[int], str]) -> str:
    """A wrapper for each function that the calls go through. `body` gets its number of spatial axes."""
    code = ""
    for function, call in {_function(each): each for each in failing}.items():
        shapes = dict.fromkeys(each.case.w for each in failing if _function(each) == function)
        code += _wrapper(
            call, f"weight.shape not in {list(shapes)}", body(call.case.rank), **_PLAIN_ARGUMENTS
        )
    return code


def _wrapper(call: Call, unaffected: str, body: str, **signature: str) -> str:
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return _WRAPPER.format(function=_function(call), unaffected=unaffected, body=indented, **signature)


def _function(call: Call) -> str:
    return f"conv{'_transpose' * call.transposed}{call.case.rank}d"


def _alike(failing: Sequence[Call], calls: Sequence[Call]) -> list[Call]:
    weights = {(each.case.w, each.transposed) for each in failing}
    return [each for each in calls if (each.case.w, each.transposed) in weights]


def _changed(calls: Iterable[Call], change: Callable[[Case], Case]) -> dict[Call, Call]:
    """The wrappers copy their tensors, and a copy is packed and aligned."""
    return {each: replace(each, case=change(each.case).replace(xgap=0, ygap=0, offset=0)) for each in calls}
