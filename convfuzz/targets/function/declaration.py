"""What a user's function may say about itself."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from convfuzz.case.features import BASIC, QUANTIZED, UNUSUAL
from convfuzz.records.plan import Algorithm, Traits

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ATTRIBUTE = "_convfuzz_declaration"


@dataclass(frozen=True)
class Declaration:
    cupy: bool = False
    traits: Traits = field(default_factory=lambda: Traits(keeps_nan=True))
    takes: frozenset[str] = BASIC | {"compute", "threads", "fuse"}


def declare(
    *,
    cupy: bool = False,
    transform: Literal["fft", "winograd"] | None = None,
    nondeterministic: bool = False,
    tf32: bool = False,
    reduced_sums: bool = False,
    int8: bool = False,
    keeps_nan: bool = True,
    takes: str | Collection[str] = (),
) -> Callable[[_Function], _Function]:
    """A decorator for a convolution function, which it returns unchanged but for these claims.

    cupy: it takes CuPy arrays and works on the current stream.
    transform: it is an FFT or a Winograd algorithm, and gets that kind's error bound.
    nondeterministic: its rounding may differ between calls.
    tf32: it may round f32 inputs to TF32.
    reduced_sums: it may keep partial sums in the tensors' dtype.
    int8: it takes dtype=i8.
    keeps_nan: a NaN or an infinity among its inputs reaches the result. False excuses it from that.
    takes: which other cases it gets: "u8", "e4m3", "e5m2", "out" (a result type of its own),
        "dgrad-bias" and "dgrad-int8"; and without `cupy`, "scales", "zero-points" (of x and y),
        "weight-zero", "u8-weights" and "i32-bias".
    """
    if transform not in (None, "fft", "winograd"):
        raise ValueError(f'transform must be "fft" or "winograd", not {transform!r}.')
    unusual = frozenset([takes] if isinstance(takes, str) else takes)
    words = UNUSUAL if cupy else UNUSUAL | QUANTIZED
    if unknown := unusual - words:
        why = " with cupy=True, since the GPU's reference lacks it" if min(unknown) in QUANTIZED else ""
        raise ValueError(f"takes can't hold {min(unknown)!r}{why}. Choose from {', '.join(sorted(words))}.")
    algorithm = Algorithm(transform or "direct")
    traits = Traits(
        algorithm,
        tf32=tf32,
        reduced_sums=reduced_sums,
        nondeterministic=nondeterministic,
        keeps_nan=keeps_nan,
    )
    taken = Declaration().takes | unusual | ({"i8"} if int8 else set())

    def decorate(function: _Function) -> _Function:
        setattr(function, _ATTRIBUTE, Declaration(cupy, traits, taken))
        return function

    return decorate


def declaration_of(function: Callable[..., Any]) -> Declaration:
    return getattr(function, _ATTRIBUTE, Declaration())
