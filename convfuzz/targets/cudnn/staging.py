"""Copies of tensors that a plan needs in another form than the case has. They lie in its workspace."""

from typing import Any

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import Layout, Role
from convfuzz.case.placement import Placement, place
from convfuzz.targets.base import Buffers, aligned
from convfuzz.targets.cuda import import_cupy, stream_at
from convfuzz.targets.cudnn.constants import DataType, ReorderType, TensorFormat
from convfuzz.targets.cudnn.geometry import geometry
from convfuzz.targets.cudnn.legacy_descriptors import LegacyDescriptors
from convfuzz.targets.cudnn.library import Library
from convfuzz.targets.cudnn.variants import Variant, vectorized

ZEROS = "zeros"
"""Stands for the old y where a graph adds that with a weight of 0: nothing says that cuDNN won't read it."""
WORKSPACE = "workspace"
_REORDERED = {Role.W: "reordered w", Role.BIAS: "reordered bias"}


class Staging:
    """Divides the runner's workspace. A staged y comes last, so that a write past it lands in the guard."""

    def __init__(self, library: Library, case: Case, variant: Variant, zeros: bool, own_bytes: int) -> None:
        self._library, self._case, self._variant = library, case, variant
        placements = case.placements
        # The bias has one value for each channel, so vectors of them lie as it does.
        self._copied = [role for role in vectorized(case, variant) if role is not Role.BIAS]
        sizes: dict[str, int] = {role: placements[role].size for role in self._copied if role is not Role.Y}
        if zeros:
            sizes[ZEROS] = placements[Role.Y].span_bytes
        if variant is Variant.REORDERED:
            reordered = (role for role in case.inputs if role in _REORDERED)
            sizes |= {_REORDERED[role]: placements[role].span_bytes for role in reordered}
        sizes[WORKSPACE] = own_bytes
        if Role.Y in self._copied:
            sizes[Role.Y] = placements[Role.Y].size
        self._offsets: dict[str, int] = {}
        self.size = 0
        for name, size in sizes.items():
            self._offsets[name] = aligned(self.size)
            self.size = self._offsets[name] + size

    def enter(self, buffers: Buffers) -> dict[str, int]:
        """Fills the copies, and returns the address to give cuDNN for each tensor and for WORKSPACE."""
        case = self._case
        at: dict[str, int] = {role: buffers.address(role) for role in (*case.inputs, case.result)}
        at |= {name: buffers.workspace + offset for name, offset in self._offsets.items()}
        if ZEROS in at:
            size = case.placements[Role.Y].span_bytes
            import_cupy().cuda.runtime.memsetAsync(at[ZEROS], 0, size, buffers.launch_stream)
        # y goes in too: beta needs its old contents, and without beta its poison must survive.
        for role in self._copied:
            self._copy(buffers, role, inward=True)
        if self._variant is Variant.REORDERED:
            self._reorder(buffers, at)
            at |= {role: at[name] for role, name in _REORDERED.items() if name in at}
        return at

    def leave(self, buffers: Buffers) -> None:
        if Role.Y in self._copied:
            self._copy(buffers, Role.Y, inward=False)

    def _copy(self, buffers: Buffers, role: Role, inward: bool) -> None:
        cupy, placement = import_cupy(), self._case.placements[role]
        shape, given_strides, staged_strides = vector_views(placement, self._variant.lanes)

        def view(address: int, strides: Shape) -> Any:
            memory = cupy.cuda.UnownedMemory(address, placement.span_bytes, None)
            return cupy.ndarray(shape, "uint8", cupy.cuda.MemoryPointer(memory, 0), strides)

        given = view(buffers.address(role), given_strides)
        staged = view(buffers.workspace + self._offsets[role], staged_strides)
        with stream_at(buffers.launch_stream):
            cupy.copyto(*((staged, given) if inward else (given, staged)))

    def _reorder(self, buffers: Buffers, at: dict[str, int]) -> None:
        library, bias = self._library, at.get(_REORDERED[Role.BIAS])
        with LegacyDescriptors(library) as owner:
            shape = geometry(self._case).shapes[Role.W]
            status = library.ReorderFilterAndBias(
                library.handle(buffers.launch_stream),
                owner.filter(DataType.INT8x32, shape, TensorFormat.NCHW_VECT_C),
                *(ReorderType.DEFAULT_REORDER, at[Role.W], at[_REORDERED[Role.W]]),
                *(bias is not None, at.get(Role.BIAS), bias),
            )
            library.require_own_parts()
            if status:
                # The heuristics offer the plan, but say nothing of this call.
                library.insist(status, offered=False, reason=library.words(status))


def vector_views(placement: Placement, lanes: int) -> tuple[Shape, Shape, Shape]:
    """A tensor of bytes as N, C/lanes, spatial, lanes: that shape, its own strides, and packed ones."""
    (batch, channels, *sizes), (outer, channel, *steps) = placement.shape, placement.strides
    shape = (batch, channels // lanes, *sizes, lanes)
    packed = place(shape, placement.dtype, Layout.NCHW, (0,) * len(shape), 0).strides
    return shape, (outer, channel * lanes, *steps, channel), packed
