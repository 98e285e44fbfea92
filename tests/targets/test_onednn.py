import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.records.run import Verdict
from convfuzz.runner.child.judging import refusal_run
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED, Refused
from convfuzz.targets.onednn.workspace import Workspace
from convfuzz.targets.registry import resolve
from convfuzz.triage.confirm import confirm
from convfuzz.triage.retest import run_after

OTHER_BUILD = os.environ.get("CONVFUZZ_TEST_ONEDNN")
_LINES = (Path(__file__).parents[1] / "cases" / "faults-onednn.txt").read_text().splitlines()
OVERRUN, WRONG = (line for line in _LINES if line and not line.startswith("#"))

FEATURES = [
    "fwd x=2x16x9 w=16x8x3 groups=2 stride=2 pad=0:2 mode=conv",
    "fwd x=2x16x7x7 w=16x16x3x3 layout=nhwc fuse=bias-relu beta=-1",
    "fwd x=2x16x7x7 w=16x16x3x3 layout=nhwc fuse=bias-relu alpha=-2 beta=2",
    "fwd x=2x16x7x7 w=16x16x3x3 layout=nhwc dtype=i8",
    "fwd x=2x16x7x7 w=16x1x3x3 groups=16 layout=nhwc dtype=i8 alpha=2 fuse=bias",
    "fwd x=2x4x9x9 w=4x4x3x3 xgap=1 ygap=0,1,0,2 offset=1,2,3 data=normal",
    "dgrad x=2x16x10x9 w=16x16x3x2 pad=2:0,0:1 dilation=1,2 mode=conv alpha=2 beta=-1",
    "dgrad x=3x2x5x4x6 w=2x2x2x2x3 layout=chwn data=wide",
    "wgrad x=4x16x8x8 w=16x16x3x2 mode=conv beta=2 threads=2",
    "dgrad x=2x16x10x9 w=32x8x3x2 groups=2 stride=2 pad=2:0,0:1 mode=conv alpha=2 beta=-1 fuse=bias-relu",
    "dgrad x=2x16x9x8 w=32x16x3x2 stride=2 dtype=u8 out=f32 layout=nhwc fuse=bias alpha=2 data=wide",
    "fwd x=2x16x7x7 w=16x16x3x3 layout=nhwc dtype=u8 beta=1",
    "fwd x=2x16x7x7 w=16x16x3x3 layout=nhwc dtype=i8 out=i32",
    "fwd x=2x16x7x7 w=20x8x3x3 groups=2 pad=1 layout=nhwc dtype=u8 fuse=bias-relu beta=0.25 "
    "xscale=0.5 wscale=0.5,1,2 yscale=0.25 xzero=128 yzero=3",
    "fwd x=2x16x7x7 w=16x16x3x3 layout=nhwc dtype=i8 fuse=bias xscale=0.02 wscale=0.003,0.002 yscale=0.05",
    "dgrad x=2x16x7x7 w=16x16x3x3 layout=nhwc dtype=u8 out=i8 wscale=1,2 yscale=2 xscale=2 xzero=-5 yzero=9",
]


def needs(flag):
    if flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"needs a CPU with {flag}")


@pytest.fixture(scope="module", params=["installed", "other"])
def sandbox(request):
    if request.param == "other" and not OTHER_BUILD:
        pytest.skip("CONVFUZZ_TEST_ONEDNN names no second build of oneDNN")
    with Sandbox(resolve("onednn", OTHER_BUILD if request.param == "other" else None)) as opened:
        yield opened


def runs(sandbox, line, *scope):
    return {run.plan: run for run in sandbox.run(Case.parse(line), *scope)}


@pytest.mark.parametrize("line", FEATURES)
def test_every_feature_of_a_case_reaches_onednn(sandbox, line):
    assert {run.verdict for run in runs(sandbox, line).values()} == {Verdict.PASS}


@pytest.mark.parametrize("op", ["fwd", "dgrad", "wgrad"])
def test_bf16_runs_in_every_pass(sandbox, op):
    needs("avx512bw")
    found = runs(sandbox, f"{op} x=2x16x8x8 w=16x16x3x3 dtype=bf16 layout=nhwc alpha=2 beta=1")
    assert {run.verdict for run in found.values()} == {Verdict.PASS}


@pytest.mark.parametrize("op", ["fwd", "dgrad", "wgrad"])
def test_every_pass_runs_as_a_deconvolution_too_and_again_by_name(sandbox, op):
    line = f"{op} x=2x6x10x9 w=8x3x3x2 groups=2 stride=2,3 pad=1:0 dilation=2,1"
    plans = [plan for plan in runs(sandbox, line) if "deconv" in plan.settings]
    assert plans and all(
        [run.verdict for run in runs(sandbox, f"{line} plan={plan}").values()] == ["pass"] for plan in plans
    )


def test_only_a_plan_that_asks_for_determinism_is_held_to_it(sandbox):
    plans = runs(sandbox, "wgrad x=4x8x6x6 w=8x8x3x3 data=normal threads=2")
    assert all(plan.traits.nondeterministic != ("deterministic" in plan.settings) for plan in plans)
    can_ask = tuple(map(int, sandbox.environment.versions["version"].split("."))) >= (3, 4)
    assert any("deterministic" in plan.settings for plan in plans) == can_ask


def test_the_int8_fault_of_onednns_issue_5080_fails_on_3_11_1_and_not_on_3_13_4():
    needs("avx512_vnni")
    builds = [os.environ.get("CONVFUZZ_TEST_OLD_ONEDNN"), OTHER_BUILD]
    if not all(builds):
        pytest.skip("needs oneDNN 3.11.1 in CONVFUZZ_TEST_OLD_ONEDNN, and 3.13.4 in CONVFUZZ_TEST_ONEDNN")
    line = "fwd x=1x1x32x64 w=1x1x2x4 stride=2,1 pad=0,1:2 dtype=i8 out=i32 layout=nhwc"
    with Sandbox(resolve("onednn", builds[0])) as old, Sandbox(resolve("onednn", builds[1])) as new:
        assert runs(old, line)["brg_conv_fwd:avx512_core_vnni"].evidence.wrong == 48
        assert {run.verdict for run in runs(new, line).values()} == {Verdict.PASS}


@pytest.mark.skipif(not OTHER_BUILD, reason="CONVFUZZ_TEST_ONEDNN names no second build of oneDNN")
def test_an_overrun_shows_wherever_the_reordered_tensors_end():
    needs("avx2")
    line = "dgrad x=1x1x1 w={}x1x1 stride=3 pad=1 plan=brgconv_strided:avx2/blocked"
    with Sandbox(resolve("onednn", OTHER_BUILD)) as sandbox:
        seen = [sandbox.run(Case.parse(line.format(count)))[0].verdict for count in (3700, 3760, 3808, 3809)]
    assert seen == ["pass", *["out-of-bounds"] * 3]


def test_unsigned_bytes_that_saturate_without_vnni_raise_no_alarm(monkeypatch):
    needs("avx2")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    case = Case.parse("fwd x=1x16x2x2 w=16x16x1x1 dtype=u8 out=i32 layout=nhwc")
    case = tensors.adopt(case, {"x": np.full(case.x, 255), "w": np.full(case.w, 127)})
    with Sandbox(resolve("onednn")) as sandbox:
        assert {run.verdict for run in sandbox.run(case)} == {Verdict.PASS}
        assert sandbox.environment.versions["isa"] == "avx2"


def test_a_signed_deconvolution_is_judged_just_up_to_where_it_may_saturate(monkeypatch):
    needs("avx2")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    case = Case.parse("dgrad x=1x64x4x4 w=16x64x1x1 dtype=i8 out=i32 layout=nhwc")
    with Sandbox(resolve("onednn")) as sandbox:
        for weight, judges_gemm in ((127, True), (-128, False)):
            found = sandbox.run(tensors.adopt(case, {"y": np.ones(case.y), "w": np.full(case.w, weight)}))
            assert {run.verdict for run in found} == {Verdict.PASS}
            assert any("gemm" in run.engine for run in found) == judges_gemm


@pytest.mark.skipif(not OTHER_BUILD, reason="CONVFUZZ_TEST_ONEDNN names no second build of oneDNN")
def test_a_reorder_that_is_offered_and_fails_to_build_is_an_error(monkeypatch):
    """After its first error, oneDNN 3.13 builds no kernel. That must not pass for a lack of support."""
    needs("avx2")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    with Sandbox(resolve("onednn", OTHER_BUILD)) as sandbox:
        sandbox.run(Case.parse("fwd x=1x16386x1 w=1x16386x1 stride=32765 layout=nhwc plan=jit:avx2"))
        (run,) = sandbox.run(Case.parse("fwd x=1x16x5x5 w=16x16x3x3 plan=jit:avx2/blocked"))
    assert run.verdict is Verdict.ERROR


def test_an_overrun_of_the_scratchpad_is_seen_to_the_byte(sandbox):
    needs("avx2")
    failing = {plan: run for plan, run in runs(sandbox, OVERRUN).items() if run.verdict.fails}
    # On a CPU without AVX-512, the deconvolution hands the case to that engine too.
    assert failing.keys() - {"conv:any+jit_1x1:avx2/deconv"} == {"jit_1x1:avx2"}
    assert {run.verdict for run in failing.values()} == {Verdict.OUT_OF_BOUNDS}
    assert "1,920 bytes past the end of the workspace" in failing["jit_1x1:avx2"].detail


def test_the_wrong_filter_gradient_is_seen(sandbox):
    needs("avx512bw")
    found = runs(sandbox, WRONG)
    # It writes astray, so what shows depends on where the buffers lie.
    assert found["jit:avx512_core"].verdict in (Verdict.WRONG, Verdict.OUT_OF_BOUNDS, Verdict.CRASH)
    assert found["ref:any"].verdict is Verdict.PASS


def test_plans_follow_onednns_order_and_each_runs_again_by_name(sandbox):
    needs("avx2")
    line = "fwd x=2x16x8x8 w=16x16x3x3"
    found = runs(sandbox, line)
    ranks = [run.rank for plan, run in found.items() if "/" not in plan]
    assert ranks == list(range(len(ranks))) and "jit:avx2/blocked" in found
    for plan in found:
        assert runs(sandbox, f"{line} plan={plan}")[plan].verdict is Verdict.PASS


def test_reference_loops_get_small_cases_and_a_share_of_larger_ones(sandbox):
    def share(line):
        jobs = (Job(Case.parse(f"{line} seed={seed}")) for seed in range(30))
        return sum(any(run.engine == "ref:any" for run in each.runs) for each in sandbox.run_many(jobs)) / 30

    assert share("fwd x=1x2x8x8 w=2x2x3x3") == 1
    assert 0 < share("fwd x=1x16x12x12 w=16x16x3x3") < 0.5


def test_a_reference_loop_that_would_pass_for_a_hang_is_left_out(sandbox):
    (run,) = runs(sandbox, "dgrad x=1x1x400x400 w=1x1x200x200 stride=400 plan=ref:any").values()
    assert run.verdict is Verdict.UNSUPPORTED


def test_int8_weights_that_a_kernel_may_halve_raise_no_alarm(sandbox):
    for value in (63, 127):
        found = runs(
            sandbox, f"fwd x=1x16x4x4 w=16x16x1x1 dtype=i8 layout=nhwc alpha=0.00024414 data=const:{value}"
        )
        assert {run.verdict for run in found.values()} == {Verdict.PASS}


def test_a_compute_type_that_onednn_lacks_is_unsupported(sandbox):
    (run,) = runs(sandbox, "fwd x=1x4x5x5 w=4x4x3x3 compute=f64").values()
    assert run.verdict is Verdict.UNSUPPORTED


def test_closed_plans_give_their_memory_back():
    job = Job(Case.parse("fwd x=1x8x4x4 w=8x8x1x1 layout=nhwc fuse=bias plan=ref:any"), OFFERED)
    sizes = []
    # A process of its own has no freed memory that a leak could hide in.
    with Sandbox(resolve("onednn")) as sandbox:
        for count in (10, 100):
            assert len(list(sandbox.run_many([job] * count))) == count
            sizes.append(psutil.Process(sandbox.pid).memory_info().rss)
    assert sizes[1] - sizes[0] < 2**21


def test_a_write_past_a_reordered_tensor_is_named():
    workspace = Workspace({"the reordered x": 100, "the reordered y": 64}, 10)
    memory = ctypes.create_string_buffer(workspace.size)
    slots = workspace.lay(ctypes.addressof(memory))
    ctypes.memset(slots["the reordered y"], 0, 64)
    workspace.check(ctypes.addressof(memory))
    ctypes.memset(slots["the reordered y"], 0, 67)
    with pytest.raises(Refused, match="3 bytes between the reordered y and the scratchpad") as caught:
        workspace.check(ctypes.addressof(memory))
    assert refusal_run(Case.parse(WRONG), None, caught.value).verdict == "out-of-bounds"


def test_a_sum_past_the_reordered_result_shows():
    workspace = Workspace({"the reordered y": 64}, 10, "the reordered y")
    memory = ctypes.create_string_buffer(workspace.size)
    ctypes.c_float.from_address(workspace.lay(ctypes.addressof(memory))["the reordered y"] + 64).value += 1
    with pytest.raises(Refused, match="4 bytes between the reordered y"):
        workspace.check(ctypes.addressof(memory))


@pytest.mark.skipif(not OTHER_BUILD, reason="CONVFUZZ_TEST_ONEDNN names no second build of oneDNN")
def test_another_build_is_the_one_that_loads():
    with Sandbox(resolve(None, OTHER_BUILD)) as other, Sandbox(resolve("onednn")) as installed:
        (main,) = (file for file in other.environment.libraries if "libdnnl" in file)
        assert main not in installed.environment.libraries
        assert other.environment.versions != installed.environment.versions


def _why_not(library):
    with pytest.raises(UserError) as caught:
        spec = resolve("onednn", library)
        spec.kind.preload(spec)
    return str(caught.value)


def test_a_folder_or_file_without_onednn_is_refused_with_the_cause(tmp_path):
    assert "holds no libdnnl.so" in _why_not(tmp_path)
    (tmp_path / "libdnnl.so.3").write_text("text")
    assert "doesn't load" in _why_not(tmp_path)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("int other;", "is not oneDNN"),
        ("int v[8] = {2, 6, 3}; int *dnnl_version() { return v; }", "oneDNN 2.6.3"),
    ],
)
def test_another_library_or_an_old_version_is_refused_with_the_cause(tmp_path, source, words):
    library = tmp_path / "libdnnl.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    assert words in _why_not(library)


def test_screening_gives_an_engine_one_death_for_each_case_and_check_gives_each_plan_its_own():
    case = Case.parse("fwd x=1x8x1 w=8x8x1 layout=nhwc beta=1 offset=0,0,1")
    with Sandbox(resolve("onednn")) as sandbox:
        every = sandbox.run(case)
        (screened,) = sandbox.run_many([Job(case)])
    if not (dead := {run.engine for run in every if run.verdict.fatal}):
        pytest.skip("no implementation crashes on this case here")
    assert len([run for run in every if run.engine in dead]) > len(dead)
    assert [run.verdict for run in screened.runs if run.engine in dead] == ["crash"] * len(dead)
    assert {run.plan for run in screened.runs} >= {run.plan for run in every if run.engine not in dead}


@pytest.mark.skipif(not OTHER_BUILD, reason="CONVFUZZ_TEST_ONEDNN names no second build of oneDNN")
def test_a_history_is_pinned_to_the_plans_that_matter():
    needs("avx2")
    lines = ["fwd x=514x1x4 w=1x1x1 fuse=bias", "fwd x=1x65536x3 w=1x65536x1 stride=32766 layout=nhwc"]
    history, victim = [*map(Case.parse, lines)], Case.parse("fwd x=1x1x1 w=1x1x1 pad=1 layout=nhwc")
    with Sandbox(resolve("onednn", OTHER_BUILD)) as other:
        failing = [run for run in run_after(other, history, victim) if run.verdict.fails]
        if not failing:
            pytest.skip("this build and CPU don't keep that error")
        confirmed = confirm(other, failing[0], history)
        assert all(case.plan for case in confirmed.history) and confirmed.history[-1].x == history[-1].x
        assert run_after(other, confirmed.history, confirmed.run.pinned)[0].verdict == "error"
