"""`convfuzz model FILE.onnx`. Planted faults also test what all kinds of model share: sizes and remedies."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest
from driving import convfuzz

from convfuzz.commands.model import OnnxFile, Options, check_file
from convfuzz.errors import UserError
from convfuzz.importers.read import read_cases
from convfuzz.modelcheck.first_pass import Watcher
from convfuzz.modelcheck.sandboxes import TargetSetup
from convfuzz.modelcheck.sizes import parse_sizes
from convfuzz.oracle.reference import convolve
from convfuzz.targets.registry import resolve

onnx = pytest.importorskip("onnx")
from onnx import TensorProto, helper, numpy_helper  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402

from convfuzz.modelcheck.onnx.graph import record_onnx  # noqa: E402

FAULTY = Path(__file__).with_name("faulty.py")


def save(path, nodes, shape, weights, dtype=np.float32, **settings):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    draw = np.random.default_rng(0).integers
    tensors = [
        numpy_helper.from_array(draw(-2, 3, each).astype(dtype), name) for name, each in weights.items()
    ]
    given, result = (
        helper.make_tensor_value_info("x", kind, shape),
        helper.make_tensor_value_info("y", kind, None),
    )
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "net", [given], [result], tensors), **settings), path
    )
    return path


def network(folder, shape=(2, 3, 8, 8), dtype=np.float32):
    nodes = [
        helper.make_node("Conv", ["x", "a", "bias"], ["h"], "stem", strides=[2, 2], pads=[1] * 4),
        helper.make_node("Relu", ["h"], ["r"]),
        helper.make_node("Conv", ["r", "b"], ["y"], "wide\n'pad", pads=[3, 0, 4, 1]),
    ]
    return save(
        folder / "net.onnx", nodes, shape, {"a": (4, 3, 3, 3), "bias": (4,), "b": (2, 4, 3, 2)}, dtype
    )


def record(file, *dims):
    return record_onnx(file, TargetSetup(resolve("example")), dims)


def check(file, target, **options):
    spec = resolve(target if target == "example" else f"{FAULTY}:{target}")
    return check_file(OnnxFile(file, spec), Options(str(file.parent / "corpus"), **options), Watcher())


def random_node(draw):
    rank, is_transposed = draw.randint(1, 3), draw.random() < 0.5
    groups = 1 if is_transposed else draw.randint(1, 2)

    def along(least, most):
        return [draw.randint(least, most) for _ in range(rank)]

    settings = {"strides": along(1, 3), "dilations": along(1, 2), "group": groups}
    taps = along(3, 4) if is_transposed else along(1, 3)
    if draw.random() < 0.5:
        settings["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        settings["pads"] = along(0, 2) + along(0, 2)
        if is_transposed:
            settings["output_padding"] = [draw.randrange(step) for step in settings["strides"]]
    node = helper.make_node("ConvTranspose" if is_transposed else "Conv", ["x", "w"], ["y"], **settings)
    return node, (2, 2, *along(5, 6)), (2, 3 if is_transposed else 2 // groups, *taps)


def test_a_nodes_case_computes_what_onnx_computes(tmp_path):
    draw = random.Random(0)
    for _ in range(40):
        node, shape, w = random_node(draw)
        if len(shape) == 5 and node.op_type != "Conv":
            continue  # onnx's own takes seconds.
        file = save(tmp_path / "one.onnx", [node], shape, {"w": w})
        (call,) = record(file).calls
        x = np.random.default_rng(1).integers(-2, 3, shape).astype(np.float32)
        model = onnx.load(file)
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
        weight = numpy_helper.to_array(model.graph.initializer[0])
        assert np.array_equal(convolve(call.case, x.astype(float), weight.astype(float)), expected), node


def test_a_right_model_has_a_fine_row_for_each_node_and_its_saved_cases_read_back(tmp_path):
    network(tmp_path)
    done = convfuzz("model", "net.onnx", "--target", "example", "--save", "cases.txt", "--json", cwd=tmp_path)
    cases = ["fwd x=2x3x8x8 w=4x3x3x3 stride=2 pad=1 fuse=bias", "fwd x=2x4x4x4 w=2x4x3x2 pad=3:4,0:1"]
    assert done.returncode == 0
    assert [(row["layer"], row["case"], row["verdict"], row["remedy"]) for row in done.records] == [
        ("stem", cases[0], "pass", None),
        ("wide\n'pad", cases[1], "pass", None),
    ]
    assert (tmp_path / "cases.txt").read_text().startswith("# stem, forward\n")
    assert list(map(str, read_cases(str(tmp_path / "cases.txt")))) == cases
    assert not (tmp_path / "convfuzz-corpus").exists()


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("wide_padding", np.float32), pytest.param("halves", np.float16, marks=pytest.mark.slow)],
)
def test_a_remedy_makes_a_model_that_computes_the_same_and_passes(target, dtype, tmp_path):
    file = network(tmp_path, dtype=dtype)
    answer = check(file, target)
    row = answer.rows[1]
    assert answer.ending()[0] == 1
    assert (row.status, row.verdict) == ("wrong", "wrong") and row.fault
    exec(row.remedy, {})
    mended = tmp_path / "net.mended.onnx"
    assert check(mended, target).rows[1].status == "fine"
    given = {"x": np.ones((2, 3, 8, 8), dtype)}
    assert np.array_equal(*(ReferenceEvaluator(str(each)).run(None, given)[0] for each in (file, mended)))


def test_the_failing_layers_come_first_and_share_one_remedy_and_the_right_ones_are_a_count(tmp_path):
    pads = {"stem": 1, "left": 3, "right": 4}
    nodes = [
        helper.make_node("Conv", [source, "w"], [result], name, pads=[pads[name]] * 2)
        for name, source, result in zip(pads, "xab", "aby", strict=True)
    ]
    save(tmp_path / "net.onnx", nodes, (1, 1, 4), {"w": (1, 1, 2)})
    said = convfuzz("model", "net.onnx", "--target", f"{FAULTY}:wide_padding", cwd=tmp_path).stdout
    lines = said.splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["wrong", "left"], ["wrong", "right"]]
    assert lines[3] == "1 other call is right." and "stem" not in said and lines[-1].startswith("Exit 1")
    assert said.count("This remedy was tried") == 1 and "only 2 nodes mended" in said


def test_exact_sums_pass_under_a_bound_that_is_too_wide_and_others_get_no_all_clear(tmp_path):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    file = save(tmp_path / "n.onnx", nodes, (1, 64, 5, 5), {"w": (2, 64, 5, 5)})
    assert [check(file, target).rows[0].status for target in ("vague", "vague_and_off")] == [
        "fine",
        "unchecked",
    ]


def test_a_remedy_that_does_not_pass_is_not_given(tmp_path):
    assert [(row.status, row.remedy) for row in check(network(tmp_path), "always").rows] == [
        ("wrong", None)
    ] * 2


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"batches": parse_sizes("--batch", "1-32")}, ["", "from batch 13", "", "from batch 25"]),
        ({"images": parse_sizes("--size", "64")}, ["", "from size 50x50", ""]),
    ],
)
def test_the_size_from_which_a_layer_fails_is_exact(options, sizes, tmp_path):
    rows = check(network(tmp_path), "large_inputs", **options).rows
    assert [(row.size, row.fails) for row in rows] == [(size, bool(size)) for size in sizes]


@pytest.mark.parametrize("text", ["", "0", "8-2", "1,,2", "3x3", "a", "9" * 12])
def test_a_bad_list_of_batches_is_refused(text):
    with pytest.raises(UserError, match="--batch"):
        parse_sizes("--batch", text)


def test_dynamic_axes_take_their_sizes_from_the_option(tmp_path):
    file = network(tmp_path, ("batch", 3, "height", None))
    with pytest.raises(UserError, match="--dim height=N"):
        record(file)
    with pytest.raises(UserError, match="--dim x=1x3x9xN"):
        record(file, "height=9")
    with pytest.raises(UserError, match="These do: batch=N, height=N"):
        record(file, "hight=9")
    assert [call.case.x for call in record(file, "x=5x3x10x12").calls] == [(5, 3, 10, 12), (5, 4, 5, 6)]
    recording = record(network(tmp_path, ("batch", 3, "side", "side")), "side=6")
    assert next(iter(recording.calls)).case.x == (1, 3, 6, 6) and "taken as 1" in recording.notes[0]


def test_a_padding_that_the_graph_computes_from_shapes_is_followed(tmp_path):
    def constant(name, *values):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values)))

    nodes = [
        constant("moduli", 1, 1, 4),
        constant("none", 0, 0, 0),
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Mod", ["shape", "moduli"], ["after"]),
        helper.make_node("Concat", ["none", "after"], ["pads"], axis=0),
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node("Conv", ["padded", "w"], ["y"]),
    ]
    (call,) = record(save(tmp_path / "n.onnx", nodes, (1, 9, "n"), {"w": (4, 9, 3)}), "n=11").calls
    assert str(call.case) == "fwd x=1x9x14 w=4x9x3"


def test_convolutions_in_branches_are_read_and_others_get_no_all_clear(tmp_path):
    result = helper.make_tensor_value_info("z", TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["z"], "inner")], "branch", [], [result])
    nodes = [
        helper.make_node(
            "Constant", [], ["flag"], value=helper.make_tensor("", TensorProto.BOOL, [], [True])
        ),
        helper.make_node("If", ["flag"], ["h"], then_branch=branch, else_branch=branch),
        helper.make_node("FusedConv", ["h", "w"], ["f"], "fused", domain="com.microsoft"),
        helper.make_node("Conv", ["f", "w"], ["y"], "after"),
    ]
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    answer = check(
        save(tmp_path / "n.onnx", nodes, (1, 2, 9), {"w": (2, 2, 3)}, opset_imports=versions), "example"
    )
    assert [(row.layer, row.status) for row in answer.rows] == [
        ("inner", "fine"),
        ("fused", "unchecked"),
        ("after", "unchecked"),
    ]
    assert answer.ending() == (2, "2 of 3 layers got no verdict: 'fused', 'after'")


def with_function(folder, version, name="Block"):
    """A Conv, and then a padded one two calls deep, whose strides are the inner function's default."""
    conv = helper.make_node("Conv", ["in", "weight"], ["out"], "inner", pads=[3, 3])
    conv.attribute.add(name="strides", ref_attr_name="steps", type=onnx.AttributeProto.INTS)
    versions = [helper.make_opsetid("", version), helper.make_opsetid("own", 1)]
    ends = (["in", "weight"], ["out"])
    functions = [
        helper.make_function(
            "own", "Inner", *ends, [conv], versions, [], [helper.make_attribute("steps", [2])]
        ),
        helper.make_function("own", name, *ends, [helper.make_node("Inner", *ends, domain="own")], versions),
    ]
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["h"], "first"),
        helper.make_node(name, ["h", "w"], ["y"], "block", domain="own"),
    ]
    own = {"functions": functions, "opset_imports": [helper.make_opsetid("", 18), versions[1]]}
    return save(folder / "n.onnx", nodes, (1, 2, 9), {"w": (2, 2, 3)}, **own)


@pytest.mark.parametrize("name", ["Block", "ConvBlock"])
def test_a_function_is_read_with_its_defaults_and_gets_no_remedy_that_would_edit_its_call(tmp_path, name):
    _, row = check(with_function(tmp_path, 18, name), "wide_padding").rows
    assert (str(row.case), row.status, row.remedy) == ("fwd x=1x2x7 w=2x2x3 stride=2 pad=3", "wrong", None)


def test_a_function_that_cannot_be_inlined_gets_no_all_clear(tmp_path):
    rows = check(with_function(tmp_path, 17), "example").rows
    assert [(row.layer, row.status) for row in rows] == [("first", "fine"), ("block", "unchecked")]


def test_inner_shapes_from_before_the_inputs_were_made_dynamic_are_not_believed(tmp_path):
    model = onnx.shape_inference.infer_shapes(onnx.load(file := network(tmp_path)))
    for place, name in [(0, "batch"), (3, "width")]:
        model.graph.input[0].type.tensor_type.shape.dim[place].dim_param = name
    onnx.save(model, file)
    assert [call.case.x for call in record(file, "batch=5", "width=12").calls] == [
        (5, 3, 8, 12),
        (5, 4, 4, 6),
    ]


def test_a_stated_shape_stands_in_after_an_operator_that_onnx_does_not_know(tmp_path):
    nodes = [helper.make_node("Own", ["x"], ["h"], domain="own"), helper.make_node("Conv", ["h", "w"], ["y"])]
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    model = onnx.load(
        file := save(tmp_path / "n.onnx", nodes, ("n", 2, 9), {"w": (2, 2, 3)}, opset_imports=versions)
    )
    model.graph.value_info.append(helper.make_tensor_value_info("h", TensorProto.FLOAT, ("n", 2, 5)))
    onnx.save(model, file)
    assert [call.case.x for call in record(file, "n=4").calls] == [(4, 2, 5)]


def test_a_damaged_file_gives_calls_or_its_cause_and_never_a_traceback(tmp_path):
    whole, draw = network(tmp_path).read_bytes(), random.Random(0)
    file = tmp_path / "damaged.onnx"
    for content in (b"", b"version https://git-lfs", whole[: len(whole) // 2], whole[:-4]):
        file.write_bytes(content)
        with pytest.raises(UserError, match=r"damaged\.onnx is damaged"):
            record(file)
    for _ in range(300):
        place = draw.choice([*range(260), *range(len(whole) - 60, len(whole))])
        file.write_bytes(whole[:place] + bytes([draw.randrange(256)]) + whole[place + 1 :])
        try:
            recording = record(file)
            assert recording.calls or recording.unseen
        except UserError as error:
            assert str(error)


def test_a_model_without_a_convolution_is_an_error(tmp_path):
    file = save(tmp_path / "n.onnx", [helper.make_node("Relu", ["x"], ["y"])], (1,), {})
    with pytest.raises(UserError, match="no Conv or ConvTranspose node"):
        check(file, "example")


def test_without_the_onnx_package_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    file = network(tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "convfuzz.modelcheck.onnx.graph")
    with pytest.raises(UserError, match=r"pip install .convfuzz\[onnx\]"):
        check(file, "example")
