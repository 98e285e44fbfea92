import pytest
from campaign.scripted import SMALLEST, ScriptedFarm, every_tenth_is_wrong, gpu

from convfuzz.campaign.messages import TaskError, Update
from convfuzz.campaign.replaying import replay_everywhere
from convfuzz.errors import UserError
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict

FINDINGS = [
    Finding(Run(SMALLEST, Plan(plan), Verdict.WRONG), SMALLEST, gpu()) for plan in ("engine0", "engine1")
]


def replayed(farm):
    return list(replay_everywhere(farm, FINDINGS, Update(), print))


def test_each_fault_is_replayed_once_on_each_kind_though_a_worker_is_lost():
    farm = ScriptedFarm(every_tenth_is_wrong, gpu("a"), gpu("b"), gpu(version="9.2"))
    farm.at(1, lambda: farm.lose(0))
    found = [(each.environment.versions["version"], each.status) for each in replayed(farm)]
    assert sorted(found) == [
        (version, status) for version in ("9.1", "9.2") for status in ("fixed", "reproduced")
    ]


def test_a_gate_does_not_pass_when_a_kind_of_node_leaves_halfway():
    farm = ScriptedFarm(every_tenth_is_wrong, gpu(), gpu(version="9.2"))
    farm.at(1, lambda: farm.lose(1))
    with pytest.raises(UserError, match="left before it had replayed every fault"):
        replayed(farm)


def test_a_fault_that_no_worker_can_replay_is_named():
    farm = ScriptedFarm(every_tenth_is_wrong, gpu())
    farm.answer = lambda *_: TaskError("the GPU is full")
    with pytest.raises(UserError, match=f"{FINDINGS[0].id} can't be replayed on node0: the GPU is full"):
        replayed(farm)
