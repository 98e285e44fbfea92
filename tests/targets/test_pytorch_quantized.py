"""PyTorch's quantized engines as plans."""

import pytest

from convfuzz.case.case import Case
from convfuzz.records.finding import Failure
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import Unsupported
from convfuzz.targets.registry import resolve
from convfuzz.triage.investigate import investigate

torch = pytest.importorskip("torch", reason="needs the torch extra")
ENGINES = {"x86", "onednn", "fbgemm", "qnnpack"}
pytestmark = pytest.mark.skipif(
    not ENGINES.issubset(torch.backends.quantized.supported_engines), reason="needs PyTorch's four engines"
)

FEATURES = [
    "fwd x=2x8x9 w=6x4x3 groups=2 stride=2 pad=0:2 mode=conv dtype=u8 xzero=7 yzero=100",
    "fwd x=2x8x7x7 w=8x8x3x3 pad=1 layout=nhwc dtype=i8 fuse=bias-relu alpha=2 xgap=1 threads=2",
    "fwd x=1x8x7x7 w=8x8x3x3 dtype=u8 fuse=bias xscale=0.02 wscale=0.003,0.001,0.002 yscale=0.05 yzero=60",
    "fwd x=1x4x4x5x5 w=4x4x2x3x3 dtype=u8 fuse=bias xscale=0.5 wscale=1,2,4 yscale=0.5 xzero=3 yzero=128",
    "dgrad x=1x4x7x7 w=4x4x3x3 stride=2 pad=0:1 dtype=u8 fuse=bias-relu yscale=2 xscale=2 xzero=9 yzero=5",
]


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(resolve("torch")) as opened:
        yield opened


def verdicts(sandbox, line):
    return {run.plan: run.verdict for run in sandbox.run(Case.parse(line))}


@pytest.mark.parametrize("line", FEATURES)
def test_every_feature_reaches_each_engine(sandbox, line):
    found = verdicts(sandbox, line)
    if "dgrad" in line:  # oneDNN has no output padding, and says so.
        assert found.pop("onednn") is Verdict.UNSUPPORTED
    assert found == dict.fromkeys(ENGINES - ({"onednn"} if "dgrad" in line else set()), Verdict.PASS)


def test_an_engine_is_excused_only_from_what_it_documents_or_refuses(sandbox):
    line = "fwd x=1x8x5x5 w=4x8x3x3 dtype=u8 xzero=250 yzero=128"
    assert set(verdicts(sandbox, line).values()) == {Verdict.PASS}
    refusing = verdicts(sandbox, f"{line} wzero=3")
    assert refusing == dict.fromkeys(ENGINES, Verdict.PASS) | {"onednn": Verdict.UNSUPPORTED}
    assert verdicts(sandbox, f"{line} wzero=100") == {"qnnpack": Verdict.PASS}
    (saturating,) = sandbox.run(Case.parse(f"{line} wzero=100 plan=x86"))
    assert saturating.verdict is Verdict.UNSUPPORTED and "reduce_range" in saturating.detail
    for keys in ("beta=1", "alpha=-1", "out=f32", "wtype=u8", "fuse=bias btype=i32"):
        assert set(verdicts(sandbox, f"{line} {keys}").values()) == {Verdict.UNSUPPORTED}


def test_a_table_that_qnnpack_cannot_allocate_is_no_fault(sandbox):
    line = "dgrad x=1x1x1x1 w=1x1x400000x2 pad=400000:0,1:0 dtype=u8 plan=qnnpack"
    assert verdicts(sandbox, line) == {"qnnpack": Verdict.INCONCLUSIVE}


@pytest.mark.slow
def test_an_i8_fault_is_minimized_as_the_u8_case_that_pytorch_gets(sandbox):
    (run,) = sandbox.run(Case.parse("dgrad x=1x3x1 w=2x3x1 dtype=i8 plan=onednn"))
    if not run.verdict.fails:
        pytest.skip("this PyTorch gets the case right")
    finding = investigate(sandbox, Failure(run, sandbox.environment), seconds=20)
    assert (finding.run.case.dtype, finding.run.case.is_quantized) == ("u8", False)


def test_a_pytorch_without_an_engine_says_so(monkeypatch):
    from convfuzz.targets.pytorch.quantized import engine_plans
    from convfuzz.targets.pytorch.target import TorchTarget

    case = Case.parse("fwd x=1x1x1 w=1x1x1 dtype=u8")
    with pytest.raises(Unsupported, match="built without the quantized engine fbgemm"):
        engine_plans(case.replace(plan="fbgemm"), ["qnnpack"])
    monkeypatch.delattr(torch, "_make_per_tensor_quantized_tensor")
    target = TorchTarget(on_gpu=False)
    assert "u8" not in target.takes()
    with pytest.raises(Unsupported, match="no quantized engines in version"):
        target.require_taken(case)
