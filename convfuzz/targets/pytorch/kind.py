"""PyTorch's entries in the registry. It is an optional extra."""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

from convfuzz.errors import UserError
from convfuzz.targets import cuda
from convfuzz.targets.gpu_wheels import torch_hint
from convfuzz.targets.spec import TargetKind, TargetSpec

if TYPE_CHECKING:
    from convfuzz.case.case import Case
    from convfuzz.targets.base import Target
    from convfuzz.targets.promises import Promises
    from convfuzz.targets.reproducer import Reproducer


class Torch(TargetKind):
    name = "torch"
    title = "PyTorch"
    restarts_quickly = True
    answers_shapes = True

    @property
    def promises(self) -> "Promises":
        from convfuzz.targets.pytorch.promises import PROMISES

        return PROMISES

    def as_given(self, case: "Case") -> "Case":
        from convfuzz.targets.pytorch.unsigned import unsigned

        return unsigned(case)

    def is_installed(self) -> bool:
        return importlib.util.find_spec("torch") is not None

    def preload(self, spec: TargetSpec) -> None:
        _import_torch()

    def load(self, spec: TargetSpec) -> "Target":
        _import_torch()
        from convfuzz.targets.pytorch.target import TorchTarget

        return TorchTarget(bool(self.on_gpu))

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.pytorch.reproducer import TorchReproducer

        return TorchReproducer(bool(self.on_gpu))


class TorchCuda(Torch):
    name = "torch-cuda"
    on_gpu = True
    restarts_quickly = False

    def load(self, spec: TargetSpec) -> "Target":
        torch = _import_torch()
        if torch.version.cuda is None:
            raise UserError(f"PyTorch {torch.__version__} is built without CUDA. Install a CUDA build of it.")
        cuda.require_cupy()
        if not torch.cuda.is_available():
            raise UserError(f"PyTorch {torch.__version__} finds no GPU. Install a build for this driver.")
        return super().load(spec)


def _import_torch() -> Any:
    # PyTorch's cache of cuDNN plans ignores `benchmark`, so one plan would inherit another's engine.
    # A negative limit turns it off.
    os.environ["TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT"] = "-1"
    try:
        return importlib.import_module("torch")
    except (ImportError, OSError) as error:
        raise UserError(f"PyTorch doesn't import: {error}. {torch_hint()}") from None
