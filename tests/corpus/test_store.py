import errno
import os
import random
import resource
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpus.samples import CRASH, PADDING, PENDING, SUSPECT, at, changed, contents, environment, failure, fill

from convfuzz.case.case import Case
from convfuzz.corpus import files
from convfuzz.corpus.store import Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.records.fault import Hits, Mark, MarkState
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from corpus import samples


@pytest.fixture
def corpus(tmp_path):
    return Corpus.open(str(tmp_path), write=True)


def only_file(folder):
    (file,) = folder.glob("*.parquet")
    return file


def test_every_record_comes_back_as_it_was_stored(tmp_path):
    fill(tmp_path)
    corpus = Corpus.open(tmp_path.as_uri())
    assert contents(corpus) == {
        "findings": [PADDING, CRASH, SUSPECT],
        "hits": {PADDING.id: Hits(4, ("engine76",), 0), CRASH.id: Hits(1, ("engine65",), None)},
        "pending": [PENDING],
        "marks": [samples.MARK],
        "replays": [
            changed(each, environment=changed(each.environment, libraries=(), unit=""))
            for each in samples.REPLAYS
        ],
        "checkpoints": samples.CHECKPOINTS,
    }
    assert repr(corpus.findings()[0].region) == repr(PADDING.region), "1, 1.0 and True must stay apart"
    assert corpus.damaged == {}


def test_extreme_values_survive(corpus):
    case = Case.parse(f"fwd x=1x1x2147483647 w=1x1x1 dtype=f64 alpha=1e300 density=0.25 seed={2**63 - 1}")
    evidence = changed(PADDING.run.evidence, picture=(2**64 - 1,), min_error=-np.inf, wrong=np.int64(2**40))
    finding = changed(PADDING, run=changed(PADDING.run, case=case, plan=Plan(), evidence=evidence))
    corpus.add_findings([finding])
    corpus.add_mark(Mark(finding.id, MarkState.KNOWN, "caf\udce9 \x00 ×"))
    assert samples.unsigned(corpus.findings()) == [finding]
    assert corpus.marks()[0].note == "caf\\udce9 \x00 ×"


def test_a_finding_stored_again_has_the_newest_contents_and_the_oldest_time(corpus):
    bare = changed(PADDING, region=Region())
    later = changed(PADDING, environment=environment("9.20.0"), found_at=at(100))
    corpus.add_findings([bare])
    corpus.add_findings([PADDING, later])
    assert samples.unsigned(corpus.findings()) == [changed(later, found_at=PADDING.found_at)]
    assert corpus.sightings() == [bare, PADDING, later]


def test_hits_are_counted_as_a_set_would_count_them(corpus, monkeypatch):
    monkeypatch.setattr(files, "BATCH_ROWS", 7)
    draw, owners = random.Random(0), {}
    for _ in range(20):
        pairs = [(failure(draw.randrange(300)), draw.choice("abc") * 12) for _ in range(draw.randrange(30))]
        corpus.add_hits(pairs)
        for hit, finding in pairs:
            owners[hit.id] = min(finding, owners.get(hit.id, finding))
    assert {id: hits.count for id, hits in corpus.hits().items()} == Counter(owners.values())


def test_a_settled_failure_stays_settled_when_it_is_met_again(corpus):
    corpus.add_pending([failure(1), failure(2), failure(3)])
    corpus.add_hits([(failure(1), PADDING.id)])
    corpus.dismiss([(failure(2).id, "did not recur")])
    corpus.add_pending([failure(1), failure(2), failure(3)])
    assert corpus.pending() == [failure(3)]


def test_checkpoints_are_chosen_by_campaign_and_thinned_to_keep_the_last(corpus):
    points = [changed(samples.CHECKPOINTS[0], seconds=float(n), at=at(n)) for n in range(10)]
    other = changed(points[0], campaign="other")
    for point in [*points, other]:
        corpus.add_checkpoint(point)
    assert corpus.checkpoints("first") == points
    assert corpus.checkpoints("first", most=4) == points[::3]
    assert corpus.checkpoints("other", most=4) == [other]
    assert corpus.checkpoints("absent") == []


def test_tensors_are_stored_by_hash_and_by_nothing_else(corpus):
    corpus.put_tensors("a" * 32, b"packed")
    assert (corpus.get_tensors("a" * 32), corpus.get_tensors("b" * 32)) == (b"packed", None)
    with pytest.raises(UserError, match="no hash"):
        corpus.get_tensors("../format-1")


def test_a_place_without_a_corpus_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for location, words in [
        (tmp_path / "absent", "no corpus at"),
        (tmp_path, "no corpus at"),
        (tmp_path / "notes.txt", "is a file"),
        ("", "is empty"),
        ("nosuch://place", "Can't open"),
    ]:
        with pytest.raises(UserError, match=words):
            Corpus.open(str(location))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with pytest.raises(UserError, match="Not a directory"):
        Corpus.open(str(tmp_path / "notes.txt" / "inside"), write=True)


def test_a_corpus_opened_for_reading_takes_no_writes(tmp_path):
    fill(tmp_path)
    for location in (str(tmp_path), "shipped"):
        with pytest.raises(CorpusWriteError, match="reading only"):
            Corpus.open(location).add_mark(samples.MARK)
    with pytest.raises(CorpusWriteError, match="read-only"):
        Corpus.open("shipped", write=True)


def test_a_write_that_stops_halfway_leaves_nothing(tmp_path):
    corpus = fill(tmp_path)
    before, limits = sorted(tmp_path.rglob("*")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(CorpusWriteError, match=os.strerror(errno.EFBIG)):
            corpus.add_hits([(PENDING, PADDING.id)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.rglob("*")) == before
    assert corpus.pending() == [PENDING]


@pytest.mark.parametrize("keep", [0, 3, 500, -5])
def test_a_truncated_file_is_named_and_the_rest_opens(tmp_path, keep):
    whole = contents(fill(tmp_path))
    file = only_file(tmp_path / "marks")
    file.write_bytes(file.read_bytes()[:keep])
    corpus = Corpus.open(str(tmp_path))
    assert contents(corpus) == whole | {"marks": []}
    assert list(corpus.damaged) == [f"marks/{file.name}"]


@pytest.mark.parametrize(
    ("table", "where", "words"),
    [("pending", b"2 differ", "checksum"), ("marks", b"link", "hash")],
)
def test_a_flipped_bit_is_never_read_as_data(tmp_path, table, where, words):
    whole = contents(fill(tmp_path))
    file = only_file(tmp_path / table)
    data = bytearray(file.read_bytes())
    data[data.index(where)] ^= 1
    file.write_bytes(data)
    corpus = Corpus.open(str(tmp_path))
    assert contents(corpus) == whole | {table: []}
    assert words in corpus.damaged[f"{table}/{file.name}"]


def test_a_row_that_makes_no_sense_costs_only_itself(tmp_path):
    fill(tmp_path)
    file = only_file(tmp_path / "findings")
    table = pq.ParquetFile(file).read()
    rows = table.to_pylist()
    rows[0]["run"]["case"] = "fwd x=1"
    file = file.rename(file.with_name("edited.parquet"))
    pq.write_table(pa.Table.from_pylist(rows, table.schema), file)
    corpus = Corpus.open(str(tmp_path))
    assert samples.unsigned(corpus.findings()) == [CRASH, SUSPECT]
    assert "makes no sense" in corpus.damaged[f"findings/{file.name}"]


def test_files_of_another_kind_are_named_not_read(tmp_path):
    whole = contents(fill(tmp_path))
    pq.write_table(pa.table({"id": ["a" * 16]}), tmp_path / "hits" / "mine.parquet")
    shutil.copy(only_file(tmp_path / "dismissed"), tmp_path / "hits" / "misplaced.parquet")
    (tmp_path / "hits" / "._resource-fork.parquet").write_text("hidden")
    corpus = Corpus.open(str(tmp_path))
    assert contents(corpus) == whole
    assert set(corpus.damaged) == {"hits/mine.parquet", "hits/misplaced.parquet"}


def test_a_newer_format_is_refused_in_one_file_or_in_all(tmp_path):
    fill(tmp_path)
    file = only_file(tmp_path / "marks")
    pq.write_table(pq.ParquetFile(file).read().replace_schema_metadata({"convfuzz.format": "99"}), file)
    assert Corpus.open(str(tmp_path)).marks() == [], "while its hash is wrong, the file is only damaged"
    file.rename(file.with_name("newer.parquet"))
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        Corpus.open(str(tmp_path)).marks()
    (tmp_path / "format-99").touch()
    for write in (False, True):
        with pytest.raises(UserError, match=r"format 99.*Upgrade"):
            Corpus.open(str(tmp_path), write=write)


def test_listing_imports_nothing_heavy(tmp_path):
    fill(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "convfuzz", "list", "--corpus", tmp_path]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "pyarrow" in imported
    assert imported.isdisjoint({"ray", "hypothesis", "scipy", "torch", "jinja2"})
