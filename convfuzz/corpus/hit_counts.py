"""Counts each finding's hits from four columns, in about 30 bytes of memory a row."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from convfuzz.corpus.files import Files, Keys, among, joined, keys_of
from convfuzz.corpus.tables import HITS
from convfuzz.records.fault import Hits
from convfuzz.records.plan import Plan
from convfuzz.records.run import best_rank

_COLUMNS = pa.schema(map(HITS.schema.field, ("id", "finding", "plan", "rank")))


class _Part(NamedTuple):
    """One batch of hits."""

    keys: Keys
    codes: NDArray[np.int32]
    """For each row, its place in `findings`."""
    findings: list[str]


def count_hits(files: Files) -> dict[str, Hits]:
    files.spare_keys.clear()

    def read(file: Any, name: str) -> tuple[list[_Part], Any]:
        rows = file.read(_COLUMNS.names, use_threads=False).cast(_COLUMNS)
        if rows["finding"].null_count or rows["plan"].null_count:
            raise ValueError("a hit names no finding or no plan")
        found = list(map(_part, rows.to_batches()))
        files.spare_keys[name] = [part.keys for part in found]
        return found, _best_ranks(rows)

    parts: list[_Part] = []
    best = _COLUMNS.empty_table().drop_columns("id")
    for found, ranks in files.scan(HITS, read):
        parts += found
        best = _best_ranks(pa.concat_tables([best, ranks]))
    plans: dict[str, dict[Plan, int | None]] = defaultdict(dict)
    for row in best.to_pylist():
        plans[row["finding"]][Plan(row["plan"])] = row["rank"]
    findings = sorted(plans)
    return {
        id: Hits(count, tuple(sorted(plans[id])), best_rank(plans[id].values()))
        for id, count in zip(findings, _counts(parts, findings), strict=True)
    }


def _part(batch: Any) -> _Part:
    findings = batch["finding"].dictionary_encode()
    return _Part(keys_of(batch["id"]), findings.indices.to_numpy(), findings.dictionary.to_pylist())


def _best_ranks(rows: Any) -> Any:
    """One row for each finding and plan."""
    grouped = rows.group_by(["finding", "plan"], use_threads=False).aggregate([("rank", "min")])
    return grouped.rename_columns({"rank_min": "rank"})


def _counts(parts: list[_Part], findings: list[str]) -> list[int]:
    """Each finding's distinct failures. One stored under two findings counts for that with the lower id.

    Arrow's `group_by` on the failures' ids would take four times the memory.
    """
    ordered = joined(part.keys for part in parts)
    ordered.sort()
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    place = {finding: index for index, finding in enumerate(findings)}
    counts = np.zeros(len(findings), np.int64)
    owners = np.full(len(repeated), len(findings), np.int32)
    for part in parts:
        codes = np.array([place[finding] for finding in part.findings], np.int32)[part.codes]
        again = among(part.keys, repeated)
        counts += np.bincount(codes[~again], minlength=len(findings))
        np.minimum.at(owners, np.searchsorted(repeated, part.keys[again]), codes[again])
    counts += np.bincount(owners, minlength=len(findings) + 1)[:-1]
    return [int(count) for count in counts]
