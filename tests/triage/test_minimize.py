"""How small the minimizer gets, on predicates alone."""

import math

import pytest

from convfuzz import Case
from convfuzz.triage.minimize import build_up, minimize

LARGE = Case.parse(
    "fwd x=12x96x37x41x67 w=80x24x5x5x7 stride=2,1,3 pad=3,20,1:2 dilation=2 groups=4 mode=conv dtype=f16 "
    "layout=nhwc alpha=2 beta=-3 xgap=1 offset=1 data=normal"
)


@pytest.mark.parametrize(
    ("fails", "smallest"),
    [
        (lambda c: True, "fwd x=1x1x1 w=1x1x1"),
        (lambda c: max(c.pad_before) >= 17, "fwd x=1x1x1 w=1x1x1 pad=17"),
        (lambda c: c.w[1] % 8 == 0 and c.dtype == "f16", "fwd x=1x8x1 w=1x8x1 dtype=f16"),
        (lambda c: c.x[-1] % 32 == 3 and c.x[-1] > 3, "fwd x=1x1x35 w=1x1x1"),
        (lambda c: c.rank > 1 and c.w[2] == c.w[3] >= 3, "fwd x=1x1x3x3 w=1x1x3x3"),
        (lambda c: c.beta != 0 and c.groups > 1, "fwd x=1x2x1 w=2x1x1 groups=2 beta=1"),
        (lambda c: c.x[0] * math.prod(c.x[2:]) >= 1000, "fwd x=1x1x1000 w=1x1x1"),
        (lambda c: c.y[-1] == 20 and c.w[-1] > 1, "fwd x=1x1x21 w=1x1x2"),
    ],
)
def test_the_minimizer_gets_there_in_few_tries(fails, smallest):
    tries = []

    def still_fails(case):
        tries.append(case)
        return case if fails(case) else None

    assert fails(LARGE)
    assert minimize(LARGE, still_fails).work <= Case.parse(smallest).work * 1.5
    assert len(set(tries)) < 400
    if "x21" not in smallest:
        assert str(minimize(LARGE, still_fails)) == smallest


@pytest.mark.parametrize(
    ("fails", "smallest", "most"),
    [
        (lambda c: True, "fwd x=1x1x1 w=1x1x1", 1),
        (lambda c: c.dtype == "f16", "fwd x=1x1x1 w=1x1x1 dtype=f16", 2),
        (lambda c: c.offset[2] and c.w[0] // c.groups % 4 == 0, "fwd x=1x1x1 w=4x1x1 offset=0,0,1", 4),
        (lambda c: c.beta != 0 and c.groups > 1, "fwd x=1x2x1 w=2x1x1 groups=2 beta=1", 5),
    ],
)
def test_building_a_case_up_takes_few_failing_tries(fails, smallest, most):
    failing = []

    def still_fails(case):
        failing.extend([case] if fails(case) else [])
        return case if fails(case) else None

    assert str(minimize(LARGE, still_fails)) == smallest
    taking_away, failing = len(failing), []
    assert str(minimize(build_up(LARGE, still_fails), still_fails)) == smallest
    assert len(failing) <= most < taking_away


def test_no_try_is_far_larger_than_the_case_that_it_simplifies():
    start = Case.parse("fwd x=1x1x515x11x6 w=64x1x3x1x1 stride=5 pad=8192:0,0,0 dilation=4097,1,1")
    tries = []
    found = minimize(
        start, lambda case: tries.append(case) or (case if max(case.pad_before) >= 8192 else None)
    )
    assert max(case.work for case in tries) <= 2**24
    assert str(found) == "fwd x=1x1x1 w=1x1x1 pad=8192"


def test_padding_at_one_end_goes_though_no_step_on_the_way_fails():
    start = Case.parse("fwd x=2x1x1 w=1x1x1 stride=2 pad=1:0 ygap=0,1,0")
    found = minimize(start, lambda case: case if any(case.ygap) and case.y == (2, 1, 1) else None)
    assert str(found) == "fwd x=2x1x1 w=1x1x1 ygap=0,1,0"


def test_a_limit_on_all_filters_has_one_smallest_case_with_groups_or_without():
    starts = [Case.parse("fwd x=1x600x4 w=600x1x1 groups=600"), Case.parse("fwd x=1x3x4 w=777x3x1")]
    found = {str(minimize(start, lambda case: case if case.w[0] >= 500 else None)) for start in starts}
    assert found == {"fwd x=1x1x1 w=500x1x1"}


@pytest.mark.parametrize(
    ("start", "fails"),
    [
        ("fwd x=1x16x124x1282x722 w=24x16x1x3x3 dtype=bf16", lambda c: math.prod(c.y) > 2**31),
        ("dgrad x=257x16x1024x1024 w=8x16x2x2 stride=2 layout=nhwc", lambda c: math.prod(c.x) >= 2**31),
        ("fwd x=700x33x301x399 w=2x33x1x1", lambda c: math.prod(c.x) > 2**31 and c.x[1] >= 8),
    ],
)
def test_a_giant_shrinks_to_its_limit_in_few_large_tries(start, fails):
    tries = set()
    found = minimize(Case.parse(start), lambda case: tries.add(case) or (case if fails(case) else None))
    assert max(math.prod(found.x), math.prod(found.y)) < 1.02 * 2**31 and math.prod(found.w[2:]) == 1
    assert sum(each.is_heavy for each in tries) < 32


def test_a_giant_filter_is_not_bisected_to_its_limit():
    start, tries = Case.parse("fwd x=1x5792x2x2 w=98000x5792x2x2"), set()
    found = minimize(start, lambda case: tries.add(case) or (case if math.prod(case.w) > 2**31 else None))
    assert 2**31 < math.prod(found.w) < 1.0001 * 2**31
    assert sum(math.prod(each.w) > 2**31 for each in tries) <= 4


@pytest.mark.parametrize(
    ("types", "fails", "smallest"),
    [
        ("dtype=u8 out=bf16", lambda c: True, ""),
        ("dtype=u8 out=i32", lambda c: c.dtype.integer, " dtype=i8"),
        ("dtype=u8 out=bf16", lambda c: c.dtype == "u8" and c.out.itemsize > 1, " dtype=u8 out=f32"),
        ("dtype=e5m2 out=f16", lambda c: c.dtype.itemsize == 1, " dtype=e4m3"),
        ("dtype=bf16 out=f32", lambda c: c.out != c.dtype, " dtype=f16 out=f32"),
    ],
)
def test_types_are_as_plain_as_the_fault_allows(types, fails, smallest):
    found = minimize(Case.parse(f"fwd x=2x8x9 w=4x8x3 {types}"), lambda case: case if fails(case) else None)
    assert str(found) == f"fwd x=1x1x1 w=1x1x1{smallest}"
