"""Plans of the legacy API: each algorithm with each math type."""

import ctypes
import struct
from ctypes import byref, c_int, c_size_t
from functools import cache, cached_property
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.features import UNUSUAL, features_of
from convfuzz.case.kinds import DType, Fuse, Layout, Op, Role
from convfuzz.records.plan import Algorithm, Plan, Traits
from convfuzz.targets.base import Buffers, Runnable, Scope, Unsupported
from convfuzz.targets.cudnn.constants import DATA_TYPES, MODES, ActivationMode, MathType, TensorFormat
from convfuzz.targets.cudnn.geometry import geometry
from convfuzz.targets.cudnn.legacy_descriptors import LegacyDescriptors
from convfuzz.targets.cudnn.library import Library

MATH_NAMES = {
    MathType.DEFAULT_MATH: "default",
    MathType.TENSOR_OP_MATH: "tensor-op",
    MathType.TENSOR_OP_MATH_ALLOW_CONVERSION: "tensor-op-convert",
    MathType.FMA_MATH: "fma",
}
# The math types that mean something of their own for each dtype. The others count as unlisted.
_DISTINCT_MATH = {
    DType.F32: tuple(MathType),
    DType.F64: (MathType.DEFAULT_MATH,),
}
_SIXTEEN_BIT_MATH = (MathType.DEFAULT_MATH, MathType.TENSOR_OP_MATH)

_DIRECT, _FFT, _WINOGRAD = Algorithm.DIRECT, Algorithm.FFT, Algorithm.WINOGRAD
_PRECOMPUTED_GEMM = 1
_PROPAGATE_NAN = 1
_MOST_RESULTS = 32


class _Pass(NamedTuple):
    name: str
    operands: tuple[Role, Role]
    """In the order of the C arguments."""
    algorithms: tuple[Algorithm, ...]
    """By number, as the header names them."""
    atomic: tuple[int, ...]
    """Those that cuDNN documents as summing by atomic adds into the result: in any order, in its dtype."""


_PASSES = {
    Op.FWD: _Pass("Forward", (Role.X, Role.W), (*[_DIRECT] * 4, _FFT, _FFT, _WINOGRAD, _WINOGRAD), ()),
    Op.DGRAD: _Pass(
        "BackwardData", (Role.W, Role.Y), (_DIRECT, _DIRECT, _FFT, _FFT, _WINOGRAD, _WINOGRAD), (0,)
    ),
    Op.WGRAD: _Pass(
        "BackwardFilter",
        (Role.X, Role.Y),
        (_DIRECT, _DIRECT, _FFT, _DIRECT, _WINOGRAD, _WINOGRAD, _FFT),
        (0, 3),
    ),
}


@cache
def _traits(op: Op, algo: int, math: MathType) -> Traits:
    return Traits(
        _PASSES[op].algorithms[algo],
        tf32=math is not MathType.FMA_MATH,
        down_converts=math is MathType.TENSOR_OP_MATH_ALLOW_CONVERSION,
        reduced_sums=algo in _PASSES[op].atomic,
        nondeterministic=algo in _PASSES[op].atomic,
        delegates=True,
    )


class _Perf(ctypes.Structure):
    _fields_ = (
        ("algo", c_int),
        ("status", c_int),
        ("time", ctypes.c_float),
        ("memory", c_size_t),
        ("determinism", c_int),
        ("mathType", c_int),
        ("reserved", c_int * 3),
    )


def _has_types(case: Case) -> bool:
    """Whether the legacy API's tables have the case. Only its forward pass fuses, and takes integers."""
    if case.dtype.integer:
        return case.op is Op.FWD and case.out in (DType.I8, DType.F32)
    return not features_of(case, UNUSUAL)


class _Setup:
    """One case's descriptors. They last until the last of its plans is closed."""

    def __init__(self, library: Library, handle: int, case: Case, find: bool) -> None:
        self.library, self.handle, self.case, self.calls = library, handle, case, _PASSES[case.op]
        self.open_plans = 0
        # A plan that is named gets every question too, so that what a campaign met recurs in triage.
        self.thorough = find or bool(case.plan)
        code = "d" if case.dtype is DType.F64 else "f"
        self.alpha, self.beta = struct.pack(code, case.alpha), struct.pack(code, case.beta)
        self.tensors: dict[Role, int] = {}
        self.activation = 0
        self._sizes = geometry(case)
        self._convolutions: dict[MathType, int] = {}
        self.owner = LegacyDescriptors(library)

    def describe(self) -> None:
        case, owner, sizes = self.case, self.owner, self._sizes
        if case.pad_before != case.pad_after:
            raise Unsupported("the legacy API has no asymmetric padding")
        if not _has_types(case):
            raise Unsupported("the legacy API documents no such types or fusion for this pass")
        form = TensorFormat.NHWC if case.layout is Layout.NHWC else TensorFormat.NCHW
        for role in (*case.inputs, case.result):
            data_type, shape = DATA_TYPES[case.placements[role].dtype], sizes.shapes[role]
            if role is Role.W:
                self.tensors[role] = owner.filter(data_type, shape, form)
            else:
                self.tensors[role] = owner.tensor(data_type, shape, sizes.strides[role])
        if case.fuse is not Fuse.NONE:
            mode = ActivationMode.RELU if case.fuse is Fuse.BIAS_RELU else ActivationMode.IDENTITY
            self.activation = owner.make("Activation", "", mode, _PROPAGATE_NAN, 0.0)

    def convolution(self, math: MathType) -> int:
        if math not in self._convolutions:
            case, library, sizes = self.case, self.library, self._sizes
            made = self.owner.convolution(
                sizes.pad_before, sizes.stride, sizes.dilation, MODES[case.mode], DATA_TYPES[case.compute]
            )
            library.accept(library.SetConvolutionGroupCount(made, case.groups))
            library.accept(library.SetConvolutionMathType(made, math))
            self._convolutions[math] = made
        return self._convolutions[math]

    def query(self, math: MathType) -> tuple[int, ...]:
        """The arguments that every question about this convolution starts with."""
        first, second = (self.tensors[role] for role in self.calls.operands)
        return self.handle, first, second, self.convolution(math), self.tensors[self.case.result]

    @cached_property
    def advice(self) -> list[_Perf]:
        """What the heuristics recommend. Asking takes longer than all the launches."""
        return self._ask("GetConvolution{}Algorithm_v7")

    @cached_property
    def found(self) -> list[_Perf]:
        """What cudnnFind recommends, after it has run every algorithm."""
        return self._ask("FindConvolution{}Algorithm")

    def _ask(self, function: str) -> list[_Perf]:
        results, count = (_Perf * _MOST_RESULTS)(), c_int()
        ask = getattr(self.library, function.format(self.calls.name))
        status = ask(*self.query(MathType.DEFAULT_MATH), _MOST_RESULTS, byref(count), results)
        return [] if status else [entry for entry in results[: count.value] if not entry.status]


class _AlgorithmPlan(Runnable):
    """One algorithm with one math type. If the advice leaves it out, it ranks after all the others."""

    roams = True

    def __init__(self, setup: _Setup, algo: int, math: MathType) -> None:
        self._setup, self._algo, self._math = setup, algo, math
        self.plan = Plan.of(f"algo{algo}", MATH_NAMES[math], traits=_traits(setup.case.op, algo, math))
        self.rank = len(setup.calls.algorithms)

    def settle_rank(self) -> None:
        advised = list(dict.fromkeys(entry.algo for entry in self._setup.advice))
        self.rank = advised.index(self._algo) if self._algo in advised else len(self._setup.calls.algorithms)

    def _promised(self, by_find_too: bool) -> bool:
        """Whether cuDNN has said that it runs. The advice knows neither pointers nor a fused operation."""
        setup = self._setup
        if setup.case.fuse is not Fuse.NONE or any(setup.case.offset):
            return False
        return self._among(setup.advice) or (by_find_too and self._among(setup.found))

    def _among(self, entries: list[_Perf]) -> bool:
        return any((entry.algo, entry.mathType) == (self._algo, self._math) for entry in entries)

    def prepare(self) -> None:
        setup, size = self._setup, c_size_t()
        if setup.case.fuse is Fuse.BIAS and self._algo != _PRECOMPUTED_GEMM:
            raise Unsupported("cuDNN documents a bias without an activation for algorithm 1 only")
        ask = getattr(setup.library, f"GetConvolution{setup.calls.name}WorkspaceSize")
        if status := ask(*setup.query(self._math), self._algo, byref(size)):
            if not setup.thorough:
                setup.library.accept(status)
            reason = setup.library.words(status)
            # cudnnFind makes this same call, so it can't offer a plan that fails it.
            setup.library.insist(status, self._promised(by_find_too=False), reason)
        self.workspace_bytes = size.value

    def launch(self, buffers: Buffers) -> None:
        setup = self._setup
        library, tensors, result = setup.library, setup.tensors, setup.case.result
        first, second = setup.calls.operands
        written = (tensors[result], buffers.address(result))
        start = (
            *(library.handle(buffers.launch_stream), setup.alpha),
            *(tensors[first], buffers.address(first), tensors[second], buffers.address(second)),
            *(setup.convolution(self._math), self._algo, buffers.workspace, self.workspace_bytes, setup.beta),
        )
        if setup.case.fuse is Fuse.NONE:
            status = getattr(library, f"Convolution{setup.calls.name}")(*start, *written)
        else:
            bias = (tensors[Role.BIAS], buffers.address(Role.BIAS))
            status = library.ConvolutionBiasActivationForward(
                *start, *written, *bias, setup.activation, *written
            )
        library.require_own_parts()
        if status:
            reason = library.words(status)
            library.insist(status, self._promised(by_find_too=setup.thorough), reason)

    def close(self) -> None:
        self._setup.open_plans -= 1
        if not self._setup.open_plans:
            self._setup.owner.close()


def legacy_plans(library: Library, handle: int, case: Case, scope: Scope) -> list[Runnable]:
    setup = _Setup(library, handle, case, scope.find)
    try:
        setup.describe()
        every = case.plan or scope.unlisted
        maths = tuple(MathType) if every else _DISTINCT_MATH.get(case.dtype, _SIXTEEN_BIT_MATH)
        algos = range(len(setup.calls.algorithms))
        plans = [_AlgorithmPlan(setup, algo, math) for algo in algos for math in maths]
        chosen: list[Runnable] = [each for each in plans if each.plan.is_selected_by(case.plan)]
        setup.open_plans = len(chosen)
        return chosen
    finally:
        if not setup.open_plans:
            setup.owner.close()
