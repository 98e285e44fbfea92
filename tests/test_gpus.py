import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest

from convfuzz.farm.slots import slots
from convfuzz.gpus import gpu_sizes, newest_cuda, smallest_gpu_bytes

GIB = 2**30
# By UUID. The second GPU is partitioned, and its slices have the places 0 and 2.
SIZES = {"GPU-aaaa": 80 * GIB, "MIG-bbbb": 40 * GIB, "MIG-cccc": 10 * GIB}
SLICES = {("GPU-dddd", 0): "MIG-bbbb", ("GPU-dddd", 2): "MIG-cccc"}


@pytest.fixture
def partitioned(monkeypatch):
    def from_table(table, key):
        if key not in table:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return table[key]

    answers = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: 2,
        "DeviceGetHandleByIndex": ["GPU-aaaa", "GPU-dddd"].__getitem__,
        "DeviceGetUUID": str,
        "DeviceGetMemoryInfo": lambda device: SimpleNamespace(total=from_table(SIZES, device)),
        "DeviceGetMaxMigDeviceCount": lambda gpu: from_table({"GPU-dddd": 7}, gpu),
        "DeviceGetMigDeviceHandleByIndex": lambda *place: from_table(SLICES, place),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)


@pytest.mark.parametrize(
    ("visible", "workers"), [("", 3), ("1", 3), ("MIG-cccc", 3), ("MIG-bbbb", 13), ("GPU-aa", 14)]
)
def test_a_mig_slice_gets_the_workers_that_its_own_memory_holds(partitioned, monkeypatch, visible, workers):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_sizes() == [80 * GIB, 0]
    assert slots({"CPU": 64, "GPU": 1}, on_gpu=True, gpu_bytes=smallest_gpu_bytes()).workers == workers


@pytest.mark.gpu
def test_the_management_library_agrees_with_cuda():
    program = "import cupy; r = cupy.cuda.runtime; print(r.memGetInfo()[1], r.driverGetVersion())"
    total, driver = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert 0 < smallest_gpu_bytes() < 1.05 * total
    assert newest_cuda() in (driver // 1000, driver // 1000 - 1), "a compatibility package adds one"
