"""Corpora of every format go on opening, and other tools can read them as the manual says.

`format-N/` is `samples.fill`, compacted, as the first convfuzz with that format wrote it.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from corpus.samples import CRASH, PADDING, contents, failure, fill
from varied_cases import typed_cases

from convfuzz.case.case import Case
from convfuzz.corpus.compaction import compact
from convfuzz.corpus.store import Corpus
from convfuzz.corpus.tables import FINDINGS, FORMAT, HITS, MARKS, TABLES
from convfuzz.corpus.upkeep import merge, verify
from convfuzz.records.link import Link
from convfuzz.records.run import Cause
from corpus import samples

HERE = Path(__file__).parent
PAGES = ("docs/corpus.md", "docs/internals/corpus.md")
MANUAL = "".join((HERE.parents[1] / page).read_text(encoding="utf-8") for page in PAGES)


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def default_corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = fill("convfuzz-corpus")
    corpus.add_hits([(failure(0, rank=0), PADDING.id)])
    (tmp_path / "convfuzz-corpus" / "hits" / f".{'0' * 16}.tmp").write_text("a write under way")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_corpus_of_each_format_reads_merges_and_compacts(tmp_path, version):
    old = Corpus.open(str(shutil.copytree(HERE / f"format-{version}", tmp_path / "old")), write=True)
    expected = contents(fill(tmp_path / "today"))
    assert contents(old) == expected
    assert [finding.id for finding in old.findings()[:2]] == ["e9efb78e9360", "10b00b363139"]
    assert old.pending()[0].id == "9ea217cec4b8ff94"
    merged = Corpus.open(str(tmp_path / "merged"), write=True)
    merge(old, merged)
    old.add_findings([samples.SUSPECT])
    compact(old.files)
    assert contents(merged) == contents(old) == expected
    assert verify(old)[1] == verify(merged)[1] == {}


def test_the_typed_columns_hold_the_whole_case(default_corpus):
    fields = [name for name in Case.__dataclass_fields__ if name != "plan"]
    assert set(fields) <= set(HITS.schema.names)
    typed = [replace(failure(0), run=replace(failure(0).run, case=case)) for case in typed_cases(20)]
    corpus = Corpus.open("convfuzz-corpus", write=True)
    corpus.add_pending(typed)
    assert {each.run.case for each in typed} <= {each.run.case for each in corpus.pending()}
    for table in ("findings", "hits", "pending"):
        for row in pq.read_table(f"convfuzz-corpus/{table}").to_pylist():
            assert str(Case(**{name: row[name] for name in fields})) == row["line"]


def test_the_manual_names_every_column():
    assert [name for table in TABLES for name in table.schema.names if f"`{name}`" not in MANUAL] == []


def test_the_pandas_query_in_the_manual_works(default_corpus, capsys):
    pytest.importorskip("pandas")
    exec(example("python"), {})
    assert re.findall(r"(engine\d+) +f32 +(\d+)", capsys.readouterr().out) == [
        ("engine65", "1"),
        ("engine76", "4"),
    ]


def test_the_duckdb_query_in_the_manual_works(default_corpus):
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        assert connection.sql(example("sql")).fetchall() == [(PADDING.id, 4, 17), (CRASH.id, 1, 17)]


def test_files_of_both_formats_merge_and_compact_into_one_without_loss(tmp_path):
    source = HERE.parent / "release" / "shipped"
    mixed = Corpus.open(str(shutil.copytree(source, tmp_path / "mixed")), write=True)
    crashed = replace(CRASH, run=replace(CRASH.run, cause=Cause(signal=11, message="bad address")))
    link = Link(PADDING.id, CRASH.id, "tried")
    mixed.add_findings([replace(PADDING, links=(link,), picked=PADDING.run), crashed])
    mixed.add_hits([(failure(0), PADDING.id)])
    mixed.add_mark(replace(samples.MARK, covers=(CRASH.id,)))
    before = contents(mixed)
    assert sum(bool(each.run.cause.signal) for each in before["findings"]) > 1
    merged = Corpus.open(str(tmp_path / "merged"), write=True)
    merge(mixed, merged)
    compact(mixed.files)
    assert [len(mixed.files.of(table)) for table in (FINDINGS, HITS, MARKS)] == [1, 1, 1]
    assert repr(contents(mixed)) == repr(contents(merged)) == repr(before)  # Some evidence is NaN.
    assert verify(mixed)[1] == verify(merged)[1] == {}


def test_only_writing_makes_a_corpus_one_that_earlier_releases_refuse(tmp_path):
    folder = shutil.copytree(HERE / "format-1", tmp_path / "old")
    contents(Corpus.open(str(folder)))
    assert not (folder / f"format-{FORMAT}").exists()
    Corpus.open(str(folder), write=True)
    assert (folder / f"format-{FORMAT}").exists()
