"""Checks the convolutions of a script or an ONNX file."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from convfuzz.account import PASSED, Account, Ending, Entry, Fate, worst
from convfuzz.case.case import Shape
from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Call, Recording
from convfuzz.modelcheck.check import ModelCheck
from convfuzz.modelcheck.checker import Checker, Status
from convfuzz.modelcheck.onnx.bounded import within_limits
from convfuzz.modelcheck.pytorch.script import Script, record_script
from convfuzz.modelcheck.rows import Row
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.modelcheck.sizes import Sweep
from convfuzz.runner.process import SandboxDied
from convfuzz.targets.spec import TargetSpec
from convfuzz.words import counted, printable


class OnnxFile(NamedTuple):
    file: Path
    spec: TargetSpec
    dims: Sequence[str] = ()


class Options(NamedTuple):
    corpus: str
    batches: Sequence[Shape] = ()
    images: Sequence[Shape] = ()
    save: Path | None = None


class ModelReport(NamedTuple):
    rows: list[Row]
    recording: Recording
    targets: list[str]
    """The labels of the environments in which the calls ran."""
    library: str = ""
    """The name of the library that got only the shapes of an ONNX file's nodes, if no runtime ran them."""

    def ending(self) -> Ending:
        account, layers = Account(), defaultdict[str, list[Entry]](list)
        failure = f"its shapes fail on {self.library}" if self.library else "the model can get a failing plan"
        for row in self.rows:
            entry = Entry(Fate.UNCHECKED) if row.status is Status.UNCHECKED else PASSED
            layers[row.layer].append(Entry(Fate.FAILED, failure) if row.fails else entry)
        for layer, entries in layers.items():
            account.add("layer", worst(entries), repr(layer))
        if self.recording.trouble:
            account.add("script", Entry(Fate.UNCHECKED, self.recording.trouble))
        if self.library:
            shapes = f"the shapes of {counted(len(layers), 'layer')}"
            return account.ending(f"{self.library} is right on {shapes}; no runtime ran the file's nodes")
        return account.ending(f"each plan that the model gets is right, in {counted(len(layers), 'layer')}")


def check_file(source: Script | OnnxFile, options: Options, doing: Callable[[str], None]) -> ModelReport:
    if not source.file.is_file():
        why = "it is a folder" if source.file.is_dir() else "no such file"
        raise UserError(f"Can't read {source.file}: {why}.")
    if options.save and options.save.exists() and options.save.samefile(source.file):
        raise UserError(f"--save would overwrite {source.file}. Name another file.")
    if options.save and (options.save.is_dir() or not options.save.parent.is_dir()):
        raise UserError(f"Can't write {options.save}. --save takes a file in a folder that exists.")
    with tempfile.TemporaryDirectory(prefix="convfuzz-model-") as folder, Sandboxes() as sandboxes:
        if isinstance(source, Script):
            recording, lack = record_script(source, Path(folder), doing), "ran no PyTorch convolution"
        else:
            recording, lack = _read(source), "has no Conv or ConvTranspose node"
            if source.spec.kind.runs_onnx and (recording.calls or recording.unseen):
                doing(f"loading it in {source.spec.kind.title}")
                recording.trouble = _load(source, sandboxes)
        if not recording.calls and not recording.unseen:
            raise UserError(recording.trouble or f"{source.file} {lack}, so there is nothing to check.")
        sweep = None
        if recording.calls and (options.batches or options.images):
            sweep = Sweep(next(iter(recording.calls)), options.batches, options.images)
        check = ModelCheck(recording, Checker(sandboxes), sweep, options.corpus, doing)
        if options.save:
            options.save.write_text(case_file(check.calls), encoding="utf-8")
        rows = check.rows()
        labels = (sandboxes[call.runtime.setup].environment.label for call in recording.calls)
        kind = source.spec.kind if isinstance(source, OnnxFile) else None
        library = kind.title if kind and not kind.runs_onnx else ""
        return ModelReport(rows, recording, list(dict.fromkeys(labels)), library)


def case_file(calls: Sequence[Call]) -> str:
    """Each distinct case once, under a comment for each call that has it."""
    names: dict[str, dict[str, None]] = {}
    for call in calls:
        words = ", ".join(filter(None, (call.layer, call.direction, call.size)))
        names.setdefault(str(call.case), {})[f"# {' '.join(printable(words).split())}\n"] = None
    return "".join(f"{''.join(comments)}{line}\n" for line, comments in names.items())


def _read(source: OnnxFile) -> Recording:
    try:
        from convfuzz.modelcheck.onnx.graph import record_onnx
    except ImportError as error:
        extra = source.spec.kind.name if source.spec.kind.runs_onnx else "onnx"
        raise UserError(
            f"Reading {source.file} takes the onnx package: {error}. Run: pip install 'convfuzz[{extra}]'"
        ) from None
    return within_limits(source.file, lambda: record_onnx(source.file, TargetSetup(source.spec), source.dims))


def _load(source: OnnxFile, sandboxes: Sandboxes) -> str:
    """Raises UserError if the runtime refuses the file. If it dies of it, says so: a node may show why."""
    title = source.spec.kind.title
    try:
        refusal = sandboxes[TargetSetup(source.spec)].ask("refusal", str(source.file.absolute()))
    except SandboxDied as death:
        return f"{title} didn't load {source.file}: {death.detail}"
    if refusal:
        raise UserError(f"{title} refuses {source.file}: {printable(refusal)}")
    return ""
