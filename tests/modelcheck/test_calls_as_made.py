"""`model` checks each call as the model makes it. Each planted fault shows only in such a call."""

import subprocess
import sys

import pytest
from driving import convfuzz
from torch_scripts import check, needs_torch, plant, write

pytestmark = [needs_torch, pytest.mark.slow]
TRAINING = "layer = nn.Conv2d(4, 4, 3)\nlayer(torch.ones(2, 4, 5, 5)).sum().backward()\n"


def statuses(report):
    return [(row.direction, row.plan.partition("/")[2], row.status) for row in report.rows]


def test_a_wrong_gradient_of_the_bias_is_found_also_where_only_the_bias_is_trained(tmp_path, monkeypatch):
    plant("bias", tmp_path, monkeypatch)
    frozen = "layer.weight.requires_grad = False\nlayer(torch.ones(2, 4, 5, 5)).sum().backward()"
    assert statuses(check(write(tmp_path, TRAINING + frozen))) == [
        ("forward", "", "fine"),
        ("bias gradient", "grads=weight+bias", "wrong"),
        ("bias gradient", "grads=bias", "wrong"),
    ]


def test_a_fault_of_joint_gradients_is_found_and_its_reproducer_shows_it(tmp_path, monkeypatch):
    plant("joint", tmp_path, monkeypatch)
    done = convfuzz("model", write(tmp_path, TRAINING), "--json", cwd=tmp_path)
    _, row = done.records
    assert (done.returncode, row["pass"], row["plan"]) == (1, "weight gradient", "mkldnn/grads=weight+bias")
    convfuzz("export", row["fault"], "--no-run", "--layer-seconds", 0, "-o", "report", cwd=tmp_path)
    shown = subprocess.run([sys.executable, "report/repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert shown.returncode == 1 and "FAIL" in shown.stdout, shown.stderr


def test_weights_keep_their_strides(tmp_path, monkeypatch):
    plant("strides", tmp_path, monkeypatch)
    text = """
        image = torch.ones(2, 4, 7, 7)
        F.conv2d(image, torch.ones(6, 4, 3, 3))
        F.conv2d(image, torch.ones(4, 6, 3, 3).transpose(0, 1))
        F.conv2d(image, torch.ones(6, 9, 3, 3)[:, 2:6])
        """
    assert statuses(check(write(tmp_path, text))) == [
        ("forward", "", "fine"),
        ("forward", "wstrides=9x54x3x1", "wrong"),
        ("forward", "wstrides=81x9x3x1", "fine"),
    ]


def test_an_operator_that_is_called_by_its_backends_name_runs_itself_and_a_refused_call_is_not_fine(
    tmp_path, monkeypatch
):
    plant("operator", tmp_path, monkeypatch)
    text = """
        aten, image, weight = torch.ops.aten, torch.ones(2, 3, 6, 6), torch.ones(3, 3, 2, 2)
        F.conv2d(image, weight, dilation=2)
        aten.slow_conv_dilated2d(image, weight, [2, 2], dilation=[2, 2])
        aten.slow_conv_transpose2d(image, weight, [2, 2], stride=[2, 2])
        aten.slow_conv_transpose3d(image[:, :, None], weight[:, :, None], [1, 2, 2])
        aten.thnn_conv2d(image, weight.requires_grad_(), [2, 2], padding=[1, 1]).sum().backward()
        try:
            F.conv2d(image, weight, torch.ones(2))
        except RuntimeError:
            pass
        """
    report = check(write(tmp_path, text))
    assert statuses(report) == [
        ("forward", "", "fine"),
        ("forward", "op=slow_conv_dilated2d", "wrong"),
        ("forward", "op=slow_conv_transpose2d", "fine"),
        ("forward", "op=slow_conv_transpose3d", "fine"),
        ("forward", "op=_slow_conv2d_forward", "fine"),
        ("weight gradient", "op=_slow_conv2d_backward", "fine"),
        ("forward", "", "unchecked"),
    ]
    assert "PyTorch refused this call" in report.rows[-1].detail and "bias" in report.rows[-1].detail


def test_a_plan_that_spreads_nan_is_the_answer(tmp_path):
    if not pytest.importorskip("torch")._nnpack_available():
        pytest.skip("NNPACK doesn't run on this CPU")
    text = """
        torch.backends.mkldnn.enabled = False
        for batch in (2, 16):
            signal = torch.ones(batch, 1, 20)
            signal[0, 0, -1] = float("nan")
            F.conv1d(signal, torch.ones(1, 1, 3))
        """
    report = check(write(tmp_path, text), step="nan")
    assert "the cause lies before this call" in report.rows[0].step
    assert "nnpackspatial spread NaN to outputs that don't depend on one" in report.ending().reason
