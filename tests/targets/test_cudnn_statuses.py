"""What a failed call of cuDNN means, by its status and words. These need no cuDNN."""

import pytest

from convfuzz.targets.cudnn.library import is_out_of_memory


@pytest.mark.parametrize(
    ("status", "reason", "expected"),
    [
        (4004, "", True),
        (5001, "err 2 != CUDA_SUCCESS :: shimCuLaunchKernelEx(&config, func, kernelParams, nullptr)", True),
        (5000, "Failed internally with last cuda error: 2 (out of memory) at: true", True),
        (5001, "err 1 != CUDA_SUCCESS :: shimCuLaunchKernelEx(&config, func, kernelParams, nullptr)", False),
        (5001, "err 209 != CUDA_SUCCESS :: shimCuModuleLoadData(&module, cubin)", False),
        (5000, "Failed internally with last cuda error: 1 (invalid argument) at: true", False),
    ],
)
def test_a_lack_of_memory_within_cuda_is_told_from_a_failure(status, reason, expected):
    assert is_out_of_memory(status, reason) is expected
