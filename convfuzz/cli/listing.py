"""`convfuzz list`: the faults in a corpus, worst first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

from convfuzz.cli import filters
from convfuzz.cli.corpus import corpus_option, opened
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption
from convfuzz.cli.output import Output
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import Fault, MarkState
from convfuzz.records.kind import Kind
from convfuzz.views.facts import harm_words
from convfuzz.views.next_steps import build_options
from convfuzz.views.overview import Filters, Overview
from convfuzz.words import counted, one_line, some

_MOST_PENDING = 5
_ADJECTIVES = ("new", "back", "fixed", "shipped")
_HEADINGS = ("id", "target", "verdict", "harm", "hits", "mark", "labels", "smallest case")


def command(
    target: filters.TargetFilter = None,
    environment: filters.EnvironmentFilter = None,
    campaign: filters.CampaignFilter = None,
    kind: filters.KindFilter = None,
    since: filters.SinceFilter = None,
    until: filters.UntilFilter = None,
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """List the faults in a corpus, worst first."""
    times = filters.time_of("--since", since), filters.time_of("--until", until)
    output, wanted = Output(as_json), Filters(target, environment, campaign, kind, *times)
    with opened(location) as corpus:
        overview = Overview(corpus, catalog.faults(corpus), wanted)
        faults = overview.withdrawn if kind is Kind.WITHDRAWN else overview.faults
        if as_json:
            for fault in faults:
                output.record(overview.record(fault))
        else:
            _say_faults(output, overview, faults)
        _say_suspects(output, overview.suspects)
        _say_pending(output, corpus)
        if faults and not as_json:
            output.say(f"\nNext: convfuzz show {faults[0].id}{corpus_option(corpus)}")


def _say_faults(output: Output, overview: Overview, faults: Sequence[Fault]) -> None:
    labels = [overview.labels(fault) for fault in faults]
    rows: list[Sequence[str]] = [_HEADINGS]
    for fault, own in zip(faults, labels, strict=True):
        harm, line = harm_words(fault.target, overview.harm(fault)), str(fault.smallest.run.pinned)
        what = fault.id, one_line(fault.target), fault.verdict, harm, f"{fault.hits.count:,}"
        rows.append((*what, fault.state, ", ".join(own), line))
    if faults:
        output.table(rows, ["" if fault.state is MarkState.OPEN else "dim" for fault in faults], {"hits"})
        output.say()
    where = overview.corpus.location + (f" ({overview.filters.words})" if overview.filters.words else "")
    tally = ", ".join(
        f"{count:,} {label}" if label in _ADJECTIVES else counted(count, label.replace("-", " "))
        for label, count in Counter(chain(*labels)).items()
    )
    output.say(f"{counted(len(faults), 'fault')} in {where}{': ' if tally else ''}{tally}.", "bold")
    limits: defaultdict[tuple[Kind, str], list[str]] = defaultdict(list)
    for fault in (*overview.faults, *overview.withdrawn):
        if fault.kind is not Kind.DEFECT:
            limits[fault.kind, fault.limit].append(fault.id)
    for (kind, limit), ids in limits.items():
        output.say(f"{kind} ({some(ids, 4, ', ')}): {limit}", "dim")


def _say_suspects(output: Output, suspects: Sequence[Fault]) -> None:
    if suspects:
        output.say("\nSuspect hardware: another GPU of the same model passes these.", "yellow")
    for suspect in suspects:
        run, gpu = suspect.smallest.run, suspect.smallest.environment
        output.say(f"{suspect.id}  {gpu.device}, unit {gpu.unit}  {run.verdict}  {run.pinned}")


def _say_pending(output: Output, corpus: Corpus) -> None:
    keys = corpus.pending_keys()
    if not len(keys):
        return
    output.say(f"\nPending: {counted(len(keys), 'failing run')}, not yet confirmed or minimized.", "yellow")
    shown = corpus.pending(keys[:_MOST_PENDING])
    for failure in shown:
        output.say(f"{failure.id}  {failure.environment.target}  {failure.run.verdict}  {failure.run.pinned}")
    if len(keys) > _MOST_PENDING:
        output.say(f"and {len(keys) - _MOST_PENDING:,} more")
    for options in dict.fromkeys(build_options(failure.environment) for failure in shown):
        output.say(f"Settle them with: convfuzz run --resume --time 0{options}{corpus_option(corpus)}")
