"""Rewrites many small files as a few large ones.

The output is published before any input is deleted. A crash between the two, or two compactions of the
same files, only leaves rows stored twice, and those count once.
"""

import bisect
import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from convfuzz.corpus.files import DAMAGE, Files, Keys, among, batches, joined, keys_of, sorted_keys
from convfuzz.corpus.folder import TEMPORARY, Entry, cause
from convfuzz.corpus.tables import DISMISSED, HITS, PENDING, TABLES, TENSORS, Table

# Opening a file costs as much as reading thousands of rows, and a campaign writes one every few seconds.
# So a writer joins files of like size, this many at a time: each row is rewritten only a few times.
TIDY_EVERY = 16
# Writers leave larger files alone, which keeps the pause for a join short.
_TIERS = (32 << 10, 128 << 10, 512 << 10)
# The bytes of Parquet that are joined at once, and the bytes of Arrow in a row group: both bound memory.
_BUNDLE_BYTES = 16 << 20
_GROUP_BYTES = 16 << 20
# No live writer holds a temporary file for this many seconds.
_STALE_AFTER = 24 * 3600
_NO_KEYS = joined([])


class _Input(NamedTuple):
    name: str
    keys: Keys
    owners: Any
    """Of several rows with one key, the one that is lowest here stays, as when hits are counted."""


def tidy(files: Files, table: Table, settled: Iterable[Keys]) -> None:
    """`settled` are failures that are stored in `hits` or `dismissed`, and so can leave `pending`."""
    dropped = np.sort(joined(settled)) if table is PENDING else _NO_KEYS
    tiers = defaultdict(list)
    for entry in files.of(table):
        if entry.size < _TIERS[-1] and entry.name not in files.damaged:
            tiers[bisect.bisect(_TIERS, entry.size)].append(entry)
    for entries in tiers.values():
        if len(entries) >= TIDY_EVERY:
            _join(files, table, entries[: 2 * TIDY_EVERY], dropped)


def compact(files: Files) -> tuple[int, int]:
    """Joins all small files and drops settled failures from `pending`. Gives the files before and after."""
    before = sum(len(files.of(table)) for table in TABLES)
    for table in TABLES:
        settled = sorted_keys(files, HITS, DISMISSED) if table is PENDING else _NO_KEYS
        for bundle in _bundles(files.of(table)):
            _join(files, table, bundle, settled)
    for folder in ("", TENSORS, *(table.name for table in TABLES)):
        for entry in files.folder.entries(folder):
            is_stale = entry.modified < time.time() - _STALE_AFTER
            if is_stale and TEMPORARY.fullmatch(entry.name.rpartition("/")[2]):
                files.folder.delete(entry.name)
    return before, sum(len(files.of(table)) for table in TABLES)


def conformed(table: Table, batch: Any) -> Any:
    """`batch` in today's columns: those that were added since it was written hold null."""
    if batch.schema.equals(table.schema):
        return pa.Table.from_batches([batch])
    rewritten = pa.Table.from_pylist(batch.to_pylist(), table.schema)
    if pa.unify_schemas([table.schema, batch.schema], promote_options="permissive") != table.schema:
        raise ValueError("it has columns that this convfuzz doesn't know, and would lose")
    return rewritten


def row_groups(parts: Iterable[Any]) -> Iterator[Any]:
    waiting, size = [], 0
    for part in parts:
        waiting.append(part)
        size += part.get_total_buffer_size()
        if size >= _GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _bundles(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    bundle: list[Entry] = []
    size = 0
    for entry in sorted(entries, key=lambda entry: entry.size):
        if bundle and size + entry.size > _BUNDLE_BYTES:
            yield bundle
            bundle, size = [], 0
        bundle.append(entry)
        size += entry.size
    if bundle:
        yield bundle


def _join(files: Files, table: Table, entries: Sequence[Entry], dropped: Keys) -> None:
    """Replaces the sound files among `entries` by one that has each key once, and none of `dropped`."""

    def survey(file: Any, name: str) -> _Input:
        keys, owners = [], [np.empty(0, "U1")]
        for batch in batches(file, ["id", "finding"] if table is HITS else [table.key]):
            keys.append(keys_of(batch[table.key]))
            owners.append(np.array(batch["finding"].to_pylist() if table is HITS else [""] * len(batch), "U"))
        return _Input(name, joined(keys), np.concatenate(owners))

    inputs: list[_Input] = []
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):  # Another compaction has it.
            inputs += files.attempt(table, entry.name, survey, whole=True)
    keys = joined(part.keys for part in inputs)
    if not len(keys):
        return
    order = np.lexsort((np.concatenate([part.owners for part in inputs]), keys))
    keep = np.zeros(len(keys), bool)
    keep[order[np.unique(keys[order], return_index=True)[1]]] = True
    keep &= ~among(keys, dropped)
    if len(inputs) == 1 and keep.all():
        return
    try:
        files.write(table, row_groups(_kept(files, table, inputs, keep)) if keep.any() else ())
    except _InputLost:
        return
    for part in inputs:
        files.folder.delete(part.name)


class _InputLost(Exception):
    """An input vanished or proved damaged halfway. Its rows were counted on, so nothing is replaced."""


def _kept(files: Files, table: Table, inputs: Sequence[_Input], keep: Any) -> Iterator[Any]:
    start = 0
    for part in inputs:
        try:
            with files.folder.open(part.name) as source:
                for batch in batches(files.parquet(table, part.name, source)):
                    yield conformed(table, batch).filter(keep[start : start + len(batch)])
                    start += len(batch)
        except FileNotFoundError:
            raise _InputLost from None
        except DAMAGE as error:
            files.damaged[part.name] = cause(error)
            raise _InputLost from None
