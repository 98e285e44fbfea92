"""The corpus that comes with convfuzz."""

import re
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from driving import convfuzz

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import Harm
from convfuzz.records.kind import Kind
from convfuzz.regions.conditions import describe
from convfuzz.targets.registry import kind_of

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs/faults.md").read_text()


@pytest.fixture(scope="module")
def faults():
    return catalog.faults(Corpus.open("shipped"))


def test_the_manual_lists_just_the_shipped_faults(faults):
    listed = re.findall(r"^\| (\w{12}) \| `([^`]*)`", MANUAL, re.MULTILINE)
    assert dict(listed) == {fault.id: str(fault.smallest.run.case) for fault in faults}


def test_the_manual_counts_the_faults_by_kind(faults):
    rows = re.findall(r"^\| \[(\w+)\].*\| (\d+) \| (\d+) \| (\d+) \|$", MANUAL, re.MULTILINE)
    counts = Counter((kind_of(fault.target).title, fault.kind) for fault in faults)
    assert {name: list(map(int, numbers)) for name, *numbers in rows} == {
        name: [counts[name, kind] for kind in Kind if kind is not Kind.WITHDRAWN] for name, _ in counts
    }


def test_a_defect_is_shown_by_a_case_inside_the_documented_support(faults):
    assert catalog.pick(faults, "877897e6e4c1", "shipped").smallest.run.case.layout == "nhwc"


def test_no_row_names_a_folder():
    text = "".join(str(pq.read_table(file).to_pylist()) for file in (ROOT / "corpus").glob("*/*.parquet"))
    assert "libcudnn.so.9" in text and not re.findall(r"['\" ]/\w+/[\w./-]*", text)


def test_a_death_in_the_heuristics_is_met_by_default_and_lends_no_rank_to_a_silent_finding(faults):
    fault = catalog.pick(faults, "12686eb96e36", "shipped")
    assert {each.run.verdict for each in fault.findings} == {"crash", "wrong"}
    assert fault.harm is Harm.LOUD_BY_DEFAULT


def test_a_region_owns_up_to_what_its_samples_could_not_decide(faults):
    words = describe(catalog.pick(faults, "caae0beefc7f", "shipped").smallest)
    assert words.startswith("May need") and "data = const:inf, since plainer cases gave no verdict." in words


def test_a_deprecated_setting_ranks_last_only_if_the_library_never_offers_it(faults):
    harms = [catalog.pick(faults, id, "shipped").harm for id in ("a0c357fd59d0", "1afba9ad3495")]
    assert harms == [Harm.DEPRECATED, Harm.PRECISION]


def test_replay_counts_no_withdrawn_fault(tmp_path):
    done = convfuzz("replay", "caae0b", "a60b5e", "--corpus", "shipped", "--target", "example", cwd=tmp_path)
    assert "1 fault in shipped: 1 not-applicable." in done.stdout


@pytest.mark.slow
def test_replay_tells_which_of_them_this_machine_has(tmp_path):
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("needs a CPU with avx2")
    done = convfuzz(
        "replay",
        "33ed6585750b",
        "9cc41c8817b8",
        "--corpus",
        "shipped",
        "--target",
        "onednn",
        "--json",
        cwd=tmp_path,
    )
    statuses = {each["id"]: each["status"] for each in done.records}
    assert (done.returncode, statuses) == (
        1,
        {"33ed6585750b": "reproduced", "9cc41c8817b8": "not-applicable"},
    )
    assert not list(tmp_path.iterdir())
