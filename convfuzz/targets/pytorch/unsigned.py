"""PyTorch's quantized convolutions take only unsigned inputs, so an i8 case runs as its twin in u8."""

from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind, DType

SHIFT = 128


def unsigned(case: Case) -> Case:
    """The same real numbers: the input's and the result's integers, and their zero points, are 128 higher."""
    if (
        case.dtype is not DType.I8
        or case.out is not DType.I8
        or case.data_kind not in (DataKind.INTS, DataKind.WIDE)
    ):
        return case
    return case.replace(dtype="u8", xzero=case.xzero + SHIFT, yzero=case.yzero + SHIFT)
