"""The table of replays. Nightly replays make it long, so only the latest rows ever become Python objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from convfuzz.corpus.codec import codec, time_of
from convfuzz.corpus.files import Files, batches
from convfuzz.corpus.tables import REPLAYS, keyed_rows
from convfuzz.records.environment import Environment
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Verdict

# An environment's libraries are most of a row's bytes, and no history needs them.
_ENVIRONMENT = pa.struct(codec(Environment).type[name] for name in ("target", "device", "versions", "on_gpu"))
_PLAIN = [name for name in REPLAYS.schema.names if name not in ("row_id", "environment")]
_WORDS: dict[str, list[str | None]] = {
    "status": ["reproduced", "flaky", "fixed", "not-applicable"],
    "verdict": [*map(str, Verdict), None],
    "smallest": [*map(str, Outcome), None],
    "original": [*map(str, Outcome), None],
}


def replay_rows(replays: Sequence[Replay]) -> Any:
    """An outcome is stored as `status`, `all_pass` and `unlike`."""
    rows = [codec(Replay).encode(each) for each in replays]
    for row, each in zip(rows, replays, strict=True):
        row.update(status=each.status, all_pass=each.outcome.is_right)
        row.update(unlike=each.outcome is Outcome.FAILS_OTHERWISE)
    return keyed_rows(REPLAYS, rows)


def latest_replays(files: Files) -> list[Replay]:
    """Oldest first: the latest of each kind of result that a finding has in an environment."""

    def read(file: Any, _: str) -> list[Any]:
        columns = [*_PLAIN, *(f"environment.{each.name}" for each in _ENVIRONMENT)]
        return [_latest(_checked(batch)) for batch in batches(file, columns)]

    if not (parts := [part for found in files.scan(REPLAYS, read, whole=True) for part in found]):
        return []
    rows = _latest(pa.concat_tables(parts)).sort_by("at").combine_chunks()
    _, firsts, places = np.unique(pc.dictionary_encode(rows["build"].chunk(0)).indices, True, True)
    environments = list(map(codec(Environment).decode, rows["environment"].take(firsts).to_pylist()))
    verdicts, outcomes = {str(each): each for each in Verdict}, {str(each): each for each in Outcome}
    columns = {name: rows[name].to_numpy().tolist() for name in _PLAIN if name != "rank"}
    columns |= {"rank": rows["rank"].to_pylist(), "place": places.tolist()}
    return [
        Replay(
            row["finding"],
            environments[row["place"]],
            _outcome(row),
            row["detail"] or "",
            time_of(row["at"]),
            row["status"] == "flaky",
            verdicts.get(row["verdict"]),
            row["rank"],
            outcomes.get(row["smallest"], Outcome.UNKNOWN),
            outcomes.get(row["original"], Outcome.UNKNOWN),
            row["baseline_for"] or "",
            row["back_in"] or "",
        )
        for values in zip(*columns.values(), strict=True)
        for row in [dict(zip(columns, values, strict=True))]
    ]


def _outcome(row: dict[str, Any]) -> Outcome:
    if row["status"] == "not-applicable":
        return Outcome.OTHERS_PASS if row["all_pass"] else Outcome.UNKNOWN
    if row["status"] == "fixed":
        return Outcome.PASSES
    return Outcome.FAILS_OTHERWISE if row["unlike"] else Outcome.FAILS


def _checked(batch: Any) -> Any:
    """The batch with every column, times as numbers, and a column `build` that tells environments apart."""
    stored = {name: batch[name] if name in batch.schema.names else pa.nulls(len(batch)) for name in _PLAIN}
    columns = {name: column.cast(REPLAYS.schema.field(name).type) for name, column in stored.items()}
    environment = batch["environment"].cast(_ENVIRONMENT)
    target, device, versions, _ = environment.flatten()
    texts = pc.binary_join_element_wise(versions.keys, versions.items, "=")
    pairs = pa.ListArray.from_arrays(versions.offsets, texts)
    build = pc.binary_join_element_wise(target, device, pc.binary_join(pairs, ","), "\n")
    if build.null_count or versions.null_count or columns["finding"].null_count or columns["at"].null_count:
        raise ValueError("a replay lacks its finding, its environment or its time")
    for name, words in _WORDS.items():
        if not set(pc.unique(columns[name]).to_pylist()) <= set(words):
            raise ValueError(f"a replay's {name} makes no sense")
    return pa.table(
        columns | {"at": columns["at"].view(pa.int64()), "environment": environment, "build": build}
    )


def _latest(rows: Any) -> Any:
    rows = rows.sort_by("at")
    kinds = ["finding", "build", "status", "all_pass", "baseline_for", "back_in"]
    numbered = rows.select(kinds).append_column("place", pa.array(np.arange(len(rows))))
    return rows.take(numbered.group_by(kinds, use_threads=False).aggregate([("place", "max")])["place_max"])
