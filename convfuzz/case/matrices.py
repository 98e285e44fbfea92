"""A pass as a product of two matrices, which is what most kernels compute and cut into tiles."""

import math
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op


class MatrixSizes(NamedTuple):
    """For one group. `terms` counts the padding, which `Case.terms` leaves out."""

    rows: int
    columns: int
    terms: int


def matrix_sizes(case: Case) -> MatrixSizes:
    batch, channels, filters = case.x[0], case.w[1], case.w[0] // case.groups
    taps, inputs, outputs = (math.prod(shape[2:]) for shape in (case.w, case.x, case.y))
    if case.op is Op.FWD:
        return MatrixSizes(batch * outputs, filters, channels * taps)
    if case.op is Op.DGRAD:
        return MatrixSizes(batch * inputs, channels, filters * taps)
    return MatrixSizes(channels * taps, filters, batch * outputs)
