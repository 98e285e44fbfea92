"""One implementation on one case, with the reorders that take tensors to its layouts and back."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_void_p

import numpy as np

from convfuzz.case.formats import Array
from convfuzz.case.kinds import DType, Mode, Role
from convfuzz.oracle.profile import stored_peak
from convfuzz.records.plan import Plan
from convfuzz.targets.base import Buffers, Refused, Runnable, Unsupported
from convfuzz.targets.onednn.api import Arg, DataType, Handles, Status, StatusError
from convfuzz.targets.onednn.problem import TENSORS, WEIGHT_SCALES, Problem, quantization
from convfuzz.targets.onednn.workspace import Workspace
from convfuzz.targets.pairs import may_saturate

_FLIPPED = "the flipped filter"
# Without VNNI, int8 kernels add two products of a byte and a weight in 16 bits, so the reorder halves and
# rounds the weights. Doubling them first undoes that, and 2·255·64 still fits.
_LARGEST_UNHALVED_WEIGHT = 64
# Where nothing is halved, on other kernels than these two products can saturate.
_SUMS_PAIRS_IN_32_BITS = re.compile(r"vnni|amx|avx10|(^|\+)ref")


@contextmanager
def refusing_as(refusal: type[Exception]) -> Iterator[None]:
    try:
        yield
    except StatusError as error:
        raise (MemoryError if error.status == Status.OUT_OF_MEMORY else refusal)(str(error)) from None


class Implementation(Runnable):
    def __init__(self, problem: Problem, descriptor: c_void_p, plan: Plan, rank: int) -> None:
        self.plan, self.rank = plan, rank
        self._problem, self._descriptor = problem, descriptor
        self._library = problem.handles.library
        self._handles = Handles(self._library)
        self._boost = 1
        """The reorder multiplies the weights by this, and the convolution divides its sums by it."""
        self._args = problem.args
        self._wanted = {role: self._library.layout_of(descriptor, self._args[role]) for role in TENSORS}
        self._copies = {
            role: f"the reordered {role}"
            for role in TENSORS
            if not self._library.same(self._wanted[role], problem.given[role])
            or (role is problem.case.result and problem.scales_afterwards)
        }

    def repeats(self, other: "Implementation") -> bool:
        """Whether it takes every tensor in the same layout as `other`."""
        return all(self._library.same(self._wanted[role], other._wanted[role]) for role in TENSORS)

    def prepare(self) -> None:
        case, given, size_of = self._problem.case, self._problem.given, self._library.size_of
        self._library.set_threads(case.threads)
        with refusing_as(Unsupported):
            self._inward = {role: self._reorder(given[role], self._wanted[role]) for role in self._copies}
            if case.result in self._copies:
                scaling = self._scaling(case.beta) if self._problem.scales_afterwards else None
                self._outward = self._reorder(self._wanted[case.result], given[case.result], scaling)
            if case.dtype is DType.I8 and Role.W in self._copies and self._halves_weights():
                if stored_peak(case, Role.W) > _LARGEST_UNHALVED_WEIGHT:
                    raise Unsupported("without VNNI it keeps only 7 bits of each weight, as documented")
                self._boost = 2
                self._inward[Role.W] = self._reorder(given[Role.W], self._wanted[Role.W], self._scaling(0.0))
            elif self._is_allowed_to_saturate() and may_saturate(case):
                raise Unsupported("without VNNI a pair of such products saturates, as documented")
            self._scale_layout = self._handles.strided((1,), DataType.F32, (1,))
            self._quantization = quantization(case)
            if self._boost != 1:
                self._quantization[WEIGHT_SCALES] /= self._boost
            self._quantizing_arguments = {
                arg: self._argument(values) for arg, values in self._quantization.items()
            }
        with refusing_as(Refused):
            self._primitive = self._handles.make("primitive", "primitive_create", self._descriptor)
        self._scratchpad = self._library.layout_of(self._descriptor, Arg.SCRATCHPAD)
        sizes = {name: size_of(self._wanted[role]) for role, name in self._copies.items()}
        if case.mode is Mode.CONV:
            sizes[_FLIPPED] = case.placements[Role.W].span_bytes
        self._workspace = Workspace(sizes, size_of(self._scratchpad), self._copies.get(case.result))
        self.workspace_bytes = self._workspace.size

    def launch(self, buffers: Buffers) -> None:
        case = self._problem.case
        self._library.set_threads(case.threads)
        slots = self._workspace.lay(buffers.workspace)
        given = {role: buffers.address(role) for role in TENSORS}
        if case.mode is Mode.CONV:  # oneDNN only cross-correlates.
            filters = np.flip(buffers.array(Role.W), tuple(range(2, len(case.w))))
            placement, given[Role.W] = case.placements[Role.W], slots[_FLIPPED]
            memory = (ctypes.c_char * placement.span_bytes).from_address(given[Role.W])
            flipped = np.ndarray(case.w, filters.dtype, memoryview(memory), 0, placement.byte_strides)
            flipped[...] = filters
        with refusing_as(Refused):
            self._convolve(buffers, given, {role: slots[name] for role, name in self._copies.items()})
        if case.mode is Mode.CONV and case.result is Role.W:
            filters[...] = flipped
        self._workspace.check(buffers.workspace)

    def close(self) -> None:
        self._handles.owned.close()
        self._problem.release(self)

    def _convolve(self, buffers: Buffers, given: dict[Role, int], copies: dict[Role, int]) -> None:
        problem, execute, result = self._problem, self._library.execute, self._problem.case.result
        outside = {role: (problem.given[role], given[role]) for role in TENSORS}
        inside = {role: (self._wanted[role], copies.get(role, given[role])) for role in TENSORS}
        alpha, boost = ctypes.c_float(problem.case.alpha), ctypes.c_float(self._boost)
        # The result goes in too: beta needs its old contents, and without beta its poison must survive.
        for role, reorder in self._inward.items():
            arguments: dict[int, tuple[c_void_p, int]] = {Arg.SRC: outside[role], Arg.DST: inside[role]}
            if role is Role.W and self._boost != 1:
                arguments[Arg.ATTR_SCALES | Arg.SRC] = (self._scale_layout, ctypes.addressof(boost))
            execute(reorder, arguments)
        arguments = {self._args[role]: inside[role] for role in TENSORS}
        arguments[Arg.SCRATCHPAD] = (self._scratchpad, buffers.workspace + self._workspace.scratchpad)
        for arg, layout in problem.bias.items():
            arguments[arg] = (layout, buffers.address(Role.BIAS))
        execute(self._primitive, arguments | self._quantizing_arguments)
        if result in copies:
            arguments = {Arg.SRC: inside[result], Arg.DST: outside[result]}
            if problem.scales_afterwards:
                arguments[Arg.ATTR_SCALES | Arg.SRC] = (self._scale_layout, ctypes.addressof(alpha))
            execute(self._outward, arguments)

    def _argument(self, values: Array) -> tuple[c_void_p, int]:
        dtype = DataType.F32 if values.dtype == np.float32 else DataType.S32
        return self._handles.strided(values.shape, dtype, (1,)), values.ctypes.data

    def _halves_weights(self) -> bool:
        """Whether the reorder halves the weights. No query tells, so it tries a filter with a 2 in it."""
        layouts = {Arg.SRC: self._problem.given[Role.W], Arg.DST: self._wanted[Role.W]}
        arrays = {arg: np.zeros(self._library.size_of(layout), np.int8) for arg, layout in layouts.items()}
        arrays[Arg.SRC][0] = 2
        self._library.execute(
            self._inward[Role.W], {arg: (layouts[arg], arrays[arg].ctypes.data) for arg in layouts}
        )
        return bool(arrays[Arg.DST][0] == 1)

    def _is_allowed_to_saturate(self) -> bool:
        """With weights that aren't halved. oneDNN promises to prevent it only in a convolution of i8."""
        dtype, deconv = self._problem.case.dtype, self._problem.request.deconv
        unprotected = dtype is DType.U8 or (dtype is DType.I8 and deconv)
        return unprotected and not _SUMS_PAIRS_IN_32_BITS.search(self.plan)

    def _scaling(self, beta: float) -> c_void_p:
        post_ops = [("sum", beta, 0, DataType.UNDEF)] if beta else []
        return self._handles.attributes(post_ops, {Arg.ATTR_SCALES | Arg.SRC: 0})

    def _reorder(
        self, source: c_void_p, destination: c_void_p, attributes: c_void_p | None = None
    ) -> c_void_p:
        make, engine = self._handles.make, self._library.engine
        call = "reorder_primitive_desc_create"
        descriptor = make("primitive_desc", call, source, engine, destination, engine, attributes)
        with refusing_as(Refused):
            return make("primitive", "primitive_create", descriptor)
