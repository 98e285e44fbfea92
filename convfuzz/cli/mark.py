"""`convfuzz mark`, `join` and `split`: a user's word on faults."""

from typing import Annotated, Literal

import typer

from convfuzz.cli.corpus import opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption
from convfuzz.cli.output import Output
from convfuzz.commands.mark import join, mark, split
from convfuzz.records.fault import Fault, Mark, MarkState
from convfuzz.words import counted

_Choice = Literal["open", "known", "ignored"]


def command(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID...", help="Faults or pending failures, or `all` for every fault."),
    ],
    state: Annotated[_Choice, typer.Argument(case_sensitive=False, help="`open` undoes the other two.")],
    note: Annotated[str | None, typer.Option(help="Why. Left out, the earlier note stays.")] = None,
    link: Annotated[str | None, typer.Option(help="Such as the URL of a ticket. Likewise.")] = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Mark faults as known or ignored, with a note and a link. What is found later stays open."""
    output = Output(as_json)
    with opened(location, write=True) as corpus:
        marked = mark(corpus, ids, MarkState(state), note, link)
    for fault, made in marked.faults:
        _say_marked(output, fault, made)
    for failure in marked.given_up:
        output.record({"id": failure.id, "state": state, "note": note or "", "link": ""})
        output.say(f"{failure.id} is no longer pending: {failure.run.pinned}")
    if not any(marked):
        output.say(f"The corpus {corpus.location} holds no fault to mark.")


def _say_marked(output: Output, fault: Fault, made: Mark) -> None:
    state = made.state
    signatures = list(dict.fromkeys(str(each.signature) for each in fault.findings))
    output.record(
        {"id": fault.id, "state": state, "note": made.note, "link": made.link, "signatures": signatures}
    )
    output.say(f"{fault.id} is now {state}: {fault.smallest.run.pinned}")
    output.say(f"The mark covers {counted(len(signatures), 'signature')}:\n  " + "\n  ".join(signatures))
    if fault.withdrawn:
        output.say(f"It is withdrawn, and fails no gate whatever its mark: {fault.withdrawn}")


def join_command(
    ids: Annotated[list[str], typer.Argument(metavar="ID ID...", help="Faults of one target.")],
    note: Annotated[str, typer.Option(help="Why they have one cause.")] = "",
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Count faults as one. Their marks stay as they are."""
    output = Output(as_json)
    with opened(location, write=True) as corpus:
        fault = join(corpus, ids, note)
    output.record({"id": fault.id, "ids": fault.ids, "state": fault.state})
    output.say(f"They are now the fault {fault.id}, with {len(fault.ids)} findings. It is {fault.state}.")


def split_command(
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
