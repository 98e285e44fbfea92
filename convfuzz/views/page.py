"""One self-contained HTML page for a corpus. It has no script, and escapes all that the corpus says."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from convfuzz.case.case import shape_text
from convfuzz.corpus.store import SHIPPED
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.history.change import Change, Upgrade
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.fault import Fault
from convfuzz.records.stamps import now
from convfuzz.views import facts, pictures, titles
from convfuzz.views.next_steps import next_commands
from convfuzz.views.overview import Overview, Presence
from convfuzz.words import counted, printable

# Enough points for a smooth line, however long the campaign ran.
_MOST_CHECKPOINTS = 150
_MOST_CAMPAIGNS = 12
_MOST_PENDING = 20
_SHADES = 4
_HEADINGS = {
    Presence.PRESENT: "In the newest builds",
    Presence.UNTRIED: "Without a verdict on the newest builds",
    Presence.GONE: "Gone from the newest builds",
}
_WEB_LINK = re.compile(r"https?://[^\s\x00-\x1f]+", re.IGNORECASE)


class Reached(NamedTuple):
    engine: str
    runs: int
    shade: int
    """From 1 to `_SHADES`, by the logarithm of `runs`."""
    fails: bool


class Group(NamedTuple):
    heading: str
    faults: list[Fault]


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
        for series in overview.series
        if (old := series.baseline_of(series.builds[-1]))
    ]
    # The shipped corpus tells of no upgrade of the user's.
    headlines = [each for each in upgrades if corpus.location != SHIPPED and _has_news(each)]
    values = {
        "location": corpus.location,
        "corpus_option": corpus_option,
        "written": now(),
        "faults": faults,
        "suspects": overview.suspects,
        "overview": overview,
        "titles": {fault.id: titles.title(fault) for fault in (*faults, *overview.withdrawn)},
        "upgrades": upgrades,
        "headlines": headlines,
        "groups": _groups(overview, headlines),
        "stored_campaigns": shown,
        "campaigns": campaigns,
        "most_campaigns": _MOST_CAMPAIGNS,
        "reached": _reached(campaigns, failing),
        "pending_count": len(pending),
        "pending": corpus.pending(pending[:_MOST_PENDING]),
        "damaged": corpus.damaged,
    }
    return printable(_templates(overview).get_template("page.html").render(values))


def _has_news(upgrade: Upgrade) -> bool:
    return bool(upgrade.ids(Change.REGRESSION) or upgrade.ids(Change.FIXED))


def _groups(overview: Overview, upgrades: Sequence[Upgrade]) -> list[Group]:
    """Each fault once, under the first heading that fits it. Under a heading, the worst come first."""
    regressions = {id for each in upgrades for id in each.ids(Change.REGRESSION)}
    groups: dict[str, list[Fault]] = {heading: [] for heading in ("Regressions", "New", *_HEADINGS.values())}
    for fault in overview.faults:
        presence = overview.presence(fault)
        if fault.id in regressions:
            groups["Regressions"].append(fault)
        elif presence is Presence.PRESENT and overview.novelty(fault):
            groups["New"].append(fault)
        else:
            groups[_HEADINGS[presence]].append(fault)
    return [Group(*each) for each in groups.items() if each[1]]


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
        "layer_sentence": layer_sentence,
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
