"""What `make` installs into a venv, and what convfuzz says of one. See also tools/check_extras.py."""

import importlib.metadata
import os
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from convfuzz.commands.doctor import State, examine
from convfuzz.errors import UserError
from convfuzz.targets import cuda, gpu_wheels
from convfuzz.targets.registry import resolve

ROOT = Path(__file__).parents[1]
CUDNN_12, CUDNN_13 = "nvidia_cudnn_cu12-9.10.2.21", "nvidia_cudnn_cu13-9.29.0.40"


def venv_with(folder, *wheels):
    """Returns its site-packages. PyTorch before 2.11 asks for the cuDNN for CUDA 12."""
    site = folder / "lib/python3.12/site-packages"
    for wheel in wheels:
        name, version = wheel.split("-")
        needs = "Requires-Dist: nvidia-cudnn-cu12==9.10.2.21\n" * (wheel == "torch-2.9.1")
        (about := site / f"{wheel}.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{needs}")
    return site


@pytest.mark.parametrize(
    ("driver", "capability", "wheels", "extras", "asked"),
    [
        (None, None, [], "", "-e ."),
        (None, None, ["torch-2.13.0+cpu"], "torch,onnx", "torch==2.13.0+cpu -e .[onnx]"),
        ("12.8", "9.0", [], "torch", "-e .[cuda12,torch]"),
        ("13.0", "7.5", [], "", "-e .[cuda13]"),
        ("14.0", "10.0", [], "", "-e .[cuda13]"),
        ("13.0", "7.0", [], "", "-e .[cuda12]"),
        ("13.0", "9.0", [CUDNN_13], "torch", "-e .[cuda13,torch]"),
        ("13.0", "9.0", [CUDNN_12, "torch-2.9.1", "torchvision-0.24"], "torch", "torch==2.9.1 -e .[cuda12]"),
    ],
)
def test_make_asks_for_what_fits_the_gpu_and_the_venv(tmp_path, driver, capability, wheels, extras, asked):
    venv_with(tmp_path / "venv", *wheels)
    answers = f'[ $# = 0 ] && echo "| CUDA Version: {driver} |" || echo {capability}' if driver else "false"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answers}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    command = ["make", "--dry-run", "run", f"VENV={tmp_path}/venv", f"EXTRAS={extras}"]
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    lines = subprocess.check_output(command, cwd=ROOT, env=variables, text=True).splitlines()
    install = shlex.split(next(line for line in lines if "pip install" in line))
    assert " ".join(install[install.index("ray<2.62") + 1 :]) == asked


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Makes the given wheels all that is installed, on a machine whose driver runs CUDA 13."""
    find = importlib.metadata.Distribution.discover

    def install(*wheels):
        path = [str(venv_with(tmp_path, *wheels))]
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: find(name=name, path=path))
        monkeypatch.setattr(gpu_wheels, "newest_cuda", lambda: 13)

    return install


def test_doctor_names_a_mixture_and_a_way_out_that_keeps_the_users_pytorch(installed):
    installed(CUDNN_12, CUDNN_13, "cupy_cuda13x-14.3.0", "torch-2.9.1")
    item = next(item for item in examine(resolve("example"), "shipped", alone=True) if item.name == "wheels")
    assert item.state is State.MIXED
    assert item.detail == (
        "nvidia-cudnn-cu12 9.10.2.21 and nvidia-cudnn-cu13 9.29.0.40 are both installed, and write the same "
        "files. Run: pip uninstall -y nvidia-cudnn-cu12 nvidia-cudnn-cu13 cupy-cuda13x && "
        "pip install 'convfuzz[cuda12]' torch==2.9.1"
    )
    assert gpu_wheels.install_hint() == gpu_wheels.torch_hint() == item.detail


def test_the_advice_to_install_pytorch_makes_no_mixture(installed):
    installed(CUDNN_12, "cupy_cuda12x-14.3.0")
    assert gpu_wheels.mixture() == ""
    assert gpu_wheels.torch_hint() == "Run: pip install 'convfuzz[cuda12,torch]'"


@pytest.mark.parametrize(
    ("capability", "runtime", "cudnn", "dropped_by"),
    [
        ((7, 0), 13000, "9.10.2", "CUDA 13"),
        ((6, 1), 12090, "9.11.0", "cuDNN 9.11.0"),
        ((7, 0), 12090, "9.10.2", None),
        ((7, 5), 13000, "9.29.0", None),
    ],
)
def test_a_gpu_that_is_too_old_is_told_so(monkeypatch, capability, runtime, cudnn, dropped_by):
    gpu = {"name": b"GPU", "major": capability[0], "minor": capability[1]}
    calls = SimpleNamespace(
        runtimeGetVersion=lambda: runtime, getDevice=lambda: 0, getDeviceProperties=lambda _: gpu, free=id
    )
    monkeypatch.setattr(cuda, "import_cupy", lambda: SimpleNamespace(cuda=SimpleNamespace(runtime=calls)))
    monkeypatch.setattr(
        "convfuzz.targets.cudnn.library.open_library", lambda _: SimpleNamespace(version=cudnn)
    )
    spec = resolve("cudnn")
    if dropped_by is None:
        assert spec.kind.load(spec).library.version == cudnn
        return
    with pytest.raises(UserError, match=f"too old for {dropped_by}: .* is 7.5 .* --library cudnn==9.10"):
        spec.kind.load(spec)


@pytest.mark.parametrize(("status", "words"), [(2, "memory is too full"), (100, "none works here: refused")])
def test_a_full_gpu_is_told_from_a_missing_one(monkeypatch, status, words):
    def refuse(_):
        error = RuntimeError("refused")
        error.status = status
        raise error

    calls = SimpleNamespace(runtimeGetVersion=lambda: 12090, free=refuse)
    monkeypatch.setattr(cuda, "import_cupy", lambda: SimpleNamespace(cuda=SimpleNamespace(runtime=calls)))
    with pytest.raises(UserError, match=words):
        cuda.require_cupy()
