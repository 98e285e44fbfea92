"""The corpus that comes with convfuzz."""

import re
from pathlib import Path

import fault_page
import pyarrow.parquet as pq
import pytest
from driving import convfuzz
from fault_counts import Class, class_of

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import Harm, MarkState
from convfuzz.regions.conditions import describe
from convfuzz.targets.registry import KINDS

ROOT = Path(__file__).parents[1]
MANUAL = "".join(page.read_text() for page in (ROOT / "docs/faults.md", *(ROOT / "docs/faults").iterdir()))


@pytest.fixture(scope="module")
def faults():
    return catalog.faults(Corpus.open("shipped"))


def test_the_manual_and_the_readme_agree_with_the_corpus():
    for name, text in fault_page.rewritten(ROOT).items():
        assert (ROOT / name).read_text() == text, f"{name} is out of date: run `python tools/ship.py`"


def test_every_id_that_the_manual_names_is_shipped(faults):
    assert set(re.findall(r"\b[0-9a-f]{12}\b", MANUAL)) <= {id for fault in faults for id in fault.ids}


@pytest.mark.parametrize(
    ("one", "other"), [("947f16ffb2d0", "d609d20972c2"), ("9e1512b0e111", "ac6ff2bd534e")]
)
def test_a_duplicate_is_counted_once_and_keeps_its_id(faults, one, other):
    assert catalog.pick(faults, other, "shipped").id == one


@pytest.mark.parametrize("id", ["57c560d42dcb", "c6e4bd8061c6", "a0c357fd59d0"])
def test_what_is_slow_or_deprecated_or_another_librarys_is_set_apart(faults, id):
    assert class_of(catalog.pick(faults, id, "shipped")) is Class.APART


def test_no_shipped_mark_silences_a_fault(faults):
    assert {fault.state for fault in faults if not fault.withdrawn} == {MarkState.OPEN}


def test_a_stored_limit_is_in_the_words_that_a_new_finding_gets(faults):
    """Otherwise a campaign would count a shipped missing refusal once more."""
    keys = [key for fault in faults for each in fault.findings for key in each.keys if key.rule == "limit"]
    limits = {str(limit.promise) for kind in KINDS for limit in kind.promises.limits}
    assert keys and {key.values[-1] for key in keys} <= limits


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
