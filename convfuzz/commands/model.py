"""Checks the convolutions of a script or an ONNX file."""

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from convfuzz.account import PASSED, Account, Ending, Entry, Fate, worst
from convfuzz.case.case import Shape
from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Call, Recording
from convfuzz.modelcheck.check import ModelCheck
from convfuzz.modelcheck.checker import Checker, Status
from convfuzz.modelcheck.first_pass import FirstPass, Watcher
from convfuzz.modelcheck.onnx.bounded import within_limits
from convfuzz.modelcheck.pytorch.script import Script, recorded
from convfuzz.modelcheck.rows import Row
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.modelcheck.sizes import Sweep
from convfuzz.modelcheck.snapshots import StepVerdict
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
    answer: str = ""
    """To the question of --step nan."""

    def ending(self) -> Ending:
        account, layers = Account(), defaultdict[str, list[Entry]](list)
        failure = f"its shapes fail on {self.library}" if self.library else "the model can get a failing plan"
        for row in self.rows:
            entry = Entry(Fate.UNCHECKED) if row.status is Status.UNCHECKED else PASSED
            layers[row.layer].append(Entry(Fate.FAILED, failure) if row.fails else entry)
        for layer, entries in layers.items():
            account.add("layer", worst(entries), repr(layer))
        if troubles := self.recording.troubles:
            account.add("script", Entry(Fate.UNCHECKED, troubles[0]))
        all_clear = f"each plan that the model gets is right, in {counted(len(layers), 'layer')}"
        if self.library:
            shapes = f"the shapes of {counted(len(layers), 'layer')}"
            all_clear = f"{self.library} is right on {shapes}; no runtime ran the file's nodes"
        status, reason = account.ending(all_clear)
        return Ending(status, f"{reason.rstrip('.')}. {self.answer}" if self.answer else reason)


def check_file(source: Script | OnnxFile, options: Options, watcher: Watcher) -> ModelReport:
    _require_files(source.file, options.save)
    step = source.horizon.step if isinstance(source, Script) else ""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="convfuzz-model-")))
        sandboxes = stack.enter_context(Sandboxes())
        if isinstance(source, Script):
            recording = stack.enter_context(recorded(source, folder))
            lack = f"{source.name} ran no PyTorch convolution"
        else:
            recording, lack = _read(source), f"{source.file} has no Conv or ConvTranspose node"
            if source.spec.kind.runs_onnx and (recording.calls or recording.unseen):
                watcher.doing(f"loading it in {source.spec.kind.title}")
                recording.troubles += filter(None, [_load(source, sandboxes)])
        checker = Checker(sandboxes)
        FirstPass(recording, checker, watcher, settles=not step).run()
        if not recording.calls and not recording.unseen:
            nothing = [f"{lack}, so there is nothing to check.", *recording.notes]
            raise UserError(" ".join(recording.troubles or nothing))
        sweep = None
        if recording.calls and (options.batches or options.images):
            sweep = Sweep(next(iter(recording.calls)), options.batches, options.images)
        check = ModelCheck(recording, checker, sweep, options.corpus, watcher.doing)
        if options.save:
            options.save.write_text(case_file(check.calls), encoding="utf-8")
        rows = check.rows()
        setups = dict.fromkeys(call.runtime.setup for call in recording.calls)
        labels = dict.fromkeys(sandboxes[setup].environment.label for setup in setups)
        kind = source.spec.kind if isinstance(source, OnnxFile) else None
        library = kind.title if kind and not kind.runs_onnx else ""
        return ModelReport(rows, recording, list(labels), library, _nan_answer(check.steps) * (step == "nan"))


def _require_files(source: Path | None, save: Path | None) -> None:
    if source and not source.is_file():
        raise UserError(f"Can't read {source}: {'it is a folder' if source.is_dir() else 'no such file'}.")
    if source and save and save.exists() and save.samefile(source):
        raise UserError(f"--save would overwrite {source}. Name another file.")
    if save and (save.is_dir() or not save.parent.is_dir()):
        raise UserError(f"Can't write {save}. --save takes a file in a folder that exists.")


def _nan_answer(steps: dict[Call, StepVerdict]) -> str:
    """The first call that made NaN or infinity or spread it, or else the first that passed one on."""
    with_nan = [(call, step) for call, step in steps.items() if not step.is_finite]
    if not with_nan:
        return "No convolution that was seen gave NaN or infinity."
    first, step = with_nan[0]
    spreading = next(((call, each) for call, each in with_nan if each.spreads), None)
    if spreading and step.only_inherits:
        call, step = spreading
        return f"NaN came into {first.layer} from elsewhere, and {call.layer} made more of it. {step.words}"
    return f"NaN or infinity first came out of {first.layer}, {first.direction}. {step.words}"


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
