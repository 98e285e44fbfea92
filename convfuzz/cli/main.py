"""The `convfuzz` command: finds the subcommand, and turns errors into messages."""

import importlib
import io
import os
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from convfuzz.account import Exit
from convfuzz.cli.output import warn, working
from convfuzz.cli.signals import Interrupter
from convfuzz.errors import UserError

# The module of each command, in the order of --help. It is `command` there, or the name after a colon.
COMMANDS = {
    "run": "run",
    "check": "check",
    "model": "model",
    "minimize": "minimize",
    "list": "listing",
    "show": "show",
    "mark": "mark",
    "join": "mark:join_command",
    "split": "mark:split_command",
    "map": "mapping",
    "export": "export",
    "replay": "replay",
    "compare": "compare",
    "bisect": "bisect",
    "campaigns": "campaigns",
    "report": "report",
    "burn": "burn",
    "corpus": "corpus",
    "doctor": "doctor",
}


class _Escaped(Exception):
    """Carries its cause past Typer, which would make exit status 1 of it."""


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError, KeyboardInterrupt) as error:
            raise _Escaped from error


def build_app(wanted: str | None = None) -> typer.Typer:
    """Imports only the command `wanted`, if it is one: the others' libraries would slow its start."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module, _, function = COMMANDS[name].partition(":")
        command = getattr(importlib.import_module(f"convfuzz.cli.{module}"), function or "command")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _say_version(asked: bool) -> None:
    if asked:
        print("convfuzz", importlib.import_module("importlib.metadata").version("convfuzz"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_say_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Finds wrong answers, memory errors and crashes in convolution libraries."""


def run_command(interrupter: Interrupter) -> None:
    """Exits with 1 only if a command says so. Whatever else goes wrong is 2, with its cause."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    wanted = next(iter(sys.argv[1:]), None)
    try:
        with interrupter.raising(), working(f"{wanted} is at work" if wanted in COMMANDS else "Starting"):
            build_app(wanted)(prog_name="convfuzz", obj=interrupter)
    except _Escaped as escaped:
        sys.exit(_say_why(escaped.__cause__ or escaped, interrupter))
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(_say_why(error, interrupter))


def _say_why(error: BaseException, interrupter: Interrupter) -> Exit:
    if os.environ.get("CONVFUZZ_TRACEBACK"):
        traceback.print_exception(error)
    if interrupter.raised or isinstance(error, KeyboardInterrupt):
        warn(f"Exit {Exit.INTERRUPTED:d}: interrupted.")
        return Exit.INTERRUPTED
    warn(_cause(error))
    return Exit.UNABLE


def _cause(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    if isinstance(error, MemoryError):
        return "This machine has too little memory for that."
    # An error that comes from a sandbox holds that process's traceback, which ends with the cause.
    words = "".join(traceback.format_exception_only(error)).strip().rpartition("\n")[2].rstrip(".")
    if isinstance(error, ImportError):
        return f"The installation is broken: {words}. Install convfuzz and its dependencies again."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"Unexpected trouble, which is no fault of the target: {words} (at {Path(place.filename).name}:"
        f"{place.lineno}). CONVFUZZ_TRACEBACK=1 shows the calls that led there."
    )
