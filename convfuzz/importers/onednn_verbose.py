"""The lines that oneDNN prints under ONEDNN_VERBOSE."""

import re
from collections.abc import Iterator

from convfuzz.case.case import Case
from convfuzz.case.kinds import Layout, Op
from convfuzz.errors import InvalidCase
from convfuzz.importers import onednn_problem
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.onednn_quantization import quantized
from convfuzz.importers.records import LineReader, Note, Reader, meaning

# The match leaves out the time stamp in front and the duration behind, which differ in every line.
# A create line counts too: it is the last that a crashing primitive prints.
_PRIMITIVE = re.compile(
    r"(?:(?<=,exec,)|(?<=,create,)|(?<=,create:cache_miss,)|(?<=,create:cache_hit,))"
    r"[cg]pu(?::\d+)?,(?:de)?convolution(?:,[^,]*){1,6}",
    re.IGNORECASE,
)
_FIELDS = 8
_PASSES = {
    "forward_training": Op.FWD,
    "forward_inference": Op.FWD,
    "backward_data": Op.DGRAD,
    "backward_weights": Op.WGRAD,
}
# src:f32:a:blocked:abcd::f0, or in older versions src_f32::blocked:abcd:f0.
_MEMORY = re.compile(r"(src|wei|bia|dst)[_:](\w+):\w*:\w*:(\w*)", re.IGNORECASE)
_HARMLESS = re.compile(r"attr-(scratchpad|deterministic):.*|scratchpad_mode:.*|attr-acc-mode:strict.*")


def reader() -> Reader:
    return LineReader("convolution,", _PRIMITIVE, _parse)


def _parse(text: str, note: Note) -> Iterator[Case]:
    fields = text.split(",")
    memories = {name.lower(): (dtype.lower(), tag) for name, dtype, tag in _MEMORY.findall(text)}
    if len(fields) < _FIELDS or not memories.keys() >= {"src", "wei", "dst"}:
        raise InvalidCase("oneDNN's line is cut short or wrapped: it needs src, wei, dst and the sizes.")
    engine, primitive, _, direction, _, attributes, _, descriptor = (
        field.strip().lower() for field in fields
    )
    if engine.startswith("gpu"):
        note(onednn_problem.ON_GPU)
    is_transposed = primitive == "deconvolution"
    case = onednn_problem.problem(descriptor, meaning("the pass", direction, _PASSES), is_transposed)
    case = case.replace(layout=_layout(memories["src"][1], memories["dst"][1], note))
    nearest, post_ops, fpmath = Nearest(), "", ""
    quantization = {"attr-scales": "", "attr-zero-points": ""}
    # Older versions end each attribute with a semicolon, and quote the post-ops.
    for attribute in re.findall(r"(?:'[^']*'|[^\s;])+", attributes):
        name, _, value = attribute.partition(":")
        if name in ("attr-post-ops", "post_ops"):
            post_ops = value.strip("';").replace(";", "+")
        elif name == "attr-fpmath":
            fpmath = value
        elif name in quantization:
            quantization[name] = value
        elif not _HARMLESS.fullmatch(attribute):
            nearest.lacks(f"A case can't have {attribute[:60]}.")
    types = [memories[name][0] for name in ("src", "wei", "dst")]
    case = onednn_problem.typed(case, is_transposed, types, fpmath, nearest)
    case = quantized(case, quantization["attr-scales"], quantization["attr-zero-points"], note, nearest)
    bias = memories.get("bia", ("undef",))[0]
    yield nearest.exactly(onednn_problem.fused(case, is_transposed, bias, post_ops, note, nearest))


def _layout(source: str, destination: str, note: Note) -> Layout:
    layouts = {onednn_problem.LAYOUTS.get(tag.lower()) for tag in (source, destination)}
    if len(layouts) == 1 and (layout := layouts.pop()):
        return layout
    note("oneDNN ran this in a blocked or mixed layout, which a case can't have. The case has layout=nchw.")
    return Layout.NCHW
