"""Whom a report goes to, and that it can be filed as it is."""

import os
import platform
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from export.exporting import claimed, convfuzz, every_key, minimized, planted, store, written

from convfuzz import Case
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.export import toolchain
from convfuzz.export.folder import export
from convfuzz.export.privacy import Anonymizer
from convfuzz.export.recipient import failing_step
from convfuzz.export.running import ProgramRunner
from convfuzz.export.sources import ALONE, python_program
from convfuzz.export.subject import Subject
from convfuzz.records.fault import Fault
from convfuzz.records.kind import Kind
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.onednn.reproducer import OneDnnReproducer
from convfuzz.targets.registry import resolve

NEW = os.environ.get("CONVFUZZ_TEST_ONEDNN")
SHIPPED = catalog.faults(Corpus.open("shipped"))
NVJET = ("nvjet_sm90_hsh_64x8_64x16_1x1_h_bz_splitK_NTT", "void cublasLt::splitKreduce_kernel<32>(int)")
TO_NHWC = "void cudnn::engines_precompiled::nchwToNhwcKernel<float>(float*)"
LOST_TAIL = "https://github.com/facebookexperimental/triton/pull/2767"


def unrun(folder, finding, **fields):
    done = export(Fault((finding,), **fields), resolve(finding.environment.target), folder, run=False)
    return done.recipient, (folder / "report.md").read_text()


def shipped_report(folder, id):
    fault = catalog.pick(SHIPPED, id, "shipped")
    export(fault, resolve(fault.target), folder, run=False)
    return (folder / "report.md").read_text()


def inline_program(report):
    return re.search(r"```python\n(.*?)\n```", report, re.DOTALL)[1] + "\n"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(resolve("onednn")) as sandbox:
        try:
            _ = sandbox.environment
        except UserError as error:
            pytest.skip(str(error))
        yield sandbox


@pytest.mark.parametrize(
    ("kernels", "verdict", "culprit", "cited"),
    [
        ((TO_NHWC, *NVJET), "wrong", "cuBLAS 13.1.0", [LOST_TAIL]),
        (NVJET, "out-of-bounds", "cuBLAS 13.1.0", []),
        (("sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_execute_kernel__5x_cublas",), "wrong", "cuBLAS 13.1.0", []),
        (("void cutlass__5x_cudnn::Kernel<cutlass_tensorop_bf16_s16816wgrad>(int)",), "wrong", None, []),
        (("void fft1d_r2c_32<float>(float2*)", "void gemmk1_kernel<cublasGemvTensor>()"), "wrong", None, []),
        ((), "wrong", None, []),
    ],
)
def test_a_fault_is_cublass_if_the_kernel_that_sums_is(tmp_path, kernels, verdict, culprit, cited):
    finding = claimed("fwd x=1x1x4 w=1x1x1 plan=engine1/default", verdict, "cudnn", kernels=kernels)
    environment = replace(finding.environment, versions={"version": "9.19.0", "cublas": "13.1.0"})
    recipient, report = unrun(tmp_path, replace(finding, environment=environment))
    assert (recipient.culprit and recipient.culprit.name) == culprit
    assert [each.url for each in recipient.earlier] == cited
    assert report.splitlines()[0].endswith(", in cuBLAS 13.1.0") == bool(culprit)
    assert ("nvidia_bug" if culprit else "cudnn-frontend/issues") in report.splitlines()[-1]


def test_a_missing_note_stays_cudnns_whoever_does_the_sums(tmp_path):
    finding = claimed("fwd x=1x1x4 w=1x1x1 plan=engine1/default", "imprecise", "cudnn", kernels=NVJET)
    assert unrun(tmp_path, finding, kind=Kind.MISSING_NOTE)[0].culprit is None


def test_the_lost_tail_names_cublas_with_its_version_and_says_what_is_inference(tmp_path):
    report = shipped_report(tmp_path, "c6e4bd8061c6")
    assert re.search(rf"{LOST_TAIL} reports .* is an inference", report)
    for words in ("- cuBLAS: 13.", "- CUDA driver: ", "`CUDNN_DATA_HALF`", "CONVOLUTION_BACKWARD_FILTER"):
        assert words in report
    assert platform.release() not in report


def test_an_overrun_of_the_1x1_kernel_cites_its_issue_and_another_kernels_does_not(tmp_path):
    assert "oneDNN/issues/6035" in shipped_report(tmp_path, "33ed6585750b")
    assert "inference" not in shipped_report(tmp_path, "6ec839f7cff1")


def test_an_int8_deconvolution_is_put_in_onednns_words_with_its_scale(tmp_path):
    finding = claimed("dgrad x=1x1x2 w=2x1x1 dtype=u8 out=i32 plan=jit_deconvolution:avx2/deconv")
    _, report = unrun(tmp_path, finding)
    assert "int8 (u8:s8:s32) deconvolution forward on" in report.splitlines()[0]
    assert "gradient" not in report
    assert "| src (y) | 1×2×2 |" in report and "| weights (w) | 1×2×1 |" in report
    assert re.search("benchdnn --deconv .* --attr-scales=wei:common:1 --attr-scratchpad=user ", report)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("wgrad x=1x1x4 w=1x1x1 dtype=bf16 plan=mkldnn", "bfloat16 conv1d backward (grad_weight)"),
        ("dgrad x=1x1x4x4 w=1x1x1x1 plan=mkldnntranspose", "float32 conv_transpose2d"),
        ("fwd x=1x1x4 w=1x1x1 plan=slowtranspose2d", "float32 conv_transpose1d backward (grad_input)"),
    ],
)
def test_a_call_is_put_in_pytorchs_words(line, words):
    spec = resolve("torch")
    assert spec.kind.reproducer(spec).operation(Case.parse(line)) == words


@pytest.mark.parametrize(("spelling", "cited"), [("same-upper", True), ("pads", False)])
def test_a_runtimes_report_names_its_node_and_its_tracker(tmp_path, spelling, cited):
    line = f"fwd x=1x1x7 w=1x1x3 pad=2 dilation=2 plan=cpu:conv:{spelling}/default"
    _, report = unrun(tmp_path, claimed(line, "error", "onnxruntime"))
    assert "float32 Conv on" in report.splitlines()[0] and "microsoft/onnxruntime" in report.splitlines()[-1]
    assert ("issues/20582" in report) is cited


def test_a_report_names_no_folder_and_its_program_runs_beside_the_function(tmp_path):
    (home := tmp_path / "Project Falcon" / "secret").mkdir(parents=True)
    (home / "kernel.py").write_text("def conv(case, x, w, y):\n    raise ValueError(f'no in {__file__}')\n")
    finding = claimed("fwd x=1x1x3 w=1x1x1", "error", "function:kernel:conv")
    finding = replace(finding, run=replace(finding.run, detail="it read /srv/unreleased/table.npy"))
    export(Fault((finding,)), resolve(f"{home}/kernel.py:conv"), tmp_path / "out", layer_seconds=0)
    report = (tmp_path / "out" / "report.md").read_text()
    assert "no in …/kernel.py" in report and "…/table.npy" in report
    assert not re.search(f"Falcon|secret|unreleased|{tmp_path.name}", report)
    (home / "pasted.py").write_text(inline_program(report))
    done = subprocess.run([sys.executable, "pasted.py"], cwd=home, capture_output=True, text=True)
    assert (done.returncode, "raised ValueError" in done.stdout) == (1, True)


def test_what_only_looks_like_a_path_is_quoted_as_it_is():
    text = "engine1/default and/or 3 / 4, at https://example.org/a/b, (1)/(2)/3"
    assert Anonymizer(planted("wrong"))(text) == text


@pytest.mark.slow
def test_a_fault_of_the_reorder_is_shown_without_the_convolution(tmp_path, sandbox):
    finding = minimized(sandbox.spec, "fwd x=1x8x2x4 w=8x1x2x4 groups=8 dtype=i8 plan=jit_uni_int8:avx2", 3)
    if finding is None:
        pytest.skip("needs oneDNN before 3.10, and AVX2")
    done = export(Fault((finding,)), sandbox.spec, tmp_path, framework_seconds=0, layer_seconds=0)
    report = (tmp_path / "report.md").read_text()
    assert report.splitlines()[0].endswith(", in oneDNN's reorder")
    assert done.seen.step.result.proves and "compensations are wrong" in report
    assert inline_program(report) == (tmp_path / "repro_reorder.py").read_text()
    assert "oneDNN/pull/3886" in report and "benchdnn" not in report
    assert re.search(r"- git hash: [0-9a-f]{40}\n", report) and f"{platform.release()} " in report
    assert sys.prefix not in report and platform.node() not in report.split()


@pytest.mark.slow
def test_the_reorders_alone_pass_what_onednn_gets_right(tmp_path, sandbox):
    library, cases = (
        OneDnnReproducer(),
        [*every_key()[:12], Case.parse("fwd x=1x9x5 w=18x1x3 groups=9 dtype=i8")],
    )
    runs = {run.case: run for case in cases for run in sandbox.run(case) if "ref" not in run.plan}
    runs = [run for run in runs.values() if run.verdict is Verdict.PASS]
    assert any(run.case.dtype == "i8" for run in runs)
    with ProgramRunner(tmp_path, 120, 1) as runner:
        for run in runs:
            subject = Subject(replace(claimed(run.pinned), run=run), None)
            (tmp_path / "alone.py").write_text(python_program(subject, library, library.step))
            execution = runner.run(
                [sys.executable, "alone.py"], toolchain.variables(library, sandbox.environment)
            )
            assert execution.status == "passed", (run.pinned, execution)


@pytest.mark.parametrize(("before", "blamed"), [("os.abort()", False), (f"print({ALONE!r})", True)])
def test_a_failure_on_the_way_to_the_step_is_not_blamed_on_it(tmp_path, before, blamed):
    class Stepping(OneDnnReproducer):
        def template(self, suffix):
            call = f"def call(c, scratch):\n    {before}\n    stop(FAIL, 'wrong')\n"
            return f"{{% extends skeleton %}}{{% block call %}}{call}{{% endblock %}}"

    finding = claimed("fwd x=1x1x3 w=1x1x1 plan=ref:any")
    with written(tmp_path, Stepping(), finding) as runner:
        assert bool(failing_step(Subject(finding, None), Stepping(), runner, {})) is blamed


@pytest.mark.skipif(not NEW, reason="needs oneDNN 3.13 in CONVFUZZ_TEST_ONEDNN")
@pytest.mark.slow
def test_an_export_on_a_build_without_the_fault_gives_the_command_for_the_one_that_has_it(tmp_path, sandbox):
    finding = minimized(resolve("onednn", NEW), "wgrad x=2x1x1 w=1x1x1 ygap=0,1,0", 1)
    id = store(tmp_path / "corpus", finding)
    done = convfuzz(
        "export",
        id,
        "-o",
        tmp_path / "out",
        "--torch-seconds",
        0,
        "--layer-seconds",
        0,
        "--corpus",
        tmp_path / "corpus",
    )
    assert "Don't file it yet" in done.stdout and "Paste" not in done.stdout
    assert re.search(rf"convfuzz export {id} .* --library {re.escape(NEW)}", done.stdout)
