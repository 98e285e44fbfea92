"""`convfuzz report`: a corpus as one HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from convfuzz.cli import filters
from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption
from convfuzz.cli.output import Output
from convfuzz.corpus import catalog
from convfuzz.errors import UserError
from convfuzz.views.overview import Filters, Overview
from convfuzz.views.page import render
from convfuzz.words import counted


def command(
    file: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("convfuzz-report.html"),
    target: filters.TargetFilter = None,
    environment: filters.EnvironmentFilter = None,
    campaign: filters.CampaignFilter = None,
    kind: filters.KindFilter = None,
    since: filters.SinceFilter = None,
    until: filters.UntilFilter = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page: the answer, what is new, versions, each fault, and progress."""
    times = filters.time_of("--since", since), filters.time_of("--until", until)
    output, wanted = Output(as_json), Filters(target, environment, campaign, kind, *times)
    with opened(location) as corpus:
        overview = Overview(corpus, catalog.faults(corpus), wanted)
        page = render(overview, corpus_option(corpus))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Can't write {file}: {error.strerror}. Name another file with -o.") from None
    count = len(overview.faults)
    output.record({"file": str(file), "faults": count})
    output.say(f"Wrote {file}, with {counted(count, 'fault')}.")
