"""A convolution in Triton passes, and each fault that is planted in it is found."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from convfuzz import Case, check_kernel

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(900)]
FILE = Path(__file__).with_name("triton_conv.py")


@pytest.fixture
def kernels():
    pytest.importorskip("triton")
    return importlib.import_module("kernelcheck.triton_conv")


def in_a_process(name):
    """What `check_kernel` says in a process of its own, since a stray access may spoil the GPU for others."""
    pytest.importorskip("triton")
    program = f"import sys; sys.path.append({str(FILE.parent)!r}); import convfuzz, triton_conv; "
    program += f"convfuzz.check_kernel(triton_conv.{name})"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    return done.stderr.partition("AssertionError: ")[2] or done.stdout + done.stderr


def convfuzz(*arguments):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "convfuzz", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_sound_one_passes_on_every_configuration_and_on_giants(kernels):
    summary = check_kernel(kernels.conv2d)
    assert "right on the GPU" in summary and "2 giants, on 4 plans" in summary
    assert "untested" not in summary


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [("reads_without_a_mask", ("wrong",)), ("writes_without_a_mask", ("out-of-bounds",))],
)
def test_a_missing_mask_is_found(name, verdicts):
    assert (said := in_a_process(name)).startswith(verdicts), said


@pytest.mark.slow
def test_a_32_bit_offset_is_found_on_a_giant():
    said = in_a_process("has_a_32_bit_offset")
    assert said.startswith(("crash", "wrong")), said
    assert Case.parse(said.partition(": ")[2].partition("\n")[0]).placements["x"].span_bytes > 2**32


def test_a_fault_of_one_configuration_is_found_and_named(kernels):
    with pytest.raises(AssertionError, match=r"wrong: fwd \S+ w=33x.* plan=conv/block_m=32,block_n=64,"):
        check_kernel(kernels.fails_in_one_configuration)


@pytest.mark.slow
def test_a_campaign_finds_that_fault_too_and_its_reproducer_fails(tmp_path):
    options = ("--target", f"{FILE}:fails_in_one_configuration", "--corpus", tmp_path / "corpus")
    done = convfuzz("run", *options, "--cases", 60, "--workers", "1", "--seed", "1", "--json")
    assert done.returncode == 1, done.stdout + done.stderr
    (fault,) = json.loads(done.stdout.splitlines()[-1])["met"]
    assert "block_n=64" in json.dumps(fault)
    exported = convfuzz("export", fault["id"], "-o", tmp_path / "out", *options)
    assert exported.returncode == 0, exported.stdout + exported.stderr
    repro = subprocess.run(
        [sys.executable, tmp_path / "out/repro.py"], capture_output=True, text=True, check=False
    )
    assert repro.returncode == 1 and "wrong" in repro.stdout, repro.stdout + repro.stderr
