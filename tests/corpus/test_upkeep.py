"""Compaction, merging and verifying, alone and in each other's way."""

import json
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpus.samples import CRASH, PADDING, SUSPECT, changed, contents, convfuzz, failure, fill, write_hits

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.corpus import compaction, files
from convfuzz.corpus.compaction import compact
from convfuzz.corpus.folder import Folder
from convfuzz.corpus.store import Corpus, CorpusWriteError
from convfuzz.corpus.tables import HITS
from convfuzz.corpus.upkeep import merge, verify


class Killed(BaseException):
    pass


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_compaction_changes_the_files_and_nothing_that_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 2)
    monkeypatch.setattr(compaction, "_GROUP_BYTES", 1000)
    corpus = fill(tmp_path)
    corpus.add_hits([(failure(1, rank=1), PADDING.id), (failure(2, rank=2), PADDING.id)])
    before = contents(corpus)
    assert compact(corpus.files) == (11, 7)
    assert contents(corpus) == before
    assert [pq.read_table(tmp_path / name).num_rows for name in ("hits", "pending")] == [5, 1]
    compacted = names(tmp_path)
    compact(corpus.files)
    assert names(tmp_path) == compacted


def test_a_long_campaign_keeps_few_files(tmp_path):
    corpus = Corpus.open(str(tmp_path), write=True)
    for number in range(70):
        corpus.add_hits([(failure(number), PADDING.id)])
    assert len(corpus.files.of(HITS)) <= compaction.TIDY_EVERY
    assert corpus.hits()[PADDING.id].count == 70


def test_a_writer_drops_from_pending_what_it_settled_and_nothing_else(tmp_path):
    corpus = Corpus.open(str(tmp_path), write=True)
    for number in range(compaction.TIDY_EVERY + 1):
        corpus.add_pending([failure(number)])
        if number not in (3, compaction.TIDY_EVERY):
            corpus.add_hits([(failure(number), PADDING.id)])
    assert corpus.pending() == [failure(3), failure(compaction.TIDY_EVERY)]
    assert pq.read_table(tmp_path / "pending").num_rows == 2


@pytest.mark.parametrize("steps", range(7))
def test_a_compaction_killed_at_any_step_loses_and_doubles_nothing(tmp_path, monkeypatch, steps):
    corpus = fill(tmp_path)
    before, left = contents(corpus), iter(range(steps))

    def dying(real):
        def step(*arguments):
            if next(left, None) is None:
                raise Killed
            real(*arguments)

        return step

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Folder, "publish", dying(Folder.publish))
        patch.setattr(Folder, "delete", dying(Folder.delete))
        compact(corpus.files)
    assert contents(corpus) == before
    assert compact(corpus.files)[1] == 7
    assert contents(corpus) == before


@pytest.mark.parametrize("listing", ["has the inputs", "has neither inputs nor output"])
def test_a_reader_overtaken_by_a_compaction_misses_nothing(tmp_path, monkeypatch, listing):
    writer, reader = fill(tmp_path), Corpus.open(str(tmp_path))
    before, real = reader.hits(), reader.files.of

    def overtaken(table):
        monkeypatch.undo()
        stale = real(table)
        compact(writer.files)
        return stale if listing == "has the inputs" else []

    monkeypatch.setattr(reader.files, "of", overtaken)
    assert reader.hits() == before
    assert reader.damaged == {}


def test_two_compactions_of_the_same_files_lose_nothing(tmp_path, monkeypatch):
    first, second = fill(tmp_path), Corpus.open(str(tmp_path), write=True)
    before, real = contents(first), first.files.write

    def overtaken(table, groups):
        monkeypatch.undo()
        compact(second.files)
        real(table, groups)

    monkeypatch.setattr(first.files, "write", overtaken)
    compact(first.files)
    assert contents(first) == before
    assert first.damaged == {}


@pytest.mark.slow
def test_processes_write_and_compact_while_another_reads(tmp_path):
    corpus, context = Corpus.open(str(tmp_path), write=True), multiprocessing.get_context("spawn")
    written = [context.Value("i", 0) for _ in range(3)]
    writers = [
        context.Process(target=write_hits, args=(tmp_path, n, count)) for n, count in enumerate(written)
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        promised = sum(count.value for count in written)
        assert sum(hits.count for hits in corpus.hits().values()) >= promised
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert corpus.hits()[PADDING.id].count == 90
    assert corpus.damaged == {}


def test_a_table_is_empty_while_another_writer_makes_its_folder(tmp_path):
    def make_again_and_again():
        for _ in range(5000):
            (tmp_path / "hits").mkdir()
            (tmp_path / "hits").rmdir()

    folder = Folder(str(tmp_path))
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(make_again_and_again)
        while not writer.done():
            assert folder.entries("hits") == []
        writer.result()


def test_a_disk_too_full_to_tidy_still_takes_small_writes(tmp_path, monkeypatch):
    def full(*_):
        raise CorpusWriteError("full")

    monkeypatch.setattr(compaction, "_join", full)
    corpus = Corpus.open(str(tmp_path), write=True)
    for number in range(18):
        corpus.add_hits([(failure(number), PADDING.id)])
    assert corpus.hits()[PADDING.id].count == 18


def test_compaction_spares_damaged_files_and_live_temporaries(tmp_path):
    corpus = fill(tmp_path)
    damaged = min((tmp_path / "checkpoints").iterdir())
    damaged.write_bytes(damaged.read_bytes().replace(b"parquet-cpp", b"parquet-CPP"))
    live, stale = (tmp_path / "hits" / f".{digit * 16}.tmp" for digit in "12")
    live.touch()
    stale.touch()
    os.utime(stale, (0, 0))
    compact(corpus.files)
    assert (damaged.exists(), live.exists(), stale.exists()) == (True, True, False)
    assert "hash" in corpus.damaged[f"checkpoints/{damaged.name}"]


def test_compaction_takes_files_with_fewer_columns_but_drops_no_unknown_one(tmp_path):
    corpus = fill(tmp_path)
    before = contents(corpus)
    table = pq.ParquetFile(next((tmp_path / "findings").iterdir())).read()
    pq.write_table(table.drop_columns("baseline").slice(1), tmp_path / "findings" / "older.parquet")
    compact(corpus.files)
    assert len(names(tmp_path / "findings")) == 1
    assert contents(corpus) == before
    newer = tmp_path / "findings" / "newer.parquet"
    pq.write_table(table.append_column("extra", pa.array([1, 2, 3])), newer)
    compact(corpus.files)
    assert newer.exists()
    assert contents(corpus) == before


def test_merging_gives_the_union_and_again_adds_nothing(tmp_path):
    source, into = fill(tmp_path / "a"), Corpus.open(str(tmp_path / "b"), write=True)
    into.add_hits([(failure(0, rank=0), PADDING.id), (failure(7), PADDING.id)])
    assert merge(source, into)["hits"] == 4
    assert into.hits()[PADDING.id].count == 5
    assert contents(into) | {"hits": None} == contents(source) | {"hits": None}
    compact(into.files)
    merged = names(tmp_path / "b")
    assert not any([*merge(source, into).values(), *merge(into, into).values()])
    assert names(tmp_path / "b") == merged


def test_tensors_are_merged_and_verified_by_their_hash(tmp_path):
    arrays = {"x": np.ones((1, 1, 3)), "w": np.ones((1, 1, 1))}
    case = tensors.adopt(Case.parse("fwd x=1x1x3 w=1x1x1"), arrays)
    digest = tensors.digest_of(case)
    source, into = (Corpus.open(str(tmp_path / name), write=True) for name in "ab")
    source.add_findings([changed(SUSPECT, run=changed(SUSPECT.run, case=case))])
    assert "missing" in verify(source)[1][f"tensors/{digest}.npz"]
    source.put_tensors(digest, tensors.pack(case))
    source.put_tensors("0" * 32, tensors.pack(case))
    assert merge(source, into)["tensors"] == 1
    assert into.get_tensors(digest) == source.get_tensors(digest)
    assert list(source.damaged) == [f"tensors/{'0' * 32}.npz"]
    assert verify(into)[1] == {}


@pytest.mark.slow
def test_the_commands_merge_compact_and_name_what_is_lost(tmp_path):
    def corpus_command(*arguments):
        done = convfuzz("corpus", *arguments, "--corpus", tmp_path / "b", "--json")
        return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

    fill(tmp_path / "a")
    assert corpus_command("merge", tmp_path / "a", tmp_path / "absent") == (2, [])
    assert not (tmp_path / "b").exists()
    assert corpus_command("merge", tmp_path / "a")[1][0]["added"]["findings"] == 3
    assert corpus_command("compact") == (0, [{"files_before": 7, "files_after": 7, "damaged": {}}])
    assert corpus_command("verify")[0] == 0
    (file,) = (tmp_path / "b" / "findings").iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    status, lines = corpus_command("verify")
    assert status == 1
    lost = {f"findings/{file.name}", f"finding {PADDING.id}", f"finding {CRASH.id}"}
    assert {line["name"] for line in lines[:-1]} == lost
