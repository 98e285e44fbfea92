"""What every target on a GPU needs: CuPy and a device."""

import importlib
from typing import Any, NamedTuple

from convfuzz.errors import UserError
from convfuzz.targets.gpu_wheels import install_hint

OLDEST_CAPABILITY = (7, 5)
"""Turing's. CUDA 13 and cuDNN 9.11 dropped Maxwell, Pascal and Volta."""
OUT_OF_MEMORY = 2
"""cudaErrorMemoryAllocation and CUDA_ERROR_OUT_OF_MEMORY."""


class _StreamAddress(NamedTuple):
    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        """The version of CUDA's stream protocol, and the stream."""
        return 0, self.address


def import_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError:
        raise UserError(
            f"This target needs an NVIDIA GPU and CuPy, which is missing. {install_hint()}"
        ) from None


def require_cupy() -> Any:
    cupy = import_cupy()
    try:
        if cupy.cuda.runtime.runtimeGetVersion() >= 13000:
            require_recent_gpu("CUDA 13")
        cupy.cuda.runtime.free(0)
    except RuntimeError as error:
        if getattr(error, "status", None) == OUT_OF_MEMORY:
            raise UserError("The GPU's memory is too full for another process to start on it.") from None
        raise UserError(f"This target needs an NVIDIA GPU, and none works here: {error}") from None
    return cupy


def require_recent_gpu(software: str) -> None:
    """Raises UserError if the GPU is one of those that `software` has dropped."""
    runtime = import_cupy().cuda.runtime
    gpu = runtime.getDeviceProperties(runtime.getDevice())
    if (gpu["major"], gpu["minor"]) < OLDEST_CAPABILITY:
        raise UserError(
            f"The {gpu['name'].decode()} is too old for {software}: its compute capability is "
            f"{gpu['major']}.{gpu['minor']}, and the oldest that works is 7.5 (Turing: T4, RTX 20). "
            "cuDNN 9.10 was the last for Volta and Pascal. To test that, install convfuzz with the cuda12 "
            "extra, and give --library cudnn==9.10."
        )


def stream_at(address: int) -> Any:
    """A CuPy stream for one that something else owns."""
    return import_cupy().cuda.Stream.from_external(_StreamAddress(address))
