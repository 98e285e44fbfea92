"""How many workers a node gets, and what each asks of Ray."""

import math
from collections.abc import Mapping
from typing import NamedTuple

# More processes than this on one GPU only take turns with each other.
MOST_PER_GPU = 14
# For the driver and Ray's own processes.
_SPARE_CORES = 2
# A worker is an actor and up to two sandboxes, each with a CUDA context and the library's kernels.
_GPU_BYTES = 3 * 2**30
_HOST_BYTES_WITH_GPU = 5 * 2**29
_HOST_BYTES = 2**29
# Ray counts resources in ten-thousandths.
_GRAIN = 10_000


class Slots(NamedTuple):
    workers: int
    sharing: int
    """Workers on one GPU, or on the node if the target has no GPU."""
    cpus: float
    gpus: float
    """For each worker. With this fraction Ray puts `sharing` of them on each GPU."""


def slots(
    resources: Mapping[str, float],
    on_gpu: bool,
    per_node: int | None = None,
    per_gpu: int | None = None,
    gpu_bytes: int | None = None,
) -> Slots:
    """The slots of a node with these Ray resources: none if it lacks what the target needs."""
    cores, gpus = resources.get("CPU", 0.0), int(resources.get("GPU", 0))
    memory = resources.get("memory", math.inf)
    if not (gpus if on_gpu else cores):
        return Slots(0, 0, 0, 0)
    if not on_gpu:
        workers = per_node or max(1, int(min(cores, memory / _HOST_BYTES)))
        return Slots(workers, workers, _share(cores, workers), 0)
    if per_node:
        gpus, per_gpu = min(gpus, per_node), max(1, per_node // gpus)
    elif not per_gpu:
        on_host = min(cores - _SPARE_CORES, memory / _HOST_BYTES_WITH_GPU) / gpus
        per_gpu = max(1, int(min(MOST_PER_GPU, on_host, (gpu_bytes or math.inf) / _GPU_BYTES)))
    return Slots(gpus * per_gpu, per_gpu, _share(cores, gpus * per_gpu), _share(1, per_gpu))


def _share(amount: float, workers: int) -> float:
    return min(1.0, math.floor(amount * _GRAIN / workers) / _GRAIN)
