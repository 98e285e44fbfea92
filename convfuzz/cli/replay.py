"""`convfuzz replay`: do the stored faults recur here?"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from convfuzz.account import PASSED, Entry, Exit, Fate
from convfuzz.cli.corpus import opened
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    BaselineOption,
    CorpusOption,
    FailOnOption,
    JsonOption,
    LibraryOption,
    TargetOption,
)
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.faults import account_of, named_faults
from convfuzz.commands.gate import Gate, enter_faults, require_baseline
from convfuzz.commands.inputs import known_as, with_baseline
from convfuzz.commands.replay import ReplayedFault, Replayer, upgrades_of
from convfuzz.corpus import catalog
from convfuzz.corpus.store import SHIPPED
from convfuzz.history.change import Change
from convfuzz.records.fault import MarkState
from convfuzz.targets.registry import resolve
from convfuzz.targets.spec import TargetSpec
from convfuzz.views.facts import harm_words, run_record
from convfuzz.views.junit import JunitTest, junit
from convfuzz.views.titles import change_words
from convfuzz.words import counted, one_line

_STYLES = {"reproduced": "red", "flaky": "yellow", "fixed": "green", "not-applicable": "dim"}


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", show_default="every fault")] = None,
    junit_file: Annotated[
        Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML for a CI gate.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="A Ray cluster, HOST:PORT or auto: replay on each kind of its nodes.")
    ] = None,
    baseline: BaselineOption = None,
    fail_on: FailOnOption = None,
    target: TargetOption = None,
    library: LibraryOption = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Run stored faults again, each on its own target. Exit 1 if one recurs that isn't marked as known."""
    require_baseline(fail_on, baseline)
    output = Output(as_json)
    if junit_file is not None:
        junit_file.write_bytes(b"")  # Fails now if it can't be written, and leaves no stale results.
    with opened(location) as corpus, working("Replaying") as doing:
        faults, before = named_faults(corpus, ids), catalog.history(corpus)
        gate, account = Gate(before, fail_on, bool(ids), location == SHIPPED), account_of(corpus, faults)
        labels, replayer = {fault.target for fault in faults}, Replayer(corpus, warn, doing, address)
        chosen = resolve(target, library) if target or library else None
        if baseline is None:
            chosen = chosen and known_as(labels, chosen)
            replayed = _say_each(output, replayer.each_on_its_target(faults, chosen))
        else:
            spec = chosen or TargetSpec(resolve(None, baseline).kind)
            replayed = replayer.beside_baseline(faults, *with_baseline(labels, spec, baseline))
            for upgrade in upgrades_of(replayed):
                output.say(upgrade.words, "bold")
            _say_each(output, replayed)
    entries = [(each, each.entry(gate)) for each in replayed]
    enter_faults(account, ((each.fault.id, entry) for each, entry in entries if not each.fault.withdrawn))
    ending = account.ending(gate.all_clear(account))
    if junit_file is not None:
        tests = [_test(*pair) for pair in entries]
        if ending.status is Exit.UNABLE:
            tests.append(JunitTest("", "convfuzz", "everything was checked", "error", ending.reason))
        junit_file.write_bytes(junit(tests))
    counts = Counter(each.status for each in replayed if not each.fault.withdrawn)
    tally = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])
    total = counted(account.asked["fault"], "fault")
    output.say(f"{total} in {corpus.location}{': ' if tally else ''}{tally}.", "bold")
    output.finish(ending)


def _say_each(output: Output, replayed: Iterable[ReplayedFault]) -> list[ReplayedFault]:
    said: list[ReplayedFault] = []
    for each in replayed:
        if each.environment and not (said and said[-1].environment == each.environment):
            output.say(f"On {each.environment.label}:", "bold")
        _say(output, each)
        said.append(each)
    return said


def _say(output: Output, replayed: ReplayedFault) -> None:
    fault, run, change = replayed.fault, replayed.finding.run, replayed.change
    harm = None if replayed.harm is None else replayed.harm.words
    parts = change_words(change), harm_words(fault.target, replayed.harm), _mark_words(replayed)
    notes = "; ".join(filter(None, parts))
    words = f"{fault.id}  {replayed.status}{f' ({notes})' if notes else ''}  {run.pinned}"
    output.say(words, _STYLES[replayed.status])
    output.say(f"    {one_line(replayed.detail)}", "dim")
    output.record(
        {
            "id": fault.id,
            "status": replayed.status,
            "detail": replayed.detail,
            "environment": replayed.environment.label if replayed.environment else "",
            **run_record(run),
            "state": fault.state,
            "kind": fault.kind,
            "harm": harm,
            "findings": {id: result.status for id, result in replayed.results.items()},
            **({"effect": change, "regression": change is Change.REGRESSION} if change else {}),
        }
    )


def _mark_words(replayed: ReplayedFault) -> str:
    if (mark := replayed.fault.mark) is None or mark.state is MarkState.OPEN:
        return ""
    covers = all(replayed.is_covered(each) for each in replayed.results.values() if each.outcome.fails)
    return f"marked {mark.state}{'' if covers else ', but the mark does not cover this'}"


def _test(replayed: ReplayedFault, entry: Entry) -> JunitTest:
    """A fault that the gate lets pass, or that doesn't apply, is a skipped test."""
    fault, suite = replayed.fault, replayed.environment.label if replayed.environment else ""
    notes = [change_words(replayed.change), _mark_words(replayed), f"{replayed.status}: {replayed.detail}"]
    names = suite, f"convfuzz.{suite or fault.target}", f"{fault.id} {fault.verdict}"
    message, run = ", and ".join(filter(None, notes)), replayed.finding.run
    if entry.fate is Fate.FAILED:
        return JunitTest(*names, "failure", message, run.verdict, str(run.pinned))
    return JunitTest(*names, "" if (entry, replayed.status) == (PASSED, "fixed") else "skipped", message)
