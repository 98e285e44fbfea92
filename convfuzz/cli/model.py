"""`convfuzz model`: which layer of a model is wrong, and what to change."""

import dataclasses
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from convfuzz.campaign.starting import parse_duration
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption, LibraryOption, repeated
from convfuzz.cli.output import Output, working
from convfuzz.commands.model import ModelReport, OnnxFile, Options, check_file
from convfuzz.errors import UserError
from convfuzz.modelcheck.checker import Status
from convfuzz.modelcheck.pytorch.script import Script
from convfuzz.modelcheck.rows import Row
from convfuzz.modelcheck.sizes import parse_sizes
from convfuzz.targets.registry import resolve_for_onnx
from convfuzz.views.facts import shipped_sentence

_STYLES = {Status.WRONG: "red", Status.AUTOTUNER: "yellow", Status.UNCHECKED: "yellow", Status.FINE: ""}
_DEFAULTS = Script(Path())


def command(
    file: Annotated[Path, typer.Argument(metavar="SCRIPT.py|FILE.onnx", help="A script is run, unchanged.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For the script.")
    ] = None,
    batch: Annotated[str | None, typer.Option(help="Also try these batch sizes: 1,8,32 or 1-256.")] = None,
    size: Annotated[
        str | None, typer.Option(help="Also try these image sizes: 1080x1920 or 224-2048.")
    ] = None,
    step: Annotated[
        str | None,
        typer.Option(
            metavar="N|nan",
            help="Also judge the script's own tensors: in each layer's Nth call, or in the first call that "
            "gives NaN or infinity.",
        ),
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the cases to this file, for run --from.")] = None,
    wait: Annotated[
        float,
        typer.Option(min=0, help="Stop a script once it has only repeated its calls for this many seconds."),
    ] = _DEFAULTS.quiet_seconds,
    time: Annotated[str, typer.Option(help="Stop a script after this long at the latest.")] = "10m",
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show the script's own output.")] = False,
    dim: Annotated[
        list[str] | None,
        typer.Option(help="ONNX: a dynamic axis's size, as height=224, or an input's, as image=1x3x224x224."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="ONNX: the runtime, or a library on which to check only the shapes.")
    ] = None,
    library: LibraryOption = None,
    corpus: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Check each convolution of a PyTorch script or an ONNX file, and say what to change."""
    source: Script | OnnxFile
    if file.suffix.lower() == ".onnx":
        if arguments or step:
            raise UserError("Arguments and --step go with a script. An ONNX file gets generated data.")
        source = OnnxFile(file, resolve_for_onnx(target, library), dim or ())
        target = target if library else source.spec.option
    elif file.suffix.lower() not in (".py", ""):
        raise UserError(
            f"{file} is neither a script (.py) nor an ONNX file (.onnx). `convfuzz check` reads logs."
        )
    elif dim or target or library:
        raise UserError(
            "--dim, --target and --library go with an ONNX file. A script is checked on its own PyTorch."
        )
    elif step is not None and not re.fullmatch(r"[1-9][0-9]{0,17}|nan", step.lower()):
        raise UserError(f"--step takes a number from 1 on, or nan, not {step[:40]!r}.")
    else:
        source = Script(file, arguments or (), (step or "").lower(), wait, parse_duration(time), verbose)
    options = Options(corpus, parse_sizes("--batch", batch), parse_sizes("--size", size), save)
    out = Output(as_json)
    with working(f"Checking {file}") as doing:
        report = check_file(source, options, doing)
    _report(out, report)
    commands = []
    if stored := next(filter(None, (row.fault for row in report.rows)), None):
        export = f"convfuzz export {stored} -o report{repeated(target, library, corpus)}"
        commands.append((export, "a report to send"))
    if save:
        run = f"convfuzz run --from {shlex.quote(str(save))}{repeated(target, library, corpus)}"
        commands.append((run, "these cases on every plan"))
    out.suggest(commands)
    out.finish(report.ending())


def _report(out: Output, report: ModelReport) -> None:
    for label in report.targets:
        out.say(f"Target: {label}", "dim")
    for row in report.rows:
        fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
        out.record({"pass" if name == "direction" else name: value for name, value in fields.items()})
    if not out.as_json:
        cells = [(row.status, row.layer, row.direction, row.plan, str(row.case or "")) for row in report.rows]
        out.table(
            [("status", "layer", "pass", "plan", "case"), *cells],
            [_STYLES[row.status] for row in report.rows],
        )
    shown: dict[str, str] = {}
    for row in report.rows:
        if row.status is not Status.FINE:
            _explain(out, row, shown, report.library)
    _steps(out, report.rows)
    recording = report.recording
    # Without a failing row, the trouble is the last line.
    is_failing = any(row.fails for row in report.rows)
    for note in filter(None, [*recording.notes, recording.trouble if is_failing else ""]):
        out.say(f"\n{note}")


def _explain(out: Output, row: Row, shown: dict[str, str], library: str) -> None:
    """`shown` has the layer for which each remedy was printed. `library` is the report's."""
    place = f" ({row.place})" if row.place not in row.layer else ""
    out.say(f"\n{', '.join(filter(None, (row.layer + place, row.direction, row.size)))}", _STYLES[row.status])
    detail = row.detail.rstrip(".")
    if row.status is Status.UNCHECKED:
        out.say(f"  Not checked: {detail}.")
    elif row.status is Status.WRONG:
        plan = (
            f"The first choice of {library} for these shapes" if library else "The plan that your model gets"
        )
        out.say(f"  {plan} is wrong. {row.verdict.capitalize()}: {detail}.")
    else:
        out.say(f"  A plan that an autotuner could pick is wrong. It gives {detail}.")
        out.say(
            f"  {'The autotuner is on.' if row.fails else 'With no autotuner, the model gets a right one.'}"
        )
    if row.known:
        out.say(f"  {shipped_sentence(row.known)}")
    if row.fault:
        out.say(f"  Stored as {row.fault}.")
    if row.remedy in shown:
        out.say(f"  The remedy for {shown[row.remedy]} passed here too.")
    elif row.remedy:
        shown[row.remedy] = row.layer
        out.say(f"  This remedy was tried, and passed:\n\n{row.remedy.rstrip()}")
    elif row.fails:
        out.say("  No remedy passed.")


def _steps(out: Output, rows: list[Row]) -> None:
    """Rows of which the same is said stand together."""
    alike: dict[str, list[Row]] = {}
    for row in rows:
        if row.step:
            alike.setdefault(row.step, []).append(row)
    for words, group in alike.items():
        more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
        out.say(f"\n{group[0].layer}, {group[0].direction}{more}: {words}")
