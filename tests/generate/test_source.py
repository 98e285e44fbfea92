import math
import pickle
import subprocess
import sys
from collections import Counter
from functools import cache

import pytest
from hypothesis import find, given, seed, settings

from convfuzz.case.axes import parameters
from convfuzz.case.case import Case
from convfuzz.case.features import BASIC, FEATURES, UNUSUAL, features_of
from convfuzz.errors import UserError
from convfuzz.generate.chooser import RESOLUTION, Chooser
from convfuzz.generate.config import load_config, parse_config
from convfuzz.generate.corners import near_power
from convfuzz.generate.mix import PUSHABLE
from convfuzz.generate.source import Source
from convfuzz.generate.strategies import cases

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@cache
def sample(text="", count=2000, on_gpu=True):
    source = Source(parse_config(text, "test"), 1, on_gpu)
    return [source.case(i) for i in range(count)]


def share(test):
    return sum(map(test, sample())) / len(sample())


@pytest.mark.slow
def test_a_case_depends_only_on_seed_config_and_number():
    source = Source(pickle.loads(pickle.dumps(load_config(None))), 1, True)
    assert [source.case(i) for i in (150, 3, 77, 3)] == [sample()[i] for i in (150, 3, 77, 3)]
    assert not {Source(load_config(None), 2, True).case(i) for i in range(20)} & set(sample())


def test_another_process_draws_the_same_cases_and_writes_no_file(tmp_path):
    script = (
        "from convfuzz.generate.config import load_config\n"
        "from convfuzz.generate.source import Source\n"
        "source = Source(load_config(None), 1, True)\n"
        "for i in range(50): print(source.case(i))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert [Case.parse(line) for line in printed.splitlines()] == sample()[:50]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("on_gpu", [False, True])
def test_cases_stay_within_the_budget_and_most_within_the_usual_one(on_gpu):
    mix = Source(load_config(None), 1, on_gpu).mix
    drawn = sample() if on_gpu else sample(count=600, on_gpu=False)
    assert max(case.work for case in drawn) <= mix.max_work
    spans = (place.span_bytes // place.dtype.itemsize for case in drawn for place in case.placements.values())
    assert max(spans) <= mix.max_elements
    assert sum(case.work <= mix.work for case in drawn) > 0.75 * len(drawn)
    assert all(map(mix.allows, drawn))


def test_the_least_budget_still_gives_cases():
    drawn = sample("[random]\nmax_work = 16\nmax_elements = 16\ngaps = 1\nasymmetric = 1", 200)
    assert all(case.work <= 16 and math.prod(case.x) <= 16 for case in drawn)


@pytest.mark.parametrize("kind", PUSHABLE)
def test_each_parameter_is_pushed_to_every_power_of_two(kind):
    drawn = sample(f"[random]\nextremes = 1\npush = '{kind}'\ntaper = 1", 500)
    values = {
        value for case in drawn for name, value in parameters(case).items() if name.split(".")[0] == kind
    }
    assert [power for power in range(2, 18) if not values & set(range(2**power - 2, 2**power + 3))] == []


def test_two_lengths_of_one_axis_are_pushed_until_their_product_passes_32_bits():
    def wrapping(text):
        drawn = sample(f"[random]\nextremes = 2\npush = ['stride', 'dilation']\n{text}", 300)
        return sum(any(s * d >= 2**32 for s, d in zip(c.stride, c.dilation, strict=True)) for c in drawn)

    assert wrapping("") > 10
    assert wrapping("max_elements = 1e5") == 0


def test_on_a_gpu_the_slowest_extremes_are_rare_but_not_ruled_out():
    mix = Source(load_config(None), 1, True).mix
    rolls = [iter([roll, 0, 0]) for roll in range(RESOLUTION)]
    groups = [near_power(Chooser(lambda _, each=each: next(each)), "groups", 17, mix.taper) for each in rolls]
    assert set(groups) == {2**power for power in range(2, 18)}
    assert sum(count > 2**10 for count in groups) < RESOLUTION / 50


def test_the_default_mix_reaches_specialised_kernels_often():
    def aligned(case):
        return case.layout == "nhwc" and case.w[1] % 8 == 0 == case.w[0] // case.groups % 8

    assert share(lambda case: aligned(case) and case.dtype.itemsize == 2) > 0.1
    assert share(lambda case: case.w[1] == 1 < case.groups) > 0.12
    assert share(lambda case: case.w[2:] == (3, 3) and case.stride == case.dilation == (1, 1)) > 0.05
    assert (
        share(lambda case: any(pad >= taps for pad, taps in zip(case.pad_before, case.w[2:], strict=True)))
        > 0.2
    )
    assert share(lambda case: case.pad_before != case.pad_after) < 0.1


def test_the_default_mix_has_every_kind_of_data_and_feature():
    seen = Counter(word for case in sample() for word in str(case).replace(":", " ").split())
    keys = {word.partition("=")[0] for word in seen}
    assert {"xgap", "ygap", "offset", "fuse", "tf32", "alpha", "beta", "mode", "compute"} <= keys
    assert {"dtype=i8", "layout=chwn", "data=wide", "data=uniform", "data=normal", "inf", "nan"} <= set(seen)
    assert {case.threads for case in sample()} == {1}
    assert {case.threads for case in sample(count=600, on_gpu=False)} == {1, 2, 3, 4}


@SEEDED
@given(cases())
def test_the_public_strategy_keeps_to_the_plain_function_interface(case):
    assert case.dtype in ("f16", "bf16", "f32", "f64")
    assert (case.fuse, case.threads) == ("none", 1)
    assert not any(case.xgap + case.ygap + case.offset)
    assert case.work <= 100_000


@SEEDED
@given(
    cases(
        ops="dgrad",
        dtypes=["Float16"],
        ranks=2,
        layouts={"nhwc"},
        groups=False,
        stride=False,
        dilation=False,
        asymmetric=False,
        flipped=False,
        scaling=False,
        true_half=False,
        work=500,
    )
)
def test_the_public_strategy_can_be_restricted(case):
    assert (case.op, case.dtype, case.compute, case.layout, case.mode) == (
        "dgrad",
        "f16",
        "f32",
        "nhwc",
        "cross",
    )
    assert (case.groups, case.stride, case.dilation, case.alpha, case.beta) == (1, (1, 1), (1, 1), 1, 0)
    assert case.pad_before == case.pad_after
    assert case.work <= 500


@pytest.mark.slow
def test_the_public_strategy_draws_each_pass_about_as_often():
    drawn = Counter()
    # One run repeats itself, and what it draws depends on which modules are imported, so this takes many.
    for number in range(30):
        seed(number)(
            settings(SEEDED, max_examples=20)(given(cases())(lambda case: drawn.update([case.op])))
        )()
    assert len(drawn) == 3 and min(drawn.values()) > drawn.total() / 6, drawn


@pytest.mark.slow
def test_the_public_strategy_shrinks_to_a_plain_case():
    found = find(cases(), lambda case: case.beta != 0, settings=SEEDED)
    assert str(found) == "fwd x=1x1x1 w=1x1x1 beta=1"


def test_the_public_strategy_names_a_wrong_argument_at_once():
    with pytest.raises(UserError, match="Did you mean dgrad"):
        cases(ops="dgard")
    with pytest.raises(UserError, match=r"True or False, not \(1, 2\)"):
        cases(stride=(1, 2))


@pytest.mark.slow
def test_the_public_strategy_reaches_the_last_lane_of_a_vector_in_a_hundred_examples():
    for number in range(8):
        drawn = []
        seed(number)(SEEDED(given(cases(ops="fwd"))(lambda case: drawn.append(case))))()  # noqa: B023
        assert any(case.w[1] > 8 and case.w[1] % 8 == 7 for case in drawn), number


def extras_of(case):
    return features_of(case, UNUSUAL)


def extras_drawn(text, taken):
    source = Source(
        parse_config(text, "test") if text else load_config(None),
        1,
        False,
        {*FEATURES.keys() - UNUSUAL, *taken},
    )
    drawn = [source.case(i) for i in range(500)]
    assert all(map(source.mix.allows, drawn))
    return {extra for case in drawn for extra in extras_of(case)}


@pytest.mark.slow
def test_a_default_campaign_draws_just_the_extras_that_its_target_takes():
    assert extras_drawn("", UNUSUAL) == UNUSUAL
    assert extras_drawn("", {"dgrad-bias"}) == {"dgrad-bias"}
    assert extras_drawn("", ()) == set()


def test_nothing_is_drawn_that_the_target_would_refuse():
    takes = BASIC - {"dilation", "gaps"} | {"fuse"}
    source = Source(load_config(None), 1, False, takes)
    assert {name for i in range(300) for name in features_of(source.case(i))} == takes


def test_a_function_gets_the_extras_that_its_config_states():
    assert extras_drawn("[random]\ndtype = ['u8', 'f16']\nhalf_out = 0.5", ()) == {"u8", "out"}


@SEEDED
@given(cases(fuse=True, dtypes=["i8", "f16"]))
def test_the_public_strategy_has_no_extras_unless_asked(case):
    assert not extras_of(case)


@pytest.mark.parametrize(
    ("asked", "extra"),
    [({"outs": True}, "out"), ({"dgrad_fuse": True}, "dgrad-bias"), ({"dtypes": "e4m3"}, "e4m3")],
)
def test_the_public_strategy_draws_an_extra_that_is_asked_for(asked, extra):
    quick = settings(SEEDED, phases=["generate"], max_examples=500)
    assert set(extras_of(find(cases(**asked), extras_of, settings=quick))) == {extra}
