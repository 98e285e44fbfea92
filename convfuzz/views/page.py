"""One self-contained HTML page for a corpus. It has no script, and escapes all that the corpus says."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from convfuzz.case.case import shape_text
from convfuzz.history.change import Change, Upgrade
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.fault import Fault
from convfuzz.records.stamps import now
from convfuzz.views import facts, pictures, titles
from convfuzz.views.next_steps import next_commands
from convfuzz.views.overview import Overview
from convfuzz.words import counted, printable

# Enough points for a smooth line, however long the campaign ran.
_MOST_CHECKPOINTS = 150
_MOST_CAMPAIGNS = 12
_MOST_PENDING = 20
_SHADES = 4
_WEB_LINK = re.compile(r"https?://[^\s\x00-\x1f]+", re.IGNORECASE)


class Reached(NamedTuple):
    engine: str
    runs: int
    shade: int
    """From 1 to `_SHADES`, by the logarithm of `runs`."""
    fails: bool


class Campaign(NamedTuple):
    last: Checkpoint
    runs: int
    charts: list[pictures.Chart]


def render(overview: Overview, corpus_option: str) -> str:
    corpus, faults, sightings = overview.corpus, overview.faults, overview.sightings
    pending, shown = corpus.pending_keys(), {each.id: each for each in overview.campaigns}
    campaigns = _campaigns(
        [each for each in corpus.checkpoints(most=_MOST_CHECKPOINTS) if each.campaign in shown]
    )
    owned = {id for fault in faults for id in fault.ids}
    failing = {
        (finding.environment.label, f"{run.case.op} {run.engine}")
        for finding in sightings
        for run in (finding.run, *finding.siblings)
        if finding.id in owned
    }
    upgrades = [
        series.upgrade(faults, old, series.builds[-1])
        for series in overview.table
        if (old := series.baseline_of(series.builds[-1]))
    ]
    values = {
        "location": corpus.location,
        "corpus_option": corpus_option,
        "written": now(),
        "faults": faults,
        "suspects": overview.suspects,
        "overview": overview,
        "titles": {fault.id: titles.title(fault) for fault in (*faults, *overview.withdrawn)},
        "upgrades": upgrades,
        "news": _news(overview, upgrades),
        "stored_campaigns": shown,
        "campaigns": campaigns,
        "most_campaigns": _MOST_CAMPAIGNS,
        "reached": _reached(campaigns, failing),
        "pending_count": len(pending),
        "pending": corpus.pending(pending[:_MOST_PENDING]),
        "damaged": corpus.damaged,
    }
    return printable(_templates(overview).get_template("page.html").render(values))


def _news(overview: Overview, upgrades: Sequence[Upgrade]) -> list[Fault]:
    by_id = {fault.id: fault for fault in overview.faults}
    broken, fixed = (
        [id for each in upgrades for id in each.ids(change)] for change in (Change.REGRESSION, Change.FIXED)
    )
    return [by_id[id] for id in dict.fromkeys([*broken, *(fault.id for fault in overview.new), *fixed])]


def _campaigns(checkpoints: Sequence[Checkpoint]) -> list[Campaign]:
    """Newest first."""
    series = defaultdict(list)
    for checkpoint in checkpoints:
        if math.isfinite(checkpoint.seconds):
            series[checkpoint.campaign].append(checkpoint)
    campaigns = []
    for points in series.values():
        runs = [(point.seconds, sum(point.verdicts.values())) for point in points]
        pairs = [(point.seconds, len(set().union(*point.reached.values()))) for point in points]
        charts = [
            pictures.chart("Runs", runs),
            pictures.chart("Pairs of pass and engine reached", pairs),
            pictures.chart("Faults", [(point.seconds, point.faults) for point in points], steps=True),
        ]
        campaigns.append(Campaign(points[-1], runs[-1][1], charts))
    return sorted(campaigns, key=lambda campaign: campaign.last.at, reverse=True)


def _reached(
    campaigns: Sequence[Campaign], failing: set[tuple[str, str]]
) -> dict[str, dict[str, list[Reached]]]:
    """For each environment and each pass, its engines, with their runs in all campaigns."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for campaign in campaigns:
        for label, runs in campaign.last.reached.items():
            totals[label] += Counter(runs)
    reached: dict[str, dict[str, list[Reached]]] = {}
    for label in sorted(totals, key=_numbered):
        most = max(totals[label].values(), default=1)
        for pair in sorted(totals[label], key=_numbered):
            op, _, engine = pair.partition(" ")
            count = totals[label][pair]
            shade = max(1, math.ceil(_SHADES * math.log(count) / math.log(most + 1)))
            entry = Reached(engine, count, shade, (label, pair) in failing)
            reached.setdefault(label, {}).setdefault(op, []).append(entry)
    return reached


def _numbered(name: str) -> str:
    """Sorts engine9 before engine10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(9), name)


def _templates(overview: Overview) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("convfuzz.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: dict[str, Any] = {
        "facts": facts,
        "pictures": pictures,
        "words": titles,
        "next_commands": next_commands,
    }
    templates.globals.update(helpers)
    templates.filters.update(
        number="{:,}".format,
        shape=shape_text,
        counted=counted,
        time=facts.time_text,
        harm=overview.harm,
    )
    # Any other kind of link, javascript: above all, is shown as text.
    templates.tests["web_link"] = _WEB_LINK.fullmatch
    return templates
