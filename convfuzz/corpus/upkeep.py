"""Merges one corpus into another, and checks one from end to end."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from convfuzz.case import tensors
from convfuzz.corpus.compaction import conformed, row_groups
from convfuzz.corpus.files import Keys, among, batches, file_keys, joined, keys_of, sorted_keys
from convfuzz.corpus.store import Corpus
from convfuzz.corpus.tables import DISMISSED, HITS, PENDING, TABLES, TENSORS, Table
from convfuzz.errors import UserError


def merge(source: Corpus, into: Corpus) -> dict[str, int]:
    """Copies the rows and tensors that `into` lacks, and counts them by table."""
    into.require_writable()
    added = {TENSORS: 0}
    for digest in sorted(set(source.tensor_digests()) - set(into.tensor_digests())):
        if (packed := _sound_tensors(source, digest)) is not None:
            into.put_tensors(digest, packed)
            added[TENSORS] += 1
    for table in TABLES:
        # Compaction drops settled failures from `pending`, and a merge mustn't bring them back.
        held = sorted_keys(into.files, *((PENDING, HITS, DISMISSED) if table is PENDING else (table,)))
        copied: list[Keys] = []
        for group in row_groups(_missing_rows(source, table, held)):
            into.files.write(table, [group])
            copied += map(keys_of, group[table.key].chunks)
        added[table.name] = len(np.unique(joined(copied)))
    return added


def verify(corpus: Corpus) -> tuple[dict[str, int], dict[str, str]]:
    """The rows in each table, and what is wrong with each file or id that isn't sound."""
    rows = {table.name: _checked_rows(corpus, table) for table in TABLES}
    digests = corpus.tensor_digests()
    rows[TENSORS] = sum(_sound_tensors(corpus, digest) is not None for digest in digests)
    findings, pending = corpus.sightings(), corpus.pending()
    corpus.checkpoints()
    references = {
        "hits": set(corpus.hits()),
        "marks": {mark.finding for mark in corpus.marks()},
        "links": {id for link in corpus.links() for id in (link.one, link.other)},
        "replays": {replay.finding for replay in corpus.replays()},
    }
    problems = dict(corpus.damaged)
    for name, ids in references.items():
        for id in sorted(ids - {finding.id for finding in findings}):
            problems.setdefault(f"finding {id}", f"{name} refer to it, but it isn't stored")
    for case in [finding.run.case for finding in findings] + [failure.run.case for failure in pending]:
        if (digest := tensors.digest_of(case)) and digest not in digests:
            problems[f"{TENSORS}/{digest}.npz"] = f"it is missing, and this case needs it: {case}"
    return rows, problems


def _missing_rows(source: Corpus, table: Table, held: Keys) -> Iterator[Any]:
    def read(file: Any, _: str) -> list[Any]:
        if among(file_keys(table, file), held).all():
            return []
        return [
            conformed(table, part).filter(~among(keys_of(part[table.key]), held)) for part in batches(file)
        ]

    for parts in source.files.scan(table, read, whole=True):
        yield from parts


def _checked_rows(corpus: Corpus, table: Table) -> int:
    def read(file: Any, _: str) -> Keys:
        for batch in batches(file):
            batch.validate(full=True)
        return file_keys(table, file)

    return len(np.unique(joined(corpus.files.scan(table, read, whole=True))))


def _sound_tensors(corpus: Corpus, digest: str) -> bytes | None:
    packed = corpus.get_tensors(digest)
    try:
        tensors.unpack(digest, packed or b"")
    except UserError as error:
        corpus.damaged[f"{TENSORS}/{digest}.npz"] = str(error).rstrip(".")
        return None
    return packed
