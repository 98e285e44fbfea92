"""The table of number formats: each one's precision, range, size, names and poison."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Precision(NamedTuple):
    """What arithmetic in a format keeps."""

    bits: int
    """Bits of the significand: every integer up to 2**bits is exact."""
    largest: float
    tiny: float
    """The most that one rounding near zero may lose."""

    @property
    def eps(self) -> float:
        """The relative error of one rounding in any direction: tensor cores truncate."""
        return 2.0 ** (1 - self.bits)

    def narrowed(self, other: "Precision") -> "Precision":
        """A precision that loses whatever either of the two loses."""
        return Precision(
            min(self.bits, other.bits), min(self.largest, other.largest), max(self.tiny, other.tiny)
        )


class Format(NamedTuple):
    numpy: str
    """Its name in NumPy, or else in ml_dtypes."""
    itemsize: int
    precision: Precision
    poison: int
    """The bits that a result holds before a run with beta=0."""
    compute: str = "f32"
    """The type in which its products are summed, unless a case names another."""
    spellings: tuple[str, ...] = ()
    """What else a line may call it."""
    outs: tuple[str, ...] = ()
    """The other types that the result of such tensors may have."""
    saturates: tuple[float, float] | None = None
    """The range to which a result of this type is clipped."""
    signalling: bool = True
    """Whether the poison is a signalling NaN. Arithmetic changes the bits of one, so an element that was
    never written can be told from any that was."""

    @property
    def largest(self) -> float:
        return self.precision.largest

    @property
    def integer(self) -> bool:
        return "int" in self.numpy


def _ieee(bits: int, exponent_bits: int) -> Precision:
    """Hardware may flush subnormals to zero, so `tiny` is the smallest normal number."""
    top = 2 ** (exponent_bits - 1) - 1
    return Precision(bits, (2 - 2.0 ** (1 - bits)) * 2.0**top, 2.0 ** (1 - top))


def _integer(numpy: str, precision: Precision, poison: int, *outs: str) -> Format:
    kept = np.iinfo(numpy)
    return Format(numpy, kept.bits // 8, precision, poison, "i32", (), outs, (kept.min, kept.max), False)


def _fp8(numpy: str, precision: Precision, poison: int, other: str, signalling: bool) -> Format:
    outs, largest = ("f32", "f16", "bf16", other), precision.largest
    return Format(numpy, 1, precision, poison, "f32", (), outs, (-largest, largest), signalling)


TF32 = _ieee(11, 8)
# Hopper's and Ada's tensor cores add fp8 products with 13 bits after the point. See docs/internals/bounds.md.
FP8_SUMS = _ieee(14, 8)
FORMATS = {
    # f16 and fp8 keep their subnormals everywhere.
    "f16": Format("float16", 2, Precision(11, 65504.0, 2.0**-24), 0xFD5A, "f32", ("fp16", "half"), ("f32",)),
    "bf16": Format("bfloat16", 2, _ieee(8, 8), 0xFFA5, outs=("f32",)),
    "f32": Format("float32", 4, _ieee(24, 8), 0xFFA5A5A5, "f32", ("fp32", "float", "single")),
    "f64": Format("float64", 8, _ieee(53, 11), 0xFFF5A5A5A5A5A5A5, "f64", ("fp64", "double")),
    "e4m3": _fp8("float8_e4m3fn", Precision(4, 448.0, 2.0**-9), 0xFF, "e5m2", signalling=False),
    "e5m2": _fp8("float8_e5m2", Precision(3, 57344.0, 2.0**-16), 0xFD, "e4m3", signalling=True),
    "i8": _integer("int8", Precision(7, 127.0, 1.0), 0xA5, "i32", "f32", "u8", "f16", "bf16"),
    "u8": _integer("uint8", Precision(8, 255.0, 1.0), 0xA5, "i32", "f32", "i8", "f16", "bf16"),
    # Libraries scale and add i32 sums in f32.
    "i32": _integer("int32", Precision(24, 2.0**31 - 1, 2.0**-126), 0xA5A5A5A5),
}


@cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    name = FORMATS[dtype].numpy
    if not hasattr(np, name):
        # It adds its names to NumPy's. Not before they are needed: version 0.7 takes most of a second.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def rounded(values: Array, dtype: str) -> Array:
    """Float64 values as `dtype`. Integers saturate. Narrow floats go through f32, as they do on the GPU."""
    form = FORMATS[dtype]
    with np.errstate(over="ignore", invalid="ignore"):
        if form.integer and form.saturates:
            values = np.clip(np.rint(values), *form.saturates)
        elif form.itemsize <= 2:
            values = values.astype(np.float32)
        return values.astype(numpy_type(dtype))
