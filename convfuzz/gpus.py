"""This machine's NVIDIA GPUs, from the management library, which makes no CUDA context."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any


def gpu_sizes() -> list[int]:
    """The bytes of memory that each has, or 0 if it doesn't tell. Empty without a working driver."""
    with _nvml() as nvml:
        return [_size(nvml, gpu) for gpu in _gpus(nvml)] if nvml else []


def has_nvidia_gpu() -> bool:
    return bool(gpu_sizes())


def smallest_gpu_bytes() -> int | None:
    """The memory of the smallest device that this process may get. Of a partitioned GPU it gets a MIG slice.

    CUDA numbers the GPUs in an order of its own, so only the UUIDs in CUDA_VISIBLE_DEVICES rule any out.
    """
    with _nvml() as nvml:
        if not nvml:
            return None
        devices = [device for gpu in _gpus(nvml) for device in _slices(nvml, gpu) or [gpu]]
        uuids = tuple(each for each in visible_devices() if each.startswith(("GPU-", "MIG-")))
        with contextlib.suppress(nvml.NVMLError):
            devices = [each for each in devices if nvml.nvmlDeviceGetUUID(each).startswith(uuids)] or devices
        return min(filter(None, (_size(nvml, each) for each in devices)), default=None)


def visible_devices() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES."""
    return [each for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if each]


def newest_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs."""
    with _nvml() as nvml:
        return int(nvml.nvmlSystemGetCudaDriverVersion()) // 1000 if nvml else None


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    """Gives the library, or None without a working driver."""
    import pynvml  # Slow to import, and most commands never ask.

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _gpus(nvml: Any) -> list[Any]:
    """None stands for a GPU that this process may not open."""
    return [
        _asked(nvml, nvml.nvmlDeviceGetHandleByIndex, index) for index in range(nvml.nvmlDeviceGetCount())
    ]


def _slices(nvml: Any, gpu: Any) -> list[Any]:
    places = range(_asked(nvml, nvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0)
    found = (_asked(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, place) for place in places)
    return [each for each in found if each is not None]


def _size(nvml: Any, device: Any) -> int:
    """A GPU that shares the host's memory, or is partitioned, doesn't tell."""
    memory = _asked(nvml, nvml.nvmlDeviceGetMemoryInfo, device)
    return int(memory.total) if memory else 0


def _asked(nvml: Any, query: Any, *arguments: Any) -> Any:
    """The answer, or None if the library has none."""
    with contextlib.suppress(nvml.NVMLError):
        return query(*arguments)
    return None
