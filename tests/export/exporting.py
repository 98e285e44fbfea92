"""What the tests of export share: finding a fault for real, and running the command on it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from convfuzz import Case
from convfuzz.case import tensors
from convfuzz.corpus.store import Corpus
from convfuzz.export.running import ProgramRunner
from convfuzz.export.sources import reproducers
from convfuzz.export.subject import PinnedCase, Subject
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.run import Run, Verdict, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED
from convfuzz.targets.registry import resolve
from convfuzz.targets.reproducer import Reproducer
from convfuzz.triage.investigate import investigate

CASES = Path(__file__).parents[1] / "cases"


def lines_of(name):
    lines = (line.partition("#")[0].strip() for line in (CASES / name).read_text().splitlines())
    return [line for line in lines if line]


def minimized(spec, line, seconds=20.0):
    """The finding for the best-ranked plan that fails the line, or None if none does."""
    with Sandbox(spec) as sandbox:
        failing = [run for run in sandbox.run(Case.parse(line), OFFERED) if run.verdict.fails]
        if not failing:
            return None
        run = min(failing, key=by_rank)
        found = investigate(sandbox, Failure(run, sandbox.environment), seconds=seconds)
    assert isinstance(found, Finding), found
    return found


def claimed(line, verdict="wrong", target="onednn", notes=(), on_gpu=False, **fields):
    """A finding that nobody has checked, as a corpus could hold it."""
    case = Case.parse(line) if isinstance(line, str) else line
    run = Run(case.replace(plan=None), Plan(case.plan or "", Traits.from_notes(notes)), Verdict(verdict))
    return Finding(run, case, Environment(target, "a device", {"version": "9.19.0"}, on_gpu=on_gpu), **fields)


def store(folder, finding):
    Corpus.open(str(folder), write=True).add_findings([finding])
    return finding.id


def convfuzz(*arguments):
    command = [sys.executable, "-m", "convfuzz", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def exported(tmp_path, finding, *options):
    """The command's line of JSON. The files are in tmp_path/out."""
    id = store(tmp_path / "corpus", finding)
    done = convfuzz(
        "export",
        id,
        "-o",
        tmp_path / "out",
        "--corpus",
        tmp_path / "corpus",
        "--json",
        "--layer-seconds",
        0,
        *options,
    )
    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    return json.loads(line)


def written(folder, spec, finding, control=None):
    """A runner in a folder with the finding's reproducers. `spec` may be a `Reproducer` too."""
    fault = PinnedCase.of(finding.run)
    subject = Subject(finding, control and fault._replace(case=control))
    library = spec if isinstance(spec, Reproducer) else spec.kind.reproducer(spec)
    for name, contents in reproducers(subject, library).items():
        (folder / name).write_bytes(contents)
    return ProgramRunner(folder, 120, 2)


def assert_proves(record, name):
    seen = record["reproducers"][name]
    assert (seen["fault"], seen["control"]) == ("failed", "passed"), (name, seen)


def planted(name):
    return resolve(f"{Path(__file__).with_name('planted.py')}:{name}")


def with_own_tensors(line):
    case, random = Case.parse(line), np.random.default_rng(0)
    return tensors.adopt(
        case, {role: random.normal(size=each.shape) for role, each in case.placements.items()}
    )


def every_key():
    """Cases that use each key of the line, each kind of data and each type, for every pass."""
    lines = [
        "fwd x=2x4x7x6 w=6x2x3x2 groups=2 stride=2,1 dilation=1,2 pad=1:2,0:1 mode=conv "
        "data=normal alpha=0.3 beta=2",
        "fwd x=2x3x9 w=4x3x3 dtype=bf16 layout=nhwc fuse=bias-relu alpha=2 beta=-1 data=uniform seed=7",
        "fwd x=1x4x5x5 w=3x4x2x2 dtype=i8 layout=nhwc fuse=bias alpha=0.25",
        "fwd x=2x3x5x5 w=2x3x3x3 layout=chwn xgap=1 ygap=0,1,0,2 offset=1,2,3 data=wide fuse=bias",
        "fwd x=1x2x6 w=2x2x3 data=const:inf",
        "dgrad x=2x4x3x5x6 w=2x2x2x3x2 groups=2 stride=1,2,3 pad=1 mode=conv alpha=2 beta=-3 data=uniform",
        "dgrad x=2x3x40 w=90x3x30 dtype=f16 compute=f16 dilation=1 layout=nhwc",
        "dgrad x=1x2x9x4 w=3x2x2x2 dtype=f64 stride=4,1 dilation=3,1 pad=0:5,2:0 data=const:0.1 density=0.5",
        "wgrad x=3x4x6x7 w=4x1x2x3 groups=4 stride=2 pad=2 mode=conv alpha=-0.5 beta=1 data=normal threads=2",
        "wgrad x=2x2x300 w=2x2x2 dtype=bf16 layout=nhwc",
        "fwd x=1x4x6 w=2x4x2 dtype=u8 out=i32 data=wide fuse=bias-relu",
        "fwd x=1x4x6 w=2x4x2 dtype=e4m3 out=f16 data=normal",
        "fwd x=1x4x6 w=2x4x2 dtype=e5m2",
        "dgrad x=1x4x8 w=6x2x2 groups=2 stride=3 fuse=bias alpha=2 beta=1",
        "dgrad x=1x4x6 w=2x4x2 dtype=i8 out=f32 fuse=bias-relu",
        "wgrad x=2x2x5 w=2x2x2 dtype=bf16 out=f32",
        "fwd x=1x8x6 w=8x4x2 groups=2 pad=1 dtype=u8 layout=nhwc fuse=bias-relu beta=0.25 "
        "xscale=0.5 wscale=0.25,0.5,1 yscale=0.125 xzero=100 yzero=3",
        "dgrad x=1x4x6 w=6x4x2 dtype=i8 layout=nhwc fuse=bias xscale=0.05 wscale=0.03,0.01 xzero=-7",
    ]
    return [*map(Case.parse, lines), with_own_tensors("wgrad x=2x3x5 w=2x3x2 beta=1")]


def cudnn_headers():
    """Of a build that the environment names, or else of an installed wheel."""
    builds = os.environ.get("CONVFUZZ_TEST_CUDNN_BUILDS", "").split(os.pathsep)
    for root in (*filter(None, builds), *sys.path):
        if (folder := Path(root, "nvidia/cudnn/include")).is_dir() and shutil.which("nvcc"):
            return folder
    pytest.skip("needs nvcc and cuDNN's headers")
