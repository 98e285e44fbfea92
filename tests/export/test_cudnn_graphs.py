"""An engine's number means that engine only on the same graph, so a reproducer must build the target's.

Both build theirs for a recorder here. That shows that they ask the same, and nothing of what cuDNN answers.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from export.exporting import claimed, cudnn_headers, written

from convfuzz import Case
from convfuzz.export import sources
from convfuzz.targets.cudnn.constants import Attr
from convfuzz.targets.cudnn.descriptors import Device
from convfuzz.targets.cudnn.fusion import fusion, named_set
from convfuzz.targets.cudnn.graph import Graph
from convfuzz.targets.cudnn.knobs import named_variant
from convfuzz.targets.registry import resolve

LINES = [
    "fwd x=1x4x3 w=4x4x1 dtype=i8 alpha=2 fuse=bias-relu layout=nhwc plan=biasact3:int8x4/k2=1",
    "fwd x=1x2x3 w=2x2x2 dtype=f16 compute=f16 alpha=2 fuse=bias offset=1,2,4 plan=biasact3/default",
    "fwd x=1x2x3 w=2x2x2 alpha=2 beta=3 fuse=bias-relu plan=generic0",
    "fwd x=1x32x1 w=32x32x1 dtype=i8 fuse=bias plan=biasact1:int8x32-reordered",
    "fwd x=1x2x3 w=2x2x2 dtype=e4m3 out=f16 plan=generic1:fast",
    "dgrad x=1x2x3x4 w=2x1x2x2 groups=2 stride=1,2 pad=0:1,2:0 mode=conv fuse=bias beta=1 plan=generic0",
    "wgrad x=1x2x5 w=2x2x2 dtype=f64 dilation=2 layout=chwn xgap=1 alpha=3 beta=2 plan=engine1/k2=6,k3=0",
]
# What an attribute means if it isn't set.
DEFAULTS = {Attr.TENSOR_IS_VIRTUAL: [0], Attr.OPERATION_POINTWISE_ALPHA1: [1]}
NUMPY_AS_CUPY = """
import types, numpy
from numpy import *
class OnDevice(ndarray):
    data = property(lambda self: types.SimpleNamespace(ptr=self.ctypes.data))
empty = lambda size, dtype: numpy.empty(size, dtype).view(OnDevice)
"""


class Recorder:
    def make(self, kind, *settings):
        values = {name: each if isinstance(each, list | tuple) else [each] for name, _, each in settings}
        return {"kind": kind} | {str(int(name)): list(each) for name, each in values.items()}


def canonical(descriptor, numbers):
    """Without defaults, and with the tensors numbered as they are met."""
    if not isinstance(descriptor, dict):
        return descriptor
    found = {}
    for name, values in sorted(descriptor.items()):
        if name == str(int(Attr.TENSOR_UNIQUE_ID)):
            found[name] = numbers.setdefault(values[0], len(numbers))
        elif name == "kind" or values != DEFAULTS.get(int(name)):
            found[name] = values if name == "kind" else [canonical(each, numbers) for each in values]
    return found


def targets_graph(case):
    graph = Graph(
        Recorder(), Device(0, 0), case, fusion(case, named_set(case.plan)), named_variant(case.plan)
    )
    found = canonical(graph.descriptor, numbers := {})
    return found, {numbers[uid] for uid in graph.tensors}


def recorded_graph(output):
    plan, pack = json.loads(next(line for line in output.splitlines() if line.startswith("[{")))
    for name in (Attr.EXECUTION_PLAN_ENGINE_CONFIG, Attr.ENGINECFG_ENGINE, Attr.ENGINE_OPERATION_GRAPH):
        (plan,) = plan[str(int(name))]
    found = canonical(plan, numbers := {})
    return found, {numbers[uid] for uid in pack[str(int(Attr.VARIANT_PACK_UNIQUE_IDS))]}


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    file = tmp_path_factory.mktemp("recorder") / "libcuda.so.1"
    subprocess.run(
        ["g++", "-shared", "-fPIC", Path(__file__).with_name("recorder.cpp"), "-o", file], check=True
    )
    return file


def run_python(runner, recorder, variables):
    found = {"CUDNN_LIBRARY": str(recorder), "LD_LIBRARY_PATH": str(recorder.parent)}
    return runner.run([sys.executable, "repro.py"], found | variables)


def run_cpp(runner, recorder, variables):
    build = ["nvcc", "--cudart=none", "-std=c++20", "repro.cpp", "-o", "repro", f"-I{cudnn_headers()}"]
    return runner.build_and_run([*build, "-Xlinker", str(recorder)], False, variables).fault


@pytest.fixture(params=[run_python, pytest.param(run_cpp, marks=pytest.mark.slow)], ids=["python", "cpp"])
def reproduce(request, tmp_path, recorder):
    def execution(line, **variables):
        with written(tmp_path, resolve("cudnn"), claimed(line, target="cudnn", on_gpu=True)) as runner:
            return request.param(runner, recorder, variables)

    return execution


@pytest.mark.parametrize("line", LINES)
def test_a_reproducer_builds_the_targets_graph(reproduce, line):
    execution = reproduce(line)
    assert "are wrong" in execution.words
    assert recorded_graph(execution.output) == targets_graph(Case.parse(line))


@pytest.mark.parametrize("filters", [8, 32], ids=["short", "long"])
@pytest.mark.parametrize(
    ("variables", "last_line"),
    [
        ({"REORDER_LEAVES": "700"}, "FAIL: (on the GPU|cuCtxSynchronize)"),
        ({"REORDER_RETURNS": "5000"}, "FAIL: cudnnReorderFilterAndBias"),
        ({"REORDER_RETURNS": "3000"}, "UNABLE: .*cudnnReorderFilterAndBias"),
    ],
    ids=["illegal address", "failed launch", "not supported"],
)
def test_a_reordering_of_the_filter_may_decline_but_not_fail(reproduce, filters, variables, last_line):
    line = f"fwd x=1x32x1 w={filters}x32x1 dtype=i8 plan=engine0:int8x32-reordered"
    assert re.match(last_line, reproduce(line, **variables).output.splitlines()[-1])


def test_a_giants_program_keeps_its_tensors_where_cupy_puts_them(tmp_path, recorder, monkeypatch):
    monkeypatch.setattr(sources, "_GIANT_ELEMENTS", 1000)
    line = "fwd x=2x3x400 w=2x3x2 dtype=f16 ygap=0,0,1 offset=1 plan=engine1/k2=6"
    (tmp_path / "cupy.py").write_text(NUMPY_AS_CUPY)
    with written(tmp_path, resolve("cudnn"), claimed(line, target="cudnn", on_gpu=True)) as runner:
        execution = run_python(runner, recorder, {})
    assert "cuMemcpy" not in (tmp_path / "repro.py").read_text()
    assert execution.words == "1596 of 1596 elements of y are wrong, and 1596 of all 1596 were never written"
    assert recorded_graph(execution.output) == targets_graph(Case.parse(line))
