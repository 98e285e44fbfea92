"""The memory: buffers on the GPU, each with a copy on the host."""

import ctypes

import numpy as np

GUARD = 4096  # Bytes around each buffer.
CHUNK = 2**16  # Elements at a time.


def cuda(name: str, *arguments: object) -> None:
    driver, text = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p(b"")
    if error := driver[name](*arguments):
        driver.cuGetErrorString(error, ctypes.byref(text))
        raise OSError(f"{name}: {(text.value or b'').decode()}")


class Memory:
    def __init__(self, size: int) -> None:
        context, self.device, self.size = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_size_t(size)
        cuda("cuInit", 0)
        cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        cuda("cuCtxSetCurrent", context)
        cuda("cuMemAlloc_v2", ctypes.byref(self.device), self.size)
        self.bytes, self.address = np.empty(size, "u1"), self.device.value

    def upload(self) -> None:
        cuda("cuMemcpyHtoD_v2", self.device, self.bytes.ctypes, self.size)
        cuda("cuCtxSynchronize")

    def download(self) -> None:
        cuda("cuMemcpyDtoH_v2", self.bytes.ctypes, self.device, self.size)
        cuda("cuMemFree_v2", self.device)


def finish() -> str:
    """Waits for the GPU, and returns its error, if any."""
    try:
        cuda("cuCtxSynchronize")
    except OSError as error:
        return f"on the GPU: {error}"
    return ""
