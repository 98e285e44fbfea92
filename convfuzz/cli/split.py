"""`convfuzz split`: take findings out of their fault."""

from typing import Annotated

import typer

from convfuzz.cli.corpus import opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption
from convfuzz.cli.output import Output
from convfuzz.commands.mark import split
from convfuzz.words import counted


def command(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Findings of one fault, from `show`.")],
    note: Annotated[str, typer.Option(help="Why they have another cause.")] = "",
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Make a fault of their own of some of a fault's findings. Their marks stay as they are."""
    output = Output(as_json)
    with opened(location, write=True) as corpus:
        faults = split(corpus, ids, note)
    for fault in faults:
        output.record({"id": fault.id, "ids": fault.ids, "state": fault.state})
        output.say(f"{fault.id}  {counted(len(fault.ids), 'finding')}  {fault.smallest.run.pinned}")
