"""A corpus as `list`, `show` and the page present it: its faults, filtered, with their versions and news."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.errors import UserError, suggest
from convfuzz.history.table import Cell, Series, Span, rows_by_fault, version_table
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.kind import Kind
from convfuzz.targets import registry
from convfuzz.views.campaigns import (
    Novelty,
    StoredCampaign,
    first_finders,
    latest_of_each_target,
    stored_campaigns,
)
from convfuzz.views.facts import environment_text, fault_record, harm_words, some, time_text
from convfuzz.views.titles import title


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


class Overview:
    """Raises UserError if a filter names something that the corpus lacks: a typo must not look clean."""

    def __init__(self, corpus: Corpus, stored: Sequence[Fault], filters: Filters = Filters()) -> None:  # noqa: B008
        self.corpus, self.filters = corpus, filters
        self.sightings, self._replays = corpus.sightings(), corpus.replays()
        self._rows = rows_by_fault(version_table(stored, self.sightings, self._replays))
        self.campaigns = stored_campaigns(corpus)
        self._target = self._named_target(stored)
        self._environments = self._named_environments()
        self._campaign = self._named_campaign()
        self.campaigns = [each for each in self.campaigns if self._keeps_campaign(each)]
        self.latest = [] if corpus.location == SHIPPED else latest_of_each_target(self.campaigns)
        """The campaigns whose findings are labelled as new."""
        self._novelty = Novelty(
            first_finders(self.sightings), {each.id for each in self.latest}, self._replays
        )
        kept = [fault for fault in stored if self._keeps(fault)]
        self.withdrawn = [fault for fault in kept if fault.withdrawn]
        self.suspects = [fault for fault in kept if fault.suspect_hardware and not fault.withdrawn]
        self.faults = [fault for fault in kept if not (fault.suspect_hardware or fault.withdrawn)]
        if self._environments:
            self.faults.sort(key=lambda f: (f.state == "ignored", list(Kind).index(f.kind), self.harm(f)))
        self._seen_in: defaultdict[str, list[Environment]] = defaultdict(list)
        for finding in self.sightings:
            self._seen_in[finding.id].append(finding.environment)

    @cached_property
    def table(self) -> list[Series]:
        """The versions of the faults that pass the filters."""
        return [
            series
            for series in version_table(self.faults, self.sightings, self._replays)
            if not self._environments
            or any(each.environment.id in self._environments for each in series.columns)
        ]

    @property
    def new(self) -> list[Fault]:
        return list(filter(self.novelty, self.faults))

    def novelty(self, fault: Fault) -> str:
        return self._novelty.label(fault)

    def regression(self, fault: Fault) -> Span | None:
        spans = (row.span for _, row in self._rows[fault.id])
        return next((span for span in spans if span and span.regression), None)

    def labels(self, fault: Fault) -> list[str]:
        """What sets a fault apart at a glance: new, back, a regression, fixed, or less than a defect."""
        latest = [row.latest.change for _, row in self._rows[fault.id] if row.span]
        fixed = bool(latest) and all(change.passes for change in latest)
        labels = [self.novelty(fault), "regression" * bool(self.regression(fault)), "fixed" * fixed]
        return [*filter(None, labels), *([] if fault.kind is Kind.DEFECT else [str(fault.kind)])]

    def harm(self, fault: Fault) -> Harm:
        """In the environments that the filter names; without one, the worst that was seen anywhere."""
        harms = (cell.harm for cell in self._failing_cells(fault) if cell.harm is not None)
        return min(harms, default=fault.harm) if self._environments else fault.harm

    def versions(self, fault: Fault) -> list[str]:
        return [
            f"{cell.words}: {series.target} {cell.column.name} on {series.device}"
            + ("" if cell.harm is None else f" ({harm_words(series.target, cell.harm)})")
            for series, row in self._rows[fault.id]
            for cell in row.cells
            if cell.column.results.keys() & fault.ids
        ]

    def spans(self, fault: Fault) -> list[str]:
        """Between which versions it fails, on each device where a version is known to pass."""
        return [
            f"{series.target} on {series.device}: {span.words}"
            for series, row in self._rows[fault.id]
            if (span := row.span) and (span.last_good or span.first_good or span.regression)
        ]

    def seen_in(self, fault: Fault) -> list[Environment]:
        return [environment for id in fault.ids for environment in self._seen_in[id]]

    def record(self, fault: Fault) -> dict[str, Any]:
        return fault_record(fault) | {
            "title": title(fault),
            "harm": self.harm(fault).words,
            "new": bool(self.novelty(fault)),
            "regression": bool(self.regression(fault)),
        }

    def _failing_cells(self, fault: Fault) -> list[Cell]:
        cells = (cell for _, row in self._rows[fault.id] for cell in row.cells if cell.change.fails)
        return [cell for cell in cells if cell.column.environment.id in self._environments]

    def _keeps(self, fault: Fault) -> bool:
        filters, found_at = self.filters, fault.findings[0].found_at
        return (
            self._target in (None, fault.target)
            and filters.kind in (None, fault.kind)
            and (not self._environments or bool(self._failing_cells(fault)))
            and (self._campaign is None or self._campaign.met(fault))
            and (filters.since is None or found_at >= filters.since)
            and (filters.until is None or found_at < filters.until)
        )

    def _keeps_campaign(self, campaign: StoredCampaign) -> bool:
        filters, covered = self.filters, campaign.state.coverage.keys() if campaign.state else set()
        return (
            self._target in (None, campaign.target)
            and self._campaign in (None, campaign)
            and (not self._environments or not self._environments.isdisjoint(covered))
            and (filters.since is None or campaign.last.at >= filters.since)
            and (filters.until is None or campaign.began < filters.until)
        )

    def _named_target(self, stored: Sequence[Fault]) -> str | None:
        """Takes a label, or what --target takes elsewhere, or a function's bare name."""
        if (wanted := self.filters.target) is None:
            return None
        known = {
            *registry.names(),
            *(each.target for each in stored),
            *(each.target for each in self.campaigns),
        }
        for label in (wanted, wanted.lower(), f"function:{wanted.rpartition(':')[2]}"):
            if label in known:
                return label
        raise UserError(f"The corpus knows no target {wanted!r}. {suggest(wanted, sorted(known))}")

    def _named_environments(self) -> set[str]:
        if self.filters.environment is None:
            return set()
        known = {
            id: covered.label
            for campaign in self.campaigns
            for id, covered in (campaign.state.coverage if campaign.state else {}).items()
        }
        for series in {id(series): series for rows in self._rows.values() for series, _ in rows}.values():
            known |= {each.environment.id: environment_text(each.environment) for each in series.columns}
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
        own = [each for each in self.campaigns if self._target in (None, each.target)]
        found = own[:1] if wanted.lower() == "last" else [each for each in own if each.id.startswith(wanted)]
        if len(found) != 1:
            raise UserError(
                f"{wanted!r} names {len(found) or 'no'} campaigns. `convfuzz campaigns` lists them."
            )
        return found[0]


def _holds(text: str, word: str) -> bool:
    """Whether `word` is in `text` without splitting a number: 9.1 is in 9.1.0, but not in 9.19."""
    return re.search(rf"(?<![0-9.]){re.escape(word)}(?![0-9])", text.lower()) is not None
