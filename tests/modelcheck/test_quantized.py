"""`model` and `check_model` on PyTorch's quantized layers."""

import subprocess
import sys

import pytest
from driving import convfuzz
from torch_scripts import check, observed

from convfuzz import check_model

torch = pytest.importorskip("torch", reason="needs the torch extra")
if not {"x86", "qnnpack"}.issubset(torch.backends.quantized.supported_engines):
    pytest.skip("needs PyTorch's quantized engines", allow_module_level=True)

from torch.ao.nn import quantized  # noqa: E402
from torch.ao.nn.intrinsic.quantized import ConvReLU1d  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")

# It judges each layer itself, against the float layer on the same integers.
UPSAMPLE = """
import sys
import torch
from torch.ao.nn import quantized

torch.manual_seed(0)
torch.backends.quantized.engine = sys.argv[1]
for inputs, outputs in [(4, 4), (4, 2), (2, 4), (16, 8), (64, 32)]:
    weight = torch.randint(-1, 2, (inputs, outputs, 2, 2)).float()
    image = torch.randint(-1, 2, (1, inputs, 5, 5)).float()
    layer = quantized.ConvTranspose2d(inputs, outputs, 2, stride=2, bias=False)
    layer.set_weight_bias(torch.quantize_per_tensor(weight, 1.0, 0, torch.qint8), None)
    layer.scale, layer.zero_point = 1.0, 128
    got = layer(torch.quantize_per_tensor(image, 1.0, 2, torch.quint8)).dequantize()
    print("fine" if got.equal(torch.conv_transpose2d(image, weight, stride=2)) else "wrong")
"""

CONVERTED = """
import sys
import torch
from torch import nn
from torch.ao import quantization as q

torch.manual_seed(0)
net = nn.Sequential(q.QuantStub(), nn.Conv2d(3, 24, 3, padding=1), nn.ReLU(), nn.Conv2d(24, 16, 3, stride=2))
q.fuse_modules(net.eval(), ["1", "2"], inplace=True)
activation = q.MinMaxObserver.with_args(reduce_range=sys.argv[1] == "reduced")
net.qconfig = q.QConfig(activation=activation, weight=q.default_per_channel_weight_observer)
image = torch.rand(2, 3, 12, 12)
q.prepare(net, inplace=True)(image)
q.convert(net, inplace=True)(image)
net(image)
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["x86", "qnnpack"])
def test_each_upsampling_layer_gets_the_status_that_its_own_output_has(engine, tmp_path):
    file = tmp_path / "upsample.py"
    file.write_text(UPSAMPLE)
    truth = subprocess.run([sys.executable, file, engine], capture_output=True, text=True).stdout.split()
    if engine == "x86" and "wrong" not in truth:
        pytest.skip("this PyTorch gets these layers right")
    done = convfuzz("model", file, "--json", "--", engine, cwd=tmp_path)
    rows = [row for row in done.records if "dtype=u8" in row.get("case", "")]
    assert [(row["layer"], row["plan"], row["status"]) for row in rows] == [
        ("layer", engine, status) for status in truth
    ]
    assert (done.returncode, truth[-1]) == {"x86": (1, "wrong"), "qnnpack": (0, "fine")}[engine]
    remedies = [row["remedy"] for row in rows if row["status"] == "wrong"]
    assert all('torch.backends.quantized.engine = "qnnpack"' in remedy for remedy in remedies)


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["reduced", "full"])
def test_a_converted_models_own_results_raise_no_alarm_even_where_they_saturate(activations, tmp_path):
    file = tmp_path / "converted.py"
    file.write_text(CONVERTED)
    answer = check(file, arguments=(activations,), step="2")
    rows = [row for row in answer.rows if row.case.dtype == "u8"]
    assert [(row.layer, row.status, row.case.fuse) for row in rows] == [
        ("1", "fine", "bias-relu"),
        ("3", "fine", "bias"),
    ]
    for row in rows:
        assert "is right, up to rounding" in row.step or (
            activations == "full" and "reduce_range" in row.step
        )


def test_a_call_has_the_layers_own_scales_and_the_engine_that_packed_it(monkeypatch):
    scales = torch.arange(1, 14).double() / 1000
    with observed() as recording:
        monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
        layer = ConvReLU1d(2, 13, 3, stride=2, padding=1)
        weight = torch.quantize_per_channel(
            torch.rand(13, 2, 3), scales, torch.zeros(13).long(), 0, torch.qint8
        )
        layer.set_weight_bias(weight, torch.rand(13))
        layer.scale, layer.zero_point = 0.3, 5
        torch.backends.quantized.engine = "x86"
        layer(torch.quantize_per_tensor(torch.rand(1, 2, 9), 0.02, 100, torch.quint8))
    (call,) = recording.calls
    assert (call.runtime.engine, recording.unseen) == ("qnnpack", {})
    assert str(call.case.replace(threads=1)) == (
        "fwd x=1x2x9 w=13x2x3 stride=2 pad=1 dtype=u8 fuse=bias-relu xscale=0.02 "
        "wscale=0.001,0.003,0.005,0.007,0.009,0.011,0.013 yscale=0.3 xzero=100 yzero=5"
    )


@pytest.mark.slow
def test_a_module_goes_on_past_a_failing_quantized_layer():
    net = torch.nn.Sequential(quantized.ConvTranspose2d(64, 32, 2, stride=2), quantized.Conv2d(32, 8, 3))
    rows = check_model(net.eval(), torch.quantize_per_tensor(torch.rand(1, 64, 5, 5), 0.5, 2, torch.quint8))
    assert [row.layer for row in rows] == ["0", "1"] and rows[1].status == "fine"
    assert rows[0].status == "fine" or "qnnpack" in rows[0].remedy
