import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from driving import TESTS, convfuzz

from convfuzz import Case
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import InternalError, Sandbox
from convfuzz.targets import registry
from convfuzz.targets.example import convolve

CASE = Case.parse("fwd x=1x2x5 w=3x2x2")


def unruly(name):
    return f"{Path(__file__).with_name('unruly.py')}:{name}"


def sandbox_for(name, **variables):
    return Sandbox(registry.resolve(unruly(name)), variables=variables)


def limit_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, 6 * 2**30))


@pytest.mark.parametrize("own_session", [0, 1])
def test_a_crash_after_a_fork_is_a_crash_and_leaves_no_process(tmp_path, own_session):
    with sandbox_for("forks_and_crashes", FORK_FILE=str(tmp_path / "fork")) as sandbox:
        (run,) = sandbox.run(CASE.replace(seed=own_session))
        assert (run.verdict, run.cause.signal) == ("crash", signal.SIGSEGV)
        assert not psutil.pid_exists(int((tmp_path / "fork").read_text()))


def test_only_the_end_of_what_a_target_prints_is_held():
    with sandbox_for("prints_and_aborts") as sandbox:
        (run,) = sandbox.run(CASE)
    assert run.cause.message == "its output takes 0 bytes"


def test_a_rounding_mode_that_the_target_leaves_changes_no_later_case():
    case = Case.parse("fwd x=2x8x9 w=3x8x2 data=uniform")
    with sandbox_for("rounds_upward") as sandbox:
        first, _, again = (sandbox.run(each)[0] for each in (case, CASE, case))
    assert first.verdict == "pass" and first.evidence == again.evidence


@pytest.mark.parametrize(("seed", "verdict"), [(0, "crash"), (1, "hang")])
def test_a_death_keeps_its_plans_traits(monkeypatch, seed, verdict):
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.05")
    with sandbox_for("noisy_and_crashing") as sandbox:
        (run,) = sandbox.run(CASE.replace(seed=seed))
    assert run.verdict == verdict and {"fft", "nondeterministic"} <= set(run.plan.traits.notes)


@pytest.mark.skipif(not registry.resolve("onednn").kind.is_installed(), reason="needs oneDNN")
@pytest.mark.slow
def test_threads_that_a_limit_refuses_are_no_crash(tmp_path):
    line = "fwd x=1x1x3 w=1x1x1 threads=1024"
    environment = {**os.environ, "OMP_STACKSIZE": "8M"}
    arguments = ("check", line, "--target", "onednn", "--json")
    done = convfuzz(*arguments, cwd=tmp_path, preexec_fn=limit_address_space, env=environment)
    assert done.returncode == 2
    refused = [each for each in done.records if each.get("verdict") == "inconclusive"]
    assert refused and all("6,442,450,944 bytes of address space" in each["detail"] for each in refused)


@pytest.mark.parametrize("name", ["lacks_memory", "cannot_allocate"])
def test_an_allocation_that_fails_is_no_fault(name):
    with sandbox_for(name) as sandbox:
        assert [run.verdict for run in sandbox.run(CASE)] == ["inconclusive"]


def test_an_error_in_our_code_counts_only_if_it_recurs_in_fresh_processes(tmp_path):
    with sandbox_for("breaks_its_process", COUNT_FILE=str(tmp_path / "count")) as sandbox:
        assert [run.verdict for run in sandbox.run(CASE.replace(seed=2))] == ["pass"]
        with pytest.raises(InternalError, match="not callable"):
            sandbox.run(CASE.replace(seed=99))


def forward_only(case, x, w, y):
    if case.op != "fwd":
        raise NotImplementedError("forward only")
    convolve(case, x, w, y)


USERS_TESTS = """
import pytest
from convfuzz import assert_convolution, cases
from hypothesis import given, settings, strategies
from runner.test_unruly import forward_only

def test_refused():
    assert_convolution(forward_only, "wgrad x=1x1x2 w=1x1x1")

ONE = strategies.just("wgrad x=1x1x2 w=1x1x1")

@pytest.mark.parametrize("drawn", [cases(ops="wgrad"), ONE, cases(work=500)])
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(data=strategies.data())
def test_drawn(drawn, data):
    assert_convolution(forward_only, data.draw(drawn))

def test_unrelated():
    pass
"""


def test_a_test_that_checks_nothing_is_skipped_with_the_reason(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-rs", "-o", f"pythonpath={TESTS}"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert "test_mine.py sss.." in said
    assert "Nothing was checked: wgrad x=1x1x2 w=1x1x1 is unsupported" in said


@pytest.mark.parametrize(("name", "verdict"), [("compiles", "pass"), ("is_always_slow", "hang")])
def test_a_slow_first_call_is_no_hang_if_the_second_is_quick(name, verdict, monkeypatch):
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.05")
    with sandbox_for(name) as sandbox:
        assert [run.verdict for run in sandbox.run(CASE)] == [verdict]


def test_time_inside_a_compiler_is_no_hang_even_in_a_campaigns_stream_of_cases(monkeypatch):
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.05")
    with sandbox_for("is_in_a_compiler") as sandbox:
        (result,) = sandbox.run_many([Job(CASE)])
    assert [run.verdict for run in result.runs] == ["pass"]


@pytest.mark.parametrize("name", ["leaps_the_guard", "leaps_far", "copies_guard_to_guard", "writes_all_ones"])
def test_no_stray_write_goes_unseen(name):
    with sandbox_for(name) as sandbox:
        assert sandbox.run(CASE)[0].verdict in ("out-of-bounds", "crash")
