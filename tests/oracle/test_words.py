"""What is said of a result is true, and a check is inconclusive only if it could not have failed."""

import io
import itertools

import numpy as np
import pytest

from convfuzz import Case, assert_convolution
from convfuzz.case import tensors
from convfuzz.errors import UserError
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation
from convfuzz.oracle.explain import explain
from convfuzz.oracle.given import judge_result
from convfuzz.oracle.judge import Observation, judge
from convfuzz.oracle.profile import profile
from convfuzz.oracle.reference import convolve as reference
from convfuzz.records.plan import Algorithm, Plan, Traits
from convfuzz.records.run import Run, Verdict
from convfuzz.targets.example import convolve


def run_of(case, result, **traits):
    plan = Plan("plan", Traits(**traits))
    evidence = Expectation(case).compare(result, limits(case, plan.traits))
    return Run(case, plan, *judge(Observation(evidence)), evidence=evidence)


def words(run):
    return " ".join(explain(run))


@pytest.mark.parametrize(
    "line",
    [
        "fwd x=2x3x1 w=4x3x1 stride=2 pad=3 fuse=bias",
        "fwd x=2x3x1 w=4x3x1 stride=2 pad=3 fuse=bias data=normal dtype=f16",
        "fwd x=2x3x1 w=4x3x1 stride=2 pad=3 data=uniform",
        "dgrad x=1x1x1 w=3809x1x1 stride=3 pad=1",
        "wgrad x=2x1x1 w=1x1x1 ygap=0,1,0",
        "fwd x=2x3x5 w=4x3x2 alpha=0 beta=0.3 data=normal",
    ],
)
def test_a_result_without_a_convolution_in_it_passes_since_a_wrong_value_would_show(line):
    case = Case.parse(line)
    assert assert_convolution(convolve, case) == "pass"
    off = (Expectation(case).expected + 1).astype(case.dtype.replace("f", "float"))
    assert run_of(case, off).verdict == "wrong"


def test_a_shape_is_idle_just_if_no_window_meets_the_input():
    for size, taps, stride, dilation, before, after in itertools.product(
        (1, 2), (1, 2, 3), (1, 2, 3, 5), (1, 2, 4), range(7), (0, 1, 9)
    ):
        if size + before + after > (taps - 1) * dilation:
            keys = {"stride": stride, "dilation": dilation, "pad_before": before, "pad_after": after}
            case = Case("fwd", (1, 1, size), (1, 1, taps), **keys)
            assert profile(case).idle != reference(case, np.ones(case.x), np.ones(case.w)).any(), case


def with_an_infinity():
    arrays = {"x": np.array([[[1, np.inf, 3]]]), "w": np.full((1, 1, 1), 2)}
    return tensors.adopt(Case.parse("fwd x=1x1x3 w=1x1x1"), arrays)


def test_a_nan_for_an_infinity_passes_and_is_not_called_exact():
    run = judge_result(with_an_infinity(), np.array([[[2, np.nan, 6]]]))
    assert run.verdict == "pass" and "exactly" not in words(run)
    assert "In 1 of 3 elements neither the result nor the reference is finite" in words(run)


def test_a_result_that_is_nowhere_finite_is_said_to_be():
    case = Case.parse("fwd x=1x1x3 w=1x1x1 data=const:inf")
    run = judge_result(case, np.full(case.y, np.nan))
    assert run.verdict == "pass" and "no element of the reference finite" in words(run)


def test_an_infinity_excuses_no_other_element_of_a_given_result():
    assert judge_result(with_an_infinity(), np.array([[[2, np.inf, 7]]])).verdict == "wrong"


def test_only_a_plan_that_promises_it_must_keep_an_infinity():
    case, finite = with_an_infinity(), np.array([[[2, 0, 6]]], "f4")
    assert run_of(case, finite, keeps_nan=True).verdict == "wrong"
    for run, verdict in (
        (run_of(case, finite), "pass"),
        (judge_result(case, finite), "pass"),
        (run_of(case, finite, algorithm=Algorithm.WINOGRAD), "inconclusive"),
        (run_of(Case.parse("fwd x=1x1x3 w=1x1x1 data=const:inf"), finite), "inconclusive"),
    ):
        assert run.verdict == verdict
        assert "infinity or a NaN became finite" in words(run) and "Correct" not in words(run)


def test_a_plan_that_keeps_an_infinity_without_promising_it_passes():
    case = Case.parse("fwd x=1x1x3 w=1x1x1 data=const:inf")
    assert run_of(case, np.full(case.y, np.inf, "f4")).verdict == "pass"


def test_sums_in_f16_show_their_error_whether_a_plan_declares_them_or_not():
    case = Case.parse("dgrad x=1x1x7 w=4800x1x1 dtype=f16 data=const:0.7")
    result = (0.91 * Expectation(case).expected).astype("f2")
    declared, given = run_of(case, result, reduced_sums=True), judge_result(case, result)
    assert declared.verdict == "inconclusive" and given.verdict.fails
    assert declared.evidence.min_error == given.evidence.min_error < -200
    for run in (declared, given):
        assert f"Errors run from {run.evidence.min_error:.3g}" in words(run)
        assert "declares reduced-sums" in words(run) and "sums in f32" in words(run)
        assert "bound is 0" not in words(run)


@pytest.mark.parametrize("verdict", Verdict)
def test_no_verdict_speaks_of_a_library(verdict):
    assert "librar" not in words(Run(Case.parse("fwd x=1x1x1 w=1x1x1"), Plan("function"), verdict))


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_of_arrays_with_any_byte_damaged_is_read_or_refused_in_words(save, tmp_path):
    file, path, refused = io.BytesIO(), tmp_path / "x.npy", 0
    save(file, np.ones((1, 2, 5), "f4"))
    whole = file.getvalue()
    for at, byte in itertools.product(range(len(whole)), b"}\x01"):
        path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
        try:
            tensors.read_arrays(path)
        except UserError as error:
            refused += "x.npy" in str(error)
    assert refused > 100
