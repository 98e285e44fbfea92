"""What a user's function may say about itself."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from convfuzz.case.features import BASIC, QUANTIZED, UNUSUAL
from convfuzz.case.limits import read_limit, with_limits
from convfuzz.records.plan import Algorithm, Traits

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ATTRIBUTE = "_convfuzz_declaration"


@dataclass(frozen=True)
class Declaration:
    cupy: bool = False
    traits: Traits = field(default_factory=lambda: Traits(keeps_nan=True))
    takes: frozenset[str] = BASIC | {"compute", "threads", "fuse"}
    device: str | None = None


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
    device: Literal["cpu", "cuda"] | None = None,
) -> Callable[[_Function], _Function]:
    """A decorator for a convolution function, which it returns unchanged but for these claims.

    cupy: it takes CuPy arrays and works on the current stream.
    transform: it is an FFT or a Winograd algorithm, and gets that kind's error bound.
    nondeterministic: its rounding may differ between calls.
    tf32: it may round f32 inputs to TF32.
    reduced_sums: it may keep partial sums in the tensors' dtype.
    int8: it takes dtype=i8.
    keeps_nan: a NaN or an infinity among its inputs reaches the result. False excuses it from that.
    takes: limits on the cases that it gets, such as "rank=2 dtype=f16,bf16 filter=1,3 channels=8,16,..".
        A function of (case, x, w, y) may also ask for other cases: "u8", "e4m3", "e5m2", "out" (a result
        type of its own), "dgrad-bias" and "dgrad-int8"; and without `cupy`, "scales", "zero-points" (of
        x and y), "weight-zero", "u8-weights" and "i32-bias".
    device: where a kernel with PyTorch's signature runs. Without it, on CUDA if the kernel takes that.
    """
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}.')
    if transform not in (None, "fft", "winograd"):
        raise ValueError(f'transform must be "fft" or "winograd", not {transform!r}.')
    given = (takes if isinstance(takes, str) else " ".join(takes)).split()
    unusual = frozenset(word for word in given if "=" not in word)
    limits = [read_limit(word) for word in given if "=" in word]
    if twice := [key for key, count in Counter(limit.key for limit in limits).items() if count > 1]:
        raise ValueError(f"takes limits {twice[0]} twice. Keep one.")
    words = UNUSUAL if cupy else UNUSUAL | QUANTIZED
    if unknown := unusual - words:
        why = " with cupy=True, since the GPU's reference lacks it" if min(unknown) in QUANTIZED else ""
        choices = f"Choose from {', '.join(sorted(words))}, or write a limit such as filter=1,3."
        raise ValueError(f"takes can't hold {min(unknown)!r}{why}. {choices}")
    algorithm = Algorithm(transform or "direct")
    traits = Traits(
        algorithm,
        tf32=tf32,
        reduced_sums=reduced_sums,
        nondeterministic=nondeterministic,
        keeps_nan=keeps_nan,
    )
    taken = with_limits(Declaration().takes | unusual | ({"i8"} if int8 else set()), limits)

    def decorate(function: _Function) -> _Function:
        setattr(function, _ATTRIBUTE, Declaration(cupy, traits, taken, device))
        return function

    return decorate


def declaration_of(function: Callable[..., Any]) -> Declaration:
    """The `apply` of an autograd function has that of its class."""
    return getattr(
        function, _ATTRIBUTE, getattr(getattr(function, "__self__", None), _ATTRIBUTE, Declaration())
    )
