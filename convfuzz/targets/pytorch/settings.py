"""The switches by which a user of PyTorch chooses among its convolution backends."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from convfuzz.case.kinds import DataKind, DType
from convfuzz.records.plan import plan_of
from convfuzz.targets.pytorch.call import Call


class Settings(NamedTuple):
    """One position of each switch. The defaults are PyTorch's."""

    library: bool = True
    """torch.backends.cudnn.enabled on CUDA, and torch.backends.mkldnn.enabled on the CPU."""
    nnpack: bool = True
    tf32: bool = True
    deterministic: bool = False
    """Of cudnn or mkldnn, likewise."""
    benchmark: bool = False
    depthwise_kernel: str = "auto"
    """Whether a depthwise case goes to "cudnn", or to PyTorch's "native" kernel."""

    def apply(self, device: str, threads: int) -> None:
        backends = torch.backends
        if device == "cpu":
            backends.mkldnn.enabled = self.library
            backends.mkldnn.deterministic = self.deterministic
            backends.nnpack.set_flags(self.nnpack)
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
        else:
            backends.cudnn.enabled = self.library
            backends.cudnn.allow_tf32 = self.tf32
            backends.cudnn.deterministic = self.deterministic
            backends.cudnn.benchmark = self.benchmark
            if hasattr(backends.cudnn, "depthwise_kernel"):  # Older releases lack it.
                backends.cudnn.depthwise_kernel = self.depthwise_kernel

    @property
    def words(self) -> list[str]:
        """How it changes the work of cuDNN or oneDNN, for a plan's name."""
        changed = {"benchmark": self.benchmark, "deterministic": self.deterministic, "no-tf32": not self.tf32}
        changed["depthwise"] = self.depthwise_kernel == "cudnn"
        return [word for word, holds in changed.items() if holds]


def choices(call: Call, device: str, benchmark: bool) -> Iterator[Settings]:
    """The settings that may give the case to another backend or engine, the default first."""
    case = call.case
    if device == "cpu":
        # NNPACK has a forward pass only; the gradients under its name are those of the native backend.
        nnpack = call.is_forward
        yield Settings(nnpack=nnpack)
        yield Settings(library=False, nnpack=nnpack)
        yield Settings(library=False, nnpack=False)
        if case.data_kind not in (DataKind.INTS, DataKind.WIDE) or case.plan:
            yield Settings(nnpack=nnpack, deterministic=True)
        return
    tf32 = case.tf32 or case.dtype is not DType.F32
    yield Settings(tf32=tf32)
    if case.dtype is DType.F32:
        yield Settings(tf32=False)
    yield Settings(tf32=tf32, deterministic=True)
    if benchmark:
        yield Settings(tf32=tf32, benchmark=True)
    yield Settings(library=False)
    if "depthwise" in (named := plan_of(case).settings):
        yield Settings(tf32=tf32, deterministic="deterministic" in named, depthwise_kernel="cudnn")
