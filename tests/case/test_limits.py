"""Limits: their words, the cases that they keep out, and drawing within them."""

from random import Random

import pytest

from convfuzz import Case, assert_convolution, check_kernel, declare
from convfuzz.case.features import BASIC, lacking
from convfuzz.case.limits import read_limit
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.config import load_config
from convfuzz.generate.drawing import draw_case
from convfuzz.generate.giants import Room
from convfuzz.generate.taken_giants import taken_giant
from convfuzz.targets.example import convolve

TIGHT = [
    "rank=1 channels=1 filters=1 filter=2..4 stride=1 dilation=1 pad=causal fuse=none,bias",
    "rank=2 dtype=f16 layout=nhwc channels=16,32,.. filters=8,16,..,64 groups=1 filter=3 pad=half xgap=0",
    "groups=1,depthwise filter=1,3,.. pad=half square=filter,stride,pad,dilation size=2,4,..",
    "op=dgrad pad=symmetric output_padding=0 batch=1 alpha=1 beta=0 mode=cross",
]


@pytest.mark.parametrize(
    ("word", "inside", "outside"),
    [
        ("filter=1,3", [1, 3], [2, 5]),
        ("filter=2..4", [2, 3, 4], [1, 5]),
        ("size=5..", [5, 10**9], [4]),
        ("channels=8,16,..", [8, 8000], [4, 12]),
        ("channels=3,8,16,..,64", [3, 8, 64], [13, 72]),
        ("groups=1,depthwise", [1, "depthwise"], [2]),
    ],
)
def test_a_limit_reads_and_prints_as_its_word(word, inside, outside):
    limit = read_limit(word)
    assert str(limit) == word
    assert all(each in limit for each in inside) and not any(each in limit for each in outside)


@pytest.mark.parametrize(
    ("takes", "said"),
    [
        ("chanels=8", "Did you mean channels"),
        ("dtype=fp64x", "Did you mean f64"),
        ("filter=3x3", "Write numbers"),
        ("filter=1, 3", "can't hold '3'"),
        ("filter=", "allows nothing"),
        ("stride=4..2", "count upwards"),
        ("channels=0,8,..", "from 1 or more"),
        ("pad=1", "Choose from valid"),
        ("rank=1 rank=2", "twice"),
    ],
)
def test_a_bad_limit_is_refused_with_the_cause(takes, said):
    with pytest.raises(ValueError, match=said):
        declare(takes=takes)


def test_a_function_never_gets_a_case_beyond_its_limits():
    only_small = declare(takes="filter=1,2 pad=same")(lambda case, x, w, y: convolve(case, x, w, y))
    assert assert_convolution(only_small, "fwd x=1x2x5 w=3x2x2 pad=0:1") == "pass"
    for rest in ("w=3x2x3 pad=1", "w=3x2x2 pad=1:0", "w=3x2x2 pad=0:1 stride=2"):
        assert assert_convolution(only_small, f"fwd x=1x2x5 {rest}") == "unsupported"


@pytest.mark.parametrize("words", TIGHT)
def test_drawn_cases_and_giants_keep_to_the_limits_and_still_vary(words):
    takes, choose = BASIC | {"fuse", *words.split()}, Chooser(Random(1).randrange)
    mix = load_config(None).mix(on_gpu=True, is_kernel=True).limited_to(takes)
    drawn = [draw_case(choose, mix) for _ in range(100)]
    giant = taken_giant(choose, mix, Room(12 * 2**30))
    assert [case for case in (*drawn, giant) if lacking(takes, case)] == []
    assert len({(case.x, case.w) for case in drawn}) > 90 and giant.is_giant


def test_a_kernels_cases_end_one_past_a_tile_and_cross_a_long_chunk():
    choose, mix = Chooser(Random(1).randrange), load_config(None).mix(on_gpu=False, is_kernel=True)
    drawn = [draw_case(choose, mix) for _ in range(500)]
    assert sum(case.y[-1] > 32 and case.y[-1] % 32 == 1 for case in drawn) >= 20
    sequences = [draw_case(choose, mix.limited_to(BASIC | {"rank=1"})) for _ in range(200)]
    assert sum(case.x[2] > 2048 and case.w[2] > 1 for case in sequences) >= 5


def test_check_kernel_learns_the_limits_of_a_function_of_a_case_too():
    def pointwise(case: Case, x, w, y):
        if (
            (case.op, case.rank, case.beta) != ("fwd", 1, 0)
            or w.shape[2] > 1
            or w.shape[1] not in range(3, 21)
        ):
            raise NotImplementedError
        convolve(case, x, w, y)

    words = check_kernel(pointwise, cases=10).split()
    assert {"op=fwd", "rank=1", "channels=3..20", "filter=1", "beta=0"} <= set(words)
