"""`list`, `show`, `mark` and `compare` on stored results."""

import json
import shlex

import pytest
from corpus.samples import CRASH, PADDING, PENDING, SUSPECT, at, changed, convfuzz, failure, fill, finding
from typer.testing import CliRunner

from convfuzz.cli.main import build_app
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.fault import Hits, Mark, MarkState
from convfuzz.records.link import Link
from convfuzz.records.region import Region, SampleStatus, Sweep


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONVFUZZ_CORPUS", raising=False)
    return fill("convfuzz-corpus")


def run(*arguments):
    result = CliRunner().invoke(build_app(arguments[0]), arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def records(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]


def test_faults_come_by_harm_then_hits_with_the_ignored_last(corpus):
    busy = finding("fwd x=1x1x9 w=1x1x3 stride=2", "engine7", rank=0, minutes=9)
    corpus.add_findings([busy])
    corpus.add_hits([(failure(number, "engine7"), busy.id) for number in range(10)])
    assert [fault.id for fault in catalog.faults(corpus)] == [busy.id, PADDING.id, CRASH.id, SUSPECT.id]
    corpus.add_mark(Mark(busy.id, MarkState.IGNORED))
    assert catalog.faults(corpus)[-1].id == busy.id


def test_merged_findings_answer_to_both_ids_and_share_hits_and_marks(corpus):
    twin = finding("dgrad x=1x1x5x9 w=1x1x1x3 pad=0,18", "engine73", minutes=9)
    twin = changed(twin, links=(Link(PADDING.id, twin.id, "tried"),))
    corpus.add_findings([twin])
    corpus.add_hits([(failure(7, "engine73"), twin.id)])
    corpus.add_mark(Mark(twin.id, MarkState.KNOWN))
    fault = catalog.find(corpus, twin.id[:6].upper())
    assert (fault.id, fault.state, fault.hits) == (PADDING.id, "known", Hits(5, ("engine73", "engine76"), 0))


def test_a_wrong_id_gets_a_way_out(corpus):
    with pytest.raises(UserError, match=f"Did you mean {PADDING.id}"):
        catalog.find(corpus, "z" + PADDING.id[1:])
    for id in ("", "zzz"):
        with pytest.raises(UserError, match="convfuzz list"):
            catalog.find(corpus, id)
    many = [finding("fwd x=1x1x9 w=1x1x3", f"engine{n}") for n in range(17)]
    starts = [one.id[0] for one in many]
    faults = [changed(catalog.faults(corpus)[0], findings=(one,)) for one in many]
    with pytest.raises(UserError, match="Give more"):
        catalog.pick(faults, max(starts, key=starts.count), "here")


def test_list_gives_one_json_line_for_each_fault_and_for_nothing_else(corpus):
    keys = ("id", "case", "plan", "verdict", "hits", "state")
    assert [tuple(map(line.get, keys)) for line in records("list")] == [
        (PADDING.id, str(PADDING.run.case), "engine76/k2=4", "wrong", 4, "open"),
        (CRASH.id, str(CRASH.run.case), "engine65", "crash", 1, "known"),
    ]


def test_list_keeps_each_case_on_one_line_and_what_is_no_fault_apart(corpus):
    faults, _, rest = run("list").stdout.partition("2 faults in")
    assert f"{CRASH.run.pinned}\n" in faults
    assert all(id in rest and id not in faults for id in (SUSPECT.id, PENDING.id))


def test_the_command_that_list_suggests_runs_as_printed(corpus):
    fill("it's here")
    suggested = shlex.split(run("list", "--corpus", "it's here").stdout.partition("Next: convfuzz")[2])
    assert suggested == ["show", PADDING.id, "--corpus", "it's here"]
    assert str(PADDING.run.pinned) in run(*suggested).stdout


def test_list_warns_of_a_damaged_file_and_goes_on(corpus, tmp_path):
    (tmp_path / corpus.location / "hits" / "torn.parquet").write_text("PAR1")
    result = run("list", "--json")
    assert "hits/torn.parquet" in result.stderr
    assert len(result.stdout.splitlines()) == 2


def test_a_region_that_makes_no_sense_costs_only_itself(corpus):
    sweep = Sweep("batch", ((1, SampleStatus.FAILS), ("many", SampleStatus.PASSES)))
    corpus.add_findings([changed(PADDING, region=Region((sweep,)))])
    result = run("show", PADDING.id)
    assert f"the region of {PADDING.id}" in result.stderr
    assert "Not mapped yet" in result.stdout


def test_a_missing_corpus_is_exit_2_and_is_not_made(tmp_path):
    done = convfuzz("mark", "abc", "known", "--corpus", tmp_path / "typo")
    assert (done.returncode, done.stdout, "no corpus at" in done.stderr) == (2, "", True)
    assert not (tmp_path / "typo").exists()


def test_show_tells_all_that_is_stored(corpus):
    text = run("show", PADDING.id[:4], "--verbose").stdout
    stored = (PADDING.original, *PADDING.region.passing, "algo1/tensor-op", "engine25", "libcudnn.so.9")
    for expected in (*stored, "▄▄·······", "regression: cudnn 9.9.0", f"convfuzz export {PADDING.id}"):
        assert str(expected) in text
    assert "libcudnn" not in run("show", PADDING.id).stdout
    text = run("show", CRASH.id).stdout
    for expected in (*CRASH.history, "in 2 of 5 attempts", "Fixed in the next release", "example.org"):
        assert str(expected) in text
    assert records("show", PADDING.id)[0]["evidence"]["wrong"] == 6


def test_show_knows_pending_failures_but_not_settled_ones(corpus):
    assert str(PENDING.history[0]) in run("show", PENDING.id[:7]).stdout
    assert records("show", PENDING.id)[0]["state"] == "pending"
    with pytest.raises(UserError, match="no fault"):
        run("show", failure(98).id)


def test_a_note_is_neither_markup_nor_a_terminal_code(corpus):
    run("mark", PADDING.id, "known", "--note", "[bold]a[/nothing] \x1b[2J :smile:")
    assert "[bold]a[/nothing] �[2J :smile:" in run("show", PADDING.id).stdout


def test_a_mark_keeps_what_it_does_not_restate_and_beats_a_fast_clock(corpus):
    corpus.add_mark(Mark(CRASH.id, MarkState.KNOWN, "why", "https://example.org/2", at(10**9)))
    run("mark", CRASH.id, "IGNORED", "--link", "")
    mark = catalog.find(Corpus.open(corpus.location), CRASH.id).mark
    assert (mark.state, mark.note, mark.link) == ("ignored", "why", "")


def states(corpus):
    return {fault.id: fault.state for fault in catalog.faults(Corpus.open(corpus.location))}


def test_mark_takes_several_ids_or_all_and_keeps_each_faults_own_note(corpus):
    marked = records("mark", CRASH.id, SUSPECT.id[:6], CRASH.id[:8], "ignored")
    assert [each["id"] for each in marked] == [CRASH.id, SUSPECT.id]
    assert [id for id, state in states(corpus).items() if state == "ignored"] == [CRASH.id, SUSPECT.id]
    run("mark", CRASH.id, "open", "--note", "its own")
    notes = {each["id"]: each["note"] for each in records("mark", "all", "known")}
    assert (notes[CRASH.id], notes[SUSPECT.id]) == ("its own", "")
    assert states(corpus) == dict.fromkeys([PADDING.id, CRASH.id, SUSPECT.id], "known")
    assert Corpus.open(corpus.location).pending()


@pytest.mark.parametrize(
    ("other", "words"), [("ffffff", "no fault"), (PENDING.id, "pending failure"), ("all", "with no id")]
)
def test_mark_stores_nothing_if_it_refuses_one_id(corpus, other, words):
    before = states(corpus)
    with pytest.raises(UserError, match=words):
        run("mark", SUSPECT.id, other, "known")
    assert states(corpus) == before and before[SUSPECT.id] == "open"


def test_compare_tells_new_from_fixed_from_still_failing(corpus):
    padding, crash = records("compare")
    assert [(cell["version"], cell["status"]) for cell in padding["environments"]] == [
        ("9.8.0", "passes"),
        ("9.9.0", "new"),
        ("9.10.0", "still failing"),
    ]
    assert (crash["last_good"], crash["first_bad"], crash["first_good"]) == (None, "9.9.0", "9.10.0")
    text = run("compare", CRASH.id).stdout
    assert "first good 9.10.0" in text
    assert PADDING.id not in text


def test_an_empty_corpus_is_no_error(tmp_path):
    Corpus.open(str(tmp_path), write=True)
    for command in ("list", "compare"):
        assert records(command, "--corpus", str(tmp_path)) == []
        assert "faults" in run(command, "--corpus", str(tmp_path)).stdout
