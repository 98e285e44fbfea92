"""`convfuzz compare`: faults side by side across versions, from stored results or from builds at hand."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, FailOnOption, JsonOption, TargetOption
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.compare import compare
from convfuzz.commands.replay import Replayer
from convfuzz.history.builds import Series
from convfuzz.history.change import Change, Upgrade, gravest
from convfuzz.history.table import Row, regressions_first
from convfuzz.records.fault import Fault, MarkState
from convfuzz.views.facts import harm_words, run_record
from convfuzz.views.titles import title

_STYLES = {
    Change.REGRESSION: "bold red",
    Change.UNDECIDED: "red",
    Change.STILL_FAILING: "red",
    Change.FIXED: "green",
}


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these faults.")] = None,
    libraries: Annotated[
        list[Path] | None,
        typer.Option("--library", help="A build to replay on first. Give it once for each."),
    ] = None,
    fail_on: FailOnOption = None,
    target: TargetOption = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Say what an upgrade breaks and fixes, and show each fault in each version.

    With --library, exits 1 if the newest of those builds has a fault that isn't marked as known or ignored.
    """
    output = Output(as_json)
    with opened(location) as corpus, working("Comparing") as doing:
        replayer = Replayer(corpus, warn, doing) if libraries else None
        faults, table, upgrades, ending = compare(corpus, ids, target, libraries or [], fail_on, replayer)
    for upgrade in upgrades:
        output.say(upgrade.words, "bold")
    if as_json:
        by_fault = defaultdict(list)
        for row in chain(*table.values()):
            by_fault[row.fault.id].append(row)
        for fault in faults:
            output.record(_record(fault, by_fault[fault.id], upgrades))
    else:
        for series, rows in table.items():
            _say_series(output, series, regressions_first(rows))
        if not faults:
            output.say("There are no faults to compare.")
        elif not upgrades:
            output.suggest([(f"convfuzz compare --library PATH{corpus_option(corpus)}", "add a version")])
    output.finish(ending)


def _say_series(output: Output, series: Series, rows: Sequence[Row]) -> None:
    output.say(f"\n{series.target} on {series.device}", "bold")
    lines = [["fault", *(build.name for build in series.builds), "harm", "what"]]
    for row in rows:
        state = "" if row.fault.state is MarkState.OPEN else f" (marked {row.fault.state})"
        harm = harm_words(series.target, row.harm(row.latest))
        lines.append([row.fault.id, *(cell.words for cell in row.cells), harm, title(row.fault) + state])
    output.table(lines, [_STYLES.get(row.latest.change, "dim") for row in rows])
    for row in rows:
        if row.span and row.span.is_telling:
            output.say(f"{row.fault.id}: {row.span.words}.")


def _record(fault: Fault, rows: Sequence[Row], upgrades: Sequence[Upgrade]) -> dict[str, Any]:
    span = next((row.span for row in rows if row.span), None)
    ends = {name: span and getattr(span, name) for name in ("last_good", "first_bad", "first_good")}
    changes = [upgrade.changes[fault.id] for upgrade in upgrades if fault.id in upgrade.changes]
    environments = [
        {
            "environment": cell.build.environment.label,
            "device": cell.build.environment.device,
            "version": cell.build.name,
            "status": cell.status,
            "harm": None if (harm := row.harm(cell)) is None else harm.words,
            "flaky": bool(cell.result and cell.result.flaky),
            "detail": cell.result.detail if cell.result else "",
        }
        for row in rows
        for cell in row.cells
    ]
    return {
        "id": fault.id,
        **run_record(fault.smallest.run),
        **{name: build and build.name for name, build in ends.items()},
        "kind": fault.kind,
        "effect": gravest(changes) if changes else None,
        "regression": Change.REGRESSION in changes,
        "environments": environments,
    }
