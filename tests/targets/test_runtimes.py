"""ONNX Runtime and OpenVINO as targets."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from export.exporting import assert_proves, claimed, exported, minimized, written
from farm.hosts import LOOPBACK_ONLY, require_namespaces
from runtimes import each_runtime, needs_faults_of

from convfuzz import Case
from convfuzz.export.running import ProgramStatus
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED, Scope
from convfuzz.targets.registry import resolve
from convfuzz.triage.layers import layer_run
from convfuzz.triage.siblings import engine_behind

PLAIN = "fwd x=2x4x6x6 w=4x2x3x3 pad=1 groups=2 fuse=bias"


@each_runtime
def test_each_plan_is_right_on_an_ordinary_case_and_its_name_repeats_just_that_run(runtime):
    with Sandbox(resolve(runtime)) as sandbox:
        runs = sandbox.run(Case.parse(PLAIN), Scope(unlisted=True, knobs=2))
        assert {run.verdict for run in runs} == {Verdict.PASS}
        own = {"onnxruntime": "level=none", "openvino": "hint=throughput"}[runtime]
        ranks = {run.plan: run.rank for run in runs}
        assert (ranks["cpu:conv:pads/shape=dynamic"], ranks[f"cpu:conv:pads/{own}"]) == (0, None)
        assert sandbox.run(runs[-1].pinned, OFFERED) == runs[-1:]
        for plan in ("cpu:conv:valid", "cpu:conv:pads/opset=x", "cpu:conv:pads/shape=round", "tpu:conv:pads"):
            (run,) = sandbox.run(Case.parse(f"{PLAIN} plan={plan}"), OFFERED)
            assert run.verdict is Verdict.UNSUPPORTED, plan


@needs_faults_of("openvino")
@pytest.mark.parametrize(
    ("case", "plan", "behind"),
    [
        ("fwd x=1x1x1x1 w=1x1x1x1 pad=0,2", "conv:pad-node", "conv:pads"),
        ("dgrad x=1x1x1 w=1x1x3 pad=1", "convtranspose:same-lower+output-shape", "convtranspose:same-lower"),
        ("dgrad x=1x1x1 w=1x1x2 pad=0:1", "convtranspose:same-upper+output-shape", None),
    ],
)
def test_a_failure_is_followed_in_the_plainest_spelling_that_has_it(case, plan, behind):
    setting = "shape=dynamic" if "same-lower" in plan else "default"
    with Sandbox(resolve("openvino")) as sandbox:
        (run,) = sandbox.run(Case.parse(f"{case} plan=cpu:{plan}/{setting}"), OFFERED)
        if not run.verdict.fails:
            pytest.skip("this CPU lacks the fault")
        found = engine_behind(sandbox, run)
    assert (found and found.plan) == (behind and f"cpu:{behind}/{setting}")


@pytest.mark.slow
@each_runtime
def test_the_reproducer_passes_what_the_runtime_gets_right(runtime, tmp_path):
    fault = (
        "dgrad x=2x4x7x6 w=6x2x3x2 groups=2 stride=2 pad=1:2,0:1 layout=nhwc alpha=2 beta=-3 fuse=bias-relu"
    )
    control = (
        "fwd x=1x2x9 w=3x2x2 pad=2 dtype=f16 fuse=bias plan=cpu:conv:pad-node/shape=dynamic,weights=input"
    )
    finding = claimed(f"{fault} plan=cpu:convtranspose:pads/bias=batchnorm", target=runtime)
    with written(tmp_path, resolve(runtime), finding, Case.parse(control)) as runner:
        seen = runner.run_both([sys.executable, "repro.py"], True, {})
    assert (seen.fault.status, seen.control.status) == (ProgramStatus.PASSED, ProgramStatus.PASSED), seen


@pytest.mark.slow
@each_runtime
def test_quantized_graphs_and_their_reproducers_pass_unless_the_data_may_saturate(runtime, tmp_path):
    layer = "fwd x=1x8x5x5 w=8x8x3x3 pad=1 dtype=u8 xzero=113"
    scaled = f"{layer} fuse=bias btype=i32 xscale=0.1 yscale=0.02 yzero=9"
    finding = claimed(f"{scaled} wscale=0.2,0.4,0.1 plan=cpu:qdq:pads/weights=float", target=runtime)
    control = Case.parse(f"{layer} out=i32 wtype=u8 wzero=128 plan=cpu:convinteger:pads/zero=input")
    with Sandbox(resolve(runtime)) as sandbox:
        for case in (
            finding.original,
            control,
            Case.parse(f"{scaled} wscale=0.2 plan=cpu:qlinearconv:pads"),
        ):
            assert [run.verdict for run in sandbox.run(case, OFFERED)] == [Verdict.PASS]
        (run,) = sandbox.run(Case.parse(f"{layer} data=const:127").replace(dtype="i8", xzero=0), OFFERED)
        assert run.verdict is Verdict.UNSUPPORTED and "saturate" in run.detail
    with written(tmp_path, resolve(runtime), finding, control) as runner:
        seen = runner.run_both([sys.executable, "repro.py"], True, {})
    assert (seen.fault.status, seen.control.status) == (ProgramStatus.PASSED, ProgramStatus.PASSED), seen


@pytest.mark.slow
@needs_faults_of("onnxruntime")
def test_a_fault_loses_the_settings_that_it_does_not_need_and_is_exported(tmp_path):
    plan = "cpu:conv:same-upper/shape=batch,weights=input"
    finding = minimized(resolve("onnxruntime"), f"fwd x=1x2x9x11 w=5x2x3x3 pad=3 dilation=3 plan={plan}")
    assert str(finding.run.pinned) == "fwd x=1x1x1 w=1x1x1 dilation=2 plan=cpu:conv:same-upper/default"
    assert_proves(exported(tmp_path, finding), "repro.py")


@pytest.mark.slow
@each_runtime
@pytest.mark.parametrize("program", ["target", "reproducer"])
def test_no_telemetry_opens_a_connection_or_writes_an_id(runtime, program, tmp_path):
    require_namespaces("strace")
    (home := tmp_path / "home").mkdir()
    line = f"{PLAIN} plan=cpu:conv:pads/default"
    with written(tmp_path, resolve(runtime), claimed(line, target=runtime)):
        own = (
            ["repro.py"]
            if program == "reproducer"
            else ["-m", "convfuzz", "check", line, "--target", runtime]
        )
    # Either telemetry keeps quiet where a variable says that it is in CI.
    variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    variables |= {"HOME": str(home), "TMPDIR": str(home)}
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=socket", "--output=calls"]
    command = [*LOOPBACK_ONLY, *trace, sys.executable, *own]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "AF_INET" not in (tmp_path / "calls").read_text()
    assert not list(home.rglob("*"))


@pytest.mark.parametrize(
    ("op", "plan", "is_claimed"),
    [
        ("fwd", "cpu:conv:pads/default", True),
        ("fwd", "cpu:conv:same-upper/default", False),
        ("dgrad", "cpu:convtranspose:pads/default", False),
    ],
)
def test_a_published_layer_meets_a_fault_only_as_its_exported_file_would(op, plan, is_claimed):
    run = Run(Case.parse(f"{op} x=1x64x56x56 w=64x64x3x3 pad=1"), Plan(plan), Verdict.WRONG, rank=0)
    sandbox = SimpleNamespace(spec=resolve("openvino"), environment=None)
    assert bool(layer_run(sandbox, run)) == is_claimed
