import re

import pytest

from convfuzz.errors import InvalidCase

SNIPPET = """RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED

import torch
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = True
data = torch.randn([2, 4, 9, 8], dtype=torch.float, device='cuda', requires_grad=True)
net = torch.nn.Conv2d(4, 6, kernel_size=[3, 2], padding=[1, 0], stride=[2, 1], dilation=[1, 2], groups=2)
net = net.cuda().float()
out = net(data)
"""
DUMP = """ConvolutionParams
    memory_format = Contiguous
    data_type = CUDNN_DATA_FLOAT
    padding = [1, 0, 0]
    stride = [2, 1, 0]
    dilation = [1, 2, 0]
    groups = 2
    allow_tf32 = true
input: TensorDescriptor 0x5501
    type = CUDNN_DATA_FLOAT
    dimA = 2, 4, 9, 8,
    strideA = 288, 72, 8, 1,
output: TensorDescriptor 0x5502
    type = CUDNN_DATA_FLOAT
    dimA = 2, 6, 5, 6,
    strideA = 180, 30, 6, 1,
weight: FilterDescriptor 0x5503
    type = CUDNN_DATA_FLOAT
    tensor_format = CUDNN_TENSOR_NCHW
    dimA = 6, 2, 3, 2,
Pointer addresses:
    input: 0x7f00
    output: 0x8f00
    weight: 0x9f00
"""
DGRAD = "Additional pointer addresses:\n    grad_output: 0x8f04\n    grad_input: 0x7f04\n"
DGRAD += "Backward data algorithm: 1\n"
CASE = "x=2x4x9x8 w=6x2x3x2 stride=2,1 pad=1,0 dilation=1,2 groups=2"


def passes(keys=""):
    return [f"{op} {CASE}{keys}" for op in ("fwd", "dgrad", "wgrad")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (SNIPPET, passes()),
        (DUMP, passes()),
        (SNIPPET + DUMP + DGRAD, [f"dgrad {CASE} plan=algo1"]),
        (" ".join((SNIPPET + DUMP + DGRAD).split()), [f"dgrad {CASE} plan=algo1"]),
        (" ".join(SNIPPET.split()), passes()),
        (re.sub(r"(?m)^", "[rank3]: ", SNIPPET + DUMP + DGRAD), [f"dgrad {CASE} plan=algo1"]),
        (SNIPPET.replace("tf32 = True", "tf32 = False"), passes(" tf32=no")),
        (DUMP.replace("0x7f00", "0x7f04"), passes(" offset=1,0,0")),
        (SNIPPET.replace("True)", "True).to(memory_format=torch.channels_last)"), passes(" layout=nhwc")),
        (SNIPPET + SNIPPET.replace("float", "half"), passes() + passes(" dtype=f16")),
        (
            SNIPPET.replace("float", "unsupported")
            + DUMP.replace("FLOAT", "BFLOAT16").partition("input:")[0],
            passes(" dtype=bf16"),
        ),
    ],
)
def test_a_message_is_its_failing_pass_or_else_all_three(text, expected, lines, warnings):
    assert lines(text) == expected
    assert not warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SNIPPET.replace("float", "unsupported"), "needs the dump"),
        (SNIPPET.replace("groups=2", "groups=2, padding_mode='reflect'"), "may name only"),
        (SNIPPET.replace("padding=[1, 0]", "padding='same'"), "padding takes whole numbers"),
        (SNIPPET.replace("Conv2d", "ConvTranspose2d"), "isn't as PyTorch prints it"),
        (DUMP.partition("weight:")[0], "no descriptor of the weight"),
        (DUMP.replace("NCHW", "NHWC"), "one layout"),
    ],
)
def test_a_message_that_is_no_case_gets_its_cause(text, cause, lines):
    with pytest.raises(InvalidCase, match=re.escape(cause)):
        lines(text)


def test_a_real_error_message_is_its_failing_call(output, lines, warnings):
    assert lines(output / "pytorch-2.11-error-gpu.txt") == [
        "fwd x=2x8x9x7 w=16x4x3x2 stride=2,1 pad=1,3 dilation=1,2 groups=2 plan=algo1"
    ]
    assert not warnings
