import importlib.util
import subprocess
import sys

import pytest

from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.gpus import has_nvidia_gpu
from convfuzz.records.run import Verdict
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the torch extra")

FEATURES = [
    "fwd x=2x4x9 w=6x2x3 groups=2 stride=2 pad=0:2 mode=conv",
    "fwd x=2x8x7x7 w=8x8x3x3 fuse=bias-relu layout=nhwc dtype=bf16 beta=1",
    "fwd x=2x8x7x7 w=8x8x3x3 fuse=bias alpha=-2 dtype=f16 layout=nhwc",
    "fwd x=2x4x9x9 w=4x1x3x3 groups=4 xgap=1 ygap=0,1,0,2 offset=1,2,3",
    "dgrad x=2x4x10x9 w=6x4x3x2 stride=3,2 pad=2:0,0:1 dilation=1,2 mode=conv alpha=2 beta=-1",
    "dgrad x=3x2x5x4x6 w=2x2x2x2x3 layout=chwn dtype=f64 data=normal",
    "wgrad x=2x4x8x8 w=4x4x3x2 pad=1:0 mode=conv beta=2 threads=2",
    "dgrad x=2x4x10x9 w=6x2x3x2 groups=2 stride=3,2 pad=2:0,1 fuse=bias-relu beta=1",
    "wgrad x=2x4x8x8 w=4x4x3x3 stride=2 data=wide tf32=no",
]


@pytest.fixture(scope="module", params=["torch", pytest.param("torch-cuda", marks=pytest.mark.gpu)])
def sandbox(request):
    with Sandbox(resolve(request.param)) as opened:
        yield opened


def verdicts(sandbox, line):
    return {run.plan: run.verdict for run in sandbox.run(Case.parse(line))}


@pytest.mark.parametrize("line", FEATURES)
def test_every_feature_of_a_case_reaches_pytorch(sandbox, line):
    found = set(verdicts(sandbox, line).values())
    assert Verdict.PASS in found and found <= {Verdict.PASS, Verdict.INCONCLUSIVE}


def test_screening_gives_the_same_passes(sandbox):
    for screened in sandbox.run_many(Job(Case.parse(line)) for line in FEATURES):
        assert any(run.verdict is Verdict.PASS for run in screened.runs)
        assert not [run for run in screened.runs if run.verdict.fails]


def test_plans_are_named_for_the_backend_that_really_runs(sandbox):
    plans = set(verdicts(sandbox, "dgrad x=2x4x9x9 w=4x4x3x3 stride=2"))
    assert {"slow2d", "slowtranspose2d"} <= plans
    if sandbox.environment.on_gpu:
        assert {"cudnn", "cudnn/no-tf32", "cudnn/deterministic", "cudnn/benchmark", "cudnntranspose"} <= plans
    else:
        assert {"mkldnn", "mkldnntranspose"} <= plans
        assert set(verdicts(sandbox, "fwd x=2x4x9x9 w=4x4x3x3 dtype=f64")) == {"slow2d", "slowtranspose2d"}


@pytest.mark.parametrize("keys", ["fwd", "wgrad", "dgrad fuse=bias"])
def test_every_pass_runs_as_a_transposed_convolution_too(sandbox, keys):
    op, _, rest = keys.partition(" ")
    found = verdicts(sandbox, f"{op} x=2x4x10x9 w=6x2x3x2 groups=2 stride=3,2 pad=2:0,1 mode=conv {rest}")
    assert found["slowtranspose2d"] is Verdict.PASS and set(found.values()) == {Verdict.PASS}


@pytest.mark.parametrize("filter_size", ["3x3", "5x5", "11x11"])
@pytest.mark.parametrize("op", ["fwd", "dgrad", "wgrad"])
def test_a_transform_under_pytorch_raises_no_alarm(sandbox, op, filter_size):
    found = verdicts(sandbox, f"{op} x=16x16x16x16 w=16x16x{filter_size} pad=half tf32=no")
    assert not [plan for plan, verdict in found.items() if verdict.fails]
    assert Verdict.PASS in found.values()


@pytest.mark.parametrize("setting", ["dtype=i8 out=i32", "dtype=f16 compute=f16", "compute=f64"])
def test_arithmetic_that_pytorch_lacks_is_unsupported(sandbox, setting):
    assert set(verdicts(sandbox, f"fwd x=1x4x5x5 w=4x4x3x3 {setting}").values()) == {Verdict.UNSUPPORTED}


_PROBE = """
import torch
from convfuzz.case.case import Case
from convfuzz.targets.pytorch.call import Call
from convfuzz.targets.pytorch.engine import observed
from convfuzz.targets.pytorch.settings import Settings
for nnpack in (False, True) if torch._nnpack_available() else ():
    Settings(library=False, nnpack=nnpack).apply("cpu", 1)
    for taps in ("3x3", "7x7"):
        print(observed(Call(Case.parse(f"fwd x=16x8x12x12 w=8x8x{taps}"), False), "cpu"))
"""


def test_the_probe_for_hidden_transforms_tells_nnpack_from_a_direct_sum():
    said = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, check=True).stdout
    if not said:
        pytest.skip("NNPACK doesn't run on this CPU")
    assert said.split() == ["direct", "direct", "winograd", "fft"]


@pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine without a GPU")
def test_torch_cuda_without_a_gpu_says_why():
    with Sandbox(resolve("torch-cuda")) as sandbox, pytest.raises(UserError, match=r"CUDA|GPU"):
        _ = sandbox.environment
