"""Sets up a campaign, new or resumed, and runs it."""

import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from convfuzz.account import Account, Ending
from convfuzz.campaign import starting
from convfuzz.campaign.driver import Campaign, ProgressListener
from convfuzz.campaign.messages import WorkerSetup
from convfuzz.campaign.state import CampaignState, last_campaign
from convfuzz.commands.campaign_result import CampaignResult
from convfuzz.commands.gate import FailOn, require_baseline
from convfuzz.commands.inputs import known_as, stored_tensors, with_baseline
from convfuzz.commands.replay import Replayer
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.errors import UserError
from convfuzz.farm.opening import open_farm
from convfuzz.generate.config import load_config, parse_config
from convfuzz.records.stamps import now
from convfuzz.targets import registry
from convfuzz.targets.registry import resolve
from convfuzz.targets.spec import TargetSpec
from convfuzz.views.campaigns import stored_campaigns
from convfuzz.views.next_steps import target_option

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
    fail_on: FailOn | None = None
    min_cases: int | None = None
    address: str | None = None
    workers: int | None = None
    shipped: bool | None = None


class Watcher(ProgressListener, Protocol):
    def introduce(self, spec: TargetSpec) -> None:
        """Called once the target is known, which on a cluster may be only after connecting."""

    def watching(self, campaign: Campaign) -> AbstractContextManager[None]:
        """Encloses the campaign's run."""

    def doing(self, step: str) -> None: ...


class Prepared(NamedTuple):
    state: CampaignState
    setup: WorkerSetup
    given: starting.GivenCases | None
    tensors: tuple[tuple[str, bytes], ...]


def prepare(asked: Request, location: str, notice: Callable[[str], None]) -> Prepared:
    """Refuses a bad request before any worker starts."""
    require_baseline(asked.fail_on, asked.baseline)
    if asked.cases and asked.min_cases and asked.min_cases > asked.cases:
        raise UserError(f"--min-cases {asked.min_cases} can't be met with --cases {asked.cases}.")
    spec = resolve(asked.target, asked.library)
    if asked.resume:
        stored = Corpus.open(location)
        labels = {each.target for each in stored_campaigns(stored)}
        spec = _builds(labels, spec, asked.baseline)[0] if asked.target else spec
        state = last_campaign(stored, spec.label if asked.target else None)
        spec, labels = _spec_again(state, asked.target, asked.library, asked.baseline), {state.options.target}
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
        _builds((), spec, asked.baseline)  # A mistake in --baseline makes no corpus.
    corpus = Corpus.open(location, write=True)
    spec, baseline = _builds(labels if asked.resume else corpus.targets(), spec, asked.baseline)
    state.options.target, state.options.has_baseline = spec.label, baseline is not None
    if asked.shipped is not None:
        state.options.with_shipped = asked.shipped
    setup = WorkerSetup(spec, config, state.options.seed, state.options.offered, baseline)
    texts = given.lines if given else [config.text]
    digests = sorted({digest for text in texts for digest in _OWN_TENSORS.findall(text)})
    return Prepared(state, setup, given, tuple((each, stored_tensors(location, each)) for each in digests))


def run_campaign(
    asked: Request, prepared: Prepared, corpus: Corpus, watcher: Watcher
) -> tuple[CampaignResult, Ending]:
    began, (state, setup, given, tensors) = now(), prepared
    assert setup.config is not None
    prefer_gpu = bool(asked.address) and not (asked.target or asked.library or asked.baseline or asked.resume)
    if not prefer_gpu:
        watcher.introduce(setup.spec)
    with open_farm(setup, asked.address, asked.workers, prefer_gpu=prefer_gpu) as (farm, spec):
        if prefer_gpu:
            state.options.target = spec.label
            watcher.introduce(spec)
        campaign = Campaign(state, corpus, farm, watcher, given.lines if given else None, tensors)
        with watcher.watching(campaign):
            campaign.run()
    result = CampaignResult(campaign, corpus, began)
    if setup.baseline and not (asked.address or campaign.interrupted):
        result.look_for_fixes(Replayer(corpus, watcher.notice, watcher.doing), setup)
    if setup.baseline and state.options.with_shipped and not campaign.interrupted:
        result.try_shipped(
            Replayer(Corpus.open(SHIPPED), watcher.notice, watcher.doing, asked.address), setup
        )
    account, listed = (given.skipped, given.lines) if given else (Account(), setup.config.listing.lines)
    return result, result.settle(account, asked.fail_on, listed, asked.min_cases)


def _builds(
    labels: Collection[str], spec: TargetSpec, baseline: Path | None
) -> tuple[TargetSpec, TargetSpec | None]:
    return with_baseline(labels, spec, baseline) if baseline else (known_as(labels, spec), None)


def _spec_again(
    state: CampaignState, target: str | None, library: Path | None, baseline: Path | None
) -> TargetSpec:
    """A corpus never makes us load a file, so each that the campaign loaded must be named again."""
    terms = state.options
    if target is None and terms.target not in registry.names():
        raise UserError(f"The last campaign tests a function. Name it again:{target_option(terms.target)}.")
    builds = ("library", terms.has_library, library), ("baseline", terms.has_baseline, baseline)
    for option, was_given, given in builds:
        if was_given and given is None:
            raise UserError(f"The last campaign ran with --{option}. Name that build again.")
    return resolve(target or terms.target, library)
