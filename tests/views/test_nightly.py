"""What is new tonight: labels, filters and `campaigns`, on a corpus with three nights' campaigns."""

from datetime import timedelta

import pytest
from corpus.samples import PADDING, at, changed, environment, finding
from release.surface import command

from convfuzz.campaign.state import CampaignOptions, CampaignState
from convfuzz.corpus.store import Corpus
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Verdict
from convfuzz.records.stamps import now

DAY = 24 * 60
OLD = changed(PADDING, campaign="monday")
TWIN = changed(
    OLD, run=changed(OLD.run, case=OLD.run.case.replace(seed=1)), campaign="tuesday", found_at=at(DAY)
)
NEW = finding(
    "fwd x=1x1x9 w=1x1x3", "engine7", Verdict.CRASH, rank=0, minutes=DAY, campaign="tuesday",
    environment=environment("9.19.0"),
)  # fmt: skip
CPU = finding("fwd x=1x1x9 w=1x1x3", "ref", environment=environment("3.2.0", "A CPU", "onednn"))


def checkpoint(name, target, when, met=(), **fields):
    options = CampaignOptions(target, "default", "", 0, seconds=100)
    state = CampaignState(options, name, 25.0, time_left=75.0, met={each.id: 1.0 for each in met}, **fields)
    state.cover(environment()).cases = 7
    return changed(state.checkpoint(len(met)), at=when)


@pytest.fixture
def run(tmp_path):
    corpus = Corpus.open(str(tmp_path / "convfuzz-corpus"), write=True)
    corpus.add_findings([OLD, CPU, TWIN, NEW])
    corpus.add_replays(
        [
            Replay(OLD.id, NEW.environment, Outcome.FAILS, verdict=Verdict.WRONG, rank=None),
            Replay(NEW.id, OLD.environment, Outcome.OTHERS_PASS, "\x1b[2J\x00"),
        ]
    )
    corpus.add_checkpoint(checkpoint("monday", "cudnn", at(1), [OLD], finished=True))
    corpus.add_checkpoint(checkpoint("tuesday", "cudnn", at(DAY + 1), [OLD, TWIN, NEW], finished=True))
    corpus.add_checkpoint(checkpoint("killed", "onednn", now() - timedelta(minutes=5)))
    corpus.add_checkpoint(checkpoint("interrupted", "onednn", now(), ended=True))
    corpus.add_checkpoint(checkpoint("tonight", "onednn", now()))
    return lambda *arguments: command(arguments, tmp_path)


def test_only_a_signature_that_the_last_campaign_found_is_new(run):
    listed = {each["id"]: (each["new"], each["regression"]) for each in run("list", "--json").records}
    assert listed == {OLD.id: (False, False), NEW.id: (True, True), CPU.id: (False, False)}
    assert "1 new, 1 regression" in run("list").out
    assert "a regression: first bad 9.19.0 (after 9.9.0 passed)" in run("show", NEW.id).out
    assert run("list", "--campaign", "monday", "--json").records[0]["new"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--target oneDNN", [CPU]),
        ("--target example", []),
        ("--environment 9.9", [OLD]),
        ("--environment 9.19", [NEW, OLD]),
        ("--campaign tues", [OLD, NEW]),
        ("--campaign last", []),
        ("--campaign last --target cudnn", [OLD, NEW]),
        ("--kind missing-note", []),
        ("--since 2026-01-02", [NEW]),
        ("--since 2026-01-02T01:00+02:00", [NEW]),
        ("--until 2026-01-01", [OLD, CPU]),
        ("--since 1s", []),
    ],
)
def test_list_and_report_take_the_same_filters(run, options, expected):
    assert [each["id"] for each in run("list", "--json", *options.split()).records] == [
        each.id for each in expected
    ]
    assert run("report", "--json", *options.split()).records[0]["faults"] == len(expected)


def test_harm_is_that_of_the_environment_at_hand(run):
    harms = [run("list", "--json", "--environment", each).records[-1]["harm"] for each in ("9.9", "9.19")]
    assert harms == ["silent, first choice", "not offered"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target cudn", "Did you mean cudnn"),
        ("--environment 9.1", "cudnn 9.19.0 on Sample GPU"),
        ("--campaign t", "2 campaigns"),
        ("--since 2026", "is no time"),
        ("--until 2026-13-01", "is no time"),
    ],
)
def test_a_mistyped_filter_never_looks_like_a_clean_corpus(run, options, words):
    done = run("list", *options.split())
    assert (done.status, words in done.err) == (2, True)


def test_campaigns_shows_which_run_and_how_far_they_are(run):
    keys = ("campaign", "target", "running", "cases", "faults", "new")
    assert [tuple(map(each.get, keys)) for each in run("campaigns", "--json").records] == [
        ("tonight", "onednn", True, 7, 0, 0),
        ("interrupted", "onednn", False, 7, 0, 0),
        ("killed", "onednn", False, 7, 0, 0),
        ("tuesday", "cudnn", False, 7, 2, 1),
        ("monday", "cudnn", False, 7, 1, 1),
    ]
    assert "running, 25%" in run("campaigns").out


def test_the_page_opens_with_the_answer_and_holds_no_control_character(run, tmp_path):
    run("report")
    page = (tmp_path / "convfuzz-report.html").read_text()
    order = [
        "1 regression, 0 fixed, 1 unchanged",
        "<h2>Regressions",
        "The forward pass crashes",
        "<h2>Versions",
    ]
    assert [page.index(each) for each in order] == sorted(map(page.index, order))
    assert {"\x1b", "\x00"}.isdisjoint(page)
