"""With scales and zero points, right arithmetic passes however it rounds, and each kind of slip shows."""

import hashlib

import numpy as np
import pytest
from varied_cases import quantized_cases

from convfuzz import Case, declare
from convfuzz.case import data, tensors
from convfuzz.case.axes import parameters, varied
from convfuzz.case.formats import FORMATS, rounded
from convfuzz.case.kinds import Role
from convfuzz.oracle import structs
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation
from convfuzz.oracle.element import expected_at
from convfuzz.oracle.judge import Observation, judge
from convfuzz.records.plan import Traits
from convfuzz.targets.example import convolve

SHAPES = ("fwd x=2x16x7x7 w=10x8x3x3", "dgrad x=2x10x7x7 w=16x5x3x3 stride=2")
EXACT = "groups=2 pad=1 dtype=u8 fuse=bias-relu wscale=0.25,0.5,1 xzero=100 wzero=1,-2 yzero=100"
REAL = (
    "fwd x=1x64x14x14 w=32x64x3x3 pad=1 dtype=u8 fuse=bias "
    "xscale=0.0186 wscale=0.0011,0.0023,0.0007 yscale=0.041 xzero=57 yzero=70"
)


def verdict(case, result, traits=Traits()):  # noqa: B008
    return judge(Observation(Expectation(case).compare(result, limits(case, traits), False)))[0]


def unrounded(case, **slips):
    """The example's result on the case's data, with some keys misread."""
    arrays = {role: data.tensor(case, role).astype(np.float64) for role in Role}
    bias = None if case.fuse == "none" else arrays[Role.BIAS]
    convolve(case.replace(**slips), arrays[Role.X], arrays[Role.W], arrays[Role.Y], bias)
    return arrays[case.result]


def test_a_small_case_comes_out_as_worked_by_hand():
    line = "fwd x=1x1x2 w=2x1x2 pad=1:0 dtype=u8 fuse=bias xscale=0.5 wscale=1,4 yscale=2 xzero=10 wzero=1,2"
    arrays = {"x": np.array([[[14, 6]]]), "w": np.array([[[2, 4]], [[0, 3]]]), "bias": np.array([8, -2])}
    # x is (4, -4) after the padding's 0, and the filters are (1, 3) and (-2, 1): the sums are 12, -8, 4, -12.
    for keys, expected in [
        ("yzero=100", [107, 102, 103, 87]),
        ("yzero=100 btype=i32", [105, 100, 102, 86]),
        ("yzero=250", [255, 252, 253, 237]),
    ]:
        case = tensors.adopt(Case.parse(f"{line} {keys}"), arrays)
        assert Expectation(case).expected.ravel().tolist() == expected
        assert [expected_at(case, index) for index in np.ndindex(case.y)] == expected
    case = tensors.adopt(Case.parse(f"{line} yzero=100").replace(fuse="bias-relu"), arrays)
    assert Expectation(case).expected.ravel().tolist() == [107, 102, 103, 100]


def test_the_reference_the_second_check_and_the_example_agree():
    verdicts = []
    for case in quantized_cases(200):
        assert Case.parse(str(case)) == case == varied(case, parameters(case))
        expected = Expectation(case).expected
        for flat in (0, expected.size // 2, expected.size - 1):
            index = tuple(map(int, np.unravel_index(flat, expected.shape)))
            assert expected_at(case, index) == pytest.approx(expected[index], rel=1e-12, abs=1e-9), case
        values = unrounded(case)
        verdicts.append(verdict(case, rounded(values, case.out)))
        if FORMATS[case.out].integer:
            for rounding in (np.floor, np.ceil):
                assert not verdict(case, rounded(rounding(values), case.out)).fails, case
    assert set(verdicts) <= {"pass", "inconclusive"} and verdicts.count("pass") > 170


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "slip",
    [
        {"xzero": 101},
        {"yzero": 101},
        {"wzero": 1},
        {"wscale": 0.25},
        {"wscale": (0.5, 1, 0.25)},
        {"btype": "i32"},
        {"fuse": "bias"},
    ],
    ids=str,
)
def test_powers_of_two_leave_no_tolerance_for_a_slip(shape, slip):
    case = Case.parse(f"{shape} {EXACT} {'yscale' if 'fwd' in shape else 'xscale'}=0.25")
    right = rounded(unrounded(case), case.out)
    assert Expectation(case).compare(right, limits(case, Traits())).max_bound == 0
    assert verdict(case, right) == "pass"
    assert verdict(case, rounded(unrounded(case, **slip), case.out)) == "wrong"


@pytest.mark.parametrize(
    "slip", [{"xzero": 0}, {"wscale": 0.0011}, {"fuse": "bias-relu"}, {"yzero": 72}], ids=str
)
def test_data_grows_until_a_real_layers_scales_let_it_show(slip):
    case = Case.parse(REAL)
    assert verdict(case, rounded(unrounded(case), case.out)) == "pass"
    assert verdict(case, rounded(unrounded(case, **slip), case.out)) == "wrong"


def test_a_result_that_is_clipped_with_or_without_the_convolution_is_no_pass():
    case = Case.parse("fwd x=1x4x9 w=4x4x3 dtype=u8 beta=1 yscale=0.0009765625 wscale=0.0009765625")
    assert set(Expectation(case).expected.ravel()) == {255}
    assert verdict(case, rounded(unrounded(case), case.out)) == "inconclusive"


def test_only_a_plan_that_says_so_may_round_the_bias_to_the_sums_unit():
    case = Case.parse("fwd x=1x4x9 w=8x4x3 dtype=i8 out=f32 fuse=bias wscale=3")
    bias = data.tensor(case, Role.BIAS)
    result = rounded(unrounded(case) - bias + np.rint(bias / 3) * 3, case.out)
    assert (verdict(case, result), verdict(case, result, Traits(rounds_bias=True))) == ("wrong", "pass")
    whole = case.replace(wscale=4)
    assert limits(whole, Traits(rounds_bias=True)) == limits(whole, Traits())


def test_the_data_is_frozen():
    hasher = hashlib.sha256()
    for case in (Case.parse(REAL), *quantized_cases(40)):
        for role in case.reads:
            hasher.update(data.tensor(case, role).tobytes())
    assert hasher.hexdigest()[:16] == "d4f823c1503eaa71"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("xscale=2", "xscale is for dtype=i8 and u8"),
        ("dtype=f16 wtype=u8", "wtype is for dtype=i8 and u8"),
        ("dtype=u8 wscale=1,0", "wscale takes positive numbers"),
        ("dtype=u8 yscale=nan", "yscale takes positive numbers"),
        ("dtype=u8 xscale=1,2", "xscale takes a number"),
        ("dtype=u8 xzero=-1", "x is u8, so xzero takes 0 to 255"),
        ("dtype=u8 wzero=0,128", "w is i8, so wzero takes -128 to 127"),
        ("dtype=u8 fuse=bias btype=f16", "Choose from f32, i32"),
    ],
)
def test_a_bad_value_is_named(keys, words):
    with pytest.raises(ValueError, match=words):
        Case.parse(f"fwd x=1x1x1 w=1x1x1 {keys}")


def test_equal_scales_for_each_channel_stay_a_list_and_a_float_type_drops_them():
    case = Case.parse("fwd x=1x1x1 w=2x1x1 dtype=u8 wscale=1,1")
    assert str(case).endswith("wscale=1,1") and case.is_quantized
    assert str(case.replace(dtype="f32")) == "fwd x=1x1x1 w=2x1x1"


def test_nothing_that_works_on_a_gpu_gets_such_a_case():
    with pytest.raises(ValueError, match="with cupy=True"):
        declare(cupy=True, int8=True, takes="scales")
    with pytest.raises(ValueError, match="knows no scales"):
        structs.pack_problem(Case.parse(REAL), {}, {}, 0, None)
