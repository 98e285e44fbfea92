"""The tables of a corpus: their columns, and records as rows.

Each table is a set of rows with a key of 16 hex digits. A row stored twice counts once, which is what
makes merging, compacting and writing at the same time safe without locks.
"""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa

from convfuzz.case.case import Case
from convfuzz.case.keys import COLUMNS
from convfuzz.corpus.codec import codec, text
from convfuzz.corpus.upgrades import RETIRED_COLUMNS
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Mark
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.link import Link
from convfuzz.records.plan import Plan
from convfuzz.records.replay import Replay
from convfuzz.records.run import NO_CAUSE, Cause, Run, Verdict

FORMAT = 3
Row = dict[str, Any]


class Table(NamedTuple):
    name: str
    key: str
    schema: Any


def _table(name: str, key: str, columns: dict[str, Any]) -> Table:
    return Table(name, key, pa.schema({key: pa.string(), **columns}))


def _columns_of(record: type) -> dict[str, Any]:
    return {field.name: field.type for field in codec(record).type}


_WORD, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_TIME = codec(datetime).type
_CASE = {name: codec(kind).type for name, kind in COLUMNS.items()}
_RUN = {**dict.fromkeys(("target", "verdict", "line", "plan", "engine"), _WORD), "rank": _WHOLE, **_CASE}
_FAILURE = {
    **_RUN,
    "detail": _WORD,
    "environment": codec(Environment).type,
    "campaign": _WORD,
    "met_after": _REAL,
}
_HISTORY = codec(tuple[Case, ...])

FINDINGS = _table(
    "findings", "row_id", {"id": _WORD, **_RUN, **_columns_of(Finding), **RETIRED_COLUMNS, "stored_at": _TIME}
)
HITS = _table("hits", "id", {"finding": _WORD, **_FAILURE})
PENDING = _table("pending", "id", {**_FAILURE, "history": _HISTORY.type, "regressed": pa.bool_()})
DISMISSED = _table("dismissed", "id", {"reason": _WORD})
MARKS = _table("marks", "row_id", _columns_of(Mark))
LINKS = _table("links", "row_id", _columns_of(Link))
_REPLAY = {name: kind for name, kind in _columns_of(Replay).items() if name not in ("outcome", "flaky")}
REPLAYS = _table(
    "replays", "row_id", {**_REPLAY, "status": _WORD, "all_pass": pa.bool_(), "unlike": pa.bool_()}
)
CHECKPOINTS = _table("checkpoints", "row_id", _columns_of(Checkpoint))
# Whatever a row refers to comes before it, so a merge that stops halfway leaves nothing dangling.
TABLES = (FINDINGS, HITS, DISMISSED, PENDING, MARKS, LINKS, REPLAYS, CHECKPOINTS)
TENSORS = "tensors"


def record_rows(table: Table, records: Sequence[Any]) -> Any:
    """For the tables whose columns are just the fields of a record."""
    return keyed_rows(table, [codec(record.__class__).encode(record) for record in records])


def keyed_rows(table: Table, rows: Sequence[Row]) -> Any:
    return pa.Table.from_pylist([{"row_id": _row_id(row), **row} for row in rows], table.schema)


def finding_rows(findings: Sequence[Finding], stored_at: Sequence[datetime]) -> Any:
    rows = [
        {**codec(Finding).encode(finding), "id": finding.id, "stored_at": time}
        for finding, time in zip(findings, stored_at, strict=True)
    ]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    columns |= _run_columns(findings) | {"row_id": list(map(_row_id, rows))}
    columns |= dict.fromkeys(RETIRED_COLUMNS, [None] * len(rows))
    return pa.Table.from_pydict(columns, FINDINGS.schema)


def hit_rows(pairs: Sequence[tuple[Failure, str]]) -> Any:
    columns = _failure_columns([failure for failure, _ in pairs])
    return pa.Table.from_pydict(columns | {"finding": [finding for _, finding in pairs]}, HITS.schema)


def pending_rows(failures: Sequence[Failure]) -> Any:
    columns = _failure_columns(failures) | {"regressed": [failure.regressed for failure in failures]}
    histories = [_HISTORY.encode(failure.history) for failure in failures]
    return pa.Table.from_pydict(columns | {"history": histories}, PENDING.schema)


def dismissed_rows(pairs: Sequence[tuple[str, str]]) -> Any:
    return pa.Table.from_pylist([{"id": key, "reason": text(why)} for key, why in pairs], DISMISSED.schema)


def failure_of(row: Row) -> Failure:
    """The failure in a row of `hits` or `pending`."""
    word, case = codec(str).decode, codec(Case).decode(row["line"])
    verdict, detail = Verdict(row["verdict"]), word(row["detail"])
    # These rows have no column for the cause. An error's detail is the library's message and nothing else.
    cause = Cause(message=detail) if verdict is Verdict.ERROR else NO_CAUSE
    run = Run(case, Plan(word(row["plan"])), verdict, detail, row["rank"], cause=cause)
    environment = codec(Environment).decode(row["environment"])
    history = _HISTORY.decode(row.get("history") or [])
    return Failure(
        run, environment, word(row["campaign"]), float(row["met_after"]), history, bool(row.get("regressed"))
    )


def _row_id(row: Row) -> str:
    return hashlib.sha256(repr(row).encode()).hexdigest()[:16]


def _run_columns(records: Sequence[Finding | Failure]) -> dict[str, list[Any]]:
    runs = [record.run for record in records]
    return {
        "target": [text(record.environment.target) for record in records],
        "verdict": [run.verdict for run in runs],
        "line": [str(run.case) for run in runs],
        "plan": [run.plan for run in runs],
        "engine": [run.engine for run in runs],
        "rank": [run.rank for run in runs],
        **{name: [getattr(run.case, name) for run in runs] for name in _CASE},
    }


def _failure_columns(failures: Sequence[Failure]) -> dict[str, list[Any]]:
    # A batch shares a few environments, so each is encoded once.
    environments = {id(failure.environment): failure.environment for failure in failures}
    encoded = {key: codec(Environment).encode(environment) for key, environment in environments.items()}
    return {
        **_run_columns(failures),
        "id": [failure.id for failure in failures],
        "detail": [text(failure.run.detail) for failure in failures],
        "environment": [encoded[id(failure.environment)] for failure in failures],
        "campaign": [text(failure.campaign) for failure in failures],
        "met_after": [failure.met_after for failure in failures],
    }
