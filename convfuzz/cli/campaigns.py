"""`convfuzz campaigns`: a corpus's campaigns, and how far the running ones are."""

import shlex
from datetime import timedelta

from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption
from convfuzz.cli.output import Output
from convfuzz.views.campaigns import CampaignRow, Phase, campaign_rows
from convfuzz.views.facts import time_text
from convfuzz.words import counted, one_line

_NUMBERS = ("time", "cases", "runs", "faults", "new")
_STYLES = {Phase.RUNNING: "green", Phase.STOPPED: "yellow"}


def command(location: CorpusOption = DEFAULT_CORPUS, as_json: JsonOption = False) -> None:
    """List a corpus's campaigns, newest first, with the progress of those that are running."""
    output = Output(as_json)
    with opened(location) as corpus:
        rows = campaign_rows(corpus)
    if as_json:
        for row in rows:
            output.record(_record(row))
        return
    if rows:
        headings = ("campaign", "state", *_NUMBERS, "last heard", "tested")
        styles = [_STYLES.get(row.campaign.phase, "") for row in rows]
        output.table([headings, *map(_cells, rows)], styles, _NUMBERS)
        output.say()
    running = sum(row.campaign.phase is Phase.RUNNING for row in rows)
    output.say(f"{counted(len(rows), 'campaign')} in {corpus.location}, {running:,} running.", "bold")
    if rows and rows[0].faults:
        output.say(
            f"\nNext: convfuzz list --campaign {shlex.quote(rows[0].campaign.id)}{corpus_option(corpus)}"
        )


def _cells(row: CampaignRow) -> list[str]:
    campaign, done = row.campaign, row.campaign.done
    phase = campaign.phase + ("" if done is None or campaign.phase is Phase.FINISHED else f", {done:.0%}")
    counts = (f"{count:,}" for count in (campaign.last.cases, campaign.runs, len(row.faults), len(row.new)))
    tested = one_line("; ".join(campaign.last.reached) or campaign.target)
    took = str(timedelta(seconds=round(campaign.seconds)))
    return [one_line(campaign.id), phase, took, *counts, time_text(campaign.last.at), tested]


def _record(row: CampaignRow) -> dict[str, object]:
    campaign = row.campaign
    return {
        "campaign": campaign.id,
        "target": campaign.target,
        "running": campaign.phase is Phase.RUNNING,
        "state": campaign.phase,
        "cases": campaign.last.cases,
        "runs": campaign.runs,
        "faults": len(row.faults),
        "new": len(row.new),
        "new_ids": row.new,
        "seconds": round(campaign.seconds, 3),
        "done": campaign.done,
        "environments": list(campaign.last.reached),
        "updated_at": campaign.last.at.isoformat(),
    }
