"""oneDNN's entry in the registry: finds and loads a build."""

import ctypes.util
import importlib
import re
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from convfuzz.errors import UserError
from convfuzz.targets.onednn.api import Library
from convfuzz.targets.published.conda import CondaPackage
from convfuzz.targets.published.package import Package
from convfuzz.targets.published.wheels import Wheels
from convfuzz.targets.spec import TargetKind, TargetSpec

if TYPE_CHECKING:
    from convfuzz.targets.base import Target
    from convfuzz.targets.promises import Promises
    from convfuzz.targets.reproducer import Reproducer

INSTALL_HINT = (
    "On x86-64 Linux, run: pip install onednn-cpu-gomp. Or give a build of oneDNN 3 with --library."
)
_BESIDE_PYTHON = Path(sys.prefix) / "lib" / "libdnnl.so.3"
_FOLDERS = (".", "lib", "lib64", "src")


class OneDnn(TargetKind):
    name = "onednn"
    title = "oneDNN"
    main_file = "libdnnl"
    restarts_quickly = True
    answers_shapes = True
    allocates = False

    @property
    def promises(self) -> "Promises":
        from convfuzz.targets.onednn.promises import PROMISES

        return PROMISES

    def engine_family(self, engine: str) -> str:
        """A name such as conv:any+x64:gemm_s8u8s32:jit ends in the implementation that the others wrap."""
        return re.sub(r"_[su]8[su]8s32", "_int8", engine.rpartition("+")[2])

    def packages(self) -> dict[str, list[Package]]:
        """The wheels stop at 3.2. Of conda-forge's builds, only those on OpenMP take a number of threads."""
        return {
            "onednn": [
                Wheels("onednn-cpu-gomp", "3", wheel_major="2023"),
                CondaPackage("onednn", "3", build="omp_*"),
            ]
        }

    def is_installed(self) -> bool:
        return _BESIDE_PYTHON.exists()

    def preload(self, spec: TargetSpec) -> None:
        """Loads the build now, since it may need a newer C++ library than the one that NumPy would load."""
        _open(spec.library)
        importlib.import_module("convfuzz.targets.onednn.target")

    def load(self, spec: TargetSpec) -> "Target":
        library = _open(spec.library)
        from convfuzz.targets.onednn.target import OneDnnTarget

        return OneDnnTarget(library)

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.onednn.reproducer import OneDnnReproducer

        return OneDnnReproducer()


@cache
def _open(build: str | None) -> Library:
    return Library(_installed() if build is None else _main_file(Path(build)))


def _installed() -> str:
    found = str(_BESIDE_PYTHON) if _BESIDE_PYTHON.exists() else ctypes.util.find_library("dnnl")
    if found is None:
        raise UserError(f"oneDNN isn't installed. {INSTALL_HINT}")
    return found


def _main_file(build: Path) -> str:
    if not build.is_dir():
        return str(build)
    for folder in _FOLDERS:
        if files := sorted(file for file in (build / folder).glob("libdnnl.so*") if file.is_file()):
            return str(files[0])
    raise UserError(f"--library {build} holds no libdnnl.so. Give that file, or the folder that holds it.")
