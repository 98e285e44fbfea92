"""`convfuzz bisect`: which version brought a fault, and which one fixes it?"""

from pathlib import Path
from typing import Annotated

import typer

from convfuzz.account import Account
from convfuzz.cli.corpus import opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.bisect import (
    Bisection,
    Candidate,
    Probe,
    bisect,
    given_builds,
    probe_build,
    published_builds,
)
from convfuzz.commands.inputs import hold_fault_tensors
from convfuzz.commands.replay import Replayer
from convfuzz.corpus import catalog
from convfuzz.errors import UserError
from convfuzz.targets.registry import kind_of
from convfuzz.words import counted

_STYLES = {"bad": "red", "good": "green", "skipped": "dim"}
_ENDS = ("last_good", "first_bad", "last_bad", "first_good")


def command(
    id: Annotated[str, typer.Argument(metavar="ID", help="The id of a fault, or its start.")],
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[BUILD]...", help="Builds, in any order.", show_default="those published"),
    ] = None,
    libraries: Annotated[list[Path] | None, typer.Option("--library", help="One more BUILD.")] = None,
    series: Annotated[
        str | None,
        typer.Option(help="Which published builds, such as cudnn-jit.", show_default="the target's own"),
    ] = None,
    oldest: Annotated[str | None, typer.Option(help="Of the published versions, none before this.")] = None,
    newest: Annotated[str | None, typer.Option(help="Likewise, none after this.")] = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Find the first bad and the first good version for a fault. Without builds, it fetches some."""
    output, given = Output(as_json), [*(folders or ()), *(libraries or ())]
    if given and (series or oldest or newest):
        raise UserError("--series, --oldest and --newest choose among published builds, not given ones.")
    with opened(location) as corpus, working("Bisecting") as doing:
        fault = catalog.find(corpus, id)
        if fault.withdrawn:
            raise UserError(f"{fault.id} is withdrawn: {fault.withdrawn}")
        if not kind_of(fault.target).main_file:
            raise UserError(f"{fault.id} is a fault of {fault.target}, which has no builds to choose among.")
        hold_fault_tensors(location, [fault])
        known = given_builds(fault, given, warn) if given else published_builds(fault, series, oldest, newest)
        output.say(f"{fault.id}: {counted(len(known), 'build')}, {known[0].version} to {known[-1].version}.")
        replayer = Replayer(corpus, warn, doing)

        def probe(build: Candidate) -> Probe:
            doing(f"fetching or loading {build.library}")
            made = probe_build(replayer, fault, build)
            output.say(f"  {made.grade:7}  {build.version}  {made.detail}", _STYLES[made.grade])
            return made

        result = bisect(known, probe, [each.environment.version for each in fault.findings])
    ends: dict[str, Candidate | None] = {name: getattr(result, name) for name in _ENDS}
    output.record(
        {
            "id": fault.id,
            **{name: build and build.version for name, build in ends.items()},
            "unsure": [build.version for build in result.unsure],
            "tried": [
                {**each.build._asdict(), "grade": each.grade, "detail": each.detail} for each in result.probes
            ],
        }
    )
    account = Account()
    if result.first_bad is None:
        tried = sum(each.outcome.is_right for each in result.probes)
        why = f"it fails on none of the {counted(tried, 'build')} that ran it" if tried else "no build ran it"
        account.voids.append(f"{fault.id} can't be dated here: {why}")
    output.finish(account.ending(_words(result, result.first_bad) if result.first_bad else ""))


def _words(result: Bisection, first_bad: Candidate) -> str:
    start = f"a regression from {result.last_good.version}" if result.last_good else "no older build passes"
    end = f"first good {result.first_good.version}" if result.first_good else "no newer build passes"
    skipped = ", ".join(build.version for build in result.unsure)
    return f"first bad {first_bad.version} ({start}); {end}{skipped and f'; {skipped} had to be skipped'}"
