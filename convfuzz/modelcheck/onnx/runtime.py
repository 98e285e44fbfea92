"""What runs an ONNX file's nodes, and the remedies that rewrite some of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType
from convfuzz.modelcheck.calls import Call, Remedy, Runtime, padded_beforehand
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.run import Run, Verdict
from convfuzz.targets.graphs.form import Form
from convfuzz.targets.graphs.padding import PAD_NODE, PADS, padded_as_spelled
from convfuzz.words import counted

Rewrite = tuple[str, str, Callable[[Call], Call]]
"""What it does in words, its code, and what becomes of a call."""

_REWRITE = """\
# {what}
# It writes a copy of the model with only {nodes} mended. For another fault, check that copy.
import onnx
from onnx import TensorProto, helper

model = onnx.load({file!r})
{edits}
onnx.save(model, {copy!r})
"""
_FIND = "at, node = next((at, node) for at, node in enumerate(model.graph.node) if {output!r} in node.output)"
_PAD = """\
counts, padded = node.output[0] + "/pads", node.output[0] + "/padded"
model.graph.initializer.append(helper.make_tensor(counts, TensorProto.INT64, [{count}], {pads}))
model.graph.node.insert(at, helper.make_node("Pad", [node.input[0], counts], [padded]))
node.input[0] = padded
for attribute in [each for each in node.attribute if each.name in ("pads", "auto_pad")]:
    node.attribute.remove(attribute)"""
_RESPELL = """\
for attribute in [each for each in node.attribute if each.name in ("pads", "auto_pad", "output_shape")]:
    node.attribute.remove(attribute)
node.attribute.append(helper.make_attribute("pads", {pads}))"""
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
class _NodeRuntime(Runtime):
    """A call's `place` is the name of its node's output."""

    file: str
    editable: bool
    """Whether the node lies in the main graph, where the remedies look for it."""

    def remedies(self, failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
        offered: dict[str, dict[str, Rewrite]] = {}
        for call in failing:
            assert isinstance(call.runtime, _NodeRuntime)
            for rewrite in call.runtime._rewrites(call) if call.runtime.editable else ():
                offered.setdefault(rewrite[0], {}).setdefault(call.place, rewrite)
        copy = str(Path(self.file).with_suffix(".mended.onnx"))
        for what, nodes in offered.items():
            edits = "\n".join(
                f"{_FIND.format(output=place)}\n{body}" for place, (_, body, _) in nodes.items()
            )
            mended = counted(len(nodes), "node")
            code = _REWRITE.format(what=what, nodes=mended, file=self.file, edits=edits, copy=copy)
            yield Remedy(code, {each: nodes[each.place][2](each) for each in calls if each.place in nodes})

    def _rewrites(self, call: Call) -> Iterator[Rewrite]:
        if call.case.dtype in _NARROW_TYPES:
            body = _WIDEN.format(narrow=_NARROW_TYPES[call.case.dtype])
            yield (
                "Computes a node in f32.",
                body,
                lambda each: replace(each, case=each.case.replace(dtype=DType.F32)),
            )


@dataclass(frozen=True)
class LibraryRuntime(_NodeRuntime):
    """A library alone, which gets the node's shapes. Its first choice counts as the model's plan."""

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

    def _rewrites(self, call: Call) -> Iterator[Rewrite]:
        case = call.case
        if any(case.pad_before + case.pad_after) and not call.transposed and not case.dtype.integer:
            pads = [0, 0, *case.pad_before, 0, 0, *case.pad_after]
            what = "Moves a node's padding into a Pad node. Keep the runtime from fusing the two again."
            body = _PAD.format(count=len(pads), pads=pads)
            yield what, body, lambda each: replace(each, case=padded_beforehand(each.case))
        yield from super()._rewrites(call)


@dataclass(frozen=True)
class OwnRuntime(_NodeRuntime):
    """A runtime of ONNX files, which gets the node as it is written, on each of its devices."""

    form: Form

    def own_runs(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> list[Run]:
        case = padded_as_spelled(case, self.form.spelling)  # At another size, auto_pad pads otherwise.
        runs = self._runs(sandboxes, case, self.form)
        for dtype in sandboxes[self.setup].ask("default_dtypes") if case.dtype is DType.F32 else ():
            # The runtime converts the node to that type, and then runs what a graph of that type gets.
            narrow = self._runs(sandboxes, case.replace(dtype=dtype), self.form.without("opset"))
            words = f"in {dtype}, which this device computes f32 models in by default"
            runs += [replace(run, detail=f"{words}: {run.detail}") for run in narrow if run.verdict.fails]
        return runs

    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        return self.setup, []

    def _runs(self, sandboxes: Sandboxes, case: Case, form: Form) -> list[Run]:
        plans = sandboxes[self.setup].ask("plan_names", case, form)
        return [run for plan in plans for run in sandboxes.runs(self.setup, case.replace(plan=plan))]

    def _rewrites(self, call: Call) -> Iterator[Rewrite]:
        if self.form.spelling not in (PADS, PAD_NODE):
            what = "States a node's padding as pads, which hold for the sizes that were checked."
            body = _RESPELL.format(pads=[*call.case.pad_before, *call.case.pad_after])
            runtime = replace(self, form=self.form._replace(spelling=PADS))
            yield what, body, lambda each: replace(each, runtime=runtime)
        yield from super()._rewrites(call)
