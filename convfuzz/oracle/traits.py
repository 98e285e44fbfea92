"""What a plan says about its own arithmetic. Its error bound follows from this and the case."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple


class Algorithm(StrEnum):
    DIRECT = "direct"
    FFT = "fft"
    WINOGRAD = "winograd"


class Traits(NamedTuple):
    algorithm: Algorithm = Algorithm.DIRECT
    tf32: bool = False
    """It may round f32 inputs to TF32."""
    down_converts: bool = False
    """It may convert f32 tensors to f16."""
    reduced_sums: bool = False
    """It may keep partial sums in the tensors' dtype, though the compute type is wider."""
    nondeterministic: bool = False
    compiled: bool = False
    """It compiles a kernel at run time."""
    deprecated: bool = False
    """It uses a setting that the library has deprecated, so its faults rank last."""
    delegates: bool = False
    """It hands each case to one of the library's other engines, so its name says little of a fault."""

    @property
    def notes(self) -> tuple[str, ...]:
        return _notes(self)


@cache
def _notes(traits: Traits) -> tuple[str, ...]:
    flags = [name.replace("_", "-") for name in traits._fields[1:] if getattr(traits, name)]
    return tuple(flags if traits.algorithm is Algorithm.DIRECT else [str(traits.algorithm), *flags])
