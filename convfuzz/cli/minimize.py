"""`convfuzz minimize`: the smallest case that fails the same way, stored as a fault."""

import re
from pathlib import Path
from typing import Annotated

import typer

from convfuzz.account import Account
from convfuzz.cli.corpus import opened
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    CorpusOption,
    JsonOption,
    LibraryOption,
    TargetOption,
    repeated,
)
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.inputs import hold_tensors, labelled_in, read_arguments, spec_for
from convfuzz.commands.minimize import failures_of, minimize, stored_failure
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.regions.conditions import condition_sentence, needs
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve
from convfuzz.views.facts import run_record, shipped_sentence

_ID = re.compile(r"[0-9a-fA-F]{1,16}")


def command(
    source: Annotated[
        list[str],
        typer.Argument(metavar="CASE|ID", help="A case, a file of cases, or a fault's or a pending id."),
    ],
    target: TargetOption = None,
    library: LibraryOption = None,
    corpus: CorpusOption = DEFAULT_CORPUS,
    seconds: Annotated[
        float, typer.Option(min=0, help="Stop shrinking one failure after this long.")
    ] = 120.0,
    as_json: JsonOption = False,
) -> None:
    """Find the smallest case that fails the same way, and store it."""
    out, stored, account = Output(as_json), _named_failure(source, corpus), Account()
    cases = [stored.run.pinned] if stored else list(read_arguments(source, warn, account))
    hold_tensors(corpus, cases)
    label = stored.environment.target if stored else ""
    spec = spec_for(label, target, library) if label else labelled_in(corpus, resolve(target, library))
    with Sandbox(spec) as sandbox, working("Minimizing") as doing:
        out.say(f"Target: {sandbox.environment.label}", "dim")
        # A stored failure's plan may not exist in another environment, which is no pass.
        is_own = stored and stored.environment.id == sandbox.environment.id
        failures, faults = [] if is_own else failures_of(sandbox, cases, account, warn), []
        if failures := [stored] if stored else failures:
            with opened(corpus, make=True) as store:
                faults = minimize(sandbox, store, failures, seconds, account, out.say, doing)
    for fault, finding in faults:
        _describe(out, fault, finding)
    if faults:
        first = min((fault for fault, _ in faults), key=lambda fault: bool(fault.known))
        out.say(f"\nNext: convfuzz export {first.id} -o report{repeated(target, library, corpus)}")
    reason = "no failure proved to be a fault" if failures else "nothing fails"
    out.finish(account.ending(f"{reason}, so there is nothing to minimize"))


def _named_failure(source: list[str], location: str) -> Failure | None:
    """The stored failure that the arguments name, if they are an id and no file."""
    if not all(_ID.fullmatch(word) and not Path(word).is_file() for word in source):
        return None
    if len(source) > 1:
        raise UserError("minimize takes one id at a time.")
    with opened(location) as corpus:
        return stored_failure(corpus, source[0])


def _describe(out: Output, fault: Fault, finding: Finding) -> None:
    run = finding.run
    out.record(
        {
            "id": fault.id,
            "known": fault.known,
            **run_record(run),
            "detail": run.detail,
            "original": str(finding.original),
            "history": [str(case) for case in finding.history],
            "recurred": finding.recurred,
            "attempts": finding.attempts,
        }
    )
    out.say(f"\n{fault.id}  {run.verdict}: {run.detail}", "red")
    out.say(f"  from {finding.original}", "dim")
    for case in finding.history:
        out.say(f"  after {case}")
    out.say(f"  {run.pinned}", "bold")
    if needs(finding):
        out.say(f"  {condition_sentence(finding)}")
    if finding.flaky:
        out.say(f"  It fails in {finding.recurred} of {finding.attempts} tries.")
    if fault.known:
        out.say(f"  {shipped_sentence(fault.known)}")
