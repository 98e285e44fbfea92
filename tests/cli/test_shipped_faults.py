"""A failure counts under a shipped fault only if runs on this build say so, and isn't minimized again."""

from unittest import mock

import pytest
from cli.builds import Builds, last_line
from cli.versioned import VERSIONS, Versioned

from convfuzz.campaign.batches import BatchRunner
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.targets.registry import KINDS
from convfuzz.triage import investigate

PADDED = "fwd x=2x2x5 w=2x2x2 pad=13"
PADDED_AND_STRIDED = "fwd x=3x2x9 w=2x2x2 pad=13 stride=3"
PLAIN = "fwd x=2x2x5 w=2x2x2"


def on(version):
    return ["--target", "versioned", "--library", version]


class Library(Builds):
    """Version 1's fault, which needs a padding of 8, ships with convfuzz."""

    known = ""
    """That fault's id."""

    def __init__(self, folder):
        super().__init__(folder)
        for version in VERSIONS:
            (folder / version).mkdir()

    def search(self, version, lines, *words):
        """The summary, and how many failures were minimized."""
        (self.folder / "layers.txt").write_text("\n".join(lines))
        with mock.patch.object(investigate, "_minimized", wraps=investigate._minimized) as minimized:
            self.done = self("run", "--from", "layers.txt", *on(version), "--json", *words)
        return self.done.records[-1], minimized.call_count


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    KINDS.append(Versioned())
    folder = tmp_path_factory.mktemp("shipped")
    (fault,) = Library(folder)("minimize", PADDED, *on("1"), "--corpus", "corpus", "--json").records
    assert fault["known"] is None
    with mock.patch("convfuzz.corpus.store.shipped", folder.joinpath):
        catalog.shipped_faults.cache_clear()
        yield fault["id"]
    catalog.shipped_faults.cache_clear()
    KINDS.pop()


@pytest.fixture
def library(shipped, tmp_path):
    library = Library(tmp_path)
    library.known = shipped
    return library


def known(summary):
    return [fault["known"] for fault in summary["met"]]


def test_a_shipped_fault_is_stored_as_this_builds_and_fails_the_campaign_until_it_is_marked(library):
    summary, minimized = library.search("2", [PADDED, PADDED.replace("13", "9")])
    assert (known(summary), minimized, summary["status"], summary["unshipped"]) == ([library.known], 0, 1, 0)
    assert "\n1 known fault that convfuzz ships, and no other:\n" in library.done.err
    (listed,) = library("list", "--json").records
    assert (listed["known"], listed["hits"]) == (library.known, 2)
    assert listed["environment"].startswith("versioned 2")
    assert f"show {library.known} --corpus shipped" in library("show", listed["id"]).out
    assert library("replay", *on("2")).status == 1
    assert library.search("2", [PADDED], "--fail-on", "new")[0]["status"] == 0
    library("mark", listed["id"], "known")
    summary, minimized = library.search("1", [PADDED])
    assert (summary["status"], minimized) == (0, 0)


@pytest.mark.slow
def test_with_no_shipped_it_is_minimized_again_and_still_named(library):
    summary, minimized = library.search("2", [PADDED], "--no-shipped")
    assert (known(summary), minimized) == ([library.known], 1)


@pytest.mark.parametrize("lines", [[PADDED, PADDED_AND_STRIDED], [PADDED_AND_STRIDED, PADDED]])
def test_a_second_fault_in_a_shipped_ones_region_is_found_and_leads_the_summary(library, lines):
    summary, minimized = library.search("3", lines)
    assert (set(known(summary)), minimized) == ({library.known, None}, 1)
    (second,) = (fault for fault in summary["met"] if not fault["known"])
    assert "stride=3" in second["case"] and "pad" not in second["case"]
    assert summary["coverage"]["unshipped_at"] == [pytest.approx(second["met_after"], abs=0.1)]
    assert f"\n1 fault that convfuzz doesn't ship:\n{second['id']}" in library.done.err
    assert summary["next"][0] == f"convfuzz show {second['id']}"


def test_a_shipped_fault_that_passes_on_this_build_explains_nothing(library):
    summary, minimized = library.search("7", [PADDED])
    assert (known(summary), minimized) == ([None], 1)
    assert library("list", "--json").records[0]["known"] is None


def test_a_shipped_fault_is_recognized_on_an_engine_with_another_name(library):
    summary, minimized = library.search("5", [PADDED])
    assert (known(summary), minimized, summary["met"][0]["plan"]) == ([library.known], 0, "renamed")


@pytest.mark.parametrize(("version", "line"), [("6", PADDED), ("8", PADDED_AND_STRIDED)])
@pytest.mark.slow
def test_another_engine_that_fails_a_case_alike_but_has_other_bounds_has_a_fault_of_its_own(
    library, version, line
):
    summary, _ = library.search(version, [line])
    assert {fault["plan"]: fault["known"] for fault in summary["met"]} == {
        "tiles": library.known,
        "plain": None,
    }


def test_a_shipped_fault_that_was_not_met_is_not_reported_and_unknown_to_the_search(library):
    with mock.patch.object(BatchRunner, "learn") as learn:
        summary, _ = library.search("2", [PLAIN])
    assert (summary["faults"], summary["status"], learn.call_count) == (0, 0, 0)
    assert not Corpus.open(str(library.folder / "convfuzz-corpus")).findings()


@pytest.mark.parametrize(
    ("old", "new", "effect", "status"),
    [("4", "5", "regression", 1), ("1", "2", "still failing", 0), ("1", "4", "fixed", 0)],
)
def test_a_baseline_is_held_against_the_shipped_faults_too(library, old, new, effect, status):
    summary, _ = library.search(new, [PLAIN], "--baseline", old)
    assert [(each["id"], each["effect"]) for each in summary["unmet_shipped"]] == [(library.known, effect)]
    assert (summary["status"], summary["upgrade"]["regressions"], summary["faults"]) == (status, status, 0)
    assert (library.known in last_line(library.done)) == bool(status)
    listed = [(each["known"], each["regression"], each["new"]) for each in library("list", "--json").records]
    assert listed == [(library.known, True, False)] * status
    if status:
        assert library("compare").out.startswith("1 regression, ")


@pytest.mark.slow
def test_a_shipped_regression_that_the_search_meets_counts_once(library):
    summary, minimized = library.search("5", [PADDED], "--baseline", "4")
    assert (summary["upgrade"]["regressions"], summary["unmet_shipped"], minimized) == (1, [], 0)
    assert (summary["met"][0]["regression"], summary["status"]) == (True, 1)


@pytest.mark.parametrize(("version", "is_shipped"), [("2", True), ("7", False)])
@pytest.mark.slow
def test_check_and_minimize_name_a_shipped_fault_only_where_it_fails(library, version, is_shipped):
    expected = library.known if is_shipped else None
    runs = library("check", PADDED, *on(version), "--json").records
    assert {run["plan"]: run["known"] for run in runs} == {"tiles": expected, "plain": None}
    done = library("minimize", PADDED, *on(version), "--json")
    assert [fault["known"] for fault in done.records] == [expected]
    assert (f"show {library.known} --corpus shipped" in done.err) == is_shipped
