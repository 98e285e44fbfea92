"""`convfuzz replay`: do the stored faults recur here?"""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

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
from convfuzz.commands.faults import named_faults
from convfuzz.commands.gate import Exit, Gate
from convfuzz.commands.inputs import build_and_baseline
from convfuzz.commands.replay import ReplayedFault, Replayer, ReplayJudge, upgrades_of
from convfuzz.history.change import Effect, recurs
from convfuzz.records.fault import MarkState
from convfuzz.records.replay import ReplayStatus
from convfuzz.targets.registry import resolve
from convfuzz.views.facts import counted, harm_words, one_line, run_record
from convfuzz.views.junit import JunitTest, junit
from convfuzz.views.titles import effect_words

_STYLES = {ReplayStatus.REPRODUCED: "red", ReplayStatus.FLAKY: "yellow", ReplayStatus.FIXED: "green"}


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
    output, gate = Output(as_json), Gate(fail_on, baseline is not None)
    if junit_file is not None:
        junit_file.write_bytes(b"")  # Fails now if it can't be written, and leaves no stale results.
    with opened(location) as corpus, working("Replaying") as doing:
        faults = named_faults(corpus, ids)
        judge, replayer = ReplayJudge(gate, corpus, faults), Replayer(corpus, warn, doing, address)
        if baseline is None:
            chosen = resolve(target, library) if target or library else None
            replayed = _say_each(output, replayer.each_on_its_target(faults, chosen))
        else:
            replayed = replayer.beside_baseline(faults, *build_and_baseline(target, library, baseline))
            for upgrade in upgrades_of(replayed):
                output.say(upgrade.words, "bold")
            _say_each(output, replayed)
        decision = judge.decide(replayed, named=bool(ids))
    if junit_file is not None:
        tests = [_test(each, judge.fails(each)) for each in replayed]
        if decision.status is Exit.UNABLE:
            tests.append(JunitTest("", "convfuzz", "everything was checked", "error", decision.reason))
        junit_file.write_bytes(junit(tests))
    counts = Counter(each.status for each in replayed if not each.fault.withdrawn)
    tally = ", ".join(f"{counts[status]} {status}" for status in ReplayStatus if counts[status])
    total = counted(sum(not fault.withdrawn for fault in faults), "fault")  # As `list` counts them.
    output.say(f"{total} in {corpus.location}{': ' if tally else ''}{tally}.", "bold")
    output.finish(*decision)


def _say_each(output: Output, replayed: Iterable[ReplayedFault]) -> list[ReplayedFault]:
    said: list[ReplayedFault] = []
    for each in replayed:
        if each.environment and not (said and said[-1].environment == each.environment):
            output.say(f"On {each.environment.label}:", "bold")
        _say(output, each)
        said.append(each)
    return said


def _say(output: Output, replayed: ReplayedFault) -> None:
    fault, run, effect = replayed.fault, replayed.finding.run, replayed.effect
    harm = None if replayed.harm is None else replayed.harm.words
    notes = "; ".join(
        filter(None, [effect_words(effect), harm_words(fault.target, replayed.harm), _mark_words(replayed)])
    )
    words = f"{fault.id}  {replayed.status}{f' ({notes})' if notes else ''}  {run.pinned}"
    output.say(words, _STYLES.get(replayed.status, "dim"))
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
            "findings": {result.finding: result.status for result in replayed.results},
            **({"effect": effect, "regression": effect is Effect.REGRESSION} if effect else {}),
        }
    )


def _mark_words(replayed: ReplayedFault) -> str:
    fault = replayed.fault
    if fault.mark is None or fault.mark.state is MarkState.OPEN:
        return ""
    failing = [result for result in replayed.results if recurs(result)]
    uncovered = any(each.unlike or fault.state_of(each.finding) is MarkState.OPEN for each in failing)
    return f"marked {fault.mark.state}{', but the mark does not cover this' * uncovered}"


def _test(replayed: ReplayedFault, fails: bool) -> JunitTest:
    """A fault that the gate lets pass, or that doesn't apply, is a skipped test."""
    fault, suite = replayed.fault, replayed.environment.label if replayed.environment else ""
    notes = [effect_words(replayed.effect), _mark_words(replayed), f"{replayed.status}: {replayed.detail}"]
    tag = "failure" if fails else "" if replayed.status is ReplayStatus.FIXED else "skipped"
    test = JunitTest(
        suite,
        f"convfuzz.{suite or fault.target}",
        f"{fault.id} {fault.verdict}",
        tag,
        ", and ".join(filter(None, notes)),
    )
    run = replayed.finding.run
    return test._replace(type=run.verdict, text=str(run.pinned)) if fails else test
