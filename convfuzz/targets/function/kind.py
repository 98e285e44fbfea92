"""The entries for a user's function, and for the example."""

import contextlib
import functools
import importlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

from convfuzz.targets.spec import TargetKind, TargetSpec

if TYPE_CHECKING:
    from convfuzz.targets.base import Target
    from convfuzz.targets.reproducer import Reproducer

_IMPORTS_TORCH = re.compile(rb"^(import|from) torch\b", re.MULTILINE)


class Function(TargetKind):
    name = "function"
    title = "the function"
    is_library = False
    on_gpu = None
    is_users_code = True

    def preload(self, spec: TargetSpec) -> None:
        """Leaves out the user's own module, which may start threads or touch a GPU."""
        importlib.import_module("convfuzz.targets.function.loading")
        file = Path(spec.home)
        if file.suffix == ".py" and file.is_file() and _IMPORTS_TORCH.search(file.read_bytes()):
            with contextlib.suppress(ImportError, OSError):  # Importing the file says so.
                importlib.import_module("torch")

    def load(self, spec: TargetSpec) -> "Target":
        from convfuzz.targets.function.loading import load_function

        return load_function(spec)

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.function.reproducer import FunctionReproducer

        return FunctionReproducer(spec)


class Example(TargetKind):
    name = "example"
    title = "the example"
    is_library = False

    def load(self, spec: TargetSpec) -> "Target":
        from convfuzz.case.features import QUANTIZED, UNUSUAL
        from convfuzz.targets.example import convolve
        from convfuzz.targets.function.declaration import declare
        from convfuzz.targets.function.target import FunctionTarget

        # Declared on a copy, so that a user's function that wraps `convolve` inherits nothing.
        copy = functools.update_wrapper(functools.partial(convolve), convolve)
        return FunctionTarget(declare(int8=True, takes=UNUSUAL | QUANTIZED)(copy))

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.function.reproducer import FunctionReproducer

        return FunctionReproducer(TargetSpec(self, home="convfuzz.targets.example", name="convolve"))
