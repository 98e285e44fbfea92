"""How a runner shares out its lanes. The lanes and the target are stand-ins that compute nothing."""

import pytest

from convfuzz import Case
from convfuzz.oracle.judge import Observation
from convfuzz.records.plan import Plan
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.lane import Lane
from convfuzz.runner.messages import Job, Pace
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.base import Runnable, Target

CASE = Case.parse("fwd x=1x2x5 w=2x2x2")


class Idle(Runnable):
    plan = Plan("idle")

    def launch(self, buffers): ...


class Asynchronous(Target):
    on_gpu = True

    def versions(self):
        return {}

    def plans(self, case, scope, stream):
        return [Idle(), Idle()]  # One more than a lane has room for.


class Held(Lane):
    """Its work is done unless the case's seed is in `held`."""

    def __init__(self, held):
        self._held = held

    def capacity(self, case, launches):
        return 1

    def submit(self, case, launches, detailed):
        self._seed = case.seed

    def ready(self):
        return self._seed not in self._held

    def collect(self):
        assert self.ready(), "this would wait"
        return [Observation()]


def test_a_slow_case_holds_only_its_own_lane_and_jobs_still_end_in_order():
    held, replies = {0}, []
    runner = JobRunner(Asynchronous(), [Held(held), Held(held)], SharedStatus(), {}, replies.append)
    for serial in range(5):
        runner.start(serial, Job(CASE.replace(seed=serial)))
    assert [(each.serial, len(each.runs), each.last) for each in replies] == [
        (n, 2, False) for n in (1, 2, 3)
    ]
    held.clear()
    while runner.busy:
        runner.advance()
    assert [each.serial for each in replies if each.last] == [0, 1, 2, 3, 4]
    assert sorted(run.case.seed for each in replies for run in each.runs) == sorted(2 * [0, 1, 2, 3, 4])


class OnHost(Asynchronous):
    on_gpu = False


class ChangingInputs(Held):
    def collect(self):
        return [Observation(changed=("x",))]


@pytest.mark.parametrize(
    ("lane", "job", "runs_in_replies"),
    [
        (Held, Job(CASE, pace=Pace(1.0, {})), [2]),
        (ChangingInputs, Job(CASE, pace=Pace(1.0, {})), [1, 1, 0]),
        (Held, Job(CASE, pace=Pace(1.0, {}), done=frozenset([Plan("crashed")])), [1, 1, 0]),
        (Held, Job(CASE), [1, 1, 0]),
    ],
)
def test_only_a_random_cases_passes_wait_for_its_end(lane, job, runs_in_replies):
    replies = []
    JobRunner(OnHost(), [lane(set())], SharedStatus(), {}, replies.append).start(0, job)
    assert [len(each.runs) for each in replies] == runs_in_replies
