from types import SimpleNamespace

from convfuzz.campaign.messages import BatchTask, WorkerSetup
from convfuzz.campaign.planning import JobPlanner
from convfuzz.case.features import BASIC
from convfuzz.generate.config import load_config
from convfuzz.runner.learning import Learned
from convfuzz.targets.registry import kind_of


def test_each_giant_of_a_kernel_passes_32_bits_in_elements_and_not_only_in_bytes():
    spec = SimpleNamespace(kind=kind_of("function:kernel:conv"))
    sandbox = SimpleNamespace(
        spec=spec,
        environment=SimpleNamespace(on_gpu=True),
        ask={"is_kernel": True}.get,
        learned=lambda: Learned(BASIC),
        memory_budget=lambda: 45 * 2**30,
    )
    planner = JobPlanner(sandbox, WorkerSetup(spec, load_config("giant"), 1), lambda case: ())
    planner.begin_batch()
    for i in range(12):
        tensors = planner.job(BatchTask(range(12)), i).case.placements.values()
        assert max(each.span_bytes // each.dtype.itemsize for each in tensors) > 2**31
