import contextlib
import threading
from itertools import pairwise
from pathlib import Path

import pytest
from driving import planted

from convfuzz.campaign import batches, planning
from convfuzz.campaign.messages import BatchTask, WorkerSetup
from convfuzz.campaign.worker import Worker
from convfuzz.case.case import Case
from convfuzz.generate.config import load_config, parse_config
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.messages import JobCost, JobResult
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve

MIB = 2**20


def batches_of_one(function, seeds):
    with contextlib.closing(Worker(WorkerSetup(resolve(planted(function)), load_config(None)))) as worker:
        return [worker.do(BatchTask(range(1), (f"fwd x=1x2x5 w=2x2x2 seed={seed}",))) for seed in seeds]


def test_an_error_that_sticks_to_a_sandbox_ends_with_its_batch():
    reports = batches_of_one("keeps_an_error", [0, 1, 0])
    assert [dict(report.verdicts) for report in reports] == [{"pass": 1}, {"error": 1}, {"pass": 1}]
    assert reports[1].tally.restarts == {"spoiled": 1}


def test_where_a_restart_is_cheap_no_case_runs_after_an_error(monkeypatch):
    spec = resolve(planted("keeps_an_error"))
    monkeypatch.setattr(type(spec.kind), "restarts_quickly", True)
    config = parse_config('[[grid]]\nop = ["fwd"]\nshape = ["x=1x2x5 w=2x2x2"]\nseed = [0, 1, 2, 4]', "test")
    with contextlib.closing(Worker(WorkerSetup(spec, config))) as worker:
        reports = [worker.do(BatchTask(indices, seconds=60)) for indices in (range(4), range(2, 4))]
    assert [dict(report.verdicts) for report in reports] == [{"pass": 1, "error": 1}, {"pass": 2}]


def test_an_error_that_a_pass_follows_costs_no_restart():
    lines = tuple(f"fwd x=1x2x5 w=2x2x2 seed={seed}" for seed in (1, 0))
    with worker_for("refuses_odd_seeds") as worker:
        result = worker.do(BatchTask(range(2), lines))
    assert (dict(result.verdicts), result.tally.restarts) == ({"error": 1, "pass": 1}, {})


def test_a_death_without_a_plan_is_a_failure_but_backs_nothing_off(monkeypatch):
    def dying(_, jobs, *rest):
        for job in jobs:
            runs = [Run(job.case, Plan(name), Verdict.CRASH, rank=0) for name in ("", "engine")]
            yield JobResult(job.case, runs, 1.0, JobCost())

    monkeypatch.setattr(Sandbox, "run_many", dying)
    with worker_for("convolve") as worker:
        report = worker.do(BatchTask(range(1)))
    assert (len(report.failing), report.losses) == (2, [(f"{report.failing[0].run.case.op} engine", 1.0)])


def test_a_sandbox_that_leaks_is_replaced_and_loses_no_case(monkeypatch):
    monkeypatch.setattr(batches, "MOST_GROWTH_BYTES", 40 * MIB)
    reports = batches_of_one("leaks", [0] * 60)
    assert [dict(report.verdicts) for report in reports] == [{"pass": 1}] * 60
    sizes = [report.memory for report in reports]
    assert 40 * MIB < max(sizes) - sizes[0] < 70 * MIB


def worker_for(function, config=""):
    spec = resolve(f"{Path(__file__).with_name('functions.py')}:{function}")
    return contextlib.closing(Worker(WorkerSetup(spec, parse_config(config, "test"))))


def test_a_halt_ends_a_case_whose_deadline_is_hours_away_and_names_it(monkeypatch):
    monkeypatch.setattr(batches, "HALTING_SECONDS", 0.2)
    line = "fwd x=2x64x28x28 w=64x64x3x3 pad=1"
    with worker_for("hangs") as worker:
        threading.Timer(0.2, worker.halt).start()
        result = worker.do(BatchTask(range(1), (line,)))
    assert (result.cases, result.stalled) == (0, [line])


@pytest.mark.slow
def test_a_random_case_that_stalls_is_named_and_the_batch_goes_on(monkeypatch):
    monkeypatch.setattr(planning, "STALL_SECONDS", 0.9)
    with worker_for("stalls_on_large_cases", "steer = false") as worker:
        result = worker.do(BatchTask(range(6), seconds=60, campaign_seconds=1))
    assert (result.cases, result.failing) == (6, [])
    assert result.verdicts["inconclusive"] == len(result.stalled) > 0 < result.verdicts["pass"]


def test_a_given_line_that_is_no_case_ends_its_batch_with_its_number():
    with worker_for("stalls_on_large_cases") as worker:
        result = worker.do(BatchTask(range(70, 72), ("fwd x=1x2x5 w=2x2x2", "fwd x=1x2x5 w=2x3x2")))
    assert result.cases == 1
    assert "number 72" in result.bad_line and "channels" in result.bad_line


def test_giants_that_fit_nowhere_are_refused_with_the_memory_at_hand():
    with worker_for("hangs", "giant_share = 1\nmemory_gib = 1.5") as worker:
        assert "1.5 GiB" in worker.do(BatchTask(range(1))).words


@pytest.mark.gpu
def test_on_a_gpu_launches_are_timed_and_giants_run_within_a_small_budget():
    setups = [
        WorkerSetup(resolve("cudnn"), parse_config(text, "test"), 1)
        for text in ("", "giant_share = 1\nmemory_gib = 5")
    ]
    for setup, frontier in zip(setups, ("ordinary", "giants"), strict=True):
        with contextlib.closing(Worker(setup)) as worker:
            result = worker.do(BatchTask(range(4), seconds=60))
        assert (result.cases, result.errors) == (4, [])
        assert result.tally.frontiers[frontier] and result.verdicts["pass"]
        assert 0 < result.tally.slowest[0][0] < planning.STALL_SECONDS


@pytest.mark.gpu
def test_a_sandbox_at_rest_keeps_its_process_and_still_checks():
    case = Case.parse("fwd x=2x4x9x9 w=4x4x3x3 plan=algo0")
    with Sandbox(resolve("cudnn")) as sandbox:
        before, process = sandbox.run(case), sandbox.pid
        sandbox.rest()
        assert [run.verdict for run in sandbox.run(case)] == ["pass"] * len(before)
        assert sandbox.pid == process


@pytest.mark.gpu
def test_a_sandbox_that_cudnn_fills_with_kernels_is_replaced_and_loses_no_case(monkeypatch):
    monkeypatch.setattr(batches, "MOST_GROWTH_BYTES", 100 * MIB)
    lines = (Path(__file__).parents[2] / "benchmarks" / "mixed.txt").read_text().splitlines()
    setup = WorkerSetup(resolve("cudnn"), load_config(None), offered=True)
    with contextlib.closing(Worker(setup)) as worker:
        reports = [
            worker.do(BatchTask(range(5), tuple(lines[at : at + 5]), seconds=60)) for at in range(0, 100, 5)
        ]
    assert [(report.cases, report.errors) for report in reports] == [(5, [])] * 20
    assert any(after.memory < before.memory - 50 * MIB for before, after in pairwise(reports))


def test_giants_follow_a_configs_listed_cases_in_one_batch():
    config = parse_config("giant_share = 1\nmemory_gib = 1.5\ncases = ['fwd x=1x1x4 w=1x1x1']", "test")
    with contextlib.closing(Worker(WorkerSetup(resolve("onednn"), config))) as worker:
        assert "No giant of this config fits in a worker's 1.5 GiB" in worker.do(BatchTask(range(2))).words
