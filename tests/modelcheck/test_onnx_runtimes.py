"""`convfuzz model FILE.onnx` on a runtime: each node as it is written, and files that can't be checked."""

import importlib.util
import os

import numpy as np
import pytest
from driving import convfuzz
from runtimes import each_runtime, needs, needs_faults_of

from convfuzz.commands.model import OnnxFile, Options, check_file
from convfuzz.errors import UserError
from convfuzz.modelcheck.first_pass import Watcher
from convfuzz.modelcheck.onnx import bounded
from convfuzz.modelcheck.sandboxes import TargetSetup
from convfuzz.modelcheck.sizes import parse_sizes
from convfuzz.targets.registry import resolve, resolve_for_onnx

onnx = pytest.importorskip("onnx")
from onnx import numpy_helper, parser  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from convfuzz.modelcheck.onnx.graph import record_onnx  # noqa: E402

HEADER = '<ir_version: 9, opset_import: ["" : 19, "own" : 1, "com.microsoft" : 1]>'


def save(folder, nodes, shape="1,2,6,6", w=(2, 2, 3, 3), functions="", **constants):
    """A model from `x` to `y`, with the weights `w`."""
    model = parser.parse_model(
        f"{HEADER} net (float[{shape}] x) => (float[?,?,?,?] y) {{ {nodes} }} {functions}"
    )
    constants["w"] = np.random.default_rng(0).integers(-2, 3, w).astype(np.float32)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def upsample_to_size(folder):
    attributes = 'auto_pad = "SAME_UPPER", output_shape = [12, 12], strides = [2, 2]'
    return save(folder, f"[up] y = ConvTranspose <{attributes}> (x, w)", w=(2, 5, 3, 3))


def dilated_same(folder):
    node = '[wide] y = Conv <auto_pad = "SAME_UPPER", dilations = [3, 3]> (x, w)'
    return save(folder, node, "1,2,9,11", (5, 2, 3, 3))


def int8_pairs(folder):
    nodes = """
        bytes = QuantizeLinear (x, one, middle)
        real = DequantizeLinear (bytes, one, middle)
        weights = DequantizeLinear (w8, one)
        [int8] sums = Conv (real, weights)
        result = QuantizeLinear (sums, one, middle)
        y = DequantizeLinear (result, one, middle)
    """
    constants = {"w8": np.ones((5, 2, 3, 3), "i1"), "one": np.float32(1), "middle": np.uint8(100)}
    return save(folder, nodes, "1,2,7,7", **constants)


def check(file, target, **options):
    return check_file(OnnxFile(file, resolve(target)), Options(None, **options), Watcher())


def record(file):
    return record_onnx(file, TargetSetup(resolve("onnxruntime")), ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "runtime", "verdict"),
    [
        pytest.param(upsample_to_size, "openvino", "wrong", marks=needs_faults_of("openvino")),
        pytest.param(dilated_same, "onnxruntime", "error", marks=needs_faults_of("onnxruntime")),
    ],
)
def test_a_node_that_its_runtime_gets_wrong_fails_and_passes_with_its_remedy(
    model, runtime, verdict, tmp_path
):
    answer = check(file := model(tmp_path), runtime)
    (row,) = answer.rows
    assert (answer.ending()[0], row.status, row.verdict) == (1, "wrong", verdict)
    exec(row.remedy, {})
    assert check(mended := tmp_path / "net.mended.onnx", runtime).ending()[0] == 0
    given = {"x": np.arange(np.prod(shape := row.case.x if model is dilated_same else row.case.y), dtype="f")}
    given["x"] = given["x"].reshape(shape)
    assert np.array_equal(*(ReferenceEvaluator(str(each)).run(None, given)[0] for each in (file, mended)))


@pytest.mark.slow
@needs("onnxruntime")
def test_without_a_target_the_file_runs_on_an_installed_runtime(tmp_path):
    done = convfuzz("model", upsample_to_size(tmp_path), "--json", cwd=tmp_path)
    plan = "cpu:convtranspose:same-upper+output-shape/kernel=inferred,opset=19"
    assert (done.returncode, [(row["status"], row["plan"]) for row in done.records]) == (0, [("fine", plan)])


def test_without_a_runtime_the_error_names_the_extras(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"convfuzz\[onnxruntime\].*convfuzz\[openvino\].*--target"):
        resolve_for_onnx(None, None)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_named_runtime_that_does_not_import_gets_its_cause_and_its_extra(runtime, tmp_path):
    (tmp_path / f"{runtime}.py").write_text("raise ImportError('it is not here')")
    variables = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
    }
    done = convfuzz("model", dilated_same(tmp_path), "--target", runtime, cwd=tmp_path, env=variables)
    assert done.returncode == 2 and "it is not here" in done.stderr and f"convfuzz[{runtime}]" in done.stderr


def test_a_library_gets_only_the_shapes_and_the_last_line_says_so(tmp_path):
    assert check(upsample_to_size(tmp_path), "example").ending() == (
        0,
        "the example is right on the shapes of 1 layer; no runtime ran the file's nodes",
    )


@pytest.mark.slow
@each_runtime
def test_a_file_with_an_unknown_domain_is_refused_with_the_runtimes_cause(runtime, tmp_path):
    with pytest.raises(UserError, match=r"refuses .*net\.onnx: .*own.Magic"):
        check(save(tmp_path, "h = Conv (x, w)  y = own.Magic (h)"), runtime)


@pytest.mark.slow
@needs("onnxruntime")
def test_at_another_size_auto_pad_gives_the_padding_of_that_size(tmp_path):
    file = save(tmp_path, 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)')
    assert check(file, "onnxruntime", images=parse_sizes("--size", "7")).ending()[0] == 0


@each_runtime
def test_a_conv_between_quantizing_nodes_is_checked_as_it_runs_in_int8(runtime, tmp_path):
    (row,) = check(int8_pairs(tmp_path), runtime).rows
    assert (row.status, row.plan) == ("fine", "cpu:qdq:pads/kernel=inferred,opset=19")
    assert str(row.case) == "fwd x=1x2x7x7 w=5x2x3x3 dtype=u8 xzero=100 yzero=100"


QUANTIZED = {
    "w8": np.ones((80, 2, 1, 1), "i1"),
    "scales": np.linspace(0.01, 0.8, 80, dtype="f"),
    "zeros": np.zeros(80, "i1"),
    "sums": np.zeros(80, "i4"),
    "s": np.float32(0.1),
    "z": np.uint8(7),
}
PER_CHANNEL = "xscale=0.1 wscale=0.41,0.01,0.8 yscale=0.1 xzero=7 yzero=7"


@pytest.mark.parametrize(
    ("nodes", "keys", "operator"),
    [
        (
            "p = com.microsoft.QLinearAdd (q, s, z, q, s, z, s, z)"
            "y = QLinearConv (p, s, z, w8, scales, zeros, s, z, sums)",
            f"dtype=u8 fuse=bias btype=i32 {PER_CHANNEL}",
            "qlinearconv",
        ),
        (
            "p, ps, pz = DynamicQuantizeLinear (x)  y = ConvInteger (p, w8, pz)",
            "dtype=u8 out=i32 xzero=113",
            "convinteger",
        ),
        (
            "r = DequantizeLinear (q, s, z)  v = DequantizeLinear <axis = 0> (w8, scales, zeros)"
            "c = Conv (r, v, scales)  d = Relu (c)  y = QuantizeLinear (d, s, z)",
            f"dtype=u8 fuse=bias-relu {PER_CHANNEL}",
            "qdq",
        ),
        (
            "r = DequantizeLinear (q, s, z)  t = Transpose <perm = [0, 1, 3, 2]> (r)"
            "v = DequantizeLinear (w8, s)  y = Conv (t, v)",
            "dtype=u8 out=f32 xscale=0.0625 wscale=0.0625 xzero=7",
            "qdq",
        ),
        ("v = DequantizeLinear (w8, s)  y = Conv (x, v)", "", "conv"),
    ],
)
def test_a_quantized_node_is_read_with_its_types_scales_and_zero_points(nodes, keys, operator, tmp_path):
    (call,) = record(save(tmp_path, f"q = QuantizeLinear (x, s, z)  {nodes}", **QUANTIZED)).calls
    assert str(call.case) == f"fwd x=1x2x6x6 w=80x2x1x1 {keys}".strip()
    assert call.runtime.form.operator == operator


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ("v = Identity (w)", "may quantize its float weights"),
        ("v = DequantizeLinear <axis = 1> (w8, scales)", "along axis 1"),
        ("t = ReduceMax <keepdims = 0> (x)  v = DequantizeLinear (w8, t)", "aren't constants"),
    ],
)
def test_a_quantized_node_that_no_case_states_is_not_checked_as_floats(weights, cause, tmp_path):
    nodes = f"q = QuantizeLinear (x, s, z)  r = DequantizeLinear (q, s, z)  {weights}"
    recording = record(save(tmp_path, f"{nodes}  c = Conv (r, v)  y = QuantizeLinear (c, s, z)", **QUANTIZED))
    assert not recording.calls and cause in recording.unseen["c"]


def test_the_nodes_that_a_runtime_folds_in_are_part_of_the_call(tmp_path):
    nodes = """
        padded = Pad (x, counts)
        [first] a = Conv (padded, w)
        b = BatchNormalization (a, ones, ones, ones, ones)
        c = Relu (b)
        mirrored = Pad <mode = "reflect"> (c, counts)
        [second] y = Conv <kernel_shape = [3, 3]> (mirrored, c)
    """
    file = save(tmp_path, nodes, "n,2,4,4", counts=[0, 0, 1, 0, 0, 0, 0, 1], ones=np.ones(2, "f"))
    assert [(str(call.case), call.runtime.form.plan) for call in record(file).calls] == [
        (
            "fwd x=1x2x4x4 w=2x2x3x3 pad=1:0,0:1 fuse=bias-relu",
            ":conv:pad-node/bias=batchnorm,kernel=inferred,opset=19,shape=batch,weights=constant",
        ),
        ("fwd x=1x2x4x4 w=1x2x3x3", ":conv:pads/kernel=stated,opset=19,shape=batch,weights=input"),
    ]


@pytest.mark.parametrize(
    "node",
    [
        "ConvTranspose <output_shape = [12, 12], strides = [2, 2]>",
        "ConvTranspose <output_shape = [14, 14], strides = [2, 2]>",
        'ConvTranspose <auto_pad = "SAME_UPPER", output_padding = [1, 1], strides = [2, 2]>',
        'Conv <auto_pad = "VALID", pads = [1, 1, 1, 1]>',
    ],
)
def test_a_node_whose_result_onnx_leaves_in_doubt_gets_neither_an_alarm_nor_an_all_clear(node, tmp_path):
    recording = record(save(tmp_path, f"y = {node} (x, w)"))
    assert not recording.calls and "doesn't settle" in recording.unseen["y"]


def function(name, body, attributes=""):
    return f'<domain: "own", opset_import: ["" : 19, "own" : 1]> {name} {attributes} (a) => (b) {{ {body} }}'


def doubling_calls(folder):
    functions = [function("f0", "b = Relu (a)")]
    functions += [function(f"f{n + 1}", f"t = own.f{n} (a)  b = own.f{n} (t)") for n in range(30)]
    return save(folder, "t = own.f30 (x)  y = Conv (t, w)", functions="\n".join(functions))


def doubling_branches(folder):
    twice = function("twice", "b = If <then_branch: graph = @g, else_branch: graph = @g> (a)", "<g>")
    call = "t = Relu (x)"
    for _ in range(24):
        call = f"t = own.twice <g: graph = inner () => (t) {{ {call} }}> (x)"
    return save(folder, f"{call}  y = Conv (t, w)", functions=twice)


def recursion(folder):
    return save(folder, "t = own.f (x)  y = Conv (t, w)", functions=function("f", "b = own.f (a)"))


def doubling_shapes(folder):
    nodes = [f"s{n + 1} = Concat <axis = 0> (s{n}, s{n})" for n in range(40)]
    return save(folder, f"s0 = Shape (x)  {' '.join(nodes)}  t = Reshape (x, s40)  y = Conv (t, w)")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (doubling_calls, "expands too far"),
        (doubling_branches, "expands too far"),
        (recursion, "its function f calls itself"),
        (doubling_shapes, "can't be read in 32 MiB: its shapes or its graphs expand without bound"),
    ],
)
def test_a_file_that_expands_without_bound_is_refused(model, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(bounded, "_SPARE_BYTES", 2**25)
    with pytest.raises(UserError, match=cause):
        check(model(tmp_path), "example")
