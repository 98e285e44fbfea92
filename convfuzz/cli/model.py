"""`convfuzz model`: which layer of a model is wrong, and what to change."""

import re
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from convfuzz.campaign.starting import parse_duration
from convfuzz.cli.model_rows import RowPrinter
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption, LibraryOption, repeated
from convfuzz.cli.output import Output, working
from convfuzz.commands.model import OnnxFile, Options, check_file
from convfuzz.errors import UserError
from convfuzz.modelcheck.first_pass import Watcher
from convfuzz.modelcheck.pytorch.horizon import QUIET_SECONDS, Horizon
from convfuzz.modelcheck.pytorch.script import Script
from convfuzz.modelcheck.sizes import parse_sizes
from convfuzz.targets.registry import resolve_for_onnx


def command(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCRIPT.py [-- ARGS] | -- COMMAND | FILE.onnx",
            help="A script or a command, such as torchrun's, is run unchanged.",
        ),
    ] = None,
    module: Annotated[
        str | None, typer.Option("--module", "-m", help="Run this module, as python -m does.")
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
        typer.Option(
            min=0,
            help="Look until a script has only repeated its calls for this many seconds. A script that "
            "had to be stopped gets exit 0 only if you give this, --time or --step.",
        ),
    ] = QUIET_SECONDS,
    time: Annotated[str, typer.Option(help="Look for this long at most.")] = "10m",
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the right rows too, and the script's own output.")
    ] = False,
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
    model: Script | OnnxFile
    source = _source(words or [], module)
    if isinstance(source, Path):
        if step or len(words or ()) > 1:
            raise UserError("Arguments and --step go with a script. An ONNX file gets generated data.")
        name, model = str(source), OnnxFile(source, resolve_for_onnx(target, library), dim or ())
        target = target if library else model.spec.option
    elif dim or target or library:
        raise UserError(
            "--dim, --target and --library go with an ONNX file. A script is checked on its own PyTorch."
        )
    elif step is not None and not re.fullmatch(r"[1-9][0-9]{0,17}|nan", step.lower()):
        raise UserError(f"--step takes a number from 1 on, or nan, not {step[:40]!r}.")
    else:
        quiet = wait if _is_given(context, "wait") else None
        seconds = parse_duration(time) if _is_given(context, "time") else None
        name, model = (
            source.name,
            source._replace(horizon=Horizon(quiet, seconds, (step or "").lower()), echo=verbose),
        )
    options = Options(corpus, parse_sizes("--batch", batch), parse_sizes("--size", size), save)
    out = Output(as_json)
    printer = RowPrinter(out, verbose)
    with working(f"Checking {name}") as doing:

        def progress(step: str) -> None:
            doing(step)
            printer.catch_up()

        report = check_file(model, options, Watcher(progress, printer.settled, printer.failing))
    printer.finish(report)
    commands = []
    if stored := next(filter(None, (row.fault for row in report.rows)), None):
        export = f"convfuzz export {stored} -o report{repeated(target, library, corpus)}"
        commands.append((export, "a report to send"))
    if save:
        run = f"convfuzz run --from {shlex.quote(str(save))}{repeated(target, library, corpus)}"
        commands.append((run, "these cases on every plan"))
    out.suggest(commands)
    out.finish(report.ending())


def _source(words: list[str], module: str | None) -> Script | Path:
    """What to run, or the path of an ONNX file."""
    if module is not None:
        return Script.of_module(module, words)
    if not words:
        raise UserError("Name a script, an ONNX file, a module with -m, or a command after --.")
    file, arguments = Path(words[0]), words[1:]
    # The parser drops `--`, which tells a command from a script that has no suffix.
    is_command = sys.argv[-len(words) - 1 :] == ["--", *words]
    if file.suffix.lower() == ".onnx":
        return file
    if file.suffix.lower() == ".py" or not (file.suffix or is_command):
        return Script.of_file(file, arguments)
    if not is_command:
        raise UserError(
            f"{file} is neither a script (.py) nor an ONNX file (.onnx). Put -- before a command to run. "
            "`convfuzz check` reads logs."
        )
    return Script(words, words[0])


def _is_given(context: typer.Context, option: str) -> bool:
    source = context.get_parameter_source(option)
    return source is not None and source.name != "DEFAULT"
