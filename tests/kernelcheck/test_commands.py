"""A kernel with PyTorch's signature as the --target of the commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from driving import convfuzz

from convfuzz import Case
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve

pytest.importorskip("torch")
HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_an_exception_is_a_refusal_outside_what_the_kernel_takes_and_an_error_inside(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch.nn.functional as F\n"
        "def conv(x, weight, stride=1, padding=0, groups=1):\n"
        "    batch, channels, length = x.shape\n"
        "    y = F.conv1d(x, weight, None, stride, padding, 1, groups)\n"
        "    return y.view(batch, *[-1] * (length == 20), len(weight), -1)\n"
    )
    lines = {"x=1x2x5x5 w=3x2x2x2": "unsupported", "x=1x2x20 w=3x2x2": "error", "x=1x2x5 w=3x2x2": "pass"}
    with Sandbox(resolve(f"{tmp_path}/mine.py:conv")) as sandbox:
        assert {line: sandbox.run(Case.parse(f"fwd {line}"))[0].verdict for line in lines} == lines


@pytest.mark.slow
def test_a_campaign_says_what_it_learned_and_checks_nearly_all_that_it_draws(tmp_path):
    target = f"{HERE / 'styles.py'}:short_conv"
    options = ("--cases", 150, "--seed", 1, "--workers", 1, "--json")
    done = convfuzz("run", "--target", target, *options, cwd=tmp_path)
    assert done.returncode == 0 and done.records[-1]["verdicts"]["pass"] > 130
    assert "filter=2..4" in done.records[-1]["environments"][0]["notes"][0]
    assert (
        "It takes: op=fwd,dgrad,wgrad rank=1" in done.stderr and "32-bit indices went untested" in done.stderr
    )


@pytest.mark.slow
def test_a_fault_is_traced_to_the_forward_pass_minimized_compared_and_exported(tmp_path):
    shutil.copy(HERE / "torch_style.py", tmp_path / "mine.py")
    (tmp_path / "old.py").write_text((tmp_path / "mine.py").read_text().replace("(128,", "(2**20,"))
    target = ("--target", "mine.py:causal_conv1d")
    line = "dgrad x=2x3x300 w=3x1x4 groups=3 pad=3:0"
    (fault,) = convfuzz("minimize", line, *target, "--json", cwd=tmp_path).records
    assert "fwd x=1x1x129 w=1x1x2 pad=1:0" in str(fault)
    replayed = convfuzz("replay", *target, "--baseline", "old.py", cwd=tmp_path)
    assert replayed.returncode == 1 and "1 regression" in replayed.stdout
    assert convfuzz("export", fault["id"], "-o", "out", *target, cwd=tmp_path).returncode == 0
    source = (tmp_path / "out/repro.py").read_text()
    assert "import convfuzz" not in source and "from convfuzz" not in source
    for file, status in (("mine.py", 1), ("old.py", 0)):
        variables = os.environ | {"FUNCTION_FILE": str(tmp_path / file)}
        done = subprocess.run([sys.executable, "out/repro.py"], cwd=tmp_path, env=variables, check=False)
        assert done.returncode == status


@pytest.mark.slow
def test_a_kernel_that_refuses_what_its_baseline_takes_is_no_all_clear(tmp_path):
    source = (HERE / "torch_style.py").read_text()
    (tmp_path / "old.py").write_text(source)
    (tmp_path / "new.py").write_text(source.replace("groups == 1", "groups == 1 and bias is None"))
    options = ("--target", "new.py:sound", "--baseline", "old.py", "--cases", 60, "--workers", 1, "--seed", 1)
    done = convfuzz("run", *options, cwd=tmp_path)
    assert done.returncode == 2 and "refused, though the baseline takes it" in done.stdout + done.stderr
