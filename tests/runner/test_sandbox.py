import multiprocessing
import os
import signal

import psutil
import pytest
from driving import sandbox_for

from convfuzz import Case
from convfuzz.errors import UserError
from convfuzz.runner.child import serve
from convfuzz.runner.messages import Ending, Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.registry import resolve

CASE = Case.parse("fwd x=1x2x5 w=2x2x2")


@pytest.mark.slow
def test_each_death_goes_to_its_own_case_and_the_work_goes_on(monkeypatch, capfd):
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.1")
    seeds = [0, 1, 5, 2, 3, 4, 6, 1, 0]
    with sandbox_for("dies_by_seed") as sandbox:
        results = list(sandbox.run_many(Job(CASE.replace(seed=seed)) for seed in seeds))
    expected = {1: "crash", 2: "hang", 3: "crash", 4: "inconclusive"}
    assert [(run.case.seed, run.verdict) for each in results for run in each.runs] == [
        (seed, expected.get(seed, "pass")) for seed in seeds
    ]
    assert results[1].runs[0].plan == "function" and "signal 11" in results[1].runs[0].detail
    assert "chatter" not in capfd.readouterr().out


def test_a_kill_from_outside_is_no_crash():
    with Sandbox(resolve("example")) as sandbox:
        sandbox.run(CASE)
        os.kill(sandbox.pid, signal.SIGKILL)
        assert [run.verdict for run in sandbox.run(CASE)] == ["pass"]
        psutil.Process(sandbox.pid).parent().kill()
        assert [run.verdict for run in sandbox.run(CASE)] == ["pass"]


def test_closing_leaves_no_process():
    with Sandbox(resolve("example")) as sandbox:
        sandbox.run(CASE)
        child = psutil.Process(sandbox.pid)
        both = [child, child.parent()]
    assert not psutil.wait_procs(both, timeout=10)[1]


def test_a_case_over_the_memory_budget_is_inconclusive():
    with Sandbox(resolve("example"), memory_gib=0.01) as sandbox:
        (run,) = sandbox.run(Case.parse("fwd x=1x1x9999999 w=1x1x1"))
    assert run.verdict == "inconclusive" and "memory" in run.detail


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import missing_module", "No module named 'missing_module'"),
        ("def conv2(case, x, w, y): ...", "Did you mean conv2?"),
        ("def conv(case, x): ...", "must take (case, x, w, y)"),
        ("import os; os.abort()", "signal 6"),
    ],
)
def test_a_function_that_does_not_load_is_named(tmp_path, source, words):
    (tmp_path / "mine.py").write_text(source)
    with Sandbox(resolve(f"{tmp_path}/mine.py:conv")) as sandbox, pytest.raises(UserError) as caught:
        sandbox.run(CASE)
    assert words in str(caught.value)


def test_a_start_without_memory_is_named_without_a_traceback(monkeypatch):
    def full(*_):
        raise MemoryError("the GPU is full")

    monkeypatch.setattr(serve, "make_lanes", full)
    parent, child = multiprocessing.Pipe()
    parent.send((None, 1, {}))
    serve.serve(resolve("example"), child, SharedStatus())
    assert parent.recv() == ("The target can't start: the GPU is full.", Ending.BAD_INPUT)
