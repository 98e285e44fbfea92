"""`convfuzz model SCRIPT.py`. Each script costs an import of PyTorch, so each shows several things."""

import subprocess
import sys
from pathlib import Path

import pytest
from driving import convfuzz
from torch_scripts import HEAD, check, needs_torch, record, script_of, write

from convfuzz.commands.model import Options, check_file
from convfuzz.errors import UserError
from convfuzz.modelcheck.first_pass import Watcher
from convfuzz.modelcheck.pytorch import script

pytestmark = needs_torch


def test_an_endless_loop_is_recorded_by_layer_and_stopped_without_its_clean_up(tmp_path):
    file = write(
        tmp_path,
        """
        import sys
        class Block(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.up = nn.ConvTranspose2d(width, 2, 3, stride=2, padding=1, output_padding=1)
            def forward(self, x):
                return F.conv2d(self.up(x), torch.ones(2, 1, 2, 2), groups=2)
        net = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), Block(int(sys.argv[1])))
        layer = nn.Conv1d(6, 12, 5, padding=2).half()
        layer(torch.rand(3, 6, 17).half())
        image = torch.rand(2, 6, 9, 7).bfloat16().contiguous(memory_format=torch.channels_last)
        F.conv2d(image, torch.rand(4, 3, 3, 2).bfloat16(), stride=(2, 1), padding=1, groups=2)
        F.conv1d(torch.rand(2, 3, 10)[:, :2, 1:], torch.rand(1, 2, 1))
        try:
            while __name__ == "__main__":
                with torch.autocast("cpu"):
                    net(torch.rand(2, 3, 6, 6)).sum().backward()
        finally:
            open(sys.argv[0] + ".saved", "w")
        """,
    )
    recording = record(file, arguments=["4"], quiet_seconds=0.2)
    up, blur = "x=2x2x8x8 w=4x2x3x3 stride=2 pad=1 dtype=bf16", "x=2x2x8x8 w=2x1x2x2 groups=2 dtype=bf16"
    assert [(call.layer, call.direction, str(call.case)) for call in recording.calls] == [
        ("layer", "forward", "fwd x=3x6x17 w=12x6x5 pad=2 dtype=f16 fuse=bias"),
        (
            "train.py:17",
            "forward",
            "fwd x=2x6x9x7 w=4x3x3x2 stride=2,1 pad=1 groups=2 dtype=bf16 layout=nhwc",
        ),
        ("train.py:18", "forward", "fwd x=2x2x9 w=1x2x1 xgap=0,1,1 offset=1,0,0"),
        ("0", "forward", "fwd x=2x3x6x6 w=4x3x3x3 dtype=bf16"),
        ("1.up", "forward", f"dgrad {up} fuse=bias"),
        ("1 (train.py:12)", "forward", f"fwd {blur}"),
        ("1 (train.py:12)", "input gradient", f"dgrad {blur}"),
        ("1.up", "input gradient", f"fwd {up}"),
        ("1.up", "weight gradient", f"wgrad {up}"),
        ("0", "weight gradient", "wgrad x=2x3x6x6 w=4x3x3x3 dtype=bf16"),
    ]
    assert not recording.troubles and "was stopped" in recording.notes[0]
    assert not (tmp_path / "train.py.saved").exists()


def test_a_script_does_not_go_on_to_its_end_when_its_child_is_stopped(tmp_path):
    file = write(
        tmp_path,
        """
        import os, sys
        if os.fork() == 0:
            while True:
                F.conv1d(torch.ones(1, 1, 2), torch.ones(1, 1, 1))
        os.wait()
        open(sys.argv[0] + ".saved", "w")
        """,
    )
    assert len(record(file, quiet_seconds=0.1).calls) == 1
    assert not (tmp_path / "train.py.saved").exists()


def test_a_place_where_cases_cannot_be_saved_is_refused_before_the_script_runs(tmp_path):
    file = write(tmp_path, "raise SystemExit('it ran')", head="")
    for place in (tmp_path, tmp_path / "missing/cases.txt"):
        with pytest.raises(UserError, match="--save takes a file"):
            check_file(script_of(file), Options("corpus", save=place), Watcher())


def test_the_first_nan_is_traced_in_a_child_process_and_what_is_unseen_gets_no_all_clear(tmp_path):
    file = write(
        tmp_path,
        """
        import os
        torch.conv1d(torch.ones(1, 1, 4).long(), torch.ones(1, 1, 2).long())
        torch.conv_tbc(torch.ones(3, 1, 1), torch.ones(2, 1, 1), torch.ones(1))
        layer = nn.Conv1d(2, 3, 3, bias=False).half()
        if os.fork() == 0:
            while True:
                layer(torch.full((2, 2, 9), 100.0).half())
                layer.weight.data *= 8
        os.wait()
        """,
    )
    answer = check(file, step="nan")
    assert [(row.layer, row.status) for row in answer.rows] == [
        ("layer", "fine"),
        ("train.py:7", "unchecked"),
        ("calls of aten.conv_tbc", "unchecked"),
    ]
    assert "inputs were finite, but large enough to overflow f16" in answer.rows[0].step
    status, reason = answer.ending()
    assert status == 2 and reason.endswith(f"first came out of layer, forward. {answer.rows[0].step}")


@pytest.mark.slow
def test_a_steps_own_tensors_are_judged_in_every_pass(tmp_path):
    file = write(
        tmp_path,
        """
        net = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ConvTranspose2d(3, 2, 2, stride=2), nn.Conv2d(2, 1, 1))
        for step in range(3):
            net[2].weight.data[0, 0] = float("nan") if step == 1 else 1.0
            net(torch.randn(2, 2, 6, 6)).sum().backward()
        """,
    )
    steps = {(row.layer, row.direction): row.step for row in check(file, step="2").rows}
    right = "In call 2, its own result is right, up to rounding."
    assert steps["0", "forward"] == steps["1", "forward"] == steps["2", "weight gradient"] == right
    assert "its weight already held NaN" in steps["2", "forward"]
    assert "its grad_output already held NaN" in steps["1", "weight gradient"]


@pytest.mark.slow
def test_a_step_is_not_wrong_for_sums_that_its_plan_declares(tmp_path):
    file = write(
        tmp_path,
        """
        torch.backends.mkldnn.enabled = False
        nn.Conv2d(1, 2, 1).bfloat16()(torch.ones(600, 1, 1, 1).bfloat16()).sum().backward()
        """,
    )
    answer = check(file, step="1")
    assert [row.status for row in answer.rows] == ["fine", "fine"]
    assert "is 256, not 600, but its plan declares reduced-sums" in answer.rows[1].step


@pytest.mark.slow
def test_a_child_that_ends_in_a_call_is_not_taken_for_the_scripts_failure(tmp_path):
    file = write(
        tmp_path,
        """
        import os
        library = torch.library.Library("aten", "IMPL")
        library.impl("_convolution", lambda *_: os._exit(0), "CPU")
        os.wait() if os.fork() else F.conv1d(torch.rand(2, 2, 9), torch.rand(1, 2, 1))
        """,
    )
    assert "one of its processes or threads never returned" in record(file).troubles[0]


@pytest.mark.slow
def test_a_result_that_was_wrong_only_in_the_script_is_told_apart(tmp_path):
    file = write(
        tmp_path,
        """
        library = torch.library.Library("aten", "IMPL")
        library.impl("_convolution", lambda x, *_: x[:, :1] + 5, "CPU")
        F.conv1d(torch.rand(2, 2, 9), torch.rand(1, 2, 1))
        """,
    )
    (row,) = check(file, step="1").rows
    assert (row.verdict, row.fault, row.remedy) == ("wrong", None, None)
    assert "doesn't fail in a fresh process" in row.detail


@pytest.mark.slow
def test_a_script_that_dies_in_a_sound_call_names_it_and_gets_no_all_clear(tmp_path):
    file = write(
        tmp_path,
        """
        import ctypes
        library = torch.library.Library("aten", "IMPL")
        library.impl("convolution_backward", lambda *_: ctypes.string_at(0), "CPU")
        net = nn.Sequential(nn.Conv1d(2, 3, 3), nn.Conv1d(3, 1, 1))
        net(torch.rand(2, 2, 9)).sum().backward()
        """,
    )
    answer = check(file)
    assert [(row.layer, row.direction, row.status) for row in answer.rows[2:]] == [
        ("1", "input gradient", "unchecked"),
        ("1", "weight gradient", "unchecked"),
        ("0", "weight gradient", "fine"),
    ]
    status, reason = answer.ending()
    assert status == 2 and "signal 11" in reason and "weight gradient of 1" in reason


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("print('epoch 1')", "ran no PyTorch convolution"),
        ("def f():\n    raise ValueError('no data\\nat all')\nf()", "failed at line 2: ValueError: no data"),
        ("x = (", "failed at line 1: SyntaxError"),
        ("import sys\nsys.exit('usage: train.py DATA')", "failed with status 1: usage: train.py DATA"),
        ("import time\ntime.sleep(100)", "no PyTorch convolution, so there is nothing to check. .*after 1 s"),
        pytest.param(
            "import torch\ntorch.ones(1, device='cuda:99')",
            "failed at line 2: .*CUDA",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_script_with_nothing_to_check_gives_its_cause(text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        check(write(tmp_path, text, head=""), seconds=1 if "sleep" in text else 100)


def test_without_pytorch_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(script.importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UserError, match="pip install torch"):
        check(write(tmp_path, ""))


def test_the_users_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.mark = 'customized'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "customized" in record(write(tmp_path, "import sys\nsys.exit(sys.mark)", head="")).troubles[0]


def runs(file):
    return (
        subprocess.run([sys.executable, file], capture_output=True, timeout=200, check=False).returncode == 0
    )


def assert_named_and_mended(file, layer, direction):
    done = convfuzz("model", file, "--json", cwd=file.parent)
    (row,) = [row for row in done.records if row["status"] == "wrong"]
    assert (done.returncode, row["layer"], row["pass"]) == (1, layer, direction)
    assert row["fault"], done.stderr
    exported = convfuzz("export", row["fault"], "-o", "report", "--layer-seconds", 0, cwd=file.parent)
    assert exported.returncode == 0, exported.stderr
    file.write_text(row["remedy"] + file.read_text())
    assert runs(file)
    assert convfuzz("model", file, cwd=file.parent).returncode == 0
    return row


@pytest.mark.slow
def test_the_strided_1x1_layer_is_named_under_avx2_and_its_remedy_makes_the_script_run(tmp_path):
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs a CPU with AVX2")
    file = write(
        tmp_path,
        """
        import collections, signal
        signal.alarm(10)  # The fault may also show as a hang.
        stem, shortcut = nn.Conv2d(3, 3, 3, padding=1), nn.Conv2d(3, 8, 1, stride=2)
        layers = collections.OrderedDict(stem=stem, shortcut=shortcut)
        net = nn.Sequential(layers).to(memory_format=torch.channels_last)
        for _ in range(5):
            net(torch.rand(2, 3, 32, 32)).sum().backward()
        """,
        head=f"import os\nos.environ['ONEDNN_MAX_CPU_ISA'] = 'AVX2'\n{HEAD}",
    )
    if runs(file):
        pytest.skip("this PyTorch doesn't have the fault")
    row = assert_named_and_mended(file, "shortcut", "weight gradient")
    assert row["known"] == "33ed6585750b"


@pytest.mark.gpu
@pytest.mark.slow
def test_the_widely_padded_call_is_named_on_a_gpu_and_its_remedy_makes_the_script_right(tmp_path):
    file = write(
        tmp_path,
        """
        x = torch.ones(32, 1, 2, 4, device="cuda", requires_grad=True)
        F.conv2d(x, torch.ones(1, 1, 3, 3, device="cuda"), padding=(1, 17)).sum().backward()
        assert (x.grad == 6).all()
        """,
    )
    if runs(file):
        pytest.skip("this cuDNN doesn't have the fault")
    assert_named_and_mended(file, "train.py:7", "input gradient")
