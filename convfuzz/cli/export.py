"""`convfuzz export`: a fault as a folder that its library's maintainers can act on."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    CorpusOption,
    JsonOption,
    LayerSecondsOption,
    LibraryOption,
    TargetOption,
)
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.inputs import hold_fault_tensors, spec_for
from convfuzz.commands.mapping import store
from convfuzz.corpus import catalog
from convfuzz.corpus.store import SHIPPED
from convfuzz.export import toolchain
from convfuzz.export.folder import FRAMEWORK_SECONDS, export
from convfuzz.export.recipient import Recipient
from convfuzz.export.report import REPORT
from convfuzz.export.running import Execution, ProgramStatus
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.triage.layers import LAYER_SECONDS
from convfuzz.views.facts import run_record, shipped_sentence
from convfuzz.views.layers import layer_record
from convfuzz.views.next_steps import build_options

_WORDS = {ProgramStatus.FAILED: "fails", ProgramStatus.PASSED: "passes", ProgramStatus.NOT_RUN: "not run"}


def command(
    id: Annotated[str, typer.Argument(help="The id of a fault, or its start.")],
    folder: Annotated[
        Path | None, typer.Option("-o", "--output", help="The folder to write.", show_default="fault-ID")
    ] = None,
    run: Annotated[
        bool, typer.Option(help="Build and run the reproducers, and look for a PyTorch one.")
    ] = True,
    torch_seconds: Annotated[
        int,
        typer.Option(
            min=0, max=86400, help="How long to look for a case that plain PyTorch fails; 0 skips it."
        ),
    ] = FRAMEWORK_SECONDS,
    layer_seconds: LayerSecondsOption = LAYER_SECONDS,
    target: TargetOption = None,
    library: LibraryOption = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Write a bug report with standalone reproducers, and try them."""
    output = Output(as_json)
    with opened(location) as corpus:
        fault = catalog.find(corpus, id)
        known = [row.span for row in catalog.history(corpus).rows(fault) if row.span]
    spec = spec_for(fault.target, target, library)
    hold_fault_tensors(location, [fault])
    folder = folder or Path(f"fault-{fault.id}")
    with working(f"Exporting {fault.id}") as doing:
        names, lead, seen, recipient, met = export(
            fault,
            spec,
            folder,
            spans=known,
            run=run,
            framework_seconds=torch_seconds,
            layer_seconds=layer_seconds,
            doing=doing,
        )
    store(location, met, "The layers aren't stored.", warn)
    programs, layers = seen.programs, fault.having(met).seen_in
    output.record(
        {
            "id": fault.id,
            "known": fault.known,
            **run_record(lead),
            "folder": str(folder),
            "files": names,
            "environment": seen.environment and seen.environment.label,
            "seen_in": list(map(layer_record, layers)),
            "culprit": recipient.culprit and recipient.culprit.name,
            "tracker": recipient.tracker or None,
            "public_reports": [each.url for each in recipient.earlier],
            "reproducers": {
                name: _fields("fault", each.fault) | _fields("control", each.control)
                for name, each in programs.items()
            },
        }
    )
    for layer in layers[:1]:
        output.say(layer_sentence(layer))
    for name, each in programs.items():
        control = f"; its control {_WORDS[each.control.status]}" if each.control else "; it has no control"
        ran = each.fault.status is not ProgramStatus.NOT_RUN
        output.say(f"{name}: {_WORDS[each.fault.status]} ({each.fault.words}){control if ran else ''}")
    if any(each.fault.status is not ProgramStatus.NOT_RUN and not each.proves for each in programs.values()):
        warn("Not every reproducer failed on the fault and passed its control. The report says so.")
    output.say(f"Wrote {', '.join(names)} to {folder}.")
    found_in = fault.smallest.environment
    if seen.environment and not seen.shows_fault:
        output.say(
            f"Don't file it yet: no reproducer showed the fault with {seen.environment.label}.", "bold"
        )
        if seen.environment.id != found_in.id:
            options = f"-o {shlex.quote(str(folder))}{build_options(found_in)}{corpus_option(corpus)}"
            output.suggest([(f"convfuzz export {fault.id} {options}", f"it was found with {found_in.label}")])
        return
    if seen.environment and (folders := toolchain.folders_line(spec, seen.environment)):
        output.say(f"For the report's commands on this machine: {folders}")
    if fault.known and location != SHIPPED:
        output.say(shipped_sentence(fault.known))
        output.say("Before you file it, look for an earlier report.")
    _say_recipient(output, recipient, folder / REPORT)


def _say_recipient(output: Output, recipient: Recipient, report: Path) -> None:
    if recipient.culprit:
        output.say(f"The fault points to {recipient.culprit.name}. {recipient.culprit.evidence}")
    for each in recipient.earlier:
        output.say(f"It may be the bug of {each.url}, so read that first.")
    where = f" at {recipient.tracker}" if recipient.tracker else ""
    output.say(f"Paste {report}{where}, and attach the rest.", "bold")


def _fields(name: str, execution: Execution | None) -> dict[str, Any]:
    return {name: execution and execution.status, f"{name}_detail": execution and execution.words}
