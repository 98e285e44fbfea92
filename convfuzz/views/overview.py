"""A corpus as `list`, `show` and the page present it: its faults, filtered, with their versions and news."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from convfuzz.corpus import catalog, upgrades
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.errors import UserError, suggest
from convfuzz.history.builds import Build, Series, newest_builds
from convfuzz.history.table import Row
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.kind import Kind
from convfuzz.targets import registry
from convfuzz.views.campaigns import StoredCampaign, latest_of_each_target, stored_campaigns
from convfuzz.views.facts import environment_text, fault_record, harm_words, time_text
from convfuzz.views.titles import title
from convfuzz.words import some


class Filters(NamedTuple):
    target: str | None = None
    environment: str | None = None
    """Words that an environment's label or versions hold, such as "9.19 H100"."""
    campaign: str | None = None
    """An id, its start, or "last"."""
    kind: Kind | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def words(self) -> str:
        values = {name: value for name, value in self._asdict().items() if value}
        return ", ".join(
            f"{name} {time_text(v) if isinstance(v, datetime) else v}" for name, v in values.items()
        )


class Presence(Enum):
    """Whether the newest builds of its target have a fault."""

    PRESENT = auto()
    UNTRIED = auto()
    """It fails on the last build that gave a verdict, and there is a newer one."""
    GONE = auto()


class Overview:
    """Raises UserError if a filter names something that the corpus lacks: a typo must not look clean."""

    def __init__(self, corpus: Corpus, stored: Sequence[Fault], filters: Filters = Filters()) -> None:  # noqa: B008
        self.corpus, self.filters = corpus, filters
        self.sightings, self._history = corpus.sightings(), catalog.history(corpus)
        self.campaigns = stored_campaigns(corpus)
        self._targets = self._named_targets(stored)
        self._environments = self._named_environments()
        self._campaign = self._named_campaign()
        self.campaigns = [each for each in self.campaigns if self._keeps_campaign(each)]
        self.latest = [] if corpus.location == SHIPPED else latest_of_each_target(self.campaigns)
        """The campaigns whose findings are labelled as new."""
        self._latest_ids = {each.id for each in self.latest}
        kept = [fault for fault in stored if self._keeps(fault)]
        self.withdrawn = [fault for fault in kept if fault.withdrawn]
        self.suspects = [fault for fault in kept if fault.suspect_hardware and not fault.withdrawn]
        self.faults = [fault for fault in kept if not (fault.suspect_hardware or fault.withdrawn)]
        if self._environments:
            self.faults.sort(key=lambda f: (f.state == "ignored", list(Kind).index(f.kind), self.harm(f)))
        self._sighted_in: defaultdict[str, list[Environment]] = defaultdict(list)
        for finding in self.sightings:
            self._sighted_in[finding.id].append(finding.environment)

    @cached_property
    def series(self) -> list[Series]:
        """Those of the faults that pass the filters."""
        return [
            series
            for series in self._history.table(self.faults)
            if not self._environments
            or any(each.environment.id in self._environments for each in series.builds)
        ]

    @property
    def new(self) -> list[Fault]:
        return list(filter(self.novelty, self.faults))

    def presence(self, fault: Fault) -> Presence:
        """With a filter on environments, those count as the newest."""
        latest = [row.latest for row in self._history.rows(fault) if row.latest.has_verdict]
        failing = [cell.build for cell in latest if cell.fails]
        if self._environments or not self._newest.isdisjoint(failing):
            return Presence.PRESENT
        passes_on_newest = any(row.span and row.latest.build in self._newest for row in self.rows(fault))
        return Presence.UNTRIED if failing and not passes_on_newest else Presence.GONE

    @cached_property
    def _newest(self) -> set[Build]:
        return newest_builds(self._history.series)

    def rows(self, fault: Fault) -> list[Row]:
        """Its versions on each device where it was tried."""
        return [row for row in self._history.rows(fault) if any(cell.result for cell in row.cells)]

    def novelty(self, fault: Fault) -> str:
        return self._history.news(fault, self._latest_ids)

    def regression(self, fault: Fault) -> bool:
        return any(row.span and row.span.regressed for row in self._history.rows(fault))

    def is_shipped(self, fault: Fault) -> bool:
        """Whether to say that it ships with convfuzz, which goes without saying in the shipped corpus."""
        return fault.known is not None and self.corpus.location != SHIPPED

    def labels(self, fault: Fault) -> list[str]:
        """What sets a fault apart at a glance: new, back, a regression, fixed, shipped, or no defect."""
        latest = [row.latest for row in self._history.rows(fault) if row.span]
        fixed = bool(latest) and not any(cell.fails for cell in latest)
        labels = [
            self.novelty(fault),
            "regression" * self.regression(fault),
            "fixed" * fixed,
            "shipped" * self.is_shipped(fault),
        ]
        return [*filter(None, labels), *([] if fault.kind is Kind.DEFECT else [str(fault.kind)])]

    def harm(self, fault: Fault) -> Harm:
        """In the environments that the filter names; without one, the worst that was seen anywhere."""
        harms = self._harms(fault) if self._environments else ()
        return min((each for each in harms if each is not None), default=fault.harm)

    def versions(self, fault: Fault) -> list[str]:
        return [
            f"{cell.words}: {row.series.target} {cell.build.name} on {row.series.device}"
            + ("" if (harm := row.harm(cell)) is None else f" ({harm_words(fault.target, harm)})")
            for row in self._history.rows(fault)
            for cell in row.cells
            if cell.result
        ]

    def spans(self, fault: Fault) -> list[str]:
        """Between which versions it fails, on each device where a version is known to pass."""
        spans = ((row.series.device, row.span) for row in self._history.rows(fault) if row.span)
        return [f"{fault.target} on {device}: {span.words}" for device, span in spans if span.is_telling]

    def environments_of(self, fault: Fault) -> list[Environment]:
        return [environment for id in fault.ids for environment in self._sighted_in[id]]

    def record(self, fault: Fault) -> dict[str, Any]:
        return fault_record(fault) | {
            "title": title(fault),
            "harm": self.harm(fault).words,
            "new": bool(self.novelty(fault)),
            "regression": self.regression(fault),
        }

    def _harms(self, fault: Fault) -> list[Harm | None]:
        """One for each of the named environments in which it fails."""
        cells = ((row, cell) for row in self._history.rows(fault) for cell in row.cells if cell.fails)
        return [row.harm(cell) for row, cell in cells if cell.build.environment.id in self._environments]

    def _is_named(self, target: str) -> bool:
        return not self._targets or target in self._targets

    def _keeps(self, fault: Fault) -> bool:
        filters, found_at = self.filters, fault.findings[0].found_at
        return (
            self._is_named(fault.target)
            and filters.kind in (None, fault.kind)
            and (not self._environments or bool(self._harms(fault)))
            and (self._campaign is None or self._campaign.met(fault))
            and (filters.since is None or found_at >= filters.since)
            and (filters.until is None or found_at < filters.until)
        )

    def _keeps_campaign(self, campaign: StoredCampaign) -> bool:
        filters, covered = self.filters, campaign.state.coverage.keys() if campaign.state else set()
        return (
            self._is_named(campaign.target)
            and self._campaign in (None, campaign)
            and (not self._environments or not self._environments.isdisjoint(covered))
            and (filters.since is None or campaign.last.at >= filters.since)
            and (filters.until is None or campaign.began < filters.until)
        )

    def _named_targets(self, stored: Sequence[Fault]) -> set[str]:
        """Takes a label, or what --target takes elsewhere, or a function's bare name."""
        if (wanted := self.filters.target) is None:
            return set()
        known = {*registry.names(), *(f.target for f in stored), *(each.target for each in self.campaigns)}
        home, _, name = wanted.removeprefix("function:").rpartition(":")
        label = f"function:{PurePath(home).name.removesuffix('.py')}:{name}"
        bare = {each for each in known if not home and each.endswith(f":{name}")}
        if named := known & {wanted.lower(), label} or known & {upgrades.released_label(label)} | bare:
            return named
        raise UserError(f"The corpus knows no target {wanted!r}. {suggest(wanted, sorted(known))}")

    def _named_environments(self) -> set[str]:
        if self.filters.environment is None:
            return set()
        known = {
            id: covered.label
            for campaign in self.campaigns
            for id, covered in (campaign.state.coverage if campaign.state else {}).items()
        }
        for series in self._history.series:
            known |= {each.environment.id: environment_text(each.environment) for each in series.builds}
        words = self.filters.environment.lower().split()
        named = {
            id for id, text in known.items() if words and all(_holds(f"{text} {id}", word) for word in words)
        }
        if not named:
            there = some(sorted(set(known.values())), between="; ") or "none"
            raise UserError(
                f"No environment of the corpus matches {self.filters.environment!r}. It has: {there}."
            )
        return named

    def _named_campaign(self) -> StoredCampaign | None:
        if (wanted := self.filters.campaign) is None:
            return None
        own = [each for each in self.campaigns if self._is_named(each.target)]
        found = own[:1] if wanted.lower() == "last" else [each for each in own if each.id.startswith(wanted)]
        if len(found) != 1:
            raise UserError(
                f"{wanted!r} names {len(found) or 'no'} campaigns. `convfuzz campaigns` lists them."
            )
        return found[0]


def _holds(text: str, word: str) -> bool:
    """Whether `word` is in `text` without splitting a number: 9.1 is in 9.1.0, but not in 9.19."""
    return re.search(rf"(?<![0-9.]){re.escape(word)}(?![0-9])", text.lower()) is not None
