"""`model` checks each call as the model makes it. Each planted fault shows only in such a call."""

import subprocess
import sys

import pytest
from driving import convfuzz
from torch_scripts import check, needs_torch, plant, write

pytestmark = [needs_torch, pytest.mark.slow]


CALLS = {
    "bias": """
        layer = nn.Conv2d(4, 4, 3)
        for is_trained in (True, False):
            layer.weight.requires_grad = is_trained
            layer(torch.ones(2, 4, 5, 5)).sum().backward()
        """,
    "strides": """
        transposed, sliced = torch.ones(4, 6, 3, 3).transpose(0, 1), torch.ones(6, 9, 3, 3)[:, 2:6]
        for weight in torch.ones(6, 4, 3, 3), transposed, sliced:
            F.conv2d(torch.ones(2, 4, 7, 7), weight)
        """,
    "operator": """
        aten, image, weight = torch.ops.aten, torch.ones(2, 3, 6, 6), torch.ones(3, 3, 2, 2)
        F.conv2d(image, weight, dilation=2)
        aten.slow_conv_dilated2d(image, weight, [2, 2], dilation=[2, 2])
        aten.slow_conv_transpose2d(image, weight, [2, 2], stride=[2, 2])
        aten.slow_conv_transpose3d(image[:, :, None], weight[:, :, None], [1, 2, 2])
        aten.thnn_conv2d(image, weight.requires_grad_(), [2, 2], padding=[1, 1]).sum().backward()
        """,
    "refusal": """
        try:
            F.conv2d(torch.ones(1, 2, 5, 5), torch.ones(6, 2, 3, 3), torch.ones(3))
        except RuntimeError:
            pass
        """,
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The rows of each of `CALLS`, all from one script."""
    folder = tmp_path_factory.mktemp("calls")
    for name, text in CALLS.items():
        write(folder, text, name=f"of_{name}.py")
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant("bias strides operator", folder, monkeypatch)
        report = check(write(folder, "".join(f"import of_{name}\n" for name in CALLS)))
    return {name: [row for row in report.rows if row.place.startswith(f"of_{name}")] for name in CALLS}


def statuses(rows):
    return [(row.direction, row.plan.partition("/")[2], row.status) for row in rows]


def test_a_wrong_gradient_of_the_bias_is_found_also_where_only_the_bias_is_trained(rows):
    assert statuses(rows["bias"]) == [
        ("forward", "", "fine"),
        ("bias gradient", "grads=weight+bias", "wrong"),
        ("bias gradient", "grads=bias", "wrong"),
    ]


def test_weights_keep_their_strides(rows):
    assert statuses(rows["strides"]) == [
        ("forward", "", "fine"),
        ("forward", "wstrides=9x54x3x1", "wrong"),
        ("forward", "wstrides=81x9x3x1", "fine"),
    ]


def test_an_operator_that_is_called_by_its_backends_name_runs_itself(rows):
    assert statuses(rows["operator"]) == [
        ("forward", "", "fine"),
        ("forward", "op=slow_conv_dilated2d", "wrong"),
        ("forward", "op=slow_conv_transpose2d", "fine"),
        ("forward", "op=slow_conv_transpose3d", "fine"),
        ("forward", "op=_slow_conv2d_forward", "fine"),
        ("weight gradient", "op=_slow_conv2d_backward", "fine"),
    ]


def test_a_call_that_pytorch_refused_is_not_fine(rows):
    (row,) = rows["refusal"]
    assert row.status == "unchecked" and "PyTorch refused this call" in row.detail and "bias" in row.detail


def test_a_fault_of_joint_gradients_is_found_and_its_reproducer_shows_it(tmp_path, monkeypatch):
    plant("joint", tmp_path, monkeypatch)
    file = write(tmp_path, "nn.Conv2d(4, 4, 3)(torch.ones(2, 4, 5, 5)).sum().backward()")
    done = convfuzz("model", file, "--json", cwd=tmp_path)
    _, row = done.records
    assert (done.returncode, row["pass"], row["plan"]) == (1, "weight gradient", "mkldnn/grads=weight+bias")
    convfuzz("export", row["fault"], "--no-run", "--layer-seconds", 0, "-o", "report", cwd=tmp_path)
    shown = subprocess.run([sys.executable, "report/repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert shown.returncode == 1 and "FAIL" in shown.stdout, shown.stderr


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
