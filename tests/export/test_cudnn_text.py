"""What can be checked of cuDNN's exports without a GPU."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from export.exporting import claimed, cudnn_headers, every_key, written

from convfuzz.errors import UserError
from convfuzz.export.folder import export
from convfuzz.records.fault import Fault
from convfuzz.records.plan import Plan
from convfuzz.targets.cudnn.reproducer import CudnnReproducer
from convfuzz.targets.cudnn.reproducer.errata import errata
from convfuzz.targets.cudnn.reproducer.log import excerpt
from convfuzz.targets.registry import resolve

LOGS = Path(__file__).parents[1] / "importers" / "output"
LINE = "dgrad x=1x1x2x1 w=1x1x1x3 pad=0,17"


def assert_compiles(folder, headers):
    command = [*CudnnReproducer.toolchain.compiler, "-std=c++20", "-c", "repro.cpp", f"-I{headers}"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def on_cudnn(line, **fields):
    return claimed(line, target="cudnn", on_gpu=True, **fields)


@pytest.mark.parametrize("file", ["repro.cpp", "repro.py"])
def test_cudas_code_for_no_memory_is_not_taken_for_the_start_of_a_longer_code(tmp_path, file):
    written(tmp_path, resolve("cudnn"), on_cudnn(f"{LINE} plan=engine2/default"))
    assert '"err 2 "' in (tmp_path / file).read_text()


@pytest.mark.slow
def test_every_branch_compiles_and_pythons_constants_are_the_headers(tmp_path):
    headers = cudnn_headers()
    plans = ["engine2/k2=7,k3=0", "algo1/tensor-op", "biasact1/default"]
    cases = [case.replace(plan=plans[index % 3]) for index, case in enumerate(every_key())]
    written(tmp_path, resolve("cudnn"), on_cudnn(cases[0], verdict="hang", history=tuple(cases)), cases[1])
    compile((tmp_path / "repro.py").read_text(), "repro.py", "exec")
    with (tmp_path / "repro.cpp").open("a") as file:
        file.writelines(
            f"static_assert({name} == {value});\n" for name, value in CudnnReproducer.constants.items()
        )
    assert_compiles(tmp_path, headers)


@pytest.mark.slow
def test_a_death_before_any_plan_is_reproduced_by_listing_every_offer(tmp_path):
    written(tmp_path, resolve("cudnn"), on_cudnn(LINE, verdict="crash"))
    python = (tmp_path / "repro.py").read_text()
    compile(python, "repro.py", "exec")
    assert "for mode in (CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK)" in python
    assert_compiles(tmp_path, cudnn_headers())


def test_both_reproducers_pin_the_engine_and_knobs_and_give_1d_a_first_axis(tmp_path):
    written(tmp_path, resolve("cudnn"), on_cudnn("fwd x=2x3x5 w=4x3x2 layout=nhwc plan=engine76/k2=4,k13=0"))
    python, cpp = ((tmp_path / name).read_text() for name in ("repro.py", "repro.cpp"))
    assert "engine=76," in python and "knobs={2: 4, 13: 0}" in python
    assert "engine = 76;" in cpp and "knobs = {{2, 4}, {13, 0}};" in cpp
    assert "Tensor((2, 3, 1, 5), (15, 1, 15, 3)" in python


def test_a_plan_that_cudnn_cannot_have_is_refused(tmp_path):
    with pytest.raises(UserError, match="no plan of cuDNN"):
        written(tmp_path, resolve("cudnn"), on_cudnn(f"{LINE} plan=jit:avx2"))


def test_the_report_names_the_kernels_and_the_engine_behind_a_legacy_algorithm(tmp_path):
    finding = on_cudnn(
        f"{LINE} plan=algo1/default", kernels=("pad<float>()", "dgrad"), twins=("engine76/k2=4",)
    )
    export(Fault((finding,)), resolve("cudnn"), tmp_path, run=False)
    words = "It launches these kernels, and so does `engine76/k2=4`:\n\n```text\npad<float>()\ndgrad\n```\n"
    assert words in (tmp_path / "report.md").read_text()


def rules(*findings):
    return [rule for each in errata(Fault(findings)) for rule in json.loads(each.text)["rules"]]


def test_errata_block_each_failing_engine_on_this_version_only():
    finding = on_cudnn(f"{LINE} plan=engine76/k2=4", agreeing=(Plan("engine0/default"),))
    siblings = tuple(replace(finding.run, plan=Plan(plan)) for plan in ("engine73/k2=1", "algo1/tensor-op"))
    found = rules(replace(finding, siblings=siblings))
    assert [(rule["operation"], rule["engine"]) for rule in found] == [
        ("ConvBwdData", 76),
        ("ConvBwdData", 73),
    ]
    assert (found[0]["cudnn_version_start"], found[0]["cudnn_version_end"]) == (91900, 91901)
    assert "knob" not in found[0]


def test_errata_spare_an_engine_that_passes_with_other_knobs():
    (rule,) = rules(on_cudnn(f"{LINE} plan=engine2/k2=7,k3=0", agreeing=(Plan("engine2/k2=1,k3=0"),)))
    assert rule["knob"] == ["k2=7", "k3=0"]


def test_errata_spare_an_engine_that_fails_only_after_another_has():
    cause = on_cudnn(f"{LINE} plan=engine76/default")
    spoiled = on_cudnn(f"{LINE} plan=engine0/default", history=(cause.run.pinned,))
    assert [rule["engine"] for rule in rules(spoiled, cause)] == [76]
    assert [rule["engine"] for rule in rules(spoiled)] == [0]


def test_errata_name_a_fused_graph_and_no_legacy_algorithm():
    (rule,) = rules(on_cudnn("fwd x=1x1x4 w=1x1x2 fuse=bias-relu plan=fused3/default"))
    assert rule["operation"] == "ConvFwd_ADD_RELU_FWD"
    assert rules(on_cudnn(f"{LINE} plan=algo1/tensor-op")) == []


@pytest.mark.parametrize(("api", "wanted"), [("backend", "engine_id"), ("legacy", "mathType")])
def test_the_log_keeps_the_launches_and_drops_times_and_processes(api, wanted):
    whole = LOGS / f"cudnn-9.19-{api}.log"
    cut = "\n".join(excerpt(whole.read_text()))
    assert cut.startswith("I! CuDNN (v91900")
    assert wanted in cut
    assert "Process=" not in cut
    assert len(cut) < len(whole.read_text())
