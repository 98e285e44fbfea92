import importlib.metadata
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from export.exporting import assert_proves, claimed, every_key, exported, lines_of, minimized, written

from convfuzz import Case
from convfuzz.errors import UserError
from convfuzz.export import toolchain
from convfuzz.export.running import ProgramStatus
from convfuzz.importers.read import read_cases
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.onednn.reproducer import OneDnnReproducer
from convfuzz.targets.registry import resolve

LIBRARY = os.environ.get("CONVFUZZ_TEST_ONEDNN")
OPTIONS = ["--library", LIBRARY] if LIBRARY else []
# Judges every case of the history, which the reproducer itself only runs.
HARNESS = """
#define main unused
#include "judged.cpp"
#undef main
int main() {
    for (const Case& c : history()) launch(c, compare), puts("[]");
}
"""
# Does harm after each launch, as $HARM says.
HARMFUL = """
#include <oneapi/dnnl/dnnl.h>
#include <unistd.h>
#include <csignal>
#include <cstdlib>
#include <string>
dnnl_status_t harmful(dnnl_primitive_t primitive, dnnl_stream_t stream, int count,
                      const dnnl_exec_arg_t* args) {
    std::string harm = getenv("HARM");
    if (harm == "hang") pause();
    if (harm == "crash") raise(SIGSEGV);
    if (harm != "unwritten") dnnl_primitive_execute(primitive, stream, count, args);
    float *x, *w, *y;
    for (int i = 0; i < count; i++) {
        if (args[i].arg == DNNL_ARG_SRC) dnnl_memory_get_data_handle(args[i].memory, (void**)&x);
        if (args[i].arg == DNNL_ARG_WEIGHTS) dnnl_memory_get_data_handle(args[i].memory, (void**)&w);
        if (args[i].arg == DNNL_ARG_DST) dnnl_memory_get_data_handle(args[i].memory, (void**)&y);
    }
    if (harm == "adds past") y[3] += 1;
    if (harm == "wrong") y[0] += 0.01;
    if (harm == "input") x[0] += 1;
    if (harm == "underrun") y[-1] = 0;
    if (harm == "guard to guard") x[4] = w[2];
    if (harm == "leap") y[1 << 20] = 0;
    return dnnl_success;
}
#define dnnl_primitive_execute harmful
#include "judged.cpp"
"""
SMALL = [
    "fwd x=1x4x3 w=2x2x2 groups=2 dtype=u8 out=i32 alpha=2 fuse=bias-relu beta=1",
    "dgrad x=1x2x5 w=2x2x2 stride=2 dtype=bf16 xgap=1 mode=conv",
    "wgrad x=2x2x3 w=2x2x2 alpha=2 beta=-1 offset=1",
]
HARMS = {
    "none": "every element is",
    "hang": "hung for 1 s",
    "crash": "signal 11",
    "unwritten": "3 of 3 elements",
    "wrong": "1 of 3 elements of y are wrong",
    "input": "the input x",
    "adds past": "outside y, at offsets 12 to 15",
    "underrun": "outside y, at offsets -4 to -1",
    "guard to guard": "outside x, at offsets 16 to 18",
    "leap": "signal 11",
}


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(resolve("onednn", LIBRARY)) as sandbox:
        try:
            _ = sandbox.environment
        except UserError as error:
            pytest.skip(str(error))
        yield sandbox


def pytorch_has_the_fault():
    """Its own copy of oneDNN is known to, in this version."""
    return any(each.version.startswith("2.13.") for each in importlib.metadata.distributions(name="torch"))


def build_command(sandbox):
    try:
        return toolchain.build_command(sandbox.spec, sandbox.environment)
    except toolchain.Missing as missing:
        pytest.skip(str(missing))


def passing(sandbox, cases):
    """Of each case that oneDNN takes, its first passing run as a convolution and as a deconvolution."""
    runs = (run for case in cases for run in sandbox.run(case) if run.verdict is Verdict.PASS)
    first = {}
    for run in runs:
        first.setdefault((run.case, "deconv" in run.plan.settings, "deterministic" in run.plan.settings), run)
    return list(first.values())


@pytest.mark.slow
@pytest.mark.parametrize("line", lines_of("faults-onednn.txt"))
def test_each_known_fault_exports_programs_that_fail_and_pass_their_control(tmp_path, sandbox, line):
    finding = minimized(sandbox.spec, line)
    if finding is None:
        pytest.skip("this CPU lacks the instructions of the faulty implementation")
    # PyTorch has no guards to show it the overrun.
    in_pytorch = finding.run.verdict != "out-of-bounds" and pytorch_has_the_fault()
    record = exported(tmp_path, finding, "--torch-seconds", 20 if in_pytorch else 0, *OPTIONS)
    assert_proves(record, "repro.py")
    report = (tmp_path / "out" / "report.md").read_text()
    assert f",convolution,{record['plan'].partition('/')[0]}," in report
    assert record["reproducers"]["repro.py"]["fault_detail"] in report
    if in_pytorch:
        assert_proves(record, "repro_pytorch.py")
        assert (tmp_path / "out" / "repro_pytorch.py").read_text() in report
    build_command(sandbox)
    assert_proves(record, "repro.cpp")


@pytest.mark.slow
def test_the_python_reproducer_passes_what_onednn_gets_right(tmp_path, sandbox):
    runs = passing(sandbox, every_key())
    assert len(runs) >= 5 and any("deconv" in run.plan.settings for run in runs)
    variables = toolchain.variables(OneDnnReproducer(), sandbox.environment)
    for run in runs:
        with written(tmp_path, sandbox.spec, replace(claimed(run.pinned), run=run)) as runner:
            execution = runner.run([sys.executable, "repro.py"], variables)
        assert execution.status is ProgramStatus.PASSED, (run.pinned, execution)


@pytest.mark.slow
def test_the_cpp_reproducer_passes_what_onednn_gets_right(tmp_path, sandbox):
    build = build_command(sandbox)
    cases = [run.pinned for run in passing(sandbox, every_key()) if run.plan.traits.algorithm == "direct"]
    with written(tmp_path, sandbox.spec, claimed(cases[0], history=tuple(cases))):
        (tmp_path / "repro.cpp").rename(tmp_path / "judged.cpp")
        (tmp_path / "repro.cpp").write_text(HARNESS)
    subprocess.run([*build, "-O0"], cwd=tmp_path, check=True)
    done = subprocess.run(["./repro"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[1:] == ["[]"] * len(cases), done.stderr


@pytest.mark.slow
def test_each_listed_cpp_reproducer_passes_what_onednn_gets_right(tmp_path, sandbox):
    build, runs = build_command(sandbox), passing(sandbox, map(Case.parse, SMALL))
    for run in {(run.case, "deconv" in run.plan.settings): run for run in runs}.values():
        with written(tmp_path, sandbox.spec, replace(claimed(run.pinned), run=run)) as runner:
            assert "expected = {" in (tmp_path / "repro.cpp").read_text()
            execution = runner.build_and_run([*build, "-O0"], False, {}).fault
        assert execution.status is ProgramStatus.PASSED, (run.pinned, execution)


@pytest.mark.parametrize("data", [pytest.param("normal", marks=pytest.mark.slow), "ints"])
def test_the_cpp_reproducer_notices_each_kind_of_harm(tmp_path, monkeypatch, sandbox, data):
    build = build_command(sandbox)
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.09")
    finding = claimed(f"fwd x=1x1x4 w=1x1x2 data={data} plan=ref:any/plain", "hang")
    with written(tmp_path, sandbox.spec, finding) as runner:
        (tmp_path / "repro.cpp").rename(tmp_path / "judged.cpp")
        (tmp_path / "repro.cpp").write_text(HARMFUL)
        subprocess.run([*build, "-O0"], cwd=tmp_path, check=True)
        for harm, words in HARMS.items():
            execution = runner.run(["./repro"], {"HARM": harm})
            assert execution.status == ("passed" if harm == "none" else "failed"), execution
            assert re.search(words, execution.words)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (
            "fwd x=1x1x32x64 w=1x1x2x4 stride=2,1 pad=0,1:2 dtype=i8 out=i32 layout=nhwc plan=jit:avx2",
            "OMP_NUM_THREADS=1 benchdnn --conv --dir=FWD_D --dt=s8:s8:s32 --stag=axb --dtag=axb "
            "--attr-scales=wei:common:1 --attr-scratchpad=user "
            "--impl=jit:avx2 mb1_ic1oc1_ih32oh16kh2sh2dh0ph0_iw64ow64kw4sw1dw0pw1",
        ),
        ("wgrad x=2x1x1 w=1x1x1 ygap=0,1,0", " --stag=abx --strides=::2x1x1 "),
        ("fwd x=1x1x3 w=1x1x1 alpha=2 beta=3 fuse=bias-relu", "=linear:2:0+add:f32:per_oc+sum:3+relu "),
    ],
)
def test_a_case_is_stated_to_benchdnn(line, wanted):
    assert wanted in OneDnnReproducer().own_command(Case.parse(line))


def test_benchdnn_gets_no_line_for_what_it_cannot_state():
    for keys in ("fwd offset=1", "fwd mode=conv", "dgrad alpha=2", "fwd stride=2", "fwd plan=jit:avx2/2"):
        assert not OneDnnReproducer().own_command(Case.parse(f"{keys} x=1x1x3 w=1x1x2"))


@pytest.mark.parametrize("plan", ["ref:any", "ref:any/deconv"])
@pytest.mark.parametrize("op", ["fwd", "dgrad", "wgrad"])
def test_a_benchdnn_line_reads_back_as_its_case(op, plan):
    case = Case.parse(
        f"{op} x=3x4x9x8 w=6x2x3x2 groups=2 stride=2,1 dilation=1,2 pad=1,2 dtype=bf16 layout=nhwc"
    )
    assert list(read_cases(OneDnnReproducer().own_command(case.replace(plan=plan)))) == [case]


def test_an_implementation_that_this_cpu_lacks_is_not_the_fault(tmp_path, sandbox):
    with written(tmp_path, sandbox.spec, claimed("fwd x=1x1x4 w=1x1x2 plan=jit:none", "error")) as runner:
        execution = runner.run(
            [sys.executable, "repro.py"], toolchain.variables(OneDnnReproducer(), sandbox.environment)
        )
    assert execution.status is ProgramStatus.NOT_RUN
    assert "has no jit:none" in execution.words


def test_a_death_before_any_plan_is_reproduced_on_the_primitive_that_takes_its_case(tmp_path, sandbox):
    with written(tmp_path, sandbox.spec, claimed("dgrad x=1x1x4 w=1x1x2 dtype=u8", "hang")) as runner:
        variables = toolchain.variables(OneDnnReproducer(), sandbox.environment)
        execution = runner.run([sys.executable, "repro.py"], variables)
    assert "deconvolution" in (tmp_path / "repro.py").read_text().splitlines()[0]
    assert execution.status is ProgramStatus.PASSED, execution
