"""Scales and zero points are drawn for the targets that take them, and shrink like any other key."""

import random
from collections import Counter

from convfuzz import Case
from convfuzz.case.features import BASIC, QUANTIZED, UNUSUAL, features_of
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.config import default_mix
from convfuzz.generate.drawing import draw_case
from convfuzz.generate.mutation import Mutator
from convfuzz.oracle.bounds import limits
from convfuzz.records.plan import Traits
from convfuzz.triage.minimize import minimize

INTEGERS = BASIC | UNUSUAL | {"i8", "fuse", "threads"}


def drawn(takes, count=300):
    """Random cases, and a neighbour of each."""
    choose = Chooser(random.Random(0).randrange)
    mix = default_mix({"dtype": ["f32", "i8", "u8"], "fused": 0.5}).limited_to(takes)
    cases = [draw_case(choose, mix) for _ in range(count)]
    return cases + list(map(Mutator(choose, mix).neighbour, cases))


def test_a_target_gets_just_the_features_that_it_takes():
    for taken in (set(), {"scales", "zero-points"}, QUANTIZED):
        assert {name for case in drawn(INTEGERS | taken) for name in features_of(case, QUANTIZED)} == taken


def test_most_drawn_scales_keep_a_case_exact_and_some_round():
    scaled = [case for case in drawn(INTEGERS | QUANTIZED) if features_of(case, ["scales"])]
    exact = Counter(limits(case, Traits()).strict.exact_below > 0 for case in scaled)
    assert exact[True] > exact[False] > 10
    assert {len(case.wscale) > 1 for case in scaled} == {False, True}


def test_the_minimizer_keeps_only_the_plainest_form_of_what_a_fault_needs():
    case = Case.parse(
        "fwd x=2x8x9x9 w=8x8x3x3 dtype=u8 wtype=u8 fuse=bias btype=i32 "
        "xscale=0.02 wscale=0.003,0.001,0.002 yscale=0.05 xzero=113 wzero=128,129 yzero=250"
    )
    smallest = minimize(case, lambda each: each if len(each.wscale) > 1 and each.xzero else None)
    assert str(smallest) == "fwd x=1x1x1 w=1x1x1 dtype=i8 wscale=1,2 xzero=1"
