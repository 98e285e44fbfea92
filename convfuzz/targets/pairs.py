"""The saturation that x86 libraries document: without VNNI, two products of bytes are added in 16 bits."""

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Role
from convfuzz.oracle.profile import stored_peak

_LARGEST_PAIR = 2**15 - 1


def may_saturate(case: Case) -> bool:
    """Whether the data can reach it. Such kernels move a signed input into the range of u8 first."""
    largest = stored_peak(case, case.factors[0]) + (128 if case.dtype is DType.I8 else 0)
    return 2 * min(largest, 255) * stored_peak(case, Role.W) > _LARGEST_PAIR
