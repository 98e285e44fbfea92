import json
import re

import pytest

from convfuzz.errors import InvalidCase

X, W, Y = "f16[2,9,8,4]{3,2,1,0}", "f16[6,3,2,2]{3,2,1,0}", "f16[2,5,6,6]{3,2,1,0}"
WINDOW = "window={size=3x2 stride=2x1 pad=1_1x0_0 rhs_dilate=1x2}, "
WINDOW += "dim_labels=b01f_o01i->b01f, feature_group_count=2"
CASE = "x=2x4x9x8 w=6x2x3x2 stride=2,1 pad=1,0 dilation=1,2 groups=2 dtype=f16 layout=nhwc"


def call(target="Forward", result=Y, operands=f"{X} %x, {W} %w", window=WINDOW, **config):
    return (
        f"%cudnn-conv.1 = ({result}, u8[0]{{0}}) custom-call({operands}), {window}, "
        f'custom_call_target="__cudnn$conv{target}", '
        'metadata={op_name="jit(f)/conv[feature_group_count=9 batch_group_count=9]"}, '
        f"backend_config={json.dumps({'cudnn_conv_backend_config': {'conv_result_scale': 1, **config}})}"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (call(), [f"fwd {CASE}"]),
        (
            call(result=Y.replace("f16", "f32")).replace("f16", "s8"),
            [f"fwd {CASE}".replace("f16", "i8 out=f32")],
        ),
        (
            call("ForwardGraph", serialized_graph="1:[f16]conv();").replace("f16", "f8e4m3fn"),
            [f"fwd {CASE}".replace("f16", "e4m3")],
        ),
        (
            call(conv_result_scale=2)
            .replace("), ", "),\n")
            .replace(", dim", ",\ndim")
            .replace(" custom-call", "\ncustom-call")
            .replace('{"', '{\n"'),
            [f"fwd {CASE} alpha=2"],
        ),
        (call()[:-9] + "\n" + call("BackwardFilter", W, f"{X}, {Y}"), [f"fwd {CASE}", f"wgrad {CASE}"]),
        (call("BackwardInput", X, f"{Y}, {W}", conv_result_scale=0.5), [f"dgrad {CASE} alpha=0.5"]),
        (call("BackwardFilter", W, f"{X}, {Y}").replace('"', '\\"'), [f"wgrad {CASE}"]),
        (
            call("BiasActivationForward", activation_mode="kRelu", side_input_scale=2),
            [f"fwd {CASE} beta=2 fuse=bias-relu"],
        ),
        (
            call(
                algorithm={"algo_id": "28", "tuning_knobs": {"13": "0", "2": "3"}, "is_cudnn_frontend": False}
            ),
            [f"fwd {CASE} plan=engine28/k2=3,k13=0"],
        ),
        (
            f"E0102 picker.cc:1] Results mismatch.\n{call()} for eng39{{k2=11,k6=0}} vs eng0{{}}",
            [f"fwd {CASE} plan=engine39/k2=11,k6=0", f"fwd {CASE} plan=engine0"],
        ),
        (f"{call()} for 1#TC vs 0", [f"fwd {CASE} plan=algo1/tensor-op", f"fwd {CASE} plan=algo0"]),
        (
            f"Trying algorithm eng28{{k2=3}} for conv {call().partition(' = ')[2]} is taking a while",
            [f"fwd {CASE} plan=engine28/k2=3"],
        ),
        (f"%x.1 = {X} parameter(0)\n  %w = {W} fusion(%p)\n{call(operands='%x.1, %w')}", [f"fwd {CASE}"]),
        (
            call(
                result="f32[2,7,4]{1,2,0}",
                operands="f32[2,9,5]{1,2,0} a, f32[3,5,4]{0,1,2} b",
                window="window={size=3 rhs_reversal=1}, dim_labels=b0f_0io->b0f, "
                "operand_precision={highest,highest}",
            ),
            ["fwd x=2x5x9 w=4x5x3 mode=conv tf32=no"],
        ),
    ],
)
def test_a_custom_call_is_its_case(text, expected, lines, warnings):
    assert lines(text) == expected
    assert not warnings


def test_a_real_dump_gives_its_three_passes(lines, output):
    shapes = "x=2x8x13x12 w=16x8x3x5 stride=2,1 pad=1,2 layout=nhwc"
    assert lines(output / "xla-jax-gpu.txt") == [
        f"fwd {shapes} alpha=2 fuse=bias",
        f"dgrad {shapes} plan=engine76/k2=1,k13=0,k18=1,k27=2,k28=1",
        f"wgrad {shapes}",
    ]


def test_an_algorithm_that_may_be_of_either_api_is_not_pinned(lines, warnings):
    assert lines(call(algorithm={"algo_id": "1", "tuning_knobs": {}})) == [f"fwd {CASE}"]
    assert "all plans" in warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (call(operands="%x, %w"), "without their shapes"),
        (
            "c = f32[2,0,6] convolution(f32[2,0,4] a, f32[1,4,6] b), "
            "window={size=1}, dim_labels=b0f_0io->b0f",
            "from 1",
        ),
        (call("Graph"), "the target 'convgraph'"),
        (call().replace("$convForward", ""), "single quotes"),
        (call("BiasActivationForward", activation_mode="kElu"), "the activation 'kelu'"),
        (call(window=WINDOW.replace("rhs_dilate", "lhs_dilate")), "lhs_dilate"),
        (call(window=WINDOW.replace("size=3x2", "size=3x2 rhs_reversal=1x0")), "some axes only"),
        (call(window=f"{WINDOW}, batch_group_count=2"), "batch_group_count"),
        (call(result=Y.replace("f16", "s8")), f"y in s8. The nearest case is: fwd {CASE}"),
        (call("ForwardGraph", serialized_graph="1:[f32]conv();2:[f16]relu(1);"), "a graph with relu"),
        (call(result=Y.replace("{3,2,1,0}", "{2,1,3,0}")), "one layout"),
        (call(result=Y.replace("5", "4")), "The output is 2x6x4x6"),
    ],
)
def test_a_custom_call_that_is_no_case_gets_its_cause(text, cause, lines):
    with pytest.raises(InvalidCase, match=re.escape(cause)):
        lines(text)


def test_an_fp8_graph_with_scales_and_a_maximum_is_its_convolution(lines, warnings):
    graph = "28:[f32]conv();30:[f32]scale(28);16:[f8e4m3fn]scale(30);25:[f32]amax(30);"
    text = call("ForwardGraph", f"{Y}, f32[]", serialized_graph=graph).replace("f16", "f8e5m2")
    assert lines(text) == [f"fwd {CASE}".replace("f16", "e5m2")]
    assert "scales" in warnings[0]


def test_vectorized_int8_is_read_as_whole_channels(lines, warnings):
    operands = "s8[2,9,8,2,4] a, s8[3,2,2,4,12] b"
    text = call("Forward", "s8[2,7,7,3,4]", operands, "window={size=3x2}, dim_labels=b01f?_01i?o->b01f?")
    assert lines(text) == ["fwd x=2x8x9x8 w=12x8x3x2 dtype=i8 layout=nhwc"]
    assert "Vectorized" in warnings[0]


PLAIN = """a = f32[2,9,7,5]{3,2,1,0} parameter(0)
b = f32[6,3,3,5]{3,2,1,0} parameter(1)
c = f32[2,5,7,6]{3,2,1,0} convolution(a, b), window={size=3x3 stride=2x1 pad=1_1x1_1},
  dim_labels=b01f_o01i->b01f
"""


def test_plain_convolutions_take_their_shapes_from_earlier_lines(lines, warnings):
    second = "k = f32[4,1,1,6] parameter(2)\nROOT d = f32[2,5,7,4] convolution(%c, %k),\n"
    assert lines(f"{PLAIN}{second} window={{size=1x1}},\n dim_labels=b01f_o01i->b01f") == [
        "fwd x=2x5x9x7 w=6x5x3x3 stride=2,1 pad=1 layout=nhwc",
        "fwd x=2x6x5x7 w=4x6x1x1 layout=nhwc",
    ]
    assert not warnings


def test_a_plain_convolution_over_a_dilated_input_is_a_dgrad(lines, warnings):
    text = (
        "c = f32[2,10,6] convolution(f32[2,5,4] a, f32[3,2,6] b), window={size=3 pad=1_2 lhs_dilate=2}, "
        "dim_labels=b0f_0io->b0f, feature_group_count=2"
    )
    assert lines(text) == ["dgrad x=2x6x10 w=4x3x3 stride=2 pad=1:0 groups=2 mode=conv layout=nhwc"]
    assert "layouts differ" in warnings[0]


BARE = (
    "No configuration runs for: %stem.3 = (f32[4,10,6,6]{3,2,1,0}, u8[0]{0}) custom-call(%image, %taps), "
    'window={size=3x3}, dim_labels=bf01_oi01->bf01, custom_call_target="__cudnn$convForward"'
)


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        (BARE, "fwd x=4xCx8x8 w=10xCx3x3"),
        (call(operands="%x, %w"), "fwd x=2xCxHxW w=6x(C/2)x3x2 {keys}"),
        (call("BackwardInput", X, "%y, %w"), "dgrad x=2x4x9x8 w=Kx2x3x2 {keys}"),
        (call("BackwardFilter", W, "%x, %y"), "wgrad x=Nx4xHxW w=6x2x3x2 {keys}"),
    ],
)
def test_a_call_without_its_operands_shapes_gets_a_line_to_fill_in(text, offered, lines):
    with pytest.raises(InvalidCase) as refusal:
        lines(text)
    assert str(refusal.value).endswith(": " + offered.format(keys=CASE.split(maxsplit=2)[2]))
