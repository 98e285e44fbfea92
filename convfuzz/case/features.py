"""The features that set a case apart from a plain one.

What a target takes is a set of words: the names of its features, and any `limits`, such as `filter=2..4`.
Refusing a case, drawing cases for a target and the switches of `cases()` all follow from those.
"""

from collections.abc import Callable, Collection, Iterable

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Fuse, Op
from convfuzz.case.limits import limits_in, values_of

FEATURES: dict[str, Callable[[Case], bool]] = {
    "groups": lambda case: case.groups > 1,
    "stride": lambda case: max(case.stride) > 1,
    "dilation": lambda case: max(case.dilation) > 1,
    "asymmetric": lambda case: case.pad_before != case.pad_after,
    "flipped": lambda case: case.mode != "cross",
    "alpha": lambda case: case.alpha != 1,
    "beta": lambda case: case.beta != 0,
    "gaps": lambda case: any(case.xgap + case.ygap),
    "offsets": lambda case: any(case.offset),
    "no-tf32": lambda case: not case.tf32,
    "compute": lambda case: case.compute != case.dtype.default_compute,
    "threads": lambda case: case.threads > 1,
    "fuse": lambda case: case.fuse is not Fuse.NONE and case.op is not Op.DGRAD,
    "i8": lambda case: case.dtype is DType.I8,
    "u8": lambda case: case.dtype is DType.U8,
    "e4m3": lambda case: case.dtype is DType.E4M3,
    "e5m2": lambda case: case.dtype is DType.E5M2,
    "out": lambda case: case.out is not case.dtype,
    "dgrad-bias": lambda case: case.fuse is not Fuse.NONE and case.op is Op.DGRAD,
    "dgrad-int8": lambda case: case.dtype.integer and case.op is Op.DGRAD,
    "scales": lambda case: (case.xscale, case.wscale, case.yscale) != (1, (1,), 1),
    "zero-points": lambda case: (case.xzero, case.yzero) != (0, 0),
    "weight-zero": lambda case: case.wzero != (0,),
    "u8-weights": lambda case: case.wtype == DType.U8,
    "i32-bias": lambda case: case.btype == DType.I32,
}

BASIC = frozenset(
    {"groups", "stride", "dilation", "asymmetric", "flipped", "alpha", "beta", "gaps", "offsets", "no-tf32"}
)
"""What every target is asked to run. A feature that is added to the table stays out of this set."""

UNUSUAL = frozenset({"u8", "e4m3", "e5m2", "out", "dgrad-bias", "dgrad-int8"})
"""What few implementations have. These and the next are the words of `declare(takes=...)`."""

QUANTIZED = frozenset({"scales", "zero-points", "weight-zero", "u8-weights", "i32-bias"})
"""Only the reference on the host knows these, so no target that works in a GPU's memory may take one."""


def features_of(case: Case, among: Iterable[str] = FEATURES) -> list[str]:
    return [name for name in among if FEATURES[name](case)]


def lacking(takes: Collection[str], case: Case) -> list[str]:
    """The features of the case that a target doesn't take, and the target's limits that it breaks."""
    broken = [str(limit) for limit in limits_in(takes).values() if not limit.holds(values_of(case))]
    return features_of(case, (name for name in FEATURES if name not in takes)) + broken
