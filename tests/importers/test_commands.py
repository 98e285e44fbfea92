"""Theano's run_dnn_conv.py and MIOpenDriver."""

import re

import pytest

from convfuzz.errors import InvalidCase

SHAPES = "-i 2,3,9,8 -f 4,3,3,2"
THEANO = [
    (
        "python run_dnn_conv.py gradinput -a deterministic -i 2,3,300,5 -f 2,3,40,4 -D TRUE_HALF_CONFIG "
        "-s 1,1 -d 1,1 -b 1,1 -c conv -A 2 -B -3",
        "dgrad x=2x3x300x5 w=2x3x40x4 pad=1 mode=conv dtype=f16 compute=f16 alpha=2 beta=-3 plan=algo1",
    ),
    (f"fwd -a small {SHAPES} -D FLOAT_CONFIG", "fwd x=2x3x9x8 w=4x3x3x2 mode=conv plan=algo1"),
    (f"gradweight -a small {SHAPES} -t float16 -c cross", "wgrad x=2x3x9x8 w=4x3x3x2 dtype=f16 plan=algo3"),
    (
        f"$ ./run_dnn_conv.py -I -a winograd_non_fused gradweight {SHAPES} -b full -d 2,1 -t float32 | tail",
        "wgrad x=2x3x9x8 w=4x3x3x2 pad=4,1 dilation=2,1 mode=conv plan=algo5",
    ),
    (
        "THEANO_FLAGS=device=cuda,floatX=float64 python run_dnn_conv.py fwd --algo=time_once \\\n"
        "  --input-shape 1,1,5,5,5 --filter-shape=2,1,3,2,1 --border-mode half --subsample 1,2,3",
        "fwd x=1x1x5x5x5 w=2x1x3x2x1 stride=1,2,3 pad=1,1,0 mode=conv dtype=f64",
    ),
]
LAYER = "-n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2"
MIOPEN = [
    (
        f"MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convfp16 {LAYER} -p 1 -q 0 -u 2 -v 1 "
        "-l 1 -j 2 --in_layout NHWC --fil_layout NHWC --out_layout NHWC -m conv -g 2 -F 4 -t 1",
        ["wgrad x=2x4x9x8 w=6x2x3x2 stride=2,1 pad=1,0 dilation=1,2 groups=2 dtype=f16 layout=nhwc"],
    ),
    ("MIOpenDriver conv", [f"{op} x=100x3x32x32 w=32x3x3x3" for op in ("fwd", "dgrad", "wgrad")]),
    (
        f"convbfp16 {LAYER} -F 3 -b 1",
        ["fwd x=2x4x9x8 w=6x4x3x2 dtype=bf16 fuse=bias", "dgrad x=2x4x9x8 w=6x4x3x2 dtype=bf16"],
    ),
    (
        f"MIOpenDriver.exe conv {LAYER} --spatial_dim 3 --in_d 5 --fil_d 1 -# 2 --pad_d 1 -F 1  # slow",
        ["fwd x=2x4x5x9x8 w=6x4x1x3x2 stride=2,1,1 pad=1,0,0"],
    ),
    (f"MIOpenDriver conv {LAYER} -z same -u 2 -F 1", ["fwd x=2x4x9x8 w=6x4x3x2 stride=2,1 pad=1,0"]),
    (
        f"MIOpenDriver conv {LAYER} -m trans -u 2 -v 2 -p 1 -Y 1 -g 2 -F 1",
        ["dgrad x=2x6x18x16 w=4x3x3x2 stride=2 pad=1,0 groups=2"],
    ),
    (f"MIOpenDriver convint8 {LAYER}", ["fwd x=2x4x9x8 w=6x4x3x2 dtype=i8 out=i32"]),
    (f"MIOpenDriver conv {LAYER} -F 1 --gpubuffer_check 1 -T -1", ["fwd x=2x4x9x8 w=6x4x3x2"]),
    (f"MIOpenDriver conv {LAYER} -m trans -b 1 -F 1", ["dgrad x=2x6x11x9 w=4x6x3x2 fuse=bias"]),
]


@pytest.mark.parametrize(("command", "line"), THEANO)
def test_a_theano_command_is_its_case(command, line, lines, warnings):
    assert lines(command) == [line]
    assert not warnings


def test_a_theano_command_without_a_type_says_which_it_gets(lines, warnings):
    assert lines(f"fwd -a none {SHAPES}") == ["fwd x=2x3x9x8 w=4x3x3x2 mode=conv plan=algo0"]
    assert "floatX" in warnings[0]


@pytest.mark.parametrize(("command", "expected"), MIOPEN)
def test_a_miopen_command_is_a_case_for_each_of_its_passes(command, expected, lines, warnings):
    assert lines(command) == expected
    assert not warnings


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"fwd -a deterministic {SHAPES}", "the fwd algorithm 'deterministic'"),
        (f"fwd -a none {SHAPES} -D FLOAT_CONFIG -t float16", "both -D and -t"),
        ("run_dnn_conv.py fwd -a none -i 2,3,9,8", "no -f"),
        (f"run_dnn_conv.py -a none {SHAPES}", "one of fwd, gradinput and gradweight"),
        (f"fwd {SHAPES} --dilaton 2,2", "Did you mean --dilation?"),
        (f"fwd {SHAPES} -s", "-s has no value"),
        (f"MIOpenDriver convint4 {LAYER}", "the driver 'convint4'"),
        (f"MIOpenDriver convint8 {LAYER} -F 2", "only forward"),
        (f"MIOpenDriver convfp8 {LAYER}", "The nearest case is: fwd x=2x4x9x8 w=6x4x3x2 dtype=e4m3"),
        (f"MIOpenDriver convfp16 {LAYER} -U fp8", "--in_cast_type fp8"),
        (f"MIOpenDriver conv {LAYER} --in_layout NHWC", "in_layout is nhwc, fil_layout is nchw"),
        (f"MIOpenDriver conv {LAYER} --pad_val 1", "--pad_val 1"),
        (f"MIOpenDriver conv {LAYER} -F 8", "-F takes 0 to 7"),
        (f"MIOpenDriver conv {LAYER} -g 3", "groups=3 doesn't divide"),
        (f"MIOpenDriver conv {LAYER} -m trans -p 40", "no output"),
        (f"MIOpenDriver conv {LAYER} -m trans -Y 1", "The output is 2x4x9x8"),
    ],
)
def test_a_command_that_is_no_case_gets_its_cause(command, cause, lines):
    with pytest.raises(InvalidCase, match=re.escape(cause)):
        lines(command)


@pytest.mark.parametrize("joint", [" && ", ";", " || ", " | tee log; "])
def test_each_command_on_a_line_is_read(lines, joint):
    commands = [
        f"export THEANO_FLAGS=floatX=float64 && python run_dnn_conv.py fwd {SHAPES}",
        f"./bin/MIOpenDriver conv {LAYER} -F 2",
        "OMP_NUM_THREADS=1 ./benchdnn --conv mb23ic4ih8oc4kh3",
        "./benchdnn --conv mb24ic4ih8oc4kh3",
        "convfuzz check 'fwd x=7x1x1 w=1x1x1'",
    ]
    apart = lines("\n".join(commands))
    assert len(apart) == 5 and apart[0].endswith("dtype=f64")
    assert lines(f"{joint.join(commands)} # not; benchdnn --conv mb25ic4ih8oc4kh3") == apart
