"""Finds and binds libcudnn, and turns its statuses into exceptions."""

import ctypes
import importlib
import mmap
import os
from ctypes import byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from convfuzz.errors import UserError
from convfuzz.targets.base import Fatal, Refused, Unsupported
from convfuzz.targets.cudnn.constants import Status
from convfuzz.targets.gpu_wheels import install_hint, mixture
from convfuzz.targets.loaded import load_count, loaded_files

_MAIN = "libcudnn.so.9"
_FOLDERS = (".", "lib", "lib64", "nvidia/cudnn/lib", "nvidia/cudnn_jit/lib")
# The other parts need these, which need each other in this order.
_FIRST_PARTS = ("libcudnn_graph.so.9", "libcudnn_ops.so.9")
# No convolution needs these, and they are large.
_UNUSED_PARTS = ("libcudnn_adv.so.9", "libcudnn_ext.so.9")
_OUT_OF_MEMORY = (
    Status.INTERNAL_ERROR_HOST_ALLOCATION_FAILED,
    Status.INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
)
# Where a call into CUDA runs out of memory, cuDNN has a general status, and only its words give CUDA's code.
CUDA_OUT_OF_MEMORY = ("err 2 ", "out of memory")

_P, _I = c_void_p, c_int
_PASSES = ("Forward", "BackwardData", "BackwardFilter")
_KINDS = ("Tensor", "Filter", "Convolution", "Activation")
_SIGNATURES: dict[str, list[Any]] = {
    "Create": [_P],
    "SetStream": [_P, _P],
    "GetLastErrorString": [_P, c_size_t],
    "BackendCreateDescriptor": [_I, _P],
    "BackendDestroyDescriptor": [_P],
    "BackendFinalize": [_P],
    "BackendSetAttribute": [_P, _I, _I, c_int64, _P],
    "BackendGetAttribute": [_P, _I, _I, c_int64, _P, _P],
    "BackendExecute": [_P, _P, _P],
    "SetTensorNdDescriptor": [_P, _I, _I, _P, _P],
    "SetFilterNdDescriptor": [_P, _I, _I, _I, _P],
    "SetConvolutionNdDescriptor": [_P, _I, _P, _P, _P, _I, _I],
    "SetConvolutionGroupCount": [_P, _I],
    "SetConvolutionMathType": [_P, _I],
    "SetActivationDescriptor": [_P, _I, _I, c_double],
    "ReorderFilterAndBias": [_P, _P, _I, _P, _P, _I, _P, _P],
    "GetConvolutionNdForwardOutputDim": [_P, _P, _P, _I, _P],
    "ConvolutionBiasActivationForward": [*[_P] * 7, _I, _P, c_size_t, *[_P] * 8],
    **{f"{verb}{kind}Descriptor": [_P] for verb in ("Create", "Destroy") for kind in _KINDS},
    **{f"Convolution{name}": [*[_P] * 7, _I, _P, c_size_t, _P, _P, _P] for name in _PASSES},
    **{f"GetConvolution{name}WorkspaceSize": [*[_P] * 5, _I, _P] for name in _PASSES},
    **{f"GetConvolution{name}Algorithm_v7": [*[_P] * 5, _I, _P, _P] for name in _PASSES},
    **{f"FindConvolution{name}Algorithm": [*[_P] * 5, _I, _P, _P] for name in _PASSES},
}


class Library:
    """`library.Name(...)` calls `cudnnName` and returns its status."""

    def __init__(self, main: Path) -> None:
        self.folder = main.resolve().parent
        parts = sorted(file.name for file in self.folder.glob("libcudnn_*.so.9"))
        is_asked = "JIT" in os.environ.get("CUDNN_LIB_CONFIG", "")
        self.only_compiles = is_asked or "libcudnn_engines_precompiled.so.9" not in parts
        """Whether it is cuDNN JIT, which has no legacy API and only the generic engines."""
        self._loads = -1
        try:
            if self.only_compiles:  # Untold, it looks for the precompiled engines in other builds.
                os.environ.update(jit_variables(_knows_jit(self.folder)))
            # libcudnn asks for its parts by name alone. Loading them first keeps another build's out.
            for part in dict.fromkeys((*_FIRST_PARTS, *parts)):
                if part in parts and part not in _UNUSED_PARTS:
                    ctypes.CDLL(str(self.folder / part))
            self._native = ctypes.CDLL(str(main))
            for name, arguments in _SIGNATURES.items():
                function = getattr(self._native, f"cudnn{name}")
                function.argtypes = arguments
                setattr(self, name, function)
        except (OSError, ValueError, AttributeError) as error:
            raise UserError(f"{main} doesn't load as cuDNN 9: {error}") from None
        self._native.cudnnGetErrorString.restype = c_char_p
        self._handles: dict[int, int] = {}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"cudnn{name} has no signature here")

    @property
    def version(self) -> str:
        number = self._native.cudnnGetVersion()
        return f"{number // 10000}.{number % 10000 // 100}.{number % 100}"

    def require_own_parts(self) -> None:
        """Raises UserError if a part of another build is loaded. cuDNN may load one at any call."""
        if (loads := load_count()) != self._loads:
            for file in loaded_files("libcudnn"):
                if Path(file).parent != self.folder:
                    raise UserError(
                        f"The cuDNN in {self.folder} would run with another build's {file}. "
                        "Take that build off the loader's path."
                    )
            self._loads = loads

    def handle(self, stream: int) -> int:
        """The stream's own handle: a handle's own scratch memory can't serve two at once."""
        if stream not in self._handles:
            made = c_void_p()
            status = self.Create(byref(made)) or self.SetStream(made, stream)
            if status and self._handles:
                raise Fatal(self.words(status))  # It did start before, so a launch has poisoned the context.
            if status or not made.value:
                raise UserError(f"cuDNN {self.version} doesn't start on this GPU: {self.words(status)}")
            self._handles[stream] = made.value
        return self._handles[stream]

    def words(self, status: int) -> str:
        message = ctypes.create_string_buffer(1024)
        self.GetLastErrorString(message, len(message))
        reason = message.value.decode(errors="replace").strip().partition("\n")[0][:300]
        name = self._native.cudnnGetErrorString(status).decode()
        return f"{name} ({reason})" if reason else str(name)

    def accept(self, status: int) -> None:
        """Raises Unsupported or MemoryError for a call that has said no, as it may."""
        if status:
            reason = self.words(status)
            raise MemoryError(reason) if is_out_of_memory(status, reason) else Unsupported(reason)

    def insist(self, status: int, offered: bool, reason: str) -> None:
        """Raises for a failed launch. A plan that wasn't offered may turn a case down, but not fail."""
        if is_out_of_memory(status, reason):
            raise MemoryError(reason)
        raise Refused(reason) if offered or status >= Status.INTERNAL_ERROR else Unsupported(reason)


def jit_variables(knows_jit: bool) -> dict[str, str]:
    """What selects cuDNN JIT. 9.14 renamed the value, and an older build takes the new name for FULL."""
    return {"CUDNN_LIB_CONFIG": "JIT" if knows_jit else "GRAPH_JIT_ONLY"}


def _knows_jit(folder: Path) -> bool:
    """Looks for the word in the file, since cuDNN has read its setting by the time it tells its version."""
    with (
        (folder / _FIRST_PARTS[0]).open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        return data.find(b"\0JIT\0") >= 0


def is_out_of_memory(status: int, reason: str) -> bool:
    return status in _OUT_OF_MEMORY or any(words in reason for words in CUDA_OUT_OF_MEMORY)


@cache
def open_library(build: str | None) -> Library:
    library = Library(_main_file(Path(build))) if build else _installed()
    library.require_own_parts()
    return library


def cublas_version() -> str | None:
    """The version of the cuBLASLt that cuDNN's GEMM engines use, if it is loaded."""
    for file in loaded_files("libcublasLt"):
        number = ctypes.CDLL(file).cublasLtGetVersion()
        return f"{number // 10000}.{number % 10000 // 100}.{number % 100}"
    return None


def _main_file(build: Path) -> Path:
    if build.is_file():
        return build
    for folder in _FOLDERS:
        if found := sorted((build / folder).glob(f"{_MAIN}*")):
            return found[0]
    raise UserError(f"--library {build} holds no {_MAIN}.")


def _installed() -> Library:
    try:
        pathfinder = importlib.import_module("cuda.pathfinder")
        return Library(Path(pathfinder.load_nvidia_dynamic_lib("cudnn").abs_path))
    except UserError as error:
        raise UserError(f"{error}. {mixture()}".strip()) from None
    except (ImportError, RuntimeError, OSError):
        raise UserError(f"No installed cuDNN 9 loads, and --library names none. {install_hint()}") from None
