"""The transforms to allow for where a library picks an algorithm for each shape, and doesn't say which."""

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType
from convfuzz.records.plan import Algorithm

_WINOGRAD_FILTERS = ((3, 3), (5, 5))


def possible_algorithm(case: Case) -> Algorithm:
    """The least exact kind of engine that a GPU library such as cuDNN has for such a case."""
    strided = max(*case.stride, *case.dilation) > 1
    is_direct = strided or case.dtype is DType.BF16 or case.dtype.integer
    return Algorithm.DIRECT if is_direct else likely_transform(case)


def likely_transform(case: Case) -> Algorithm:
    """The kind of transform to allow for. Where both kinds exist, Winograd's bound is the wider."""
    return Algorithm.WINOGRAD if case.w[2:] in _WINOGRAD_FILTERS else Algorithm.FFT
