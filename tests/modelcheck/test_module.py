"""`convfuzz.check_model`, and the remedies for PyTorch."""

import copy
import os
import subprocess
import sys

import pytest
from torch_scripts import observed

import convfuzz
from convfuzz.errors import UserError
from convfuzz.modelcheck.pytorch import events

torch = pytest.importorskip("torch")
nn = torch.nn
from convfuzz.modelcheck.pytorch.recorder.descriptions import switches  # noqa: E402
from convfuzz.targets.pytorch.call import Call  # noqa: E402
from convfuzz.targets.pytorch.settings import Settings, choices  # noqa: E402


class Restless(nn.Module):
    """It changes all that a forward pass can."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Dropout())
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, scale):
        self.calls = self.calls + 1
        self.body[0].weight.data.mul_(scale)
        return {"features": self.body(x.add_(1))}


def test_a_model_gets_a_row_for_each_pass_and_stays_as_it_was():
    model, x = Restless(), torch.rand(2, 2, 5, 5)
    model.body[0].bias.grad = gradient = torch.ones(3)
    before, given, generator = copy.deepcopy(model.state_dict()), x.clone(), torch.get_rng_state()
    rows = convfuzz.check_model(model, x, keywords={"scale": 2})
    assert [(row.layer, row.case.op, row.verdict, row.remedy) for row in rows] == [
        ("body.0", "fwd", "pass", None),
        ("body.0", "wgrad", "pass", None),
    ]
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert model.body[0].weight.grad is None and model.body[0].bias.grad is gradient and gradient.sum() == 3
    assert torch.equal(x, given) and torch.equal(torch.get_rng_state(), generator)
    # The hooks are gone: they would have answered with zeros.
    model(x, 1)["features"].square().sum().backward()
    assert model.body[0].weight.grad.any()


@pytest.mark.filterwarnings("ignore:.*jit.*deprecated")
def test_a_torchscript_model_is_checked_and_stays_as_it_was():
    model = torch.jit.script(nn.Sequential(nn.Conv1d(1, 2, 1), nn.BatchNorm1d(2)))
    before = copy.deepcopy(model.state_dict())
    rows = convfuzz.check_model(model, torch.rand(2, 1, 3))
    assert [(row.case.op, row.verdict) for row in rows] == [("fwd", "pass"), ("wgrad", "pass")]
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_a_layer_whose_result_is_only_kept_has_its_backward_pass_checked():
    class KeepsALoss(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.aside = nn.Conv1d(2, 2, 1), nn.Conv1d(2, 3, 2)

        def forward(self, x):
            self.loss = self.aside(x).sum() + self.body(x[..., :3]).sum()
            return self.body(x)

    rows = convfuzz.check_model(KeepsALoss(), torch.rand(1, 2, 5))
    checked = {(row.layer, row.case.x[-1]) for row in rows if row.direction == "weight gradient"}
    assert checked == {("aside", 5), ("body", 3), ("body", 5)}


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_what_torchscripts_fuser_may_take_over_gets_no_all_clear():
    torch.jit.enable_onednn_fusion(True)
    try:
        rows = convfuzz.check_model(nn.Conv2d(1, 1, 1).eval(), torch.rand(1, 1, 2, 2))
    finally:
        torch.jit.enable_onednn_fusion(False)
    assert (rows[-1].layer, rows[-1].status) == ("graphs of TorchScript's oneDNN fuser", "unchecked")


def test_an_output_padding_that_no_case_can_have_is_named():
    (row,) = convfuzz.check_model(
        nn.ConvTranspose1d(1, 1, 3, dilation=2, output_padding=1), torch.rand(1, 1, 4)
    )
    assert row.status == "unchecked" and "output padding of 1 with a stride of 1" in row.detail


def test_backward_passes_that_were_asked_for_are_checked_or_get_no_all_clear():
    model, x = nn.Conv1d(1, 2, 1), torch.rand(2, 1, 3)
    model.register_forward_hook(lambda _module, _inputs, y: y.argmax(1))
    assert [row.case.op for row in convfuzz.check_model(model, x)] == ["fwd", "wgrad"]
    rows = convfuzz.check_model(model.requires_grad_(False), x, backward=True)
    assert [row.status for row in rows] == ["fine", "unchecked"]


needs_depthwise_switch = pytest.mark.skipif(
    not hasattr(torch.backends.cudnn, "depthwise_kernel"),
    reason="needs a PyTorch with cudnn.depthwise_kernel",
)


@needs_depthwise_switch
def test_the_autotuners_limit_and_the_depthwise_kernel_are_recorded(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark_limit", 3)
    monkeypatch.setattr(torch.backends.cudnn, "depthwise_kernel", "native")
    event = {"device": "cuda:0", "variables": {}, "switches": switches(True)}
    runtime = events._runtime(event | dict.fromkeys(("functional", "compiled", "written_channels_last")))
    assert (runtime.benchmark_limit, runtime.depthwise_kernel) == (3, "native")


@needs_depthwise_switch
@pytest.mark.parametrize("deterministic", [False, True])
def test_the_plan_of_a_forced_depthwise_kernel_sets_that_switch_again(deterministic):
    recorded = Settings(deterministic=deterministic, depthwise_kernel="cudnn")
    line = f"fwd x=1x32x8x8 w=32x1x3x3 groups=32 dtype=f16 plan=cudnn/{','.join(recorded.words)}"
    assert recorded in choices(Call(convfuzz.Case.parse(line), False), "cuda", False)
    with torch.backends.cudnn.flags():
        recorded.apply("cuda", 1)
        assert torch.backends.cudnn.depthwise_kernel == "cudnn"


def test_a_model_without_a_convolution_gets_no_empty_all_clear():
    with pytest.raises(UserError, match="no convolution"):
        convfuzz.check_model(nn.Linear(2, 2), torch.rand(2))


@pytest.mark.slow
def test_a_model_that_was_compiled_before_is_checked_under_its_layers_names():
    model, x = torch.compile(nn.Sequential(nn.Conv1d(1, 1, 1)).eval(), backend="eager"), torch.rand(1, 1, 3)
    model(x)
    assert [(row.layer, row.verdict) for row in convfuzz.check_model(model, x, backward=False)] == [
        ("0", "pass")
    ]


@pytest.mark.slow
def test_a_layer_that_crashes_is_a_row_and_the_caller_lives_on():
    script = (
        "import convfuzz, torch; torch.set_num_threads(1)\n"
        "net = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1, stride=2))\n"
        "net.to(memory_format=torch.channels_last)\n"
        "print(*(row.status for row in convfuzz.check_model(net, torch.rand(2, 3, 32, 32))))"
    )
    settings = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=settings, text=True)
    if printed.split() == ["fine", "fine"]:
        pytest.skip("this PyTorch doesn't have the fault on this CPU")
    assert printed.split() == ["fine", "wrong"]


def step(model, x):
    """The calls of one forward and backward pass, and its results."""
    with observed() as recording:
        y = model(x)
        gradients = torch.autograd.grad(y.sum(), [x, *model.parameters()])
    return list(recording.calls), [y, *gradients]


@pytest.mark.parametrize(
    ("layer", "count"),
    [
        (lambda: nn.Conv2d(2, 4, 3, padding=(1, 17)), 4),
        (lambda: nn.Conv2d(2, 4, 1, stride=2).to(memory_format=torch.channels_last), 3),
        (lambda: nn.Conv1d(2, 2, 3, padding="same", dilation=2, groups=2).bfloat16(), 3),
        (lambda: nn.ConvTranspose3d(2, 3, 2, stride=2, bias=False), 3),
    ],
)
def test_each_remedy_as_pasted_makes_the_calls_that_were_tried_and_the_same_results(
    layer, count, monkeypatch
):
    model = nn.Sequential(layer())
    for parameter in model.parameters():
        parameter.data.copy_(torch.randint_like(parameter, -2, 3))
    weight = model[0].weight
    x = torch.randint(-2, 3, (2, 2, *[5] * (weight.dim() - 2))).to(weight.dtype).requires_grad_()
    calls, results = step(model, x)
    remedies = list(calls[0].runtime.remedies(calls, calls))
    assert len(calls) == 3 and len(remedies) == count
    for remedy in remedies:
        with monkeypatch.context() as patch:
            for name in (f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)):
                for home in (torch, nn.functional):
                    patch.setattr(home, name, getattr(home, name))
            patch.setattr(torch.backends.mkldnn, "enabled", True)
            exec(remedy.code, {})
            made, mended = step(model, x)
        assert made == list(remedy.changed.values()), remedy.code
        assert all(map(torch.equal, results, mended))
