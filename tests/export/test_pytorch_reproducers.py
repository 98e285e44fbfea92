import importlib.util
import sys

import pytest
from export.exporting import claimed, written

from convfuzz import Case
from convfuzz.export import framework
from convfuzz.export.running import ProgramRunner, ProgramStatus
from convfuzz.targets.pytorch.reproducer import PlainTorch
from convfuzz.targets.registry import resolve

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the torch extra")


@needs_torch
def test_the_reproducer_passes_what_pytorch_gets_right(tmp_path):
    fault = "dgrad x=2x4x7x6 w=6x2x3x2 groups=2 stride=2 pad=1:2,0:1 mode=conv alpha=2 beta=-3 xgap=1"
    control = Case.parse("dgrad x=1x2x9 w=3x2x2 stride=3 dtype=f64 data=normal plan=slowtranspose2d")
    history = tuple(
        map(Case.parse, ["fwd x=1x2x4 w=2x2x2 fuse=bias-relu", "wgrad x=1x2x4 w=2x2x2 dtype=bf16"])
    )
    finding = claimed(f"{fault} plan=slow2d", target="torch", history=history)
    with written(tmp_path, resolve("torch"), finding, control) as runner:
        seen = runner.run_both([sys.executable, "repro.py"], True, {})
    assert (seen.fault.status, seen.control.status) == (ProgramStatus.PASSED, ProgramStatus.PASSED), seen
    assert "left out" not in seen.fault.output


@needs_torch
@pytest.mark.slow
def test_the_reproducer_passes_what_the_quantized_engines_get_right(tmp_path):
    fault = (
        "fwd x=2x4x7x6 w=6x2x3x2 groups=2 stride=2 pad=1:2,0:1 mode=conv dtype=i8 alpha=2 fuse=bias-relu "
        "xscale=0.5 wscale=1,2,4 xzero=5 wzero=1,-2 yzero=-20 plan=qnnpack"
    )
    control = "dgrad x=1x2x9 w=3x2x2 stride=3 pad=0:1 dtype=u8 fuse=bias-relu xzero=9 yzero=3 plan=qnnpack"
    finding = claimed(fault, target="torch", history=(Case.parse("fwd x=1x2x4 w=2x2x2 plan=slow2d"),))
    with written(tmp_path, resolve("torch"), finding, Case.parse(control)) as runner:
        seen = runner.run_both([sys.executable, "repro.py"], True, {})
    assert (seen.fault.status, seen.control.status) == (ProgramStatus.PASSED, ProgramStatus.PASSED), seen
    assert "left out" not in seen.fault.output


def test_the_search_tries_only_what_one_call_can_state():
    plain = PlainTorch(on_gpu=False).plain
    case = Case.parse("dgrad x=2x2x9 w=2x2x3 pad=1:4 stride=2 mode=conv alpha=2 xgap=1 dtype=f16 compute=f16")
    assert str(plain(case)) == "dgrad x=2x2x9 w=2x2x3 stride=2 pad=4 dtype=f16"
    assert plain(Case.parse("fwd x=1x1x4 w=1x1x2 dtype=i8")) is None


@needs_torch
@pytest.mark.slow
def test_the_script_for_a_crash_repeats_its_call_and_says_how_it_died(tmp_path):
    finding = claimed("wgrad x=1x1x4 w=1x1x2", "crash", "torch")
    script = framework._source(finding.run, None, PlainTorch(on_gpu=False), finding.environment)
    late_crash = (
        "import itertools, os, torch\nplain, turns = torch.nn.functional.conv1d, itertools.count()\n"
        "torch.nn.functional.conv1d = lambda *a, **k: os.abort() if next(turns) == 50 else plain(*a, **k)\n"
    )
    (tmp_path / "script.py").write_text(late_crash + script)
    with ProgramRunner(tmp_path, 120, 1) as runner:
        seen = runner.run([sys.executable, "script.py"], {})
    assert seen.status is ProgramStatus.FAILED and "Fatal Python error: Aborted" in seen.output
