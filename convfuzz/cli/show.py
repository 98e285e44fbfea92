"""`convfuzz show`: all that a corpus knows of one fault, or of one pending failure."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption, VerboseOption
from convfuzz.cli.output import Output
from convfuzz.commands.faults import fault_or_pending
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.records.fault import Fault, MarkState
from convfuzz.records.finding import Failure
from convfuzz.records.run import Evidence
from convfuzz.regions.conditions import describe
from convfuzz.views import facts
from convfuzz.views.next_steps import build_options, next_commands
from convfuzz.views.overview import Overview
from convfuzz.views.pictures import wrong_cells
from convfuzz.views.titles import explanation, kind_words, region_words, title
from convfuzz.words import one_line, some

_HEADING_WIDTH = 15
_MOST_LINES = 3
_BRIEF_FACTS = ("Offered", "Runs first", "Failing plans")
# Two rows of the picture share a line of text, so that its cells come out square.
_HALVES = {(False, False): "·", (True, False): "▀", (False, True): "▄", (True, True): "█"}


def command(
    id: Annotated[str, typer.Argument(help="The id of a fault or of a pending failure, or its start.")],
    verbose: VerboseOption = False,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Show one fault: where it fails, what happens, in which versions, and what to type next."""
    output = Output(as_json)
    with opened(location) as corpus:
        found = fault_or_pending(corpus, id)
        if isinstance(found, Failure):
            _show_pending(output, corpus, found)
        else:
            overview = Overview(corpus, [found])
            output.record(_record(overview, found))
            if not as_json:
                _show_fault(output, overview, found, verbose)


def _record(overview: Overview, fault: Fault) -> dict[str, object]:
    finding = fault.smallest
    return overview.record(fault) | {
        "suspect_hardware": fault.suspect_hardware,
        "withdrawn": fault.withdrawn,
        "explanation": explanation(finding.run, fault.kind),
        "evidence": finding.run.evidence and dataclasses.asdict(finding.run.evidence),
        "recurred": finding.recurred,
        "attempts": finding.attempts,
        "history": list(map(str, finding.history)),
        "original": str(finding.original),
        "agreeing": finding.agreeing,
        "kernels": finding.kernels,
        "twins": finding.twins,
        "region": describe(finding) if finding.region.sweeps else "",
        "passing": list(map(str, finding.region.passing)),
        "versions": overview.versions(fault),
        "findings": [
            {"id": each.id, "state": fault.state_of(each), **facts.run_record(each.run)}
            for each in fault.findings
        ],
        "links": [dataclasses.asdict(link) for link in fault.links],
    }


def _show_fault(output: Output, overview: Overview, fault: Fault, verbose: bool) -> None:
    finding, option = fault.smallest, corpus_option(overview.corpus)
    output.say(f"{fault.id}: {title(fault)}.", "bold")
    harm = facts.harm_words(fault.target, fault.harm)
    standing = "suspect hardware: another GPU of its model passes" if fault.suspect_hardware else harm
    notes = ["withdrawn"] if fault.withdrawn else [standing, *overview.labels(fault)]
    output.say(f"{fault.verdict} in {one_line(finding.environment.label)} ({'; '.join(notes)})")
    if fault.seen_in:
        output.say(f"\n{layer_sentence(fault.seen_in[0])}", "bold")
        output.say(str(fault.seen_in[0].run.pinned), "cyan")
        output.say("\nIts smallest case:")
    output.say("\n" * (not fault.seen_in) + f"{finding.run.pinned}\n", "cyan")
    _say_rows(output, [("Kind", kind_words(fault.kind, fault.limit))])
    if fault.known and overview.is_shipped(fault):
        _say_rows(output, [("Shipped", [facts.shipped_sentence(fault.known)])])
    if fault.withdrawn and not verbose:
        return
    _say_rows(output, (_full_rows if verbose else _brief_rows)(overview, fault))
    commands = next_commands(fault, option)
    if fault.state is MarkState.OPEN and overview.corpus.location != SHIPPED:
        commands.append((f"convfuzz mark {fault.id} known{option}", "let replay pass with it"))
    if not verbose:
        commands.append((f"convfuzz show {fault.id} --verbose{option}", "all that is stored"))
    output.suggest(commands)


def _brief_rows(overview: Overview, fault: Fault) -> list[tuple[str, Sequence[str]]]:
    finding = fault.smallest
    wanted = (*_BRIEF_FACTS, "Recurs") if finding.flaky else _BRIEF_FACTS
    return [
        ("Region", [region_words(finding, brief=True)]),
        ("Passes nearby", list(map(str, finding.region.passing[:1]))),
        ("What happens", explanation(finding.run, fault.kind)),
        *(row for row in facts.facts(fault, ()) if row[0] in wanted),
        ("Also in", [some([each.model for each in fault.seen_in[1:]], 4, ", ")]),
        ("Versions", overview.spans(fault) or overview.versions(fault)),
        ("Findings", _first_few(facts.finding_lines(fault)) if len(fault.findings) > 1 else []),
        ("Links", _first_few(facts.link_lines(fault))),
        ("Mark", facts.mark_lines(fault)),
    ]


def _first_few(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more"] if more > 1 else list(lines)


def _full_rows(overview: Overview, fault: Fault) -> list[tuple[str, Sequence[str]]]:
    finding = fault.smallest
    return [
        ("What happens", explanation(finding.run, fault.kind)),
        ("Wrong elements", _picture(finding.run.evidence)),
        ("Region", [region_words(finding)]),
        ("Passes nearby", list(map(str, finding.region.passing))),
        *facts.facts(fault, overview.environments_of(fault)),
        ("Signatures", [f"{each.id}: {each.signature}" for each in fault.findings]),
        ("Versions", [*overview.spans(fault), *overview.versions(fault)]),
        ("Mark", facts.mark_lines(fault)),
    ]


def _show_pending(output: Output, corpus: Corpus, failure: Failure) -> None:
    run, environment = failure.run, failure.environment
    if output.as_json:
        fields = {"id": failure.id, **facts.run_record(run)}
        place = {"target": environment.target, "environment": environment.label, "campaign": failure.campaign}
        history = list(map(str, failure.history))
        output.record(
            {**fields, "state": "pending", "known": None, "detail": run.detail, **place, "history": history}
        )
        return
    output.say(f"{failure.id}: {run.verdict}, pending. It is no fault until it is confirmed.", "bold")
    output.say(f"\n{run.pinned}\n", "cyan")
    met = [f"{failure.met_after:.1f} s into the campaign {failure.campaign}"] if failure.campaign else []
    _say_rows(output, [("Detail", [run.detail]), ("Seen in", [facts.environment_text(environment)])])
    _say_rows(output, [("Met", met), ("Ran before it", list(map(str, failure.history)))])
    options = build_options(environment) + corpus_option(corpus)
    shrink = (f"convfuzz minimize '{run.pinned}'{options}", "confirm and shrink it")
    output.suggest([shrink, (f"convfuzz run --resume --time 0{options}", "settle all that is pending")])


def _picture(evidence: Evidence | None) -> list[str]:
    cells = wrong_cells(evidence)
    if not cells:
        return []
    below = [*cells[1::2], [False] * len(cells[0])]
    lines = [
        "".join(map(_HALVES.__getitem__, zip(*pair, strict=True)))
        for pair in zip(cells[::2], below, strict=False)
    ]
    return [*lines, "(the last axis runs across, all the others down)"]


def _say_rows(output: Output, rows: Iterable[tuple[str, Sequence[str]]]) -> None:
    for heading, texts in rows:
        for index, line in enumerate(line for text in texts for line in text.splitlines()):
            output.say(f"{'' if index else heading:{_HEADING_WIDTH}} {line}")
