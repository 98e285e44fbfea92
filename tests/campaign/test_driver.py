import dataclasses
import itertools
import shutil
from collections import Counter

import pytest
from campaign.scripted import (
    CASE_SECONDS,
    TRIAGE_SECONDS,
    Driver,
    Killed,
    ScriptedFarm,
    correct,
    every_tenth_is_wrong,
    gpu,
)

from convfuzz.campaign.driver import GRACE_SECONDS, STRETCH_SECONDS
from convfuzz.campaign.messages import BatchTask, InvestigateTask, TaskError
from convfuzz.cli.output import Output
from convfuzz.cli.progress import Progress
from convfuzz.corpus import catalog
from convfuzz.corpus.store import CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.records.fault import Mark, MarkState
from convfuzz.records.run import Verdict


def hits(summary):
    return [fault["hits"] for fault in summary["met"]]


def test_the_work_of_lost_workers_is_done_once_by_others(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, *[gpu()] * 4)
    farm.at(1, lambda: [farm.lose(worker) for worker in range(4)])  # One of them is investigating.
    farm.at(2, lambda: [farm.join(gpu()) for _ in range(2)])
    farm.at(5, lambda: farm.lose(4))
    summary = Driver(tmp_path, farm, cases=500).run()
    assert farm.result() == Counter(range(500))
    assert summary["verdicts"] == {"pass": 950, "wrong": 50}
    assert (hits(summary), summary["pending"], summary["troubles"], summary["status"]) == ([50], 0, 5, 1)


@pytest.mark.slow
def test_a_kill_between_any_two_writes_loses_no_fault_and_counts_no_case_twice(tmp_path):
    announced = 0
    for writes in itertools.count(1):
        folder = tmp_path / str(writes)
        first = Driver(folder, ScriptedFarm(every_tenth_is_wrong, gpu(), gpu()), cases=200)
        first.die_at_write(writes)
        try:
            first.run()
            break
        except Killed:
            announced += len(first.announced)
        second = Driver(folder, ScriptedFarm(every_tenth_is_wrong, gpu()), resume=True)
        assert set(first.announced) <= {fault.id for fault in second.campaign.tracker.faults}
        summary = second.run()
        assert summary["verdicts"] == {"pass": 380, "wrong": 20}
        assert (hits(summary), summary["pending"]) == ([20], 0)
    assert announced, "no kill came after the fault was announced"


def test_ctrl_c_leaves_failures_pending_and_a_resume_settles_them(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu(), gpu())
    first = Driver(tmp_path, farm, seconds=600)
    farm.at(1, first.campaign.interrupt)
    summary = first.run()
    assert (summary["faults"], summary["finished"], summary["status"]) == (0, False, 130)
    assert summary["pending"] == summary["verdicts"]["wrong"] > 0

    second = Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu()), resume=True)
    assert 595 < second.state.time_left < 600
    second.state.time_left = 0
    settled = second.run()
    assert (settled["cases"], hits(settled), settled["pending"]) == (
        summary["cases"],
        [summary["pending"]],
        0,
    )


def with_a_full_disk(driver, farm, start, stop):
    folder = driver.corpus.files.folder
    publish = folder.publish

    def maybe(name, data):
        if start <= farm.now < stop:
            raise CorpusWriteError("No space left on device.")
        publish(name, data)

    folder.publish = maybe


def test_a_disk_that_is_full_for_a_while_only_pauses_the_campaign(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu())
    driver = Driver(tmp_path, farm, cases=400)
    with_a_full_disk(driver, farm, 3, 5.5)
    summary = driver.run()
    assert driver.notices == ["Pausing. No space left on device."]
    assert (summary["cases"], hits(summary), summary["pending"]) == (400, [40], 0)


def test_a_disk_that_stays_full_ends_the_campaign_with_nothing_claimed(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu())
    driver = Driver(tmp_path, farm, seconds=600)
    with_a_full_disk(driver, farm, 2, 1e9)
    with pytest.raises(CorpusWriteError):
        driver.run()
    assert driver.campaign.tracker.faults and not driver.announced


def test_a_time_budget_ends_the_search(tmp_path):
    summary = Driver(tmp_path, ScriptedFarm(correct, gpu(), gpu()), seconds=20).run()
    assert summary["cases"] == pytest.approx(2 * 20 / CASE_SECONDS, rel=0.15)
    assert (summary["finished"], summary["status"]) == (True, 0)


def test_each_kind_of_node_runs_every_case_and_investigates_its_own_failures(tmp_path):
    old, new = gpu(version="9.1"), gpu("b", version="9.2")

    def library(i, plan, environment):
        return (every_tenth_is_wrong if environment is new else correct)(i, plan, environment)

    farm = ScriptedFarm(library, old, old)
    farm.at(1, lambda: farm.join(new))
    summary = Driver(tmp_path, farm, cases=200).run()
    assert farm.result(old) == farm.result(new) == Counter(range(200))
    assert [dict(each["verdicts"]) for each in summary["environments"]] == [
        {"pass": 400},
        {"pass": 380, "wrong": 20},
    ]
    assert {where.id for task, where in farm.done if isinstance(task, InvestigateTask)} == {new.id}
    assert [fault["environment"] for fault in summary["met"]] == [new.label]


def only_on_unit_b(i, plan, environment):
    return (every_tenth_is_wrong if environment.unit == "b" else correct)(i, plan, environment)


def test_a_failure_of_one_gpu_among_its_like_is_suspect_hardware(tmp_path, capsys):
    driver = Driver(tmp_path, ScriptedFarm(only_on_unit_b, gpu("a"), gpu("b")), cases=200)
    summary = driver.run()
    assert (summary["faults"], len(summary["suspect_hardware"]), summary["status"]) == (0, 1, 1)
    assert "GPU b on node1" in capsys.readouterr().out
    assert [fault.suspect_hardware for fault in catalog.faults(driver.corpus)] == [True]


@pytest.mark.parametrize(
    ("library", "other"), [(every_tenth_is_wrong, gpu("a")), (only_on_unit_b, gpu("a", model="Model B"))]
)
def test_hardware_is_not_suspect_unless_another_gpu_of_its_model_passes(tmp_path, library, other):
    summary = Driver(tmp_path, ScriptedFarm(library, other, gpu("b")), cases=200).run()
    assert (summary["faults"], summary["suspect_hardware"]) == (1, [])


def test_a_second_gpu_is_still_asked_after_a_resume(tmp_path):
    assert Driver(tmp_path, ScriptedFarm(only_on_unit_b, gpu("b")), cases=50).run()["faults"] == 1
    summary = Driver(tmp_path, ScriptedFarm(only_on_unit_b, gpu("a"), gpu("b")), resume=True).run()
    assert (summary["faults"], len(summary["suspect_hardware"])) == (0, 1)


def test_a_plan_that_always_crashes_is_backed_off_but_not_forgotten(tmp_path):
    def library(i, plan, environment):
        return Verdict.CRASH if plan == "engine1" else Verdict.PASS

    summary = Driver(tmp_path, ScriptedFarm(library, gpu()), seconds=1200).run()
    assert summary["backed_off"] == ["fwd engine1"]
    assert [fault["verdict"] for fault in summary["met"]] == ["crash"]
    assert summary["cases"] > 0.85 * 1200 / CASE_SECONDS
    assert summary["verdicts"]["crash"] > 20


def test_a_failure_that_does_not_recur_is_dismissed_and_fails_nothing(tmp_path):
    def library(i, plan, environment):
        return Verdict.CRASH if (i, plan) == (7, "engine1") else Verdict.PASS

    summary = Driver(tmp_path, ScriptedFarm(library, gpu()), cases=50).run()
    assert (summary["faults"], summary["pending"], summary["status"]) == (0, 0, 0)
    assert summary["dismissed"] == {"it didn't recur in a fresh process": 1}
    assert summary["reason"].endswith("no fault shows; left out: 1 failing run (dismissed)")


@pytest.mark.parametrize(("baseline", "status"), [(correct, 1), (every_tenth_is_wrong, 0)])
def test_only_a_fault_that_the_baseline_lacks_fails_also_after_a_resume(tmp_path, baseline, status):
    # The corpus knows the fault from another version, of which the campaign has no node.
    Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu(version="8.9")), cases=20).run()
    for resume in (False, True):
        farm = ScriptedFarm(every_tenth_is_wrong, gpu(), baseline=baseline)
        farm.answer = never_investigating(farm.answer)
        summary = Driver(tmp_path, farm, resume=resume, cases=50, has_baseline=True).run()
        assert (summary["status"], summary["met"][0]["regression"]) == (status, bool(status))


def never_investigating(answer):
    return lambda task, where: (
        TaskError("out of time") if isinstance(task, InvestigateTask) else answer(task, where)
    )


def test_a_known_fault_is_counted_but_fails_nothing(tmp_path):
    first = Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu()), cases=20)
    first.run()
    first.corpus.add_mark(Mark(first.announced[0], MarkState.KNOWN))
    summary = Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu()), cases=30).run()
    assert (hits(summary), summary["status"]) == ([2 + 3], 0)


def test_a_campaign_that_tested_nothing_does_not_pass(tmp_path):
    summary = Driver(tmp_path, ScriptedFarm(lambda *_: Verdict.UNSUPPORTED, gpu()), cases=20).run()
    assert summary["status"] == 2


def test_failures_that_cannot_be_investigated_stay_pending_and_are_no_all_clear(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu())
    farm.answer = never_investigating(farm.answer)
    summary = Driver(tmp_path, farm, cases=50).run()
    assert (summary["faults"], summary["pending"], summary["status"]) == (0, 5, 2)
    assert "could not be run again" in summary["reason"]


def test_workers_that_fail_at_every_batch_end_the_campaign_with_the_cause(tmp_path):
    farm = ScriptedFarm(correct, gpu())
    farm.answer = lambda *_: TaskError("the GPU has fallen off the bus")
    with pytest.raises(UserError, match="fallen off the bus"):
        Driver(tmp_path, farm, seconds=600).run()


def test_one_worker_that_fails_at_every_batch_does_not_end_the_campaign(tmp_path):
    farm = ScriptedFarm(correct, gpu("a"), gpu("b"))
    answer = farm.answer
    farm.answer = lambda task, where: TaskError("no GPU") if where.unit == "b" else answer(task, where)
    summary = Driver(tmp_path, farm, cases=500).run()
    assert summary["cases"] == 500
    assert sum(isinstance(task, BatchTask) and where.unit == "b" for task, where in farm.done) < 30


@pytest.mark.slow
def test_a_large_farm_gets_longer_batches_and_so_the_driver_no_more_of_them(tmp_path):
    farm = ScriptedFarm(correct, *[gpu()] * 1000)
    Driver(tmp_path, farm, seconds=12).run()
    assert max(len(task.indices) for task, _ in farm.done) * CASE_SECONDS == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("stuck_at", [BatchTask, InvestigateTask])
def test_a_time_budget_ends_a_campaign_whose_workers_never_answer(tmp_path, stuck_at):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu())
    submit = farm.submit
    farm.submit = lambda worker, task, updates: isinstance(task, stuck_at) or submit(worker, task, updates)
    summary = Driver(tmp_path, farm, seconds=5).run()
    assert farm.now < 5 + GRACE_SECONDS + STRETCH_SECONDS + 1
    assert summary["status"] != 0


def test_a_corpus_that_is_deleted_meanwhile_gets_its_faults_again(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu(), gpu())
    driver = Driver(tmp_path / "corpus", farm, seconds=10)
    farm.at(8, lambda: shutil.rmtree(tmp_path / "corpus"))
    summary = driver.run()
    assert (summary["faults"], summary["status"]) == (1, 1)
    assert any("deleted" in words for words in driver.notices)


def test_a_resume_with_no_time_settles_what_an_earlier_campaign_left_pending(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu(), gpu())
    first = Driver(tmp_path, farm, seconds=600)
    farm.at(1, first.campaign.interrupt)
    pending = first.run()["pending"]
    assert Driver(tmp_path, ScriptedFarm(correct, gpu()), cases=10).run()["status"] == 0
    summary = Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu()), resume=True, seconds=0).run()
    assert hits(summary) == [pending] != [0]
    assert not first.corpus.pending()


def test_a_failure_pending_from_another_environment_is_named_as_such(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu(), gpu())
    first = Driver(tmp_path, farm, seconds=600)
    farm.at(1, first.campaign.interrupt)
    assert first.run()["pending"]
    other = dataclasses.replace(gpu(), versions={"version": "99"})
    summary = Driver(tmp_path, ScriptedFarm(correct, other), resume=True, seconds=0).run()
    assert summary["pending"] and "a version or device that this campaign doesn't have" in summary["reason"]


def never_recurring(i, plan, environment):
    return Verdict.WRONG if i % 10 == 5 else Verdict.PASS


@pytest.mark.parametrize("workers", [1, pytest.param(6, marks=pytest.mark.slow)])
def test_failures_that_teach_nothing_get_little_of_the_time(tmp_path, monkeypatch, workers):
    monkeypatch.setattr("campaign.scripted.PLANS", [f"engine{number}" for number in range(6)])
    monkeypatch.setattr("campaign.scripted.CASE_SECONDS", 0.3)
    summary = Driver(tmp_path, ScriptedFarm(never_recurring, *[gpu()] * workers), seconds=120).run()
    assert summary["cases"] > 0.7 * workers * 120 / 0.3
    assert sum(summary["dismissed"].values()) > 6


def test_one_worker_goes_on_searching_while_new_failures_keep_coming(tmp_path, monkeypatch):
    monkeypatch.setattr("campaign.scripted.PLANS", [f"engine{number}" for number in range(40)])
    monkeypatch.setattr("campaign.scripted.CASE_SECONDS", 0.3)
    summary = Driver(tmp_path, ScriptedFarm(never_recurring, gpu()), seconds=60).run()
    assert summary["cases"] > 0.4 * 60 / 0.3


def test_the_summary_is_a_few_plain_lines_and_verbose_has_the_rest(tmp_path, capsys):
    Driver(tmp_path / "brief", ScriptedFarm(every_tenth_is_wrong, gpu()), cases=20).run()
    brief = capsys.readouterr().out.partition("Next:")[0]
    Driver(tmp_path / "full", ScriptedFarm(every_tenth_is_wrong, gpu()), cases=20).run(verbose=True)
    full = capsys.readouterr().out
    assert len(brief.strip().splitlines()) == 6
    assert "gives wrong values" in brief and "38 runs were right and 2 failed" in brief
    for detail in ("runs/s", "38 pass, 2 wrong", "2 hits", "met at", "Peak memory"):
        assert detail in full and detail not in brief


def test_the_live_line_says_whether_a_fault_is_new(tmp_path, capsys):
    for words in ("(new)", "(seen before)"):
        driver = Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu()), cases=20)
        progress = Progress(Output(), driver.state, None, print, "")
        driver.tick, driver.fault = progress.tick, progress.fault
        driver.campaign.run()
        assert words in capsys.readouterr().out


def test_a_known_findings_first_hit_is_investigated_in_each_campaign(tmp_path):
    Driver(tmp_path, ScriptedFarm(every_tenth_is_wrong, gpu()), cases=20).run()
    farm = ScriptedFarm(every_tenth_is_wrong, gpu())
    assert hits(Driver(tmp_path, farm, cases=30).run()) == [2 + 3]
    assert sum(isinstance(task, InvestigateTask) for task, _ in farm.done) == 1


def test_a_worker_counts_as_searching_until_the_batch_before_its_triage_has_ended(tmp_path):
    farm = ScriptedFarm(every_tenth_is_wrong, gpu(), gpu())
    driver = Driver(tmp_path, farm, seconds=60)
    driver.run()
    spent = driver.state.tally.task_seconds
    triaged = sum(not isinstance(task, BatchTask) for task, _ in farm.done)
    assert 0 < spent.total() - spent["searching"] <= triaged * (TRIAGE_SECONDS + 0.25)


def test_a_worker_gets_the_shipped_faults_once_and_only_to_investigate(tmp_path):
    farm, sent = ScriptedFarm(every_tenth_is_wrong, *[gpu()] * 8), []
    submit = farm.submit

    def noting(worker, task, updates):
        sent.extend((worker, type(task)) for each in updates if each.shipped)
        investigators.update([worker] * isinstance(task, InvestigateTask))
        submit(worker, task, updates)

    farm.submit, investigators = noting, Counter()
    Driver(tmp_path, farm, cases=3000).run()
    assert sorted(sent) == [(worker, InvestigateTask) for worker in sorted(investigators)]
    assert len(investigators) < min(8, investigators.total())
