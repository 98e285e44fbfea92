"""A simulated convolution library with planted faults, for measuring search.

It computes nothing: engines, costs and faults are predicates and formulas on a case's parameters. So it
shows how soon a search reaches a trigger, and nothing about verdicts or about any real library.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import fields, replace
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.records.plan import Plan
from convfuzz.records.run import Evidence, Run, Verdict

# Simulated seconds: about 50 cases a second, as one process does on a GPU.
CASE_SECONDS = 0.004
PLAN_SECONDS = 0.0005
FAILURE_SECONDS = 0.01
RESTART_SECONDS = 1.5
BYTES_A_SECOND = 1e11
SERIAL_TERMS_A_SECOND = 2e7
# One case in this many also runs plans with sampled knobs.
KNOB_PERIOD = 4
KNOB_VALUES = 8


class Shape:
    """A case in the terms that kernels use: c and k are per group, and a plural is per axis."""

    def __init__(self, case: Case) -> None:
        self.op, self.dtype, self.layout, self.rank = case.op, case.dtype, case.layout, case.rank
        self.n, self.g, self.c, self.k = case.x[0], case.groups, case.w[1], case.w[0] // case.groups
        self.sizes, self.taps, self.outputs = case.x[2:], case.w[2:], case.y[2:]
        self.strides, self.pads = case.stride, case.pad_before
        self.stride, self.dilation, self.pad = max(case.stride), max(case.dilation), max(case.pad_before)
        self.square = self.taps[0] if len(set(self.taps)) == 1 else 0
        self.alpha, self.beta, self.offset, self.terms = case.alpha, case.beta, case.offset, case.terms
        self.flipped, self.fused, self.real = case.mode == "conv", case.fuse != "none", case.data in _REAL
        self.half, self.gaps = case.dtype.itemsize == 2, any(case.xgap + case.ygap)
        self.even = case.pad_before == case.pad_after
        self.plain = self.even and not self.gaps and not self.fused and case.layout != "chwn"
        self.plain &= case.dtype != "i8"
        self.vector = self.plain and case.layout == "nhwc" and case.dtype != "f64"
        self.vector &= all(offset % 8 == 0 for offset in case.offset)
        self.aligned = self.vector and self.c % 8 == 0 and self.k % 8 == 0
        self.dense = self.plain and self.rank == 2 and self.stride == self.dilation == 1


_REAL = ("uniform", "normal")


class Engine(NamedTuple):
    name: str
    takes: Callable[[Shape], bool]
    speed: float
    """Multiplications a second."""
    knobs: bool = False


ENGINES = (
    Engine("loops", lambda s: not s.fused, 5e10),
    Engine("gemm", lambda s: s.even and not s.fused and s.dtype != "i8", 5e11),
    Engine("implicit", lambda s: s.plain, 2e12, knobs=True),
    Engine("indexed", lambda s: s.plain and s.layout == "nchw" and s.dilation == 1, 4e12),
    Engine("fft", lambda s: s.dense and s.layout == "nchw" and max(s.sizes) + 2 * s.pad <= 240, 1e11),
    Engine("winograd", lambda s: s.dense and s.square == 3 and s.dtype == "f32" and s.g == 1, 4e12),
    Engine("winograd5", lambda s: s.dense and s.square in (3, 5) and s.dtype != "f64", 2e12),
    Engine("tensor", lambda s: s.aligned and s.g == 1 and max(s.taps) <= 27 and s.stride <= 12, 2e13, True),
    Engine("tiles", lambda s: s.aligned and s.half and s.pad <= 100 and s.dilation <= 40, 4e13, True),
    Engine("volume", lambda s: s.aligned and s.rank == 3 and s.g == 1, 2e13, knobs=True),
    Engine("pointwise", lambda s: s.aligned and s.square == 1 and s.pad == 0, 4e13, knobs=True),
    Engine("grouped", lambda s: s.vector and s.half and s.g > 1 and s.c == s.k in (4, 8, 16, 32), 1e13),
    Engine("depthwise", lambda s: s.plain and s.c == 1 and s.g > 1 and s.layout == "nchw", 1e12),
    Engine(
        "depthwise8",
        lambda s: s.vector and s.c == s.k == 1 and s.g % 8 == 0 and s.square in (3, 5, 7) and s.stride <= 2,
        4e12,
    ),
    Engine("stem", lambda s: s.vector and s.half and s.g == 1 and s.c <= 4 and s.k % 32 == 0, 1e13),
    Engine("int8", lambda s: s.dtype == "i8" and s.layout == "nhwc" and s.c % 4 == 0 == s.k % 4, 4e13),
    Engine("fused", lambda s: s.fused and s.even and not s.gaps, 4e12),
)


class Planted(NamedTuple):
    kind: str
    op: str
    engine: str
    trigger: str
    holds: Callable[[Shape], bool]
    verdict: Verdict = Verdict.WRONG
    knob: int | None = None


def _ratio(shape: Shape, engine: str) -> float:
    """Error over bound on real data. Two engines lose accuracy as their sums lengthen."""
    if engine == "winograd5" and shape.half:
        return shape.c * shape.square**2 / 6000
    if engine == "tensor" and shape.op == "wgrad" and shape.dtype == "bf16":
        return math.sqrt(shape.terms / 30_000)
    return 0.05


# fmt: off
FAULTS = (
    Planted("size", "fwd", "indexed", "batch ≥ 2^16", lambda s: s.n >= 2**16),
    Planted("size", "wgrad", "implicit", "channels ≥ 2^16, beta ≠ 0",
            lambda s: s.c >= 2**16 and s.beta != 0, Verdict.ERROR),
    Planted("size", "dgrad", "depthwise", "batch × groups > 2^16, strided",
            lambda s: s.n * s.g > 2**16 and s.stride > 1),
    Planted("size", "fwd", "tiles", "an axis longer than 2^15", lambda s: max(s.sizes) > 2**15),
    Planted("size", "wgrad", "grouped", "groups ≥ 2^12", lambda s: s.g >= 2**12),
    Planted("steps", "dgrad", "implicit", "stride and dilation share a factor",
            lambda s: math.gcd(s.stride, s.dilation) > 1),
    Planted("steps", "fwd", "depthwise8", "pad ≥ 32", lambda s: s.pad >= 32),
    Planted("steps", "dgrad", "tensor", "stride 11 or 12, of at most 12", lambda s: s.stride >= 11),
    Planted("steps", "wgrad", "tiles", "pad 97 to 100, of at most 100", lambda s: s.pad >= 97),
    Planted("one shape", "fwd", "stem", "3 channels, 7×7, stride 2, odd width",
            lambda s: s.c == 3 and s.square == 7 and s.stride == 2 and s.sizes[-1] % 2 == 1),
    Planted("one shape", "dgrad", "winograd", "filters 1 past a multiple of 32, pad 2",
            lambda s: s.k > 1 and s.k % 32 == 1 and s.pad == 2),
    Planted("memory", "fwd", "gemm", "a view of 3 axes", lambda s: s.gaps and s.rank == 3, Verdict.CRASH),
    Planted("memory", "dgrad", "pointwise", "stride ≥ 3, knob 5",
            lambda s: s.stride >= 3, Verdict.UNWRITTEN, knob=5),
    Planted("memory", "fwd", "int8", "filters not a multiple of 16, dilated",
            lambda s: s.k % 16 != 0 and s.dilation > 1, Verdict.OUT_OF_BOUNDS),
    Planted("precision", "fwd", "winograd5", "16-bit real data, over 6,000 terms",
            lambda s: s.real and _ratio(s, "winograd5") > 1, Verdict.IMPRECISE),
    Planted("precision", "wgrad", "tensor", "bf16 real data, over 30,000 terms",
            lambda s: s.real and _ratio(s, "tensor") > 1, Verdict.IMPRECISE),
    Planted("groups", "wgrad", "depthwise", "multiplier 3, dilated", lambda s: s.k == 3 and s.dilation > 1),
    Planted("groups", "dgrad", "grouped", "odd groups, 4 channels each, strided",
            lambda s: s.g % 2 == 1 and s.c == 4 and s.stride > 1),
    Planted("beta", "dgrad", "depthwise8", "beta ≠ 0, stride 2, 5×5",
            lambda s: s.beta != 0 and s.stride == 2 and s.square == 5),
    Planted("beta", "fwd", "fused", "beta ≠ 0, alpha ≠ 1, groups",
            lambda s: s.beta != 0 and s.alpha != 1 and s.g > 1),
    Planted("size 1", "wgrad", "volume", "depth 1 under a deeper filter",
            lambda s: s.sizes[0] == 1 and s.taps[0] > 1),
    Planted("size 1", "dgrad", "fft", "height 1, one channel, flipped",
            lambda s: s.sizes[0] == 1 and s.c == 1 and s.flipped),
    Planted("repeats", "wgrad", "implicit", "batch ≥ 128, f64, knob 3",
            lambda s: s.n >= 128 and s.dtype == "f64", Verdict.NONDETERMINISTIC, knob=3),
    Planted("layout", "dgrad", "gemm", "chwn, 16-bit, groups",
            lambda s: s.layout == "chwn" and s.half and s.g > 1),
    Planted("pointer", "wgrad", "depthwise", "16-bit, w at an odd offset",
            lambda s: s.half and s.offset[1] % 2 == 1, Verdict.CRASH),
)
# fmt: on

_FAULTS_IN: dict[tuple[str, str], list[tuple[int, Planted]]] = {}
for _number, _fault in enumerate(FAULTS):
    _FAULTS_IN.setdefault((_fault.op, _fault.engine), []).append((_number, _fault))
_EVIDENCE = Evidence(**{field.name: 0 for field in fields(Evidence)})


def simulate(case: Case) -> tuple[list[Run], float]:
    """The runs of `case` and their simulated seconds. A failing run's detail is its fault's number."""
    shape, luck = Shape(case), zlib.crc32(str(case).encode())
    traffic = sum(map(math.prod, (case.x, case.w, case.y))) * case.dtype.itemsize / BYTES_A_SECOND
    runs, work = [], case.work
    seconds = CASE_SECONDS + case.terms / SERIAL_TERMS_A_SECOND
    for engine in ENGINES:
        if not engine.takes(shape):
            continue
        knobs = [0, 1] if engine.knobs else [0]
        if engine.knobs and luck % KNOB_PERIOD == 0:
            knobs += [2 + (luck // KNOB_PERIOD + step) % (KNOB_VALUES - 2) for step in range(2)]
        evidence = replace(_EVIDENCE, max_ratio=_ratio(shape, engine.name)) if shape.real else None
        met = [each for each in _FAULTS_IN.get((case.op, engine.name), ()) if each[1].holds(shape)]
        for knob in knobs:
            # A real library has about three engines for each one here.
            seconds += 3 * (PLAN_SECONDS + traffic + work / engine.speed)
            verdict, detail = Verdict.PASS, ""
            for number, fault in met:
                if fault.knob in (None, knob):
                    verdict, detail = fault.verdict, str(number)
                    seconds += RESTART_SECONDS if verdict.fatal else FAILURE_SECONDS
            rank = len(runs) if knob < 2 else None
            runs.append(Run(case, Plan(f"{engine.name}/k={knob}"), verdict, detail, rank, evidence))
    return runs, seconds
