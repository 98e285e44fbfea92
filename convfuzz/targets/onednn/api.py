"""The part of oneDNN 3's C API that the target calls, with the header's names less their prefix."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from enum import IntEnum
from typing import Any, Self

from convfuzz.errors import UserError

# Version 3 made descriptors opaque, and so shares few calls with version 2.
_MAJOR = 3
_ENGINE_CPU = 1
_STREAM_IN_ORDER = 1
_RUNTIME_OMP = 2
_MAX_NDIMS = 12

FORMAT_TAG_ANY = 1
SCRATCHPAD_MODE_USER = 1


class Status(IntEnum):
    SUCCESS = 0
    OUT_OF_MEMORY = 1
    INVALID_ARGUMENTS = 2
    UNIMPLEMENTED = 3
    LAST_IMPL_REACHED = 4
    RUNTIME_ERROR = 5


class DataType(IntEnum):
    UNDEF = 0
    F16 = 1
    BF16 = 2
    F32 = 3
    S32 = 4
    S8 = 5
    U8 = 6
    F64 = 7
    F8_E5M2 = 9
    F8_E4M3 = 10


class PropKind(IntEnum):
    FORWARD_TRAINING = 64


class AlgKind(IntEnum):
    CONVOLUTION_DIRECT = 1
    CONVOLUTION_WINOGRAD = 2
    DECONVOLUTION_DIRECT = 0xA
    DECONVOLUTION_WINOGRAD = 0xB
    ELTWISE_RELU = 0x20
    ELTWISE_LINEAR = 0x26
    BINARY_ADD = 0x1FFF0


class Query(IntEnum):
    IMPL_INFO_STR = 8
    EXEC_ARG_MD = 255


class Arg(IntEnum):
    SRC = 1
    SRC_1 = 2
    DST = 17
    WEIGHTS = 33
    BIAS = 41
    SCRATCHPAD = 80
    DIFF_SRC = 129
    DIFF_DST = 145
    DIFF_WEIGHTS = 161
    ATTR_SCALES = 4096
    ATTR_ZERO_POINTS = 8192


class StatusError(Exception):
    def __init__(self, call: str, status: int) -> None:
        name = Status(status).name.lower() if status in tuple(Status) else f"status {status}"
        super().__init__(f"dnnl_{call} returned {name}")
        self.status = status


class _Version(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("major", "minor", "patch")),
        ("hash", c_char_p),
        ("cpu_runtime", ctypes.c_uint),
    )


class _ExecArg(ctypes.Structure):
    _fields_ = (("arg", c_int), ("memory", c_void_p))


def dims(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * _MAX_NDIMS)(*values)


class Library:
    """One build. Loading it starts no thread, so a process may fork afterwards."""

    def __init__(self, path: str) -> None:
        try:
            self.c = ctypes.CDLL(path)
        except OSError as error:
            raise UserError(f"oneDNN doesn't load: {error}. Give a libdnnl.so for this machine.") from None
        if not hasattr(self.c, "dnnl_version"):
            raise UserError(f"{path} is not oneDNN: it has no dnnl_version. Give a libdnnl.so.")
        self.c.dnnl_version.restype = ctypes.POINTER(_Version)
        version = self.c.dnnl_version().contents
        self.version = f"{version.major}.{version.minor}.{version.patch}"
        if version.major != _MAJOR:
            raise UserError(f"{path} is oneDNN {self.version}, whose API differs. Use a {_MAJOR}.x build.")
        self.has_openmp = version.cpu_runtime == _RUNTIME_OMP and hasattr(self.c, "omp_set_num_threads")
        self.has_deterministic = hasattr(self.c, "dnnl_primitive_attr_set_deterministic")
        self.c.dnnl_primitive_desc_query_md.restype = c_void_p
        self.c.dnnl_memory_desc_get_size.restype = c_size_t
        self.engine, self.stream = c_void_p(), c_void_p()

    def start(self) -> None:
        try:
            self.call("engine_create", byref(self.engine), _ENGINE_CPU, c_size_t(0))
            self.call("stream_create", byref(self.stream), self.engine, _STREAM_IN_ORDER)
        except StatusError as error:
            raise UserError(f"This oneDNN has no CPU engine: {error}. Use a build for CPUs.") from None

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self.c, f"dnnl_{name}")(*arguments):
            raise StatusError(name, status)

    def set_threads(self, count: int) -> None:
        """Sets the count that implementations read, both when they are chosen and when they run."""
        if self.has_openmp:
            self.c.omp_set_num_threads(count)

    def implementation(self, descriptor: c_void_p) -> str:
        name = c_char_p()
        self.call("primitive_desc_query", descriptor, Query.IMPL_INFO_STR, 0, byref(name))
        return (name.value or b"").decode()

    def layout_of(self, descriptor: c_void_p, arg: int) -> c_void_p:
        """The memory descriptor that a primitive takes for an argument. The primitive descriptor owns it."""
        return c_void_p(self.c.dnnl_primitive_desc_query_md(descriptor, Query.EXEC_ARG_MD, arg))

    def size_of(self, layout: c_void_p) -> int:
        return int(self.c.dnnl_memory_desc_get_size(layout))

    def same(self, first: c_void_p, second: c_void_p) -> bool:
        return bool(self.c.dnnl_memory_desc_equal(first, second))

    def execute(self, primitive: c_void_p, arguments: Mapping[int, tuple[c_void_p, int]]) -> None:
        """Runs a primitive to its end. Each argument is a memory descriptor and an address."""
        with Handles(self) as handles:
            memories = [
                _ExecArg(arg, handles.make("memory", "memory_create", layout, self.engine, c_void_p(address)))
                for arg, (layout, address) in arguments.items()
            ]
            listed = (_ExecArg * len(memories))(*memories)
            self.call("primitive_execute", primitive, self.stream, len(memories), listed)
            self.call("stream_wait", self.stream)


class Handles:
    """Makes oneDNN objects, and destroys them when its block ends."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.owned = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.owned.close()

    def make(self, kind: str, call: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self.library.call(call, byref(handle), *arguments)
        self.owned.callback(getattr(self.library.c, f"dnnl_{kind}_destroy"), handle)
        return handle

    def strided(self, shape: Sequence[int], dtype: DataType, strides: Sequence[int]) -> c_void_p:
        call = "memory_desc_create_with_strides"
        return self.make("memory_desc", call, len(shape), dims(shape), dtype, dims(strides))

    def any_layout(self, shape: Sequence[int], dtype: DataType) -> c_void_p:
        call = "memory_desc_create_with_tag"
        return self.make("memory_desc", call, len(shape), dims(shape), dtype, FORMAT_TAG_ANY)

    def attributes(self, post_ops: Sequence[tuple[Any, ...]], masks: Mapping[int, int]) -> c_void_p:
        """A primitive's attributes. A post-op is its name and arguments.

        `masks` has each argument that holds scales or zero points, with the axes along which they vary.
        """
        call = self.library.call
        attributes = self.make("primitive_attr", "primitive_attr_create")
        for arg, mask in masks.items():
            kind, name = (
                (Arg.ATTR_SCALES, "scales")
                if arg & Arg.ATTR_SCALES
                else (Arg.ATTR_ZERO_POINTS, "zero_points")
            )
            call(f"primitive_attr_set_{name}_mask", attributes, arg ^ kind, mask)
        if post_ops:
            chain = self.make("post_ops", "post_ops_create")
            for name, *values in post_ops:
                arguments = [c_float(value) if isinstance(value, float) else value for value in values]
                call(f"post_ops_append_{name}", chain, *arguments)
            call("primitive_attr_set_post_ops", attributes, chain)
        return attributes
