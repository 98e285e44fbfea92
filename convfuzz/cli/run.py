"""`convfuzz run`: a campaign."""

import contextlib
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

from convfuzz.campaign import starting
from convfuzz.campaign.driver import Campaign
from convfuzz.campaign.planning import mixed_giant_share
from convfuzz.campaign.state import CampaignState
from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    BaselineOption,
    CorpusOption,
    FailOnOption,
    JsonOption,
    LibraryOption,
    TargetOption,
    spelled,
)
from convfuzz.cli.output import Output, warn, working
from convfuzz.cli.progress import Progress
from convfuzz.cli.signals import Interrupter
from convfuzz.cli.summary import Summary
from convfuzz.commands.campaign_result import CampaignResult
from convfuzz.commands.gate import Decision, Exit, FailOn, Gate
from convfuzz.commands.replay import Replayer
from convfuzz.commands.run import Request, prepare
from convfuzz.errors import UserError
from convfuzz.farm.opening import open_farm
from convfuzz.generate.config import load_config
from convfuzz.records.stamps import now
from convfuzz.targets.spec import TargetSpec
from convfuzz.views.facts import counted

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
    target: TargetOption = None,
    library: LibraryOption = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Search for faults: generate cases, run them, and minimize and store what fails."""
    gate, began = Gate(fail_on, baseline is not None), now()
    if cases and min_cases and min_cases > cases:
        raise UserError(f"--min-cases {min_cases} can't be met with --cases {cases}.")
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
        Output(as_json).finish(*run_shapes(settings, target, library, as_json))
    asked = Request(config, seconds, cases, seed, source, resume, offered, target, library, baseline)
    output, (state, setup, lines, tensors, skipped) = Output(as_json), prepare(asked, location, warn)
    prefer_gpu = bool(address) and not (target or library or baseline or resume)
    with opened(location, write=True) as corpus, contextlib.ExitStack() as stack:
        if not prefer_gpu:
            _introduce(output, setup.spec, state, resume)
        with working("Starting the workers"):
            farm, spec = stack.enter_context(open_farm(setup, address, workers, prefer_gpu=prefer_gpu))
        if prefer_gpu:
            state.options.target = spec.label
            _introduce(output, spec, state, resume)
        named = spelled(target=spec.option if target else None, library=library)
        typed = source if state.options.source == "-" else None  # A file is found again by itself.
        others = spelled(baseline=baseline, address=address, **{"fail-on": fail_on, "from": typed})
        with working(None), Progress(output) as progress:
            assert setup.config is not None
            giants = mixed_giant_share(setup.config, spec)
            campaign = Campaign(state, corpus, farm, progress, lines, tensors, giants)
            with (
                context.ensure_object(Interrupter).diverted(campaign.interrupt),
                _resumable(state, f"{named}{others}{corpus_option(corpus)}"),
            ):
                campaign.run()
        stack.close()
        result = CampaignResult(campaign, corpus, began)
        if baseline and not (address or campaign.interrupted):
            with working("Trying the baseline's stored faults") as doing:
                result.look_for_fixes(Replayer(corpus, warn, doing), setup)
    decision = result.decide(gate, min_cases).despite(skipped)
    if campaign.interrupted:
        decision = Decision(Exit.INTERRUPTED, "interrupted. What was found so far is stored")
    Summary(result, decision, named, others, corpus_option(corpus)).say(output, progress.driver_memory)
    output.finish(*decision)


def _introduce(output: Output, spec: TargetSpec, state: CampaignState, resumed: bool) -> None:
    terms = state.options
    limits = [counted(terms.cases, "case")] if terms.cases else []
    limits += [] if state.time_left is None else [f"{state.time_left:.4g} s"]
    origin = "given cases" if terms.source else f"config {terms.config_name}"
    going_on = f", going on after {state.cases:,} cases" if resumed else ""
    output.say(f"Target {spec.option}: {origin}, seed {terms.seed}, {' or '.join(limits)}{going_on}.", "bold")


@contextlib.contextmanager
def _resumable(state: CampaignState, options: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not state.cases:
            raise
        raise UserError(
            f"{error}\nTo go on from the last checkpoint: convfuzz run --resume{options}"
        ) from None
