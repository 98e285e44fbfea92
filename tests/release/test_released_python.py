"""A program written against the Python names of release 3697867 keeps working, on the same data."""

import dataclasses
import pickle

import pytest
from hypothesis import given, settings
from release.kernel import convolve, flawed
from release.surface import attributes, expected, parameters, received

import convfuzz
from convfuzz import Case, assert_convolution, cases, declare


@pytest.mark.parametrize("name", expected("signatures"))
def test_a_name_keeps_its_parameters_and_any_new_one_is_optional(name):
    then, now = expected("signatures")[name], parameters(getattr(convfuzz, name))
    assert name in convfuzz.__all__
    assert [each for each in then if each not in now] == []
    positional = [each for each in then if each[1] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert [each for each in now if each not in then and each[2] == "required"] == []


@pytest.mark.parametrize("line", expected("attributes"))
def test_a_line_reads_and_prints_as_it_did(line):
    assert attributes(Case.parse(line)) == expected("attributes")[line]


@pytest.mark.parametrize("line", expected("received"))
def test_a_function_receives_the_same_arrays_bit_for_bit(line):
    assert received(line) == expected("received")[line]


def test_a_case_is_a_frozen_value_that_cannot_be_invalid():
    case = Case("fwd", (1, 3, 8, 8), (4, 3, 3, 3), stride=2)
    assert {case} == {Case.parse(str(case)), pickle.loads(pickle.dumps(case))}
    assert (case.op, case.dtype, case.y, case.stride) == ("fwd", "f32", (1, 4, 3, 3), (2, 2))
    changed = case.replace(beta=1, dtype="f64")
    assert str(changed) == "fwd x=1x3x8x8 w=4x3x3x3 stride=2 dtype=f64 beta=1"
    with pytest.raises(dataclasses.FrozenInstanceError):
        case.groups = 3
    with pytest.raises(ValueError):
        case.replace(groups=2)
    with pytest.raises(ValueError):
        Case.parse("fwd x=1x3x8x8")


def test_the_assertion_returns_a_verdict_or_raises():
    assert assert_convolution(convolve, Case("fwd", (1, 2, 5), (3, 2, 2))) == "pass"
    assert assert_convolution(convolve, "fwd x=1x2x5 w=3x2x2 fuse=bias") == "unsupported"
    assert assert_convolution(convolve, "fwd x=1x2x5 w=3x2x2 dtype=i8") == "unsupported"
    for line in ("fwd x=1x2x5 w=3x2x2 dtype=bf16", "dgrad x=1x2x5 w=3x2x2 stride=2"):
        with pytest.raises(AssertionError, match=line):
            assert_convolution(flawed, line)


def test_a_declaration_returns_the_function_and_changes_its_bound():
    def noisy(case, x, w, y):
        convolve(case, x, w, y)
        y += 1e-6

    with pytest.raises(AssertionError):
        assert_convolution(noisy, "fwd x=1x2x5 w=3x2x2")
    assert declare(transform="fft")(noisy) is noisy
    assert assert_convolution(noisy, "fwd x=1x2x5 w=3x2x2") == "pass"


@settings(max_examples=30)
@given(cases(ops="fwd", ranks=1, dtypes=["f32", "f16"], groups=False, stride=False, work=2000))
def test_the_strategy_keeps_to_its_arguments(case):
    assert (case.op, len(case.x), case.groups, case.stride, case.fuse) == ("fwd", 3, 1, (1,), "none")
    assert case.dtype in ("f32", "f16")
