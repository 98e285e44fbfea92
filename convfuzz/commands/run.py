"""Sets up a campaign, new or resumed."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from convfuzz.campaign import starting
from convfuzz.campaign.messages import WorkerSetup
from convfuzz.campaign.state import CampaignState, last_campaign
from convfuzz.commands.inputs import stored_tensors
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.generate.config import load_config, parse_config
from convfuzz.importers.messages import Skipped
from convfuzz.targets import registry
from convfuzz.targets.registry import resolve, resolve_baseline
from convfuzz.targets.spec import TargetSpec

_OWN_TENSORS = re.compile(r"data=file:([0-9a-f]{32})")


class Request(NamedTuple):
    """The options of `run` that decide what the campaign does. None stands for one that was left out."""

    config: str | None
    seconds: float | None
    cases: int | None
    seed: int | None
    source: str | None
    resume: bool
    offered: bool | None
    target: str | None
    library: Path | None
    baseline: Path | None


class Prepared(NamedTuple):
    state: CampaignState
    setup: WorkerSetup
    lines: list[str] | None
    """The cases of --from."""
    tensors: tuple[tuple[str, bytes], ...]
    skipped: Skipped


def prepare(asked: Request, location: str, notice: Callable[[str], None]) -> Prepared:
    """Refuses a bad request before any worker starts."""
    spec = resolve(asked.target, asked.library)
    if asked.resume:
        state = last_campaign(Corpus.open(location), spec.label if asked.target else None)
        spec = _spec_again(state, asked.target, asked.library, asked.baseline)
        text = load_config(asked.config).text if asked.config else None
        starting.require_same(state.options, config_text=text, seed=asked.seed, offered=asked.offered)
        config = parse_config(state.options.config_text, state.options.config_name)
        settles_only = asked.seconds == 0 and asked.cases is None and asked.source is None
        given = None if settles_only else starting.reread_given(state.options, asked.source, notice)
        starting.extend_budget(state, len(given.lines) if given else config.total, asked.cases, asked.seconds)
    else:
        config = load_config(asked.config)
        given = None if asked.source is None else starting.read_given(asked.source, notice)
        state = starting.new_state(spec.label, config, given, asked.seed, asked.cases, asked.seconds)
        state.options.offered, state.options.has_library = bool(asked.offered), asked.library is not None
    state.options.has_baseline = asked.baseline is not None
    baseline = resolve_baseline(spec, asked.baseline) if asked.baseline else None
    setup = WorkerSetup(spec, config, state.options.seed, state.options.offered, baseline)
    Corpus.open(location, write=True)
    lines = given.lines if given else None
    digests = sorted({digest for text in lines or [config.text] for digest in _OWN_TENSORS.findall(text)})
    tensors = tuple((each, stored_tensors(location, each)) for each in digests)
    return Prepared(state, setup, lines, tensors, given.skipped if given else Skipped())


def _spec_again(
    state: CampaignState, target: str | None, library: Path | None, baseline: Path | None
) -> TargetSpec:
    """A corpus never makes us load a file, so each that the campaign loaded must be named again."""
    terms = state.options
    if target is None and terms.target not in registry.names():
        name = terms.target.partition(":")[2]
        raise UserError(
            f"The last campaign tests the function {name}. Name it again: --target FILE.py:{name}."
        )
    for option, had, has in (
        ("library", terms.has_library, library),
        ("baseline", terms.has_baseline, baseline),
    ):
        if had and has is None:
            raise UserError(f"The last campaign ran with --{option}. Name that build again.")
    return resolve(target or terms.target, library)
