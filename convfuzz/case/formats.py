"""Number formats: how many bits each keeps, its range, and its NumPy type."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convfuzz.case.kinds import DType

Array = NDArray[Any]


@dataclass(frozen=True)
class Format:
    bits: int
    """Bits of the significand: every integer up to 2**bits is exact."""
    largest: float
    tiny: float
    """The most that one rounding near zero may lose."""

    @property
    def eps(self) -> float:
        """The relative error of one rounding in any direction: tensor cores truncate."""
        return 2.0 ** (1 - self.bits)

    def narrowed(self, other: "Format") -> "Format":
        """A format that loses whatever either of the two loses."""
        return Format(
            min(self.bits, other.bits), min(self.largest, other.largest), max(self.tiny, other.tiny)
        )


# Hardware may flush the subnormals of every format but f16 to zero, so `tiny` is their smallest normal.
TF32 = Format(11, (2 - 2.0**-10) * 2.0**127, 2.0**-126)
FORMATS = {
    DType.F16: Format(11, 65504.0, 2.0**-24),
    DType.BF16: Format(8, (2 - 2.0**-7) * 2.0**127, 2.0**-126),
    DType.F32: Format(24, (2 - 2.0**-23) * 2.0**127, 2.0**-126),
    DType.F64: Format(53, float(np.finfo(np.float64).max), 2.0**-1022),
    DType.I8: Format(7, 127.0, 1.0),
    # Libraries scale and add i32 sums in f32.
    DType.I32: Format(24, 2.0**31 - 1, 2.0**-126),
}

_NUMPY_TYPES: dict[DType, type[np.generic]] = {
    DType.F16: np.float16,
    DType.F32: np.float32,
    DType.F64: np.float64,
    DType.I8: np.int8,
    DType.I32: np.int32,
}


@cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.BF16:
        import ml_dtypes  # Not before it is needed: version 0.7 takes most of a second to import.

        bfloat16: type[np.generic] = ml_dtypes.bfloat16
        return np.dtype(bfloat16)
    return np.dtype(_NUMPY_TYPES[dtype])


def rounded(values: Array, dtype: DType) -> Array:
    """Float64 values as `dtype`. The 16-bit types go through f32, as they do on the GPU."""
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.itemsize == 2:
            values = values.astype(np.float32)
        return values.astype(numpy_type(dtype))
