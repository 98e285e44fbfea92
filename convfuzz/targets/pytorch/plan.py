"""One backend of PyTorch, under one choice of settings, on one case."""

import contextlib
import re
from collections.abc import Iterator

import torch

from convfuzz.case.kinds import DType
from convfuzz.records.plan import Algorithm, Plan, Traits
from convfuzz.targets.base import Buffers, Fatal, Refused, Runnable, Unsupported
from convfuzz.targets.pytorch import engine
from convfuzz.targets.pytorch.call import Call, borrowed
from convfuzz.targets.pytorch.settings import Settings
from convfuzz.targets.transforms import possible_algorithm

# Limits that PyTorch states, as opposed to a backend that it picked and that then failed.
_STATED_LIMIT = re.compile(
    r"not implemented for|unable to find an engine|32BitIndexMath|32-bit index|too large"
)
# PyTorch keeps freed GPU memory, which the runner and other workers need.
_MOST_KEPT_BYTES = 2**30


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    """Turns PyTorch's errors into the runner's."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        words = _first_line(error)
        raise (Unsupported if _STATED_LIMIT.search(words) else Refused)(words) from None


@contextlib.contextmanager
def on_stream(device: str, stream: int) -> Iterator[None]:
    """Puts PyTorch's work on the runner's stream. An error is fatal if it has poisoned the context."""
    chosen = torch.cuda.stream(torch.cuda.ExternalStream(stream)) if stream else contextlib.nullcontext()
    try:
        with translating_errors(), chosen:
            yield
    except (Refused, Unsupported, MemoryError):
        require_sound_context(device)
        raise


def require_sound_context(device: str) -> None:
    """Waits for the GPU, on which an illegal address surfaces late and then sticks."""
    if device != "cpu":
        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise Fatal(_first_line(error)) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]


class Backend(Runnable):
    def __init__(self, backend: str, call: Call, settings: Settings, device: str, stream: int) -> None:
        self._call, self._settings, self._device, self._stream = call, settings, device, stream
        self._is_cudnn = backend.startswith("Cudnn")
        words = settings.words if self._is_cudnn else []
        if backend.startswith("Mkldnn") and settings.deterministic:
            words = ["deterministic"]
        self.plan = Plan.of(backend.lower(), *words, *call.invocation.words, traits=self._declared(backend))

    def prepare(self) -> None:
        if self._is_cudnn and not self._settings.benchmark:
            with on_stream(self._device, self._stream):
                self._settings.apply(self._device, self._call.case.threads)
                self.plan = self.plan.with_traits(algorithm=engine.observed(self._call, self._device))

    def launch(self, buffers: Buffers) -> None:
        case = self._call.case
        with on_stream(self._device, self._stream):
            self._settings.apply(self._device, case.threads)
            tensors = {
                role: borrowed(buffers.address(role), case.placements[role], self._device)
                for role in (*case.inputs, case.result)
            }
            sums = self._call.convolution(tensors)
            if sums.shape != tensors[case.result].shape:
                raise Refused(f"its result has the shape {tuple(sums.shape)}")
            self._call.store(sums, tensors)

    def close(self) -> None:
        if self._device != "cpu" and torch.cuda.memory_reserved() > _MOST_KEPT_BYTES:
            with on_stream(self._device, self._stream):
                torch.cuda.empty_cache()

    def _declared(self, backend: str) -> Traits:
        case, settings = self._call.case, self._settings
        narrow = case.dtype in (DType.F16, DType.BF16)
        if self._is_cudnn:
            # PyTorch turns down engines that convert f32 to f16, but not those that reduce in 16 bits.
            return Traits(
                possible_algorithm(case),
                tf32=settings.tf32 and case.dtype is DType.F32,
                reduced_sums=narrow,
                nondeterministic=not settings.deterministic,
            )
        if backend.startswith("Mkldnn"):
            return Traits(nondeterministic=not settings.deterministic)
        if backend == "NnpackSpatial":
            return Traits(Algorithm.WINOGRAD if case.w[2:] == (3, 3) else Algorithm.FFT)
        if backend.startswith("Winograd"):
            return Traits(Algorithm.WINOGRAD)
        # The Slow backends keep their columns, and their sums over the batch, in the tensors' dtype.
        return Traits(reduced_sums=narrow and backend.startswith("Slow"))
