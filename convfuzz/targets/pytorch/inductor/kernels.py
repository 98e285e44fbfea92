"""The kernels among which Inductor chooses for one convolution, as the recorder hands them to a sandbox.

Each is built for one set of sizes and strides. So no corpus keeps them, and they can't be minimized.
"""

import hashlib
import os
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

ENGINE = "inductor"


class Operand(NamedTuple):
    role: str
    """x, w, y or bias. For a 1×1 convolution, Inductor may take them as matrices."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Kernel(NamedTuple):
    name: str
    """Of the Triton template, or of PyTorch's own function, such as addmm."""
    settings: tuple[str, ...]
    operands: tuple[Operand, ...]
    """The result is the last."""
    keywords: dict[str, Any]
    """For a function of PyTorch."""
    tf32: bool = False
    """Whether the model lets that function round f32 to TF32. A Triton kernel's source says so itself."""
    source: str = ""
    """Of a Triton kernel."""
    request: Any = None
    """What Inductor's autotuner would send to another process to launch that."""


def keep(kernels: Sequence[Kernel], folder: Path) -> str:
    """Writes them to a file, and returns their engine's name. Layers with the same kernels share it."""
    identity = [(each[:-1], getattr(each.request, "extra_args", None)) for each in kernels]
    engine = f"{ENGINE}:{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"
    partial = folder / f"{engine}.{os.getpid()}"
    partial.write_bytes(pickle.dumps(list(kernels)))
    partial.replace(folder / engine)
    return engine


def kept(engine: str, folder: Path) -> list[Kernel]:
    kernels: list[Kernel] = pickle.loads((folder / engine).read_bytes())
    return kernels
