"""In the types of one byte and with a result type of its own, correct arithmetic passes and faults don't."""

import numpy as np
import pytest
from varied_cases import typed_cases, varied_cases

from convfuzz import Case
from convfuzz.case import data
from convfuzz.case.formats import FORMATS, numpy_type, rounded
from convfuzz.case.kinds import Role
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.oracle.judge import Observation, judge
from convfuzz.records.plan import Traits
from convfuzz.targets.example import convolve

SMALL = "fwd x=2x16x9x9 w=8x16x3x3"
FAST = Traits(reduced_sums=True)


def verdict(case, result, traits=Traits(keeps_nan=True)):  # noqa: B008
    return judge(Observation(Expectation(case).compare(result, limits(case, traits))))[0]


@np.errstate(all="ignore")
def in_f32(case, **changed):
    """The result before it is stored, from the example's f32 arithmetic."""
    arrays = {role: data.tensor(case, role).astype(np.float32) for role in Role}
    arrays |= {Role(name): change(arrays[name]) for name, change in changed.items()}
    bias = None if case.fuse == "none" else arrays[Role.BIAS]
    convolve(case.replace(dtype="f32", out=None), arrays[Role.X], arrays[Role.W], arrays[Role.Y], bias)
    return arrays[case.result]


@np.errstate(all="ignore")
def stored(case, values, saturate=True):
    form = FORMATS[case.out]
    if form.saturates and saturate:
        values = np.clip(values.astype(np.float64), *form.saturates)
    return (np.rint(values).astype(np.int64) if form.integer else values).astype(numpy_type(case.out))


def test_f32_arithmetic_passes_in_every_type():
    verdicts = [verdict(case, stored(case, in_f32(case))) for case in typed_cases(400, seed=1)]
    assert set(verdicts) <= {"pass", "inconclusive"} and verdicts.count("pass") > 320


@pytest.mark.parametrize("dtype", [name for name, form in FORMATS.items() if form.outs])
def test_a_lost_channel_shows_in_every_result_type(dtype):
    for out in (dtype, *FORMATS[dtype].outs):
        for line in (SMALL, "dgrad x=2x8x9x9 w=16x8x3x3 stride=2 fuse=bias"):
            case = Case.parse(f"{line} dtype={dtype} out={out}")
            short = in_f32(case, w=lambda w: w * (np.arange(w.shape[1]) > 0).reshape(-1, 1, 1))
            assert verdict(case, stored(case, in_f32(case))) == "pass", case
            assert verdict(case, stored(case, short)) == "wrong", case


@pytest.mark.parametrize(
    ("keys", "fault", "expected"),
    [
        ("dtype=i8 data=wide", lambda c: stored(c, in_f32(c), saturate=False), "wrong"),
        ("dtype=u8", lambda c: stored(c, in_f32(c), saturate=False), "wrong"),
        ("dtype=i8 out=i32", lambda c: stored(c, np.clip(in_f32(c), -32, 32)), "wrong"),
        ("dtype=i8 out=i32 data=wide", lambda c: stored(c, np.clip(in_f32(c), -128, 127)), "wrong"),
        ("dtype=i8 out=f32 alpha=0.5", lambda c: np.rint(in_f32(c)), "wrong"),
        (
            "dtype=u8 out=i32 data=wide",
            lambda c: stored(c, in_f32(c, x=lambda x: x - 256 * (x > 127))),
            "wrong",
        ),
        ("dtype=f16 out=f32 data=wide", lambda c: in_f32(c).astype("f2").astype("f4"), "imprecise"),
        (
            "dtype=e4m3 out=f32 data=wide",
            lambda c: in_f32(c).astype(numpy_type("e4m3")).astype("f4"),
            "wrong",
        ),
        ("dtype=e4m3 out=f32 data=const:0.004", lambda c: 0 * in_f32(c), "wrong"),
        ("dtype=e5m2", lambda c: stored(c, np.nan * in_f32(c)), "wrong"),
        *[
            (f"dtype={dtype}", lambda c: np.array(Expectation(c).before), "unwritten")
            for dtype in ("e4m3", "e5m2", "u8", "i8 out=i32")
        ],
    ],
)
def test_each_planted_fault_gets_its_verdict(keys, fault, expected):
    case = Case.parse(f"{SMALL} {keys}")
    assert verdict(case, fault(case)) == expected


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
@pytest.mark.parametrize("saturate", [True, False])
def test_an_fp8_result_may_saturate_or_overflow(dtype, saturate):
    case = Case.parse(f"{SMALL} dtype={dtype} data=const:64")
    assert verdict(case, stored(case, in_f32(case), saturate)) == "pass"
    assert all(verdict(case, stored(case, sign * in_f32(case))).fails for sign in (0, -1))


def test_a_bias_on_dgrad_goes_by_the_channels_of_x():
    case = Case.parse("dgrad x=2x6x7 w=6x6x3 stride=2 fuse=bias")
    assert verdict(case, in_f32(case)) == "pass"
    assert verdict(case, in_f32(case, bias=lambda bias: bias[:, ::-1])) == "wrong"
    assert Case.parse("dgrad x=2x6x7 w=4x3x3 groups=2 fuse=bias").placements[Role.BIAS].shape == (1, 6, 1)


def test_wrong_bytes_that_equal_the_poison_by_chance_are_not_unwritten():
    case = Case.parse(f"{SMALL} dtype=i8")
    noise = np.random.default_rng(1).integers(-128, 128, case.y, np.int8)
    assert (bits_of(noise) == FORMATS["i8"].poison).any() and verdict(case, noise) == "wrong"


def on_hopper(case, run):
    """A 1×1 forward pass as published measurements describe Hopper's fp8 tensor cores.

    One instruction aligns 32 products and the sum so far to the largest exponent, cuts each after 13 bits,
    and cuts their sum likewise. After `run` terms the sum is added in f32, and starts again.
    """

    def cut(values, exponent):
        return np.ldexp(np.trunc(np.ldexp(values, 14 - exponent)), exponent - 14)

    def exponents(values):
        least = np.frexp(case.dtype.precision.tiny / case.dtype.precision.eps)[1]
        return np.where(values == 0, -200, np.maximum(np.frexp(values)[1], least))

    x, w = (data.tensor(case, role).astype(np.float64) for role in case.factors)
    x, w = np.moveaxis(x[:, None], 2, 0), np.moveaxis(w[None], 2, 0)
    terms, places = x * w, exponents(x) + exponents(w) - 1
    total = np.zeros(case.y, np.float32)
    for start in range(0, len(terms), run):
        partial = np.zeros(case.y)
        for at in range(start, min(start + run, len(terms)), 32):
            top = np.maximum(places[at : at + 32].max(0), np.where(partial == 0, -200, np.frexp(partial)[1]))
            partial = cut(partial, top) + cut(terms[at : at + 32], top).sum(0)
            partial = cut(partial, np.frexp(partial)[1])
        total += partial.astype(np.float32)
    return total


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
@pytest.mark.parametrize("kind", ["ints", "wide", "uniform", "normal", "normal density=0.2", "const:0.23"])
def test_hoppers_fp8_sums_never_fail(dtype, kind):
    for channels, size in ((2, 3000), (32, 100), (300, 8), (4096, 2)):
        case = Case.parse(f"fwd x=1x{channels}x{size} w=8x{channels}x1 dtype={dtype} out=f32 data={kind}")
        assert verdict(case, on_hopper(case, 128)) == "pass", case
        assert not verdict(case, on_hopper(case, channels), FAST).fails, case


def test_fast_accumulation_fails_where_nobody_asked_for_it():
    case = Case.parse("fwd x=1x4096x2 w=2x4096x1 dtype=e4m3 out=f32 data=const:0.1")
    assert verdict(case, on_hopper(case, 4096)) == "imprecise"


def test_the_quick_comparison_gives_the_verdict_of_the_detailed_one():
    lines = (
        f"{SMALL} density=0",
        f"{SMALL} alpha=0 beta=1",
        f"{SMALL} data=const:0",
        "fwd x=1x1x4000 w=1x1x4000 dtype=bf16 data=const:1 compute=bf16",
    )
    cases = [*map(Case.parse, lines), *varied_cases(100), *typed_cases(100)]
    seen = set()
    for case in cases:
        right = rounded(Expectation(case).expected, case.out)
        off = right.copy()
        bits_of(off).flat[-1] ^= 1 << (8 * off.itemsize - 2)
        for result in (right, off):
            quick = Expectation(case).compare(result, limits(case, FAST), detailed=False)
            assert judge(Observation(quick))[0] == verdict(case, result, FAST), case
            seen.add(verdict(case, result, FAST))
    assert {"pass", "wrong", "inconclusive"} <= seen
