"""Giants on whole GPUs: the driver's side on a scripted farm, and a real worker's."""

import contextlib
import dataclasses
from collections import Counter, defaultdict

import pytest
from campaign.scripted import Driver, ScriptedFarm, correct, gpu

from convfuzz.campaign.duties import Duties
from convfuzz.campaign.messages import (
    BatchTask,
    Duty,
    DutyTask,
    FailingRun,
    InvestigateResult,
    InvestigateTask,
    TaskError,
    WorkerSetup,
)
from convfuzz.campaign.worker import Worker
from convfuzz.case.case import Case
from convfuzz.generate.config import parse_config
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve

GIANT = Case.parse("fwd x=3x1x1073741824 w=1x1x1")
PER_GPU = 4


class Cluster(ScriptedFarm):
    """Every giant fails, and only a worker with a GPU's memory can run one."""

    def __init__(self, gpus):
        super().__init__(correct, *[gpu(f"gpu{n}") for n in range(gpus) for _ in range(PER_GPU)])
        self.duties = defaultdict(lambda: Duty.ANY)
        self.given = []
        """The second, GPU and worker's duty of each task."""

    def submit(self, worker, task, updates):
        self.duty, unit = self.duties[worker], self.workers[worker].unit
        if isinstance(task, DutyTask):
            self.duties[worker] = task.duty
        else:
            self.given.append((self.now, unit, self.duty, task))
            beside = {self.duties[each] for each, where in self.workers.items() if where.unit == unit}
            assert self.duty is not Duty.IDLE
            assert Duty.GIANTS not in beside or beside <= {Duty.GIANTS, Duty.IDLE}
        super().submit(worker, task, updates)

    def answer(self, task, environment):
        if isinstance(task, DutyTask):
            return None
        if isinstance(task, BatchTask):
            result = super().answer(task, environment)
            if self.duty is Duty.GIANTS:
                run = Run(GIANT.replace(seed=task.indices.start), Plan("engine0"), Verdict.WRONG, rank=0)
                result.failing.append(FailingRun(run, None))
            return result
        if self.duty is not Duty.GIANTS:
            return TaskError("out of memory")
        if isinstance(task, InvestigateTask):
            run = dataclasses.replace(task.failure.run, case=GIANT)
            return InvestigateResult(Finding(run, task.failure.run.pinned, environment, best_rank=0))
        return Replay(task.finding.id, environment, Outcome.FAILS)

    def units(self, duty, since=0.0):
        return {unit for second, unit, held, _ in self.given if held is duty and second >= since}


@pytest.mark.parametrize(("gpus", "for_giants"), [(1, 0), (4, 0), (5, 1), (20, 2)])
def test_giants_get_their_share_of_the_gpus_and_the_others_run_none(tmp_path, gpus, for_giants):
    farm = Cluster(gpus)
    summary = Driver(tmp_path, farm, giant_share=0.1, seconds=10, has_baseline=True).run()
    assert len(farm.units(Duty.GIANTS)) == for_giants
    assert len(farm.units(Duty.NO_GIANTS if for_giants else Duty.ANY)) == gpus - for_giants
    assert Counter(farm.duties.values())[Duty.GIANTS] == 2 * for_giants
    assert (summary["faults"], summary["pending"], summary["troubles"]) == (bool(for_giants), 0, 0)
    assert set(farm.result().values()) == {1}


def test_another_gpu_takes_over_the_giants_and_their_failures_when_theirs_is_lost(tmp_path):
    farm = Cluster(6)

    def lose_it():
        (unit,) = farm.units(Duty.GIANTS)
        for worker in [each for each, where in farm.workers.items() if where.unit == unit]:
            farm.lose(worker)

    farm.at(5, lose_it)
    summary = Driver(tmp_path, farm, giant_share=0.1, seconds=20).run()
    assert len(farm.units(Duty.GIANTS)) == 2 and len(farm.units(Duty.GIANTS, since=6)) == 1
    assert (summary["faults"], summary["pending"], summary["troubles"]) == (1, 0, PER_GPU)


def test_a_cluster_that_shrinks_gives_the_giants_gpu_back(tmp_path):
    farm = Cluster(5)
    farm.at(15, lambda: [farm.lose(worker) for worker in range(PER_GPU)])
    Driver(tmp_path, farm, giant_share=0.1, seconds=30).run()
    assert farm.units(Duty.GIANTS) and len(farm.units(Duty.ANY, since=20)) == 4
    assert {farm.duties[worker] for worker in farm.workers} == {Duty.ANY}


def test_the_number_of_gpus_follows_the_giants_yield_and_keeps_those_that_it_has():
    duties, chosen = Duties(0.1), []
    for worker in range(40):
        duties.join(worker, "kind", f"gpu{worker}")
    for second, weight in ((0, 1.0), (1, 2.0), (600, 2.0), (1200, 0.75)):
        duties.review(second, lambda env_id, weight=weight: weight)
        chosen.append(set(duties.giant_units("kind")))
    assert [len(each) for each in chosen] == [4, 4, 8, 3]
    assert chosen[3] < chosen[0] < chosen[2]


def test_a_worker_gets_the_memory_for_giants_and_gives_it_back(monkeypatch):
    budgets, ask = [], Sandbox.memory_budget
    monkeypatch.setattr(Sandbox, "memory_budget", lambda self: budgets.append(ask(self)) or 0)
    setup = WorkerSetup(resolve("onednn"), parse_config("steer = false", "test"), sharing=14)
    with contextlib.closing(Worker(setup)) as worker:
        usual = ask(worker._sandbox)
        assert worker.do(DutyTask(Duty.GIANTS)) is None
        result = worker.do(BatchTask(range(1)))
        assert (result.cases, result.stands_for, budgets) == (1, 7, [pytest.approx(7 * usual)])
        worker.do(DutyTask(Duty.IDLE))
        assert worker._sandbox.pid is None
        worker.do(DutyTask(Duty.ANY))
        assert (worker.do(BatchTask(range(1))).stands_for, ask(worker._sandbox)) == (1, usual)


def test_giants_follow_a_configs_listed_cases_in_one_batch():
    config = parse_config("giant_share = 1\nmemory_gib = 1.5\ncases = ['fwd x=1x1x4 w=1x1x1']", "test")
    with contextlib.closing(Worker(WorkerSetup(resolve("onednn"), config))) as worker:
        assert "No giant of this config fits in a worker's 1.5 GiB" in worker.do(BatchTask(range(2))).words
