"""`model` on torch.compile: the library calls of its graphs, and the kernels that Inductor generates."""

import pytest
from driving import convfuzz
from torch_scripts import check, needs_torch, plant, record, write

pytestmark = needs_torch
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3)
        self.body = nn.Sequential(nn.Conv2d(16, 32, 1), nn.ReLU(), nn.Conv2d(32, 16, 2, bias=False))
    def forward(self, x):
        return self.body(self.stem(x))
"""


@pytest.mark.slow
def test_a_fault_in_the_format_that_inductor_chooses_is_named_by_layer_and_its_remedy_passes(
    tmp_path, monkeypatch
):
    plant("channels-last", tmp_path, monkeypatch)
    step = "torch.compile(Net(), options={'conv_1x1_as_mm': True})(torch.rand(2, 3, 8, 8)).sum().backward()"
    file = write(tmp_path, NET + step)
    rows = check(file).rows
    assert [(row.layer, row.direction) for row in rows if row.status != "fine"] == [
        ("body.2", "weight gradient")
    ]
    assert {row.layer for row in rows} == {"stem", "body.0", "body.2"}
    assert [row.layer for row in rows if row.plan.startswith("inductor")] == ["body.0"]
    remedy = next(row.remedy for row in rows if row.fails)
    assert "layout_optimization = False" in remedy
    file.write_text(remedy + file.read_text())
    assert check(file).ending().status == 0


@pytest.mark.slow
def test_an_interpreted_graph_keeps_its_layers_names_and_an_unknown_backend_gets_no_all_clear(tmp_path):
    text = """
torch.compile(Net(), backend="aot_eager")(torch.rand(1, 3, 5, 5)).sum().backward()
torch.compile(lambda x: F.conv1d(x, x), backend=lambda graph, _: lambda x: [x])(torch.rand(1, 1, 2))
"""
    recording = record(write(tmp_path, NET + text))
    assert [call.layer for call in recording.calls if call.case.op == "wgrad"] == ["body.2", "body.0", "stem"]
    assert "the backend <lambda>" in recording.unseen["graphs of torch.compile"] and not recording.troubles


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_compiled_resnet_50_is_right(tmp_path):
    pytest.importorskip("torchvision")
    text = """
        import torchvision
        net = torch.compile(torchvision.models.resnet50().cuda())
        with torch.autocast("cuda"):
            loss = net(torch.randn(8, 3, 224, 224, device="cuda")).sum()
        loss.backward()
        """
    done = convfuzz("model", write(tmp_path, text), "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    layers = {row["layer"] for row in done.records}
    assert len(layers) == 53 and {"conv1", "layer4.2.conv3", "layer2.0.downsample.0"} <= layers
    assert len(done.records) == 3 * 53 - 1


AUTOTUNED = """
net = torch.compile(Net().cuda().to(memory_format=torch.channels_last), mode="max-autotune")
with torch.no_grad(), torch.autocast("cuda"):
    while True:
        net(torch.rand(4, 3, 19, 19, device="cuda"))
"""
# The template for two axes then loses the last tap of a filter with an even width.
LOST_TAP = """
from torch._inductor.kernel.conv import conv2d_template
render, loop = conv2d_template.template.render, "range(KERNEL_H * KERNEL_W * BLOCK_K_COUNT"
conv2d_template.template.render = lambda **names: render(**names).replace(loop, loop + " - 1 + KERNEL_W % 2")
"""


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_inductors_own_kernels_are_checked_and_a_loop_of_cuda_graphs_is_stopped(tmp_path):
    done = convfuzz("model", write(tmp_path, NET + AUTOTUNED), "--wait", 2, "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    generated = {row["layer"] for row in done.records if row["plan"].startswith("inductor")}
    assert generated == {"stem", "body.0", "body.2"}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_fault_in_a_triton_template_is_found_and_its_remedy_passes(tmp_path):
    file = write(tmp_path, NET + LOST_TAP + AUTOTUNED)
    done = convfuzz("model", file, "--wait", 2, "--json", cwd=tmp_path)
    (row,) = [row for row in done.records if row["status"] != "fine"]
    assert (done.returncode, row["layer"], row["verdict"]) == (1, "body.2", "wrong"), done.stderr
    assert "triton_convolution2d" in row["plan"]
    file.write_text(row["remedy"] + file.read_text())
    assert convfuzz("model", file, "--wait", 2, cwd=tmp_path).returncode == 0
