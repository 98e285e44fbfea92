"""A library alone as the runtime of an ONNX file, and the remedies that rewrite one of the file's nodes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType
from convfuzz.modelcheck.calls import Call, Remedy, Runtime, padded_beforehand
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.run import Run, Verdict

_REWRITE = """\
# {what}
# It writes a copy of the model with only this node mended. For the next node, check that copy.
import onnx
from onnx import TensorProto, helper

model = onnx.load({file!r})
at, node = next((at, node) for at, node in enumerate(model.graph.node) if {output!r} in node.output)
{body}
onnx.save(model, {copy!r})
"""
_PAD = """\
counts, padded = node.output[0] + "/pads", node.output[0] + "/padded"
model.graph.initializer.append(helper.make_tensor(counts, TensorProto.INT64, [{count}], {pads}))
model.graph.node.insert(at, helper.make_node("Pad", [node.input[0], counts], [padded]))
node.input[0] = padded
for attribute in [each for each in node.attribute if each.name in ("pads", "auto_pad")]:
    node.attribute.remove(attribute)"""
_WIDEN = """\
result = node.output[0]
node.output[0] = result + "/wide"
model.graph.node.insert(at + 1, helper.make_node("Cast", node.output, [result], to=TensorProto.{narrow}))
for place, name in enumerate(filter(None, list(node.input))):
    node.input[place] = f"{{result}}/wide{{place}}"
    cast = helper.make_node("Cast", [name], [node.input[place]], to=TensorProto.FLOAT)
    model.graph.node.insert(at, cast)"""
_NARROW_TYPES = {DType.F16: "FLOAT16", DType.BF16: "BFLOAT16"}


@dataclass(frozen=True)
class LibraryRuntime(Runtime):
    """The model gets the library's first choice. A call's `place` is the name of its node's output."""

    file: str
    editable: bool
    """Whether the node lies in the main graph, where the remedies look for it."""

    @property
    def has_autotuner(self) -> bool:
        return True

    def own_runs(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> list[Run]:
        runs = sandboxes.runs(self.setup, case)
        # A runtime goes down the library's list until a plan builds. A death while listing has no rank.
        built = [run for run in runs if run.verdict is not Verdict.UNSUPPORTED] or runs
        return [run for run in built if run.rank == built[0].rank]

    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        return self.setup, sandboxes.runs(self.setup, run.case)

    def remedies(self, call: Call, calls: Sequence[Call]) -> Iterator[Remedy]:
        case = call.case
        own = [each for each in calls if each.place == call.place]

        def remedy(what: str, body: str, change: Callable[[Case], Case]) -> Remedy:
            copy = str(Path(self.file).with_suffix(".mended.onnx"))
            code = _REWRITE.format(what=what, file=self.file, output=call.place, body=body, copy=copy)
            return Remedy(code, {each: replace(each, case=change(each.case)) for each in own})

        if self.editable and any(case.pad_before + case.pad_after) and not call.transposed:
            pads = [0, 0, *case.pad_before, 0, 0, *case.pad_after]
            what = "Moves this node's padding into a Pad node. Keep the runtime from fusing the two again."
            yield remedy(what, _PAD.format(count=len(pads), pads=pads), padded_beforehand)
        if self.editable and case.dtype in _NARROW_TYPES:
            body = _WIDEN.format(narrow=_NARROW_TYPES[case.dtype])
            yield remedy("Computes this node in f32.", body, lambda each: each.replace(dtype=DType.F32))
