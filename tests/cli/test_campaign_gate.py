"""The exit status of a campaign, night after night, on a scripted farm."""

import dataclasses

import pytest
from campaign.scripted import Driver, ScriptedFarm, correct, every_tenth_is_wrong, gpu

from convfuzz.account import Account
from convfuzz.campaign.driver import Campaign
from convfuzz.commands.campaign_result import CampaignResult
from convfuzz.commands.gate import FailOn
from convfuzz.commands.mark import mark
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import MarkState
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.stamps import now
from convfuzz.views.campaigns import campaign_rows
from convfuzz.views.overview import Filters, Overview

FUNCTION = "function:f"


def build(version, target):
    return dataclasses.replace(gpu(version=version), target=target)


def night(folder, library, version="9.1", target="cudnn", **options):
    farm = ScriptedFarm(library, build(version, target))
    driver, began = Driver(folder, farm, cases=20, **options), now()
    driver.state.options.target = target
    driver.campaign = Campaign(driver.state, driver.corpus, farm, driver, clock=lambda: farm.now)
    driver.campaign.run()
    return CampaignResult(driver.campaign, driver.corpus, began)


def ending(result, fail_on=None, min_cases=None):
    return result.settle(Account(), fail_on, (), min_cases)


def test_a_fault_is_new_once_and_again_when_it_comes_back(tmp_path):
    def tonight(version):
        result = night(tmp_path, every_tenth_is_wrong, version)
        return (
            result.label(*result.faults),
            ending(result, FailOn.NEW).status,
            ending(result).status,
        )

    assert [tonight("9.1"), tonight("9.1"), tonight("9.2")] == [("new", 1, 1), ("", 0, 1), ("", 0, 1)]
    corpus = Corpus.open(str(tmp_path), write=True)
    corpus.add_replays([Replay(corpus.findings()[0].id, gpu(version="9.3"), Outcome.PASSES)])
    assert [tonight("9.4"), tonight("9.4")] == [("back", 1, 1), ("", 0, 1)]


def replay_as_fixed(folder, version, target):
    corpus = Corpus.open(str(folder), write=True)
    corpus.add_replays([Replay(corpus.findings()[0].id, build(version, target), Outcome.PASSES)])


def news(folder, version, target, library=every_tenth_is_wrong, **options):
    """The fault's label in the summary, the status with --fail-on new, and whether `list` says fixed."""
    result, corpus = night(folder, library, version, target, **options), Corpus.open(str(folder))
    labels = Overview(corpus, catalog.faults(corpus)).labels(*result.faults)
    return result.label(*result.faults), ending(result, FailOn.NEW).status, "fixed" in labels


@pytest.mark.parametrize(
    ("target", "mended", "broken"),
    [(FUNCTION, "222", "555"), (FUNCTION, "222", "111"), ("cudnn", "555", "555")],
    ids=["a file is restored", "a file is edited", "a build states the same version"],
)
def test_a_mended_fault_is_back_once_and_no_longer_fixed(tmp_path, target, mended, broken):
    night(tmp_path, every_tenth_is_wrong, "555", target)
    replay_as_fixed(tmp_path, mended, target)
    assert news(tmp_path, broken, target) == ("back", 1, False)
    assert news(tmp_path, broken, target, resume=True) == ("back", 1, False)
    assert news(tmp_path, broken, target) == ("", 0, False)


def test_list_and_campaigns_agree_with_the_summary_that_a_fault_is_back(tmp_path):
    night(tmp_path, every_tenth_is_wrong, "9.1")
    replay_as_fixed(tmp_path, "9.3", "cudnn")
    (fault,) = night(tmp_path, every_tenth_is_wrong, "9.4").faults
    corpus = Corpus.open(str(tmp_path))
    assert Overview(corpus, [fault], Filters(campaign="last")).labels(fault) == ["back", "regression"]
    night(tmp_path, every_tenth_is_wrong, "9.4")
    assert [row.new for row in campaign_rows(corpus)] == [[], [fault.id], [fault.id]]


def test_an_old_version_of_a_library_brings_no_fault_back(tmp_path):
    night(tmp_path, every_tenth_is_wrong, "9.1")
    replay_as_fixed(tmp_path, "9.3", "cudnn")
    assert news(tmp_path, "9.1", "cudnn") == ("", 0, True)


def test_resuming_on_the_mended_file_brings_no_fault_back(tmp_path):
    for _ in range(2):
        night(tmp_path, every_tenth_is_wrong, "555", FUNCTION)
    replay_as_fixed(tmp_path, "222", FUNCTION)
    assert news(tmp_path, "222", FUNCTION, correct, resume=True) == ("", 0, True)


def test_too_few_cases_are_no_clean_night(tmp_path):
    result = night(tmp_path, correct)
    assert ending(result, min_cases=20) == (0, "in 20 cases, no fault shows")
    assert ending(result, min_cases=21) == (2, "only 20 cases ran, and --min-cases asks for 21")


def test_a_marked_fault_that_comes_back_in_a_newer_build_counts_once(tmp_path):
    (fault,) = night(tmp_path, every_tenth_is_wrong, "9.1").faults
    mark(Corpus.open(str(tmp_path), write=True), [fault.id], MarkState.KNOWN, None, None)
    assert ending(night(tmp_path, every_tenth_is_wrong, "9.2")).status == 0
    replay_as_fixed(tmp_path, "9.3", "cudnn")
    assert ending(night(tmp_path, every_tenth_is_wrong, "9.4")) == (
        1,
        f"1 of 1 fault fails: {fault.id} (a regression)",
    )
    assert ending(night(tmp_path, every_tenth_is_wrong, "9.4")).status == 0
