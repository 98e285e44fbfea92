"""The options that several commands share."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from convfuzz.commands.gate import FailOn
from convfuzz.targets import registry

DEFAULT_CORPUS = "convfuzz-corpus"

TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target",
        help=f"{', '.join(registry.names())}, FILE.py:NAME or module:NAME.",
        show_default="cuDNN on a GPU, else the best CPU target",
    ),
]
LibraryOption = Annotated[
    Path | None,
    typer.Option("--library", help="Another build: its file, its folder, or a published one as cudnn==9.14."),
]
BaselineOption = Annotated[
    Path | None,
    typer.Option(
        "--baseline", help="The build to upgrade from. Exit 1 only for faults that it doesn't have."
    ),
]
FailOnOption = Annotated[
    FailOn | None,
    typer.Option(
        "--fail-on",
        case_sensitive=False,
        help="Which unmarked faults make the exit status 1.",
        show_default="any",
    ),
]
CorpusOption = Annotated[
    str,
    typer.Option(
        "--corpus",
        envvar="CONVFUZZ_CORPUS",
        help="A folder, a URI such as s3://bucket/path, or 'shipped' for the faults that come with convfuzz.",
    ),
]
LayerSecondsOption = Annotated[
    int,
    typer.Option(min=0, max=86400, help="How long to look for published layers that meet it; 0 skips that."),
]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Print all the details.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines, and nothing else, on stdout.")]


def repeated(target: str | None, library: Path | None, corpus: str) -> str:
    """These options as the next command needs them."""
    default = os.environ.get("CONVFUZZ_CORPUS") or DEFAULT_CORPUS
    return spelled(target=target, library=library, corpus=None if corpus == default else corpus)


def spelled(**values: object) -> str:
    """The options that have a value, for a shell, with a space in front of each."""
    return "".join(f" --{name} {shlex.quote(str(value))}" for name, value in values.items() if value)
