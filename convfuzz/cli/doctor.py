"""`convfuzz doctor`: what is installed, whether it works, and how to get what is missing."""

from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption, LibraryOption, TargetOption
from convfuzz.cli.output import Output
from convfuzz.commands.doctor import State, ending, examine
from convfuzz.targets.registry import resolve

_STYLES = {
    State.OK: "",
    State.ABSENT: "yellow",
    State.MIXED: "bold red",
    State.FAILED: "bold red",
    State.BROKEN: "bold red",
}


def command(
    target: TargetOption = None,
    library: LibraryOption = None,
    corpus: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Show what is installed, and try each target on a few cases."""
    output, chosen = Output(as_json), resolve(target, library)
    items = list(examine(chosen, corpus, alone=bool(target)))
    rows, styles = [("state", "item", "detail")], []
    for item in items:
        output.record({"item": item.name, "state": item.state, "detail": item.detail, **item.facts})
        rows += [(item.state, item.name, item.detail), *(("", "", note) for note in item.notes)]
        styles += [_STYLES[item.state], *["dim"] * len(item.notes)]
    if not as_json:
        output.table(rows, styles)
    output.finish(ending(items))
