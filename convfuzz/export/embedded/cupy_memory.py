"""The memory: the tensors are too large for the host, so CuPy makes and checks them on the GPU."""

import cupy as np

GUARD = 4096  # Bytes around each buffer.
CHUNK = 2**24  # Elements at a time.


class Memory:
    def __init__(self, size: int) -> None:
        self.bytes = np.empty(size, "u1")
        self.address = self.bytes.data.ptr

    def upload(self) -> None:
        np.cuda.Device().synchronize()

    def download(self) -> None: ...


def finish() -> str:
    """Waits for the GPU, and returns its error, if any."""
    try:
        np.cuda.Device().synchronize()
    except np.cuda.runtime.CUDARuntimeError as error:
        return f"on the GPU: {error}"
    return ""
