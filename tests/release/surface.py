"""Observes convfuzz from outside. `record.py` stores what the release shows, and the tests compare with that.

Nothing in this folder may import a submodule of convfuzz, but for the command's entry point.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import convfuzz
from convfuzz.cli.main import run_command
from convfuzz.cli.signals import catching_signals

HERE = Path(__file__).parent
FLAWED = "--target kernel.py:flawed"


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@functools.cache
def expected(name):
    return json.loads((HERE / "expected" / f"{name}.json").read_text())


def furnish(folder, corpus="format-2"):
    """Fills `folder` with the functions, a released corpus under the default name, and a user's files."""
    for name in ("kernel.py", "mended.py"):
        shutil.copy(HERE / name, folder)
    if (HERE / corpus).exists():
        shutil.copytree(HERE / corpus, folder / "convfuzz-corpus")
    x = np.array([[[1, 77, 3]]], "f4")
    np.savez(folder / "tensors.npz", x=x, w=np.full((1, 1, 1), 2, "f4"))
    np.savez(folder / "gradients.npz", x=x, y=np.ones_like(x))
    np.save(folder / "right.npy", 2 * x)
    np.save(folder / "wrong.npy", 3 * x)
    (folder / "cases.txt").write_text("# Two cases\nfwd x=1x2x5 w=3x2x2\nwgrad x=1x2x5 w=3x2x2\n")
    (folder / "shapes.toml").write_text(_SHAPES)
    (folder / "train.py").write_text("import torch\n\ntorch.nn.Conv1d(2, 3, 2)(torch.ones(1, 2, 5))\n")
    return folder


_SHAPES = """\
[shapes]
inputs = [5]
filters = [3]
outputs = [2, 3]
strides = [1]
dilations = [1]
borders = ["valid"]
"""


def command(arguments, folder, **variables):
    """Runs the command's entry point in this process, which saves a second of imports."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as out,
        tempfile.TemporaryFile("w+", encoding="utf-8") as err,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "argv", ["convfuzz", *map(str, arguments)]),
        mock.patch.dict(os.environ, _environment(variables), clear=True),
        catching_signals() as interrupter,
    ):
        status = 0
        try:
            run_command(interrupter)
        except SystemExit as ending:
            status = int(ending.code or 0)
        out.seek(0)
        err.seek(0)
        return Done(status, out.read(), err.read())


def process(arguments, folder, **variables):
    """Starts the command in a process of its own, as a campaign needs."""
    return subprocess.Popen(
        [sys.executable, "-m", "convfuzz", *arguments],
        cwd=folder,
        env=_environment(variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(started):
    out, err = started.communicate()
    return Done(started.returncode, out, err)


def _environment(variables):
    return {name: value for name, value in os.environ.items() if name != "CONVFUZZ_CORPUS"} | variables


def flags(name):
    """Each flag in a command's --help, with its default if that is a value and not a description."""
    done = command([*name.split(), "--help"], HERE, COLUMNS="1000")
    assert done.status == 0, done.err
    found = {}
    for row in re.sub(r"\x1b\[[0-9;]*m", "", done.out).splitlines():
        if names := re.match(r"\W*?((?:--?[a-z][a-z-]* +)+)", row):
            default = re.search(r"\[default: ([^(\]]+)\]", row)
            found |= dict.fromkeys(names[1].split(), default and default[1])
    return found


def key_types(records):
    """The keys of JSON records, each also as `key: type`. A null says only that its key is there."""
    pairs = [pair for record in records for pair in record.items()]
    typed = {f"{key}: {_JSON_TYPES[type(value)]}" for key, value in pairs if value is not None}
    return typed | {key for key, _ in pairs}


_JSON_TYPES = {bool: "bool", int: "number", float: "number", str: "string", list: "list", dict: "object"}


def parameters(function):
    return [
        [each.name, each.kind.name, "required" if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def attributes(case):
    names = "op mode dtype out compute layout fuse data x w y stride dilation pad_before pad_after xgap ygap"
    names += " offset groups alpha beta threads seed tf32"
    return {"line": str(case)} | {name: json.loads(json.dumps(getattr(case, name))) for name in names.split()}


def received(line):
    """The arrays that a function is given for a case: their types, their places in memory and their bits."""
    seen = {}

    @convfuzz.declare(int8=True)
    def note(case, x, w, y, bias=None):
        result = {"fwd": "y", "dgrad": "x", "wgrad": "w"}[case.op]
        for name, array in {"x": x, "w": w, "y": y, "bias": bias}.items():
            if array is not None:
                assert isinstance(array, np.ndarray)
                seen[name] = _array_text(array, blank=name == result and not case.beta)
        raise NotImplementedError

    assert convfuzz.assert_convolution(note, line) == "unsupported"
    return seen


def _array_text(array, blank):
    if not blank:
        bits = hashlib.sha256(array.tobytes()).hexdigest()[:16]
    else:
        bits = "NaN" if (array != array).all() else "anything"
    return f"{array.dtype} {array.shape} strides {array.strides} at {array.ctypes.data % 64} mod 64: {bits}"
