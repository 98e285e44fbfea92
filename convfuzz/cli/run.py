"""`convfuzz run`: a campaign."""

from enum import StrEnum
from typing import Annotated

import typer

from convfuzz.campaign import starting
from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    BaselineOption,
    CorpusOption,
    FailOnOption,
    JsonOption,
    LibraryOption,
    TargetOption,
    VerboseOption,
    spelled,
)
from convfuzz.cli.output import Output, warn, working
from convfuzz.cli.progress import Progress
from convfuzz.cli.signals import Interrupter
from convfuzz.cli.summary import Summary
from convfuzz.commands.gate import FailOn
from convfuzz.commands.run import Request, prepare, run_campaign
from convfuzz.errors import UserError
from convfuzz.generate.config import load_config

AddressOption = Annotated[
    str | None, typer.Option(help="A Ray cluster: HOST:PORT, or auto.", show_default="a Ray on this machine")
]


class PlanChoice(StrEnum):
    ALL = "all"
    OFFERED = "offered"


def command(
    context: typer.Context,
    config: Annotated[
        str | None, typer.Argument(help="A TOML file, or a named config such as theano.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(help="How long to search: 90s, 5m, 2h.", show_default="60s, if the cases never end"),
    ] = None,
    cases: Annotated[int | None, typer.Option(min=1, help="How many cases to run.")] = None,
    seed: Annotated[int | None, typer.Option(help="Decides the cases.", show_default="random")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="On each node.", show_default="by its cores and GPUs")
    ] = None,
    address: AddressOption = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="Run the cases in a case file or a log.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the corpus's last campaign.")] = False,
    plans: Annotated[
        PlanChoice | None,
        typer.Option(
            case_sensitive=False, help="offered: only the library's own choices.", show_default="all"
        ),
    ] = None,
    baseline: BaselineOption = None,
    fail_on: FailOnOption = None,
    min_cases: Annotated[int | None, typer.Option(min=1, help="Exit 2 if fewer cases ran.")] = None,
    shipped: Annotated[
        bool | None,
        typer.Option(
            "--shipped/--no-shipped",
            help="Recognize the faults that come with convfuzz, instead of minimizing them again.",
            show_default="shipped",
        ),
    ] = None,
    target: TargetOption = None,
    library: LibraryOption = None,
    verbose: VerboseOption = False,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Search for faults: generate cases, run them, and minimize and store what fails."""
    seconds = None if time is None else starting.parse_duration(time)
    offered = None if plans is None else plans is PlanChoice.OFFERED
    if config and not resume and (settings := load_config(config)).kind == "shapes":
        from convfuzz.cli.shapes import run_shapes

        if baseline or min_cases or address or source or fail_on not in (None, FailOn.ANY):
            raise UserError(
                "A shapes config asks its own questions on this machine, and stores nothing. It takes no "
                "--address, --from, --baseline, --fail-on or --min-cases."
            )
        if time or cases:
            warn("A shapes config asks all of its questions, whatever --time and --cases say.")
        Output(as_json).finish(run_shapes(settings, target, library, as_json))
    asked = Request(
        config=config,
        seconds=seconds,
        cases=cases,
        seed=seed,
        source=source,
        resume=resume,
        offered=offered,
        target=target,
        library=library,
        baseline=baseline,
        fail_on=fail_on,
        min_cases=min_cases,
        address=address,
        workers=workers,
        shipped=shipped,
    )
    output, prepared = Output(as_json), prepare(asked, location, warn)
    named = spelled(target=prepared.setup.spec.option if target else None, library=library)
    typed = source if prepared.state.options.source == "-" else None  # A file is found again by itself.
    others = spelled(baseline=baseline, address=address, **{"fail-on": fail_on, "from": typed})
    with opened(location, write=True) as corpus, working("The campaign") as doing:
        doing("starting the workers")
        again = f"convfuzz run --resume{named}{others}{corpus_option(corpus)}"
        progress = Progress(output, prepared.state, context.ensure_object(Interrupter), doing, again)
        result, ending = run_campaign(asked, prepared, corpus, progress)
    Summary(result, ending, named, others, corpus_option(corpus)).say(output, progress.driver_memory, verbose)
    output.finish(ending)
