import json
import textwrap

import pytest

from convfuzz.account import Account
from convfuzz.errors import InvalidCase
from convfuzz.importers.read import read_cases

FUSED = "fwd x=2x8x9x9 w=16x8x3x3 pad=1 dtype=f16 layout=nhwc alpha=2.5 beta=1 fuse=bias-relu"
PRINTED = [
    FUSED,
    "dgrad x=2x6x8x8 w=4x3x3x3 stride=2 pad=0:1,1 groups=2 mode=conv dtype=bf16",
    "wgrad x=1x2x4x4x4 w=4x2x2x2x2 dilation=2 dtype=f16 out=f32 layout=nhwc",
]
# As ONNX Runtime's frontend has it: tensors by their names.
STEM = (
    '{"context":{"compute_data_type":"FLOAT","intermediate_data_type":"FLOAT","io_data_type":"HALF"},'
    '"cudnn_backend_version":"9.19.0","json_version":"1.0","nodes":[{"compute_data_type":"FLOAT",'
    '"dilation":[1,1],"inputs":{"W":"w","X":"x"},"math_mode":"CROSS_CORRELATION","name":"stem",'
    '"outputs":{"Y":"stem::Y"},"post_padding":[1,1],"pre_padding":[0,0],"stride":[2,2],"tag":"CONV_FPROP"}],'
    '"tensors":{"stem::Y":{"data_type":"HALF","dim":[2,12,5,5],"is_virtual":false,"name":"stem::Y",'
    '"stride":[300,25,5,1],"uid":3},"w":{"data_type":"HALF","dim":[12,6,3,3],"is_virtual":false,"name":"w",'
    '"stride":[54,9,3,1],"uid":1},"x":{"data_type":"HALF","dim":[2,6,10,10],"is_virtual":false,"name":"x",'
    '"stride":[600,100,10,1],"uid":2}}}'
)
STEM_CASE = "fwd x=2x6x10x10 w=12x6x3x3 stride=2 pad=0:1 dtype=f16"
# The places of the fused graph's nodes, and the uids of its tensors.
CONV, SCALE, ADD_Z, ADD_BIAS, RELU = range(5)
X, SUMS, FACTOR, BIAS, RESULT = 2, 3, 4, 8, 10


@pytest.fixture
def fused(output):
    """The fused graph's text, with some fields of its nodes and tensors changed."""

    def changed(nodes=(), tensors=()):
        graph = json.loads((output / "cudnn-frontend-1.35.txt").read_text().splitlines()[0])
        for place, fields in dict(nodes).items():
            graph["nodes"][place] |= fields
        for uid, fields in dict(tensors).items():
            graph["tensors"][uid - 1] |= fields
        return json.dumps(graph)

    return changed


@pytest.mark.parametrize("version", ["1.23", "1.35"])
def test_each_pass_is_read_from_both_formats_before_and_after_validation(version, output, lines, warnings):
    path = output / f"cudnn-frontend-{version}.txt"
    assert lines(path) == PRINTED
    assert lines(path.read_text().splitlines()[1]) == [FUSED]
    assert not warnings


@pytest.mark.parametrize(
    "text",
    [
        f"The layer 'stem' could not be built. Its graph was:\n{STEM}",
        f"[E:onnxruntime] CUDNN_FE failure 8 with the cudnn frontend json: {STEM} Falling back {{to CPU}}",
        json.dumps({"context": {"request": 7}, "message": f"Its graph was:\n{STEM}"}),
        json.dumps(json.loads(STEM), indent=4),
        "\n".join(textwrap.wrap(STEM, 80)),
        STEM + STEM.replace("CONV_FPROP", "SDPA"),
    ],
    ids=["alone", "inside a line", "quoted in JSON", "indented", "wrapped", "beside attention"],
)
def test_a_graph_is_found_however_it_is_pasted(text, lines, warnings):
    assert lines(text) == [STEM_CASE]
    assert not warnings


@pytest.mark.parametrize("broken", [STEM[:300], STEM[200:]], ids=["no end", "no start"])
def test_a_graph_that_is_cut_is_unchecked_and_hides_nothing_after_it(broken):
    account, text = Account(), f"{broken}\nMIOpenDriver conv -F 1\n{STEM}"
    assert [str(case) for case in read_cases(text, print, account)][1:] == [STEM_CASE]
    assert [place for place, _ in account.unchecked()] == ["the text, line 1"]


@pytest.mark.parametrize(
    ("nodes", "tensors", "case", "warning"),
    [
        ({ADD_BIAS: {"inputs": {"IN_0": BIAS, "IN_1": 7}}}, {}, FUSED, ""),
        (
            {ADD_Z: {"inputs": {"IN_0": 5, "IN_1": BIAS}}, ADD_BIAS: {"inputs": {"IN_0": 7, "IN_1": 6}}},
            {},
            FUSED,
            "",
        ),
        ({CONV: {"compute_data_type": "HALF"}}, {}, FUSED.replace("f16", "f16 compute=f16"), ""),
        ({}, {X: {"stride": [1296, 1, 144, 16], "alignment": 4}}, f"{FUSED} offset=2,0,0 xgap=0,8,0,0", ""),
        ({}, {FACTOR: {"pass_by_value": None}}, FUSED.replace(" alpha=2.5", ""), "The scales"),
        ({}, {BIAS: {"data_type": "FLOAT"}}, FUSED, "is in float"),
    ],
)
def test_a_graphs_details_reach_the_case(nodes, tensors, case, warning, fused, lines, warnings):
    assert lines(fused(nodes, tensors)) == lines(case)
    assert [warning in each for each in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("nodes", "tensors", "cause"),
    [
        ({RELU: {"mode": "GELU_FWD"}}, {}, "fuses only a bias and a ReLU.* nearest case is: fwd .*nhwc$"),
        ({RELU: {"relu_upper_clip": "40C00000"}}, {}, "clipped or leaky"),
        ({RELU: {"tag": "REDUCTION"}}, {}, "fuses only"),
        ({ADD_Z: {"inputs": {"IN_0": 5, "IN_1": 5}}}, {}, "fuses only"),
        ({ADD_BIAS: {"inputs": {"IN_0": SUMS, "IN_1": BIAS}}}, {}, "fuses only"),
        ({}, {SUMS: {"is_virtual": False}}, "fuses only"),
        ({}, {BIAS: {"dim": [1, 1, 9, 1]}}, "fuses only"),
        ({}, {RESULT: {"is_virtual": True}}, "doesn't describe its result"),
        ({}, {RESULT: {"stride": [1296, 81, 9, 1]}}, "one layout for all"),
        ({}, {RESULT: {"dim": [2, 16, 8, 8]}}, "The output is 2x16x8x8"),
        ({}, {X: {"data_type": "FP4_E2M1"}}, "the type 'fp4_e2m1'"),
        ({}, {X: {"reordering_type": "INT8x32"}}, "vectorized or reordered"),
        ({CONV: {"inputs": {"X": X, "W": X}}}, {}, "one name for two tensors"),
        ({CONV: {"inputs": {"X": X, "W": 99}}}, {}, "lacks '99'"),
        ({CONV: {"stride": None}}, {}, "lacks 'stride'"),
    ],
)
def test_what_no_case_can_state_is_refused_with_the_cause(nodes, tensors, cause, fused, lines):
    with pytest.raises(InvalidCase, match=cause):
        lines(fused(nodes, tensors))
