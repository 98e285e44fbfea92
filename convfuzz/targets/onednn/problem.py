"""A case in oneDNN's terms: its tensors' memory descriptors, its attributes and its primitive descriptor."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from ctypes import c_void_p
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.epilogue import Add, Relu, Scale
from convfuzz.case.formats import Array
from convfuzz.case.kinds import Fuse, Op, Role
from convfuzz.records.plan import Algorithm
from convfuzz.targets.onednn.api import (
    SCRATCHPAD_MODE_USER,
    AlgKind,
    Arg,
    DataType,
    Handles,
    PropKind,
    Status,
    StatusError,
    dims,
)

TENSORS = (Role.X, Role.W, Role.Y)
ARGS = {
    Op.FWD: {Role.X: Arg.SRC, Role.W: Arg.WEIGHTS, Role.Y: Arg.DST},
    Op.DGRAD: {Role.X: Arg.DIFF_SRC, Role.W: Arg.WEIGHTS, Role.Y: Arg.DIFF_DST},
    Op.WGRAD: {Role.X: Arg.SRC, Role.W: Arg.DIFF_WEIGHTS, Role.Y: Arg.DIFF_DST},
}
TYPES = {
    "f16": DataType.F16,
    "bf16": DataType.BF16,
    "f32": DataType.F32,
    "f64": DataType.F64,
    "e4m3": DataType.F8_E4M3,
    "e5m2": DataType.F8_E5M2,
    "i8": DataType.S8,
    "u8": DataType.U8,
    "i32": DataType.S32,
}
_ALGORITHMS = {
    Algorithm.DIRECT: (AlgKind.CONVOLUTION_DIRECT, AlgKind.DECONVOLUTION_DIRECT),
    Algorithm.WINOGRAD: (AlgKind.CONVOLUTION_WINOGRAD, AlgKind.DECONVOLUTION_WINOGRAD),
}
# A deconvolution is a convolution in which x and y, and so the forward and the backward pass, change places.
_SWAPPED_OPS = {Op.FWD: Op.DGRAD, Op.DGRAD: Op.FWD}
_SWAPPED_ROLES = {Role.X: Role.Y, Role.Y: Role.X}
# DNNL_ARG_ATTR_MULTIPLE_POST_OP_BASE in 3.2 and in 3.13. A primitive ignores the argument that isn't its own.
_POST_OP_BASES = (16384, 32768)


WEIGHT_SCALES = Arg.ATTR_SCALES | Arg.WEIGHTS


class Variant(Enum):
    """Which tensors are given in format `any`, so that the implementation chooses their layout."""

    WEIGHTS = (Role.W,)
    PLAIN = ()
    BLOCKED = TENSORS


class Request(NamedTuple):
    """What is asked of oneDNN besides the case. Each field that holds is a setting in the plans' names."""

    deconv: bool = False
    """The deconvolution primitive, in place of the convolution."""
    deterministic: bool = False

    @property
    def settings(self) -> list[str]:
        return [name for name, holds in zip(self._fields, self, strict=True) if holds]

    def op(self, case: Case) -> Op:
        """The primitive's own pass."""
        return _SWAPPED_OPS.get(case.op, case.op) if self.deconv else case.op

    def role(self, role: Role) -> Role:
        """What a tensor of the case is to the primitive, and the other way round."""
        return _SWAPPED_ROLES.get(role, role) if self.deconv else role

    def pad_after(self, case: Case) -> tuple[int, ...]:
        """The padding at each axis's end. A deconvolution's ends with the last window, and may be negative.

        That is how benchdnn and PyTorch state an output padding. No document says that any other way works.
        """
        if not self.deconv:
            return case.pad_after
        axes = zip(
            case.x[2:], case.w[2:], case.y[2:], case.stride, case.dilation, case.pad_before, strict=True
        )
        return tuple(
            (outputs - 1) * stride + (taps - 1) * dilation + 1 - size - before
            for size, taps, outputs, stride, dilation, before in axes
        )

    def takes(self, case: Case) -> bool:
        """Only a forward primitive has a bias, and is documented for integers."""
        return self.op(case) is Op.FWD or (case.fuse is Fuse.NONE and not case.dtype.integer)


def quantization(case: Case) -> dict[int, Array]:
    """The scales and zero points of an integer case, under their arguments. Alpha is part of w's scale."""
    if not case.dtype.integer:
        return {}
    count = case.placements[Role.BIAS].size if len(case.wscale) > 1 else 1
    found = {WEIGHT_SCALES: np.resize(np.multiply(case.wscale, case.alpha), count).astype(np.float32)}
    for arg, role in ((Arg.SRC, case.factors[0]), (Arg.DST, case.result)):
        if case.scales(role) != (1,):
            found[Arg.ATTR_SCALES | arg] = np.array(case.scales(role), np.float32)
        if case.zero_points(role) != (0,):
            found[Arg.ATTR_ZERO_POINTS | arg] = np.array(case.zero_points(role), np.int32)
    return found


def masks(case: Case) -> dict[int, int]:
    """The axes along which each argument of `quantization` varies: none, or w's groups and filters."""
    per_channel = (0b11 if case.groups > 1 else 0b1) if len(case.wscale) > 1 else 0
    return {arg: per_channel if arg == WEIGHT_SCALES else 0 for arg in quantization(case)}


def describe(
    handles: Handles,
    op: Op,
    algorithm: AlgKind,
    layouts: Sequence[c_void_p],
    geometry: Sequence[Sequence[int]],
    bias: c_void_p | None = None,
    attributes: c_void_p | None = None,
) -> c_void_p:
    """The first implementation's primitive descriptor. `geometry` is stride, dilation and both paddings."""
    (x, w, y), (stride, dilation, before, after) = layouts, geometry
    # oneDNN counts the holes between taps.
    per_axis = [dims(each) for each in (stride, [each - 1 for each in dilation], before, after)]
    calls: dict[Op, tuple[str, list[Any]]] = {
        Op.FWD: ("forward", [PropKind.FORWARD_TRAINING, algorithm, x, w, bias, y, *per_axis]),
        # The last argument is the forward pass's descriptor, a hint that no CPU implementation needs.
        Op.DGRAD: ("backward_data", [algorithm, x, w, y, *per_axis, None]),
        Op.WGRAD: ("backward_weights", [algorithm, x, w, None, y, *per_axis, None]),
    }
    name, arguments = calls[op]
    primitive = algorithm.name.partition("_")[0].lower()
    call = f"{primitive}_{name}_primitive_desc_create"
    return handles.make("primitive_desc", call, handles.library.engine, *arguments, attributes)


class Problem:
    """One case as one primitive."""

    def __init__(self, handles: Handles, case: Case, request: Request) -> None:
        self.handles, self.case, self.request = handles, case, request
        self._op = request.op(case)
        self.args = {role: ARGS[self._op][request.role(role)] for role in TENSORS}
        self._users: set[object] = set()
        self._kept = ExitStack()
        self.given = {role: handles.strided(*self._geometry(role)) for role in TENSORS}
        """The layouts in which the case's tensors lie."""
        self.scales_afterwards = self._op is not Op.FWD and bool(case.epilogue.steps)
        """The backward passes take no attributes, so a reorder applies their alpha and beta."""
        self.bias: dict[int, c_void_p] = {}
        """The bias's layout, under the argument that takes it."""
        post_ops = self._post_ops() if self._op is Op.FWD else []
        self._attributes = handles.attributes(post_ops, masks(case))
        handles.library.call("primitive_attr_set_scratchpad_mode", self._attributes, SCRATCHPAD_MODE_USER)
        if request.deterministic:
            handles.library.call("primitive_attr_set_deterministic", self._attributes, 1)

    def keep_for(self, users: Iterable[object]) -> None:
        """Makes the descriptors outlive the block that made them, until each user has called `release`."""
        self._users = set(users)
        if self._users:
            self._kept = self.handles.owned.pop_all()

    def release(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._kept.close()

    def implementations(self, variant: Variant, algorithm: Algorithm) -> Iterator[c_void_p]:
        """A primitive descriptor for each implementation that takes the case, in oneDNN's order."""
        try:
            cursor = self._describe(variant, _ALGORITHMS[algorithm][self.request.deconv])
        except StatusError as error:
            if error.status == Status.UNIMPLEMENTED:
                return
            raise
        while True:
            yield self.handles.make("primitive_desc", "primitive_desc_clone", cursor)
            if self.handles.library.c.dnnl_primitive_desc_next_impl(cursor) != Status.SUCCESS:
                return

    def _describe(self, variant: Variant, algorithm: AlgKind) -> c_void_p:
        case, handles = self.case, self.handles
        layouts = [
            handles.any_layout(*self._geometry(role)[:2]) if role in variant.value else self.given[role]
            for role in map(self.request.role, TENSORS)
        ]
        geometry = (case.stride, case.dilation, case.pad_before, self.request.pad_after(case))
        return describe(
            handles, self._op, algorithm, layouts, geometry, self.bias.get(Arg.BIAS), self._attributes
        )

    def _geometry(self, role: Role) -> tuple[tuple[int, ...], DataType, tuple[int, ...]]:
        placement, groups = self.case.placements[role], self.case.groups
        shape, strides = placement.shape, placement.strides
        if role is Role.W and groups > 1:
            filters = shape[0] // groups
            shape, strides = (groups, filters, *shape[1:]), (filters * strides[0], *strides)
        if role is Role.W and self.request.deconv:
            shape, strides = (_swap_channels(each, int(groups > 1)) for each in (shape, strides))
        return shape, TYPES[placement.dtype], strides

    def _post_ops(self) -> list[tuple[Any, ...]]:
        """The steps that aren't scales or zero points. oneDNN adds the bias before the old result."""
        post_ops: list[tuple[Any, ...]] = []
        after_bias: list[tuple[Any, ...]] = []
        for step in self.case.epilogue.steps:
            match step:
                case Scale(factor) if not self.case.dtype.integer:
                    post_ops.append(("eltwise", AlgKind.ELTWISE_LINEAR, factor, 0.0))
                case Add(Role.BIAS):
                    post_ops += self._add_bias(len(post_ops))
                case Add(_, weight):
                    after_bias.append(("sum", weight, 0, DataType.UNDEF))
                case Relu():
                    after_bias.append(("eltwise", AlgKind.ELTWISE_RELU, 0.0, 0.0))
        return post_ops + after_bias

    def _add_bias(self, earlier: int) -> list[tuple[Any, ...]]:
        """Sets `bias`. It is a post-op after `earlier` ones, which would scale the primitive's own bias."""
        shape, dtype, strides = self._geometry(Role.BIAS)
        if not earlier:
            self.bias = {Arg.BIAS: self.handles.strided(shape[1:2], dtype, (1,))}
            return []
        layout = self.handles.strided(shape, dtype, strides)
        self.bias = {base * (earlier + 1) | Arg.SRC_1: layout for base in _POST_OP_BASES}
        return [("binary", AlgKind.BINARY_ADD, layout)]


def _swap_channels(values: tuple[int, ...], first: int) -> tuple[int, ...]:
    return (*values[:first], values[first + 1], values[first], *values[first + 2 :])
