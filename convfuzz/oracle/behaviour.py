"""Tells an unlabelled FFT or Winograd engine from a direct one, by what it does on fixed harmless cases.

On sparse data many elements have no non-zero term. A direct sum gives exactly 0 there, in any order and
precision. A transform leaks rounding noise into them. A fault leaks too, but by whole values, in few
places, or even when all data is zero.
"""

import math
from collections.abc import Callable, Iterator

from convfuzz.case.case import Case
from convfuzz.case.kinds import Fuse, Op
from convfuzz.records.plan import Algorithm
from convfuzz.records.run import Evidence

# The probes' terms are up to 1 in size, so a lost or misplaced one is off by more than this somewhere.
_LARGEST_NOISE = 1 / 8
_LEAKS_ONE_IN = 50
# No Winograd variant in use takes a filter this long.
_FFT_ONLY_TAPS = 7
# An engine that ran this many probes without a leak is direct. The likeliest probes come first.
_ENOUGH_PROBES = 8

# (rank, taps, dtype, layout)
_PROBES = (
    (2, 3, "f32", "nchw"),
    (2, 3, "f32", "nhwc"),
    (2, 5, "f32", "nchw"),
    (2, 3, "f16", "nchw"),
    (2, 3, "f16", "nhwc"),
    (1, 3, "f32", "nchw"),
    (3, 3, "f32", "nchw"),
    (2, 3, "f64", "nchw"),
    (2, 3, "bf16", "nchw"),
    (2, 3, "bf16", "nhwc"),
    (2, 5, "f16", "nchw"),
    (2, 3, "f32", "chwn"),
    (1, 3, "f64", "nchw"),
    (3, 3, "f64", "nchw"),
    (1, 3, "f16", "nchw"),
    (3, 3, "f16", "nchw"),
)

Probe = Callable[[Case], Evidence | None]
"""Runs the engine on a case; None if it doesn't take it."""


def classify(op: Op, fuse: Fuse, on_engine: Probe) -> Algorithm:
    """`fuse` is part of the question, since an engine may take only fused cases."""

    def run(case: Case) -> Evidence | None:
        return on_engine(case.replace(fuse=fuse))

    for rank, dtype, layout, case, evidence in _results(op, run):
        if _leaks_noise(evidence):
            on_zeros = run(case.replace(density=0.0))
            if on_zeros is None or on_zeros.leaked:
                return Algorithm.DIRECT
            long_filter = run(_probe(op, rank, _FFT_ONLY_TAPS, dtype, layout))
            return Algorithm.FFT if long_filter and _leaks_noise(long_filter) else Algorithm.WINOGRAD
    return Algorithm.DIRECT


def _results(op: Op, run: Probe) -> Iterator[tuple[int, str, str, Case, Evidence]]:
    ran = 0
    for rank, taps, dtype, layout in _PROBES:
        case = _probe(op, rank, taps, dtype, layout)
        if ran < _ENOUGH_PROBES and (evidence := run(case)):
            ran += 1
            yield rank, dtype, layout, case, evidence


def _probe(op: Op, rank: int, taps: int, dtype: str, layout: str) -> Case:
    batch, size = (16, 8) if rank < 3 else (2, 7)
    x, w = (batch, 8, *[size] * rank), (8, 8, *[taps] * rank)
    case = Case(op, x, w, pad_before=taps // 2, dtype=dtype, layout=layout, data="uniform")
    # About one non-zero term an element, which leaves a third of them with none.
    return case.replace(density=math.sqrt(1 / case.terms))


def _leaks_noise(evidence: Evidence) -> bool:
    untouched = math.prod(evidence.shape) - evidence.touched
    largest = max(-evidence.min_error, evidence.max_error)
    garbage = evidence.first is not None and not math.isfinite(evidence.first.got)
    return evidence.leaked * _LEAKS_ONE_IN >= untouched > 0 and largest < _LARGEST_NOISE and not garbage
