import time

import psutil
import pytest

from convfuzz import Case
from convfuzz.records.run import Verdict
from convfuzz.runner.pool import SandboxPool
from convfuzz.targets.registry import resolve

CASE = Case.parse("fwd x=1x1x3 w=1x1x1")


def test_tasks_run_side_by_side_and_leaving_the_pool_ends_those_under_way(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import os, pathlib, time\n\n"
        "def conv(case, x, w, y):\n"
        "    pathlib.Path(__file__).with_name(f'{os.getpid()}.pid').touch()\n"
        "    time.sleep(600)\n"
    )
    with SandboxPool(resolve(f"{tmp_path}/stuck.py:conv"), 2) as pool:
        tasks = [pool.submit(lambda sandbox: sandbox.run(CASE, patience=600)) for _ in range(3)]
        while len(started := list(tmp_path.glob("*.pid"))) < 2:
            assert not any(each.done() for each in tasks)
            time.sleep(0.05)
    assert [each.cancelled() for each in tasks] == [False, False, True]
    assert not any(psutil.pid_exists(int(each.stem)) for each in started)
    with pytest.raises(KeyboardInterrupt):
        tasks[0].result()


def test_each_task_gets_its_own_answer():
    with SandboxPool(resolve("example"), 2) as pool:
        cases = [CASE.replace(seed=seed) for seed in range(5)]
        tasks = [pool.submit(lambda sandbox, case=case: sandbox.run(case)[0]) for case in cases]
        assert [(each.result().case, each.result().verdict) for each in tasks] == [
            (case, Verdict.PASS) for case in cases
        ]
