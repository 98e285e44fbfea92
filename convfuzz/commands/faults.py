"""Finds the faults and pending failures that a command names."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from convfuzz.account import Account
from convfuzz.corpus import catalog, tables
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure
from convfuzz.words import some

_NEVER_DECIDE = (tables.HITS, tables.PENDING, tables.DISMISSED, tables.CHECKPOINTS)


def named_faults(corpus: Corpus, ids: Sequence[str] | None) -> list[Fault]:
    """Those that `ids` name, each once. Without ids, all of them."""
    faults = catalog.faults(corpus)
    named = (catalog.pick(faults, id, corpus.location) for id in ids or ())
    return list({fault.id: fault for fault in named}.values()) or faults


def fault_or_pending(corpus: Corpus, id: str) -> Fault | Failure:
    return faults_or_pending(corpus, [id])[0]


def faults_or_pending(corpus: Corpus, ids: Sequence[str]) -> list[Fault | Failure]:
    """The faults and pending failures that `ids` name, each once."""
    faults = catalog.faults(corpus)
    named: dict[str, Fault | Failure] = {}
    for id in ids:
        pending = None if catalog.matching(faults, id) else _pending(corpus, id)
        found = pending or catalog.pick(faults, id, corpus.location)
        named[found.id] = found
    return list(named.values())


def _pending(corpus: Corpus, id: str) -> Failure | None:
    start = id.strip().lower()
    if not re.fullmatch("[0-9a-f]{1,16}", start):
        return None
    keys = corpus.pending_keys()
    keys = keys[keys >> np.uint64(4 * (16 - len(start))) == np.uint64(int(start, 16))]
    if len(keys) > 1:
        raise UserError(f"{id!r} begins the ids of {len(keys):,} pending failures. Give more of it.")
    return next(iter(corpus.pending(keys)), None)


def account_of(corpus: Corpus, faults: Iterable[Fault] = ()) -> Account:
    """An account that asks for these faults. It is void if what they rest on is damaged."""
    deciding = tuple(f"{table.name}/" for table in tables.TABLES if table not in _NEVER_DECIDE)
    account = Account()
    if names := sorted(name for name in corpus.damaged if name.startswith(deciding)):
        account.voids.append(f"the corpus is damaged ({some(names, 1)}), so it wasn't all checked")
    account.ask("fault", sum(not fault.withdrawn for fault in faults))
    return account
