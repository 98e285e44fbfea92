"""A corpus's campaigns as their last checkpoints show them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from convfuzz.campaign.state import CampaignState, restored
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.fault import Fault
from convfuzz.records.stamps import now

# A running campaign writes a checkpoint every 30 s at least. The rest allows for clocks that differ.
_SILENCE = timedelta(seconds=90)
_LONGEST_SECONDS = 1e9


class Phase(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    """Interrupted or killed. `run --resume` goes on with it."""


@dataclass(frozen=True)
class StoredCampaign:
    last: Checkpoint
    state: CampaignState | None
    """None if the checkpoint can't be resumed."""

    @property
    def id(self) -> str:
        return self.last.campaign

    @property
    def target(self) -> str:
        label = next(iter(self.last.reached), "")
        return self.state.options.target if self.state else label.partition(" ")[0]

    @property
    def runs(self) -> int:
        return sum(self.last.verdicts.values())

    @property
    def seconds(self) -> float:
        return min(max(self.last.seconds, 0), _LONGEST_SECONDS) if math.isfinite(self.last.seconds) else 0.0

    @property
    def began(self) -> datetime:
        """If it was resumed: as though it had run without a break."""
        return self.last.at - timedelta(seconds=self.seconds)

    @property
    def phase(self) -> Phase:
        if self.state is None or self.state.finished:
            return Phase.FINISHED
        return Phase.STOPPED if self.state.ended or now() - self.last.at > _SILENCE else Phase.RUNNING

    @property
    def done(self) -> float | None:
        """The share of its budget that it has spent."""
        if self.state is None:
            return None
        options, shares = self.state.options, []
        if options.cases:
            shares.append(self.last.cases / (options.cases * max(len(self.state.coverage), 1)))
        if options.seconds and self.state.time_left is not None:
            shares.append(1 - self.state.time_left / options.seconds)
        return min(max(*shares, 0.0), 1.0) if shares else None

    def met(self, fault: Fault) -> bool:
        by_it = any(finding.campaign == self.id for finding in fault.findings)
        return by_it or (self.state is not None and not self.state.met.keys().isdisjoint(fault.ids))


def stored_campaigns(corpus: Corpus) -> list[StoredCampaign]:
    """Newest first."""
    return [StoredCampaign(last, _state(last)) for last in reversed(corpus.checkpoints(most=1))]


class CampaignRow(NamedTuple):
    campaign: StoredCampaign
    faults: list[str]
    new: list[str]
    """The ids of the faults that it met, and of those with a signature that was new or back."""


def campaign_rows(corpus: Corpus) -> list[CampaignRow]:
    """Newest first."""
    faults = [fault for fault in catalog.faults(corpus) if not (fault.withdrawn or fault.suspect_hardware)]
    history, rows = catalog.history(corpus), []
    for campaign in stored_campaigns(corpus):
        met = list(filter(campaign.met, faults))
        new = [each.id for each in met if history.news(each, {campaign.id})]
        rows.append(CampaignRow(campaign, [each.id for each in met], new))
    return rows


def latest_of_each_target(campaigns: Iterable[StoredCampaign]) -> list[StoredCampaign]:
    """With any that ran at the same time, as one night's campaigns do. `campaigns` are newest first."""
    began: dict[str, datetime] = {}
    return [each for each in campaigns if each.last.at >= began.setdefault(each.target, each.began)]


def _state(checkpoint: Checkpoint) -> CampaignState | None:
    try:
        return restored(checkpoint)
    except UserError:
        return None
