"""cuDNN's entry in the registry."""

import contextlib
import importlib
from typing import TYPE_CHECKING

from packaging.version import Version

from convfuzz.gpus import has_nvidia_gpu
from convfuzz.targets import cuda
from convfuzz.targets.gpu_wheels import cupy_major
from convfuzz.targets.kernel_names import kernel_family, main_kernel
from convfuzz.targets.published.package import Package
from convfuzz.targets.published.wheels import Wheels
from convfuzz.targets.spec import TargetKind, TargetSpec

if TYPE_CHECKING:
    from convfuzz.targets.base import Target
    from convfuzz.targets.promises import Promises
    from convfuzz.targets.reproducer import Reproducer


class Cudnn(TargetKind):
    name = "cudnn"
    title = "cuDNN"
    on_gpu = True
    main_file = "libcudnn"
    answers_shapes = True
    engines_span_passes = False
    allocates = False

    @property
    def promises(self) -> "Promises":
        from convfuzz.targets.cudnn.promises import PROMISES

        return PROMISES

    def packages(self) -> dict[str, list[Package]]:
        """A name without a CUDA version gets that of the installed CuPy, whose libraries it will use."""
        usual = cupy_major() or 13
        return {
            f"{name}{suffix}": [Wheels(f"nvidia-{name}-cu{cuda}", "9")]
            for name in ("cudnn", "cudnn-jit")
            for suffix, cuda in (("", usual), ("-cu12", 12), ("-cu13", 13))
        }

    def engine_family(self, engine: str) -> str:
        return engine.replace("biasact", "fused")

    def main_kernel(self, kernels: tuple[str, ...]) -> str:
        return main_kernel(kernels)

    def kernel_family(self, kernels: tuple[str, ...]) -> str:
        return kernel_family(kernels)

    def is_installed(self) -> bool:
        return has_nvidia_gpu()

    def preload(self, spec: TargetSpec) -> None:
        from convfuzz.targets.cudnn.library import open_library

        cuda.import_cupy()
        # A fetched build comes without these, and the environment names cuBLASLt's version at once.
        for name in ("cublasLt", "nvrtc"):
            with contextlib.suppress(ImportError, RuntimeError):
                importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
        open_library(spec.library)
        importlib.import_module("convfuzz.targets.cudnn.target")

    def load(self, spec: TargetSpec) -> "Target":
        from convfuzz.targets.cudnn.library import open_library
        from convfuzz.targets.cudnn.target import CudnnTarget

        cuda.require_cupy()
        library = open_library(spec.library)
        if Version(library.version) >= Version("9.11"):
            cuda.require_recent_gpu(f"cuDNN {library.version}")
        return CudnnTarget(library)

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.cudnn.reproducer import CudnnReproducer

        return CudnnReproducer()
