"""Planted faults get their verdict, and correct functions never fail."""

import numpy as np
import planted
import pytest
from driving import case_file
from hypothesis import find, given, settings
from varied_cases import varied_cases

import convfuzz
from convfuzz import assert_convolution
from convfuzz.case import tensors
from convfuzz.oracle.given import judge_result
from convfuzz.targets.example import convolve

SMALL = "fwd x=2x8x9x9 w=4x8x3x3"
PLAIN = {"op": "fwd", "stride": 1, "dilation": 1, "mode": "cross", "fuse": "none", "pad_before": 1}


def verdict(function, case):
    try:
        return assert_convolution(function, case)
    except AssertionError as failure:
        return str(failure).partition(":")[0]


def plain_cases(count, **fixed):
    for case in varied_cases(count, op="fwd", **fixed):
        sizes = [size + 2 for size in case.x[2:]]
        yield case.replace(**PLAIN, x=(case.x[0], case.w[1], *sizes), groups=1)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize(
    ("function", "line"),
    [
        *((planted.adds_past, f"{op} x=1x1x5 w=1x1x2") for op in ("fwd", "dgrad", "wgrad")),
        (planted.adds_past, "fwd x=1x1x5 w=2x1x2 ygap=0,0,1"),
        (planted.copies_a_guard, "fwd x=1x1x5 w=1x1x2"),
        (planted.copies_a_guard, "fwd x=1x2x5 w=2x2x2 xgap=0,0,1 ygap=0,0,1"),
    ],
)
def test_an_overrun_shows_even_if_a_nan_would_keep_its_bits(function, line, dtype):
    assert verdict(function, f"{line} dtype={dtype}") == "out-of-bounds"


@settings(max_examples=60)
@given(convfuzz.cases())
def test_a_kernel_author_needs_five_lines(case):
    assert assert_convolution(convolve, case) in ("pass", "inconclusive", "unsupported")


@pytest.mark.parametrize(
    ("function", "case", "expected"),
    [
        (planted.off_by_one, SMALL, "wrong"),
        (planted.off_by_one, f"{SMALL} data=normal", "wrong"),
        (planted.off_by_one, f"{SMALL} dtype=bf16", "wrong"),
        (planted.off_by_one, "wgrad x=9x1x99x99 w=1x1x1x1 data=wide", "wrong"),
        (planted.shifted, SMALL, "wrong"),
        (planted.fft_off_by_one, SMALL, "wrong"),
        (planted.drops_last_channel, f"{SMALL} data=uniform", "wrong"),
        (planted.reads_result, SMALL, "wrong"),
        (planted.four_faults, "fwd x=1x5x4 w=1x5x1 mode=conv", "unwritten"),
        (planted.four_faults, "fwd x=1x5x4 w=3x5x1 mode=conv beta=2", "unwritten"),
        (planted.overruns, SMALL, "out-of-bounds"),
        (planted.leaps_out, "fwd x=1x1x9000 w=1x1x1", "out-of-bounds"),
        (planted.leaps_out, "fwd x=1x1x9000 w=1x1x1 seed=1", "out-of-bounds"),
        (planted.fills_gaps, f"{SMALL} ygap=1", "out-of-bounds"),
        (planted.changes_input, SMALL, "input-changed"),
        (planted.raises, SMALL, "error"),
        (planted.declines, SMALL, "unsupported"),
        (planted.runs_out_of_memory, SMALL, "inconclusive"),
        (planted.jitters, f"{SMALL} data=normal", "nondeterministic"),
        (planted.admits_jitter, f"{SMALL} data=normal", "pass"),
        (planted.uses_tf32, f"{SMALL} data=wide", "imprecise"),
        (planted.uses_tf32, f"{SMALL} data=wide seed=1", "imprecise"),
        (planted.admits_tf32, f"{SMALL} data=wide", "pass"),
        (planted.admits_tf32, f"{SMALL} data=normal", "pass"),
        (planted.admits_tf32, f"{SMALL} tf32=no", "unsupported"),
        (planted.sums_in_f16, f"{SMALL} dtype=f16 data=wide", "imprecise"),
        (planted.sums_in_f16, "fwd x=1x900x9 w=9x900x3 dtype=f16 data=wide", "imprecise"),
        (planted.sums_in_f16, f"{SMALL} dtype=f16 compute=f16 data=wide", "pass"),
        (planted.sums_in_f32, f"{SMALL} dtype=f64 data=wide", "imprecise"),
        (planted.unlabelled_fft, SMALL, "pass"),
        (planted.unlabelled_winograd, f"{SMALL} data=uniform density=0.2", "pass"),
        (convolve, f"{SMALL} alpha=0 data=const:1e30", "inconclusive"),
        (planted.sums_in_f16, f"{SMALL} dtype=f16 alpha=0.3 beta=0.1 data=wide", "imprecise"),
        (planted.sums_into_the_result, f"{SMALL} dtype=f16 beta=2", "pass"),
        (planted.sums_into_the_result, f"{SMALL} dtype=f16 beta=0.3", "imprecise"),
        (planted.off_by_one, f"{SMALL} dtype=f16 beta=0.3", "wrong"),
        (convolve, f"{SMALL} density=0", "inconclusive"),
        (convolve, "fwd x=1x9000x4 w=4x9000x1 dtype=f16 compute=f16 data=uniform", "inconclusive"),
        (convolve, f"{SMALL} dtype=f16 data=const:300", "inconclusive"),
        (convolve, f"{SMALL} dtype=f16 data=const:0.001", "pass"),
        (convolve, f"{SMALL} data=const:nan", "pass"),
        (lambda case, x, w, y: y.fill(0), f"{SMALL} data=const:inf", "wrong"),
        (lambda case, x, w, y: y.fill(0), f"{SMALL} dtype=f16 data=const:0.0005", "wrong"),
        (lambda case, x, w, y: y.fill(float("inf")), f"{SMALL} dtype=f16 data=normal", "wrong"),
    ],
)
def test_each_planted_fault_gets_its_verdict(function, case, expected):
    assert verdict(function, case) == expected


@pytest.mark.parametrize("function", [planted.sums_backwards, planted.sums_sorted, planted.sums_pairwise])
def test_other_orders_of_summation_never_fail(function):
    verdicts = [assert_convolution(function, case) for case in plain_cases(120)]
    assert verdicts.count("pass") > 80


def test_an_fft_never_fails():
    cases = [case for case in plain_cases(50, seed=3) if case.data in ("ints", "wide", "uniform", "normal")]
    assert [assert_convolution(planted.unlabelled_fft, case) for case in cases].count("pass") > 15


def test_the_example_passes_every_key():
    assert [assert_convolution(convolve, case) for case in varied_cases(400, seed=4)].count("pass") > 300


def test_the_historic_true_half_case_is_within_its_bound():
    assert assert_convolution(convolve, case_file("historic.txt")[1].replace(data="const:0.1")) == "pass"


def test_drawn_bytes_show_a_wrong_sign_and_reach_dgrad_only_when_asked():
    @convfuzz.declare(int8=True, takes=["u8", "dgrad-int8"])
    def reads_signed(case, x, w, y):
        convolve(case, *((x.view("i1"), w, y) if case.op == "fwd" else (x, w, y)))

    def drawn(**switches):
        found = set()
        given(convfuzz.cases(dtypes="u8", work=500, **switches))(lambda case: found.add(case))()
        return found

    assert {case.op for case in drawn()} == {"fwd"}
    assert {case.op for case in drawn(dgrad_int8=True)} == {"fwd", "dgrad"}
    # Which cases Hypothesis draws depends on what is imported, and one in twenty has a large enough x.
    shows = find(convfuzz.cases(dtypes="u8", work=500), lambda case: verdict(reads_signed, case) == "wrong")
    assert shows.data == "wide"


@pytest.mark.parametrize(("roundings", "expected"), [(7, "pass"), (12, "inconclusive")])
def test_one_scaled_term_may_be_truncated_at_every_step_and_no_more(roundings, expected):
    arrays = {"x": np.full((1, 1, 1), 1.1, "f4"), "w": np.full((1, 1, 1), 1.2, "f4")}
    case = tensors.adopt(convfuzz.Case.parse("fwd x=1x1x1 w=1x1x1 alpha=0.8 tf32=no"), arrays)
    exact = 0.8 * arrays["x"].astype("f8") * arrays["w"]
    assert judge_result(case, (exact * (1 - roundings * 2**-23)).astype("f4")).verdict == expected
