"""Records a user's word on faults: a mark, a join or a split."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from convfuzz.commands.faults import faults_or_pending, named_faults
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault, Mark, MarkState
from convfuzz.records.finding import Failure
from convfuzz.records.link import Link, LinkSource
from convfuzz.records.stamps import now

ALL = "all"


class Marked(NamedTuple):
    faults: list[tuple[Fault, Mark]]
    given_up: list[Failure]


def mark(corpus: Corpus, ids: Sequence[str], state: MarkState, note: str | None, link: str | None) -> Marked:
    """Stores a mark on all that is known of each fault now. If an id is refused, it stores nothing.

    A pending failure can only be ignored, which dismisses it, as when the version that it came from is gone.
    """
    named = _named(corpus, ids)
    pending = [each for each in named if isinstance(each, Failure)]
    if pending and state is not MarkState.IGNORED:
        raise UserError(
            f"{pending[0].id} is a pending failure, and not yet a fault. Confirm it with "
            "`convfuzz minimize`, or give it up by marking it ignored."
        )
    faults = [(each, _new_mark(each, state, note, link)) for each in named if isinstance(each, Fault)]
    if faults:
        corpus.add_mark(*(made for _, made in faults))
    if pending:
        why = f"a user gave it up: {note}" if note else "a user gave it up"
        corpus.dismiss([(each.id, why) for each in pending])
    return Marked(faults, pending)


def _named(corpus: Corpus, ids: Sequence[str]) -> Sequence[Fault | Failure]:
    if ALL not in map(str.lower, ids):
        return faults_or_pending(corpus, ids)
    if len(ids) > 1:
        raise UserError(f"`{ALL}` names every fault, so it goes with no id. Give it alone, or only the ids.")
    return [fault for fault in catalog.faults(corpus) if not fault.withdrawn]


def _new_mark(fault: Fault, state: MarkState, note: str | None, link: str | None) -> Mark:
    """A note or link that is None stays as it was."""
    earlier = fault.mark or Mark(fault.id, MarkState.OPEN)
    note, link = earlier.note if note is None else note, earlier.link if link is None else link.strip()
    return Mark(fault.id, state, note, link, _after([earlier.at]), fault.ids)


def join(corpus: Corpus, ids: Sequence[str], note: str) -> Fault:
    """Makes one fault of those that have these ids, and returns it."""
    faults = named_faults(corpus, ids)
    if len(faults) < 2:
        raise UserError(f"That names only the fault {faults[0].id}. Name two or more.")
    if len(targets := sorted({fault.target for fault in faults})) > 1:
        raise UserError(
            f"These are faults of {' and '.join(targets)}. Only those of one target can be joined."
        )
    if withdrawn := [fault.id for fault in faults if fault.withdrawn]:
        raise UserError(f"{withdrawn[0]} is withdrawn, so it is no fault to join.")
    at, reason = _next_word(corpus), _reason("joined", note)
    corpus.add_links(Link(faults[0].id, each.id, reason, LinkSource.USER, True, at) for each in faults[1:])
    return catalog.find(corpus, faults[0].id)


def split(corpus: Corpus, ids: Sequence[str], note: str) -> tuple[Fault, Fault]:
    """Takes the findings with these ids out of their fault. Returns their new fault, and what is left.

    Findings with the same signatures go along, unless nothing would be left then.
    """
    fault = catalog.find(corpus, ids[0])
    named = list(dict.fromkeys(_finding_id(fault, id) for id in ids))
    signatures = {each.id: each.signature for each in fault.findings}
    alike = [id for id in fault.ids if signatures[id] in map(signatures.get, named)]
    moved = named if len(alike) == len(fault.ids) else alike
    if not (left := [id for id in fault.ids if id not in moved]):
        advice = "Name only those to take out." if len(moved) > 1 else "It can't be split."
        raise UserError(f"That is every finding of the fault {fault.id}. {advice}")
    at, reason = _next_word(corpus), _reason("split", note)
    # Each part stays whole, even if it held together only through the other.
    whole = [(part[0], id) for part in (moved, left) for id in part[1:]]
    links = [Link(*pair, "a user's split left them together", LinkSource.USER, True, at) for pair in whole]
    corpus.add_links([*links, Link(moved[0], left[0], reason, LinkSource.USER, False, at)])
    known = catalog.faults(corpus)
    return catalog.pick(known, moved[0], corpus.location), catalog.pick(known, left[0], corpus.location)


def _finding_id(fault: Fault, start: str) -> str:
    found = [id for id in fault.ids if start.strip() and id.startswith(start.strip().lower())]
    if len(found) != 1:
        raise UserError(
            f"{start!r} names {len(found)} findings of the fault {fault.id}. `convfuzz show` lists them."
        )
    return found[0]


def _reason(verb: str, note: str) -> str:
    return f"a user {verb} them: {note.strip()}" if note.strip() else f"a user {verb} them"


def _next_word(corpus: Corpus) -> datetime:
    """A time for a join or split that overrules the earlier ones, and the replays so far."""
    return _after([*(link.at for link in corpus.links()), *(replay.at for replay in corpus.replays())])


def _after(times: Iterable[datetime]) -> datetime:
    """Now, or later than all of `times`: the latest word holds, and another machine's clock may be ahead."""
    return max([now(), *(time + timedelta(microseconds=1) for time in times)])
