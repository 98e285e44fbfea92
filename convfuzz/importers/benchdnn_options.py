"""A benchdnn descriptor with its options, as cases."""

import itertools
import json
import re
from collections.abc import Iterator

from convfuzz.case.case import Case
from convfuzz.case.keys import whole
from convfuzz.case.kinds import DType, Layout, Op
from convfuzz.errors import InvalidCase, suggest
from convfuzz.importers import onednn_problem
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.onednn_quantization import quantized
from convfuzz.importers.records import Note, meaning

DRIVER = "driver"
"""Among the options, conv or deconv."""
# Each direction's pass, and whether it has a bias.
_DIRECTIONS = {
    "fwd_b": (Op.FWD, True),
    "fwd_d": (Op.FWD, False),
    "fwd_i": (Op.FWD, False),
    "bwd_d": (Op.DGRAD, False),
    "bwd_w": (Op.WGRAD, False),
    "bwd_wb": (Op.WGRAD, True),
}
# These change the result in ways that a case can't, unless they have the value given here.
_ONLY = {
    "strides": "",
    "attr-oscale": "",
    "attr-rounding-mode": "",
    "attr-dropout": "",
    "attr-acc-mode": "strict",
}
_LISTS = (
    "dir",
    "dt",
    "cfg",
    "bia-dt",
    "stag",
    "dtag",
    "mb",
    "attr-post-ops",
    "attr-scales",
    "attr-zero-points",
    "attr-fpmath",
    *_ONLY,
)
OPTIONS = (*_LISTS, "wtag", "match", "engine")
_TRANSPOSED = (
    "This looks like a transposed convolution, but is read as a plain one. "
    "If it is transposed, put --deconv in front of it."
)
# More combinations than any of oneDNN's own test lists makes of one descriptor.
_MAX_COMBINATIONS = 4096


def parse(text: str, note: Note) -> Iterator[Case]:
    """`text` is the JSON of a descriptor and its options."""
    descriptor, options = json.loads(text)
    driver = options.pop(DRIVER, None)
    for name in options.keys() - OPTIONS:
        raise InvalidCase(
            f"--{name[:40]} is no option that a case can stand for. {suggest(name[:40], OPTIONS)}"
        )
    if options.pop("engine", "").startswith("gpu"):
        note(onednn_problem.ON_GPU)
    if options.get("wtag", "") not in ("", "any"):
        note("--wtag is left out: the weights follow the case's layout.")
    if options.get("match"):
        note("--match is left out: every descriptor is read.")
    if (driver or options) and not options.get("dir"):
        note("Without --dir the case has no bias. Add --dir=FWD_B for the bias that benchdnn adds.")
    hint = _TRANSPOSED if driver is None and onednn_problem.looks_transposed(descriptor) else ""
    if hint:
        note(hint)
    choices = itertools.product(*(options.get(name, "").split(",") for name in _LISTS))
    listed = list(itertools.islice(choices, _MAX_COMBINATIONS + 1))
    if len(listed) > _MAX_COMBINATIONS:
        raise InvalidCase(f"The options make more than {_MAX_COMBINATIONS:,} problems of one descriptor.")
    cases, refusals = [], []
    for values in listed:
        try:
            cases.append(_case(descriptor, driver == "deconv", dict(zip(_LISTS, values, strict=True)), note))
        except InvalidCase as error:
            refusals.append(error)
    if not cases:
        raise InvalidCase(f"{hint} {refusals[0]}".strip())
    yield from cases
    if refusals:
        raise InvalidCase(f"Some of its problems have no case. {refusals[0]}")


def _case(descriptor: str, is_transposed: bool, option: dict[str, str], note: Note) -> Case:
    op, has_bias = meaning("--dir", option["dir"] or "fwd_d", _DIRECTIONS)
    # --cfg is the older form of --dt, with nothing between the types.
    types = (option["dt"] or ":".join(re.findall(r"[a-z]+\d*", option["cfg"])) or "f32").split(":")
    if len(types) not in (1, 3):
        raise InvalidCase(f"--dt takes one type or three, not {len(types)}.")
    nearest = Nearest()
    for name, value in _ONLY.items():
        if option[name] not in ("", value):
            nearest.lacks(f"A case can't have --{name}={option[name][:40]}.")
    case = onednn_problem.problem(descriptor, op, is_transposed)
    case = case.replace(
        x=(whole("--mb", option["mb"] or "0") or case.x[0], *case.x[1:]),
        layout=_layout(option, nearest),
    )
    case = onednn_problem.typed(
        case, is_transposed, types * (3 // len(types)), option["attr-fpmath"], nearest
    )
    # A direction with a bias overrides --bia-dt.
    bias = ("f64" if case.dtype is DType.F64 else "f32") if has_bias else option["bia-dt"] or "undef"
    notes: list[str] = []
    case = quantized(case, option["attr-scales"], option["attr-zero-points"], notes.append, nearest)
    case = nearest.exactly(
        onednn_problem.fused(case, is_transposed, bias, option["attr-post-ops"], notes.append, nearest)
    )
    for words in notes:
        note(words)
    return case


def _layout(option: dict[str, str], nearest: Nearest) -> Layout:
    tags = {name: option[name] for name in ("stag", "dtag") if option[name] not in ("", "any")}
    layouts = [onednn_problem.LAYOUTS.get(tag) for tag in tags.values()]
    if None in layouts or len(set(layouts)) > 1:
        listed = " with ".join(f"--{name} {tag[:40]!r}" for name, tag in tags.items())
        nearest.lacks(f"A case has one plain layout for all its tensors, so it can't have {listed}.")
    return next(filter(None, layouts), Layout.NCHW)
