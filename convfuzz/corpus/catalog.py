"""A corpus as faults: its findings grouped by cause, with their hits and marks."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cache

from convfuzz.corpus import upgrades
from convfuzz.corpus.marks import covering_marks
from convfuzz.corpus.store import SHIPPED, Corpus, no_collection
from convfuzz.errors import UserError, suggest
from convfuzz.history.history import History
from convfuzz.records.fault import Fault, Hits, MarkState
from convfuzz.records.kind import Kind
from convfuzz.records.run import best_rank
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.words import counted, some

# With more faults than this, a message doesn't name them all.
_MOST_NAMED = 8


@no_collection()
def faults(corpus: Corpus) -> list[Fault]:
    """Worst first: by kind, harm, error and hits. Then come the ignored ones, and then the withdrawn."""
    # A finding is stored before what refers to it, so it is read after that.
    hits, stored_marks, replays = corpus.hits(), corpus.marks(), corpus.replays()
    grouped = grouping(corpus)
    marks = covering_marks(grouped, upgrades.with_covers(stored_marks, list(grouped.findings.values())))
    named = {*hits, *(each.finding for each in stored_marks), *(each.finding for each in replays)}
    if lost := named - grouped.findings.keys():
        why = f"other rows refer to {counted(len(lost), 'finding')} that it lacks, such as {min(lost)}"
        corpus.damaged["findings/"] = why
    found = [
        dataclasses.replace(
            fault,
            hits=_total([hits[id] for id in fault.ids if id in hits]),
            marks={id: marks[id] for id in fault.ids if id in marks},
            hit_ranks={id: hits[id].best_rank for id in fault.ids if id in hits},
            known=shipped_faults().name(fault),
        )
        for fault in grouped.described()
    ]
    return sorted(found, key=_order)


@cache
@no_collection()
def shipped_faults() -> ShippedFaults:
    """Those that come with convfuzz, but for the withdrawn."""
    corpus = Corpus.open(SHIPPED)
    grouped = Grouping(corpus.findings(), corpus.links(), corpus.replays())
    return ShippedFaults(each for each in grouped.described() if not each.withdrawn)


@no_collection()
def grouping(corpus: Corpus, target: str | None = None) -> Grouping:
    """The corpus's findings, or one target's, joined and split as its links and replays say."""
    findings = (each for each in corpus.findings() if target in (None, each.environment.target))
    return Grouping(findings, corpus.links(), corpus.replays(), shipped_faults().shown_to_be)


@no_collection()
def history(corpus: Corpus) -> History:
    return History(corpus.sightings(), corpus.replays())


def find(corpus: Corpus, id: str) -> Fault:
    """The fault that has `id` among its ids, or as the start of one."""
    return pick(faults(corpus), id, corpus.location)


def pick(known: Sequence[Fault], id: str, location: str) -> Fault:
    """As `find`, among the faults that were read from the corpus at `location`."""
    found = matching(known, id)
    if len(found) == 1:
        return found[0]
    ids = some([each.id for each in found or known], _MOST_NAMED, ", ")
    if found:
        raise UserError(f"{id!r} begins the ids of {len(found)} faults: {ids}. Give more of it.")
    if not known:
        raise UserError(f"There is no fault {id!r}: the corpus {location} holds none.")
    advice = suggest(id, [name for fault in known for name in fault.ids])
    if not advice.startswith("Did you mean"):
        advice = f"It holds {ids}; `convfuzz list` shows them."
    raise UserError(f"There is no fault {id!r} in the corpus {location}. {advice}")


def matching(known: Iterable[Fault], id: str) -> list[Fault]:
    start = id.strip().lower()
    return [fault for fault in known if start and any(name.startswith(start) for name in fault.ids)]


def _order(fault: Fault) -> tuple[object, ...]:
    put_aside = (fault.state is MarkState.WITHDRAWN, fault.state is MarkState.IGNORED)
    return (
        *put_aside,
        list(Kind).index(fault.kind),
        fault.harm,
        -fault.layer_error,
        -fault.hits.count,
        fault.id,
    )


def _total(parts: Sequence[Hits]) -> Hits:
    return Hits(
        sum(part.count for part in parts),
        tuple(sorted({plan for part in parts for plan in part.plans})),
        best_rank(part.best_rank for part in parts),
    )
