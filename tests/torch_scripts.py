"""Ways for tests to write a PyTorch script and give it to `model`."""

import contextlib
import os
import shutil
import textwrap
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from convfuzz.commands.model import Options, check_file
from convfuzz.modelcheck.first_pass import Watcher
from convfuzz.modelcheck.pytorch import events
from convfuzz.modelcheck.pytorch.horizon import Horizon
from convfuzz.modelcheck.pytorch.script import Script, recorded

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
HEAD = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\ntorch.set_num_threads(1)\n"


def write(folder, text, head=HEAD, name="train.py"):
    (folder / name).write_text(head + textwrap.dedent(text))
    return folder / name


def script_of(file, arguments=(), **horizon):
    return Script.of_file(file, arguments)._replace(horizon=Horizon(**horizon))


def record(file, **settings):
    (file.parent / "work").mkdir()
    with recorded(script_of(file, **settings), file.parent / "work") as recording:
        while recording.is_open:
            time.sleep(0.05)
    return recording


def check(file, **settings):
    return check_file(script_of(file, **settings), Options(None), Watcher())


def plant(faults, folder, monkeypatch):
    """Plants faults of `planted_torch.py` in every process that starts from now on."""
    if not hasattr(pytest.importorskip("torch").library, "get_kernel"):
        pytest.skip("needs a PyTorch with torch.library.get_kernel")
    (folder / "plant").mkdir()
    shutil.copy(Path(__file__).with_name("planted_torch.py"), folder / "plant/sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(folder / "plant"), prepend=os.pathsep)
    monkeypatch.setenv("PLANT", faults)


@contextlib.contextmanager
def observed():
    """The recording of this process's convolutions, which run as usual."""
    from convfuzz.modelcheck.pytorch.trial import Trial

    class Onlooker(Trial):
        def call(self, event, tensors, run):
            self.recording.add(events.calls_of(self.recording, event))
            return run()

    onlooker = Onlooker(None, None)
    with onlooker.observing():
        yield onlooker.recording
