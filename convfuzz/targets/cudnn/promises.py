"""What cuDNN promises, from the API reference in its headers and its developer guide's page on graphs."""

from convfuzz.case.case import Case
from convfuzz.case.kinds import FP8, DType, Fuse, Layout, Op, Role
from convfuzz.records.plan import Plan
from convfuzz.records.run import Verdict
from convfuzz.targets.cudnn.fusion import EngineSet, named_set
from convfuzz.targets.promises import Limit, Promise, Promises

_NOTES = "cudnnBackendNumericalNote_t in cudnn_graph.h"
_SURFACE = 'developer guide, "Graphs", under "Support Surface"'
_COMPILED_TYPES = ("f32", "f16", "bf16", "i8", "e4m3", "e5m2")
_MOST_LEGACY_ELEMENTS = 2**31


def _fuses(plan: Plan) -> bool:
    """Whether it is one of the generic run-time fusion engines.

    Some engines for a lone convolution compile too, but use no tensor cores. They are made for depthwise
    cases, take NCHW, and lie outside the guide's tables.
    """
    return plan.traits.compiled and (plan.traits.tf32 or named_set(plan) is not EngineSet.PLAIN)


def _scales(case: Case, plan: Plan) -> bool:
    """In a fused graph, beta=1 is a plain addition."""
    return _fuses(plan) and (case.alpha != 1 or case.beta not in ((0,) if case.fuse is Fuse.NONE else (0, 1)))


def _other_layout(case: Case, plan: Plan) -> bool:
    """Surfaces 80 and 90 take a gap on any outer axis: they ask only for a packed leading dimension.

    A gap after the channels leaves their stride at 1. The guide may mean to allow it, but doesn't say so.
    """
    return _fuses(plan) and (case.layout is not Layout.NHWC or bool(case.xgap[1] or case.ygap[1]))


def _only_on_surface_90(case: Case) -> bool:
    """Whether the guide's two older support surfaces both leave the case out.

    Surface 80 has only the forward pass, and 70 has no groups, gaps or 8-bit gradients. Surface 80 does take
    FP8 on compute capability 8.9 alone; a plan doesn't tell its GPU, so there this asks too little of cuDNN.
    """
    if case.op is Op.FWD:
        return case.dtype in FP8
    return case.groups > 1 or case.dtype.itemsize == 1 or any(case.xgap + case.ygap)


def _inputs_aligned(case: Case, bits: int) -> bool:
    return not any(8 * case.placements[role].offset_bytes % bits for role in case.factors)


def _misaligned_gradient(case: Case, plan: Plan) -> bool:
    return _fuses(plan) and case.op is not Op.FWD and not _inputs_aligned(case, 32)


def _misaligned_on_surface_90(case: Case, plan: Plan) -> bool:
    return _fuses(plan) and _only_on_surface_90(case) and not _inputs_aligned(case, 128)


def _misaligned_groups_on_surface_90(case: Case, plan: Plan) -> bool:
    """Whether some group of an input starts off 128 bits, even where the first one doesn't."""
    if not (_fuses(plan) and _only_on_surface_90(case) and case.groups > 1):
        return False
    return any(8 * _group_bytes(case, role) % 128 for role in case.factors)


def _group_bytes(case: Case, role: Role) -> int:
    """From the start of one group to the next. Groups divide the filters of w, and else the channels."""
    placement, axis = case.placements[role], 0 if role is Role.W else 1
    return placement.shape[axis] // case.groups * placement.byte_strides[axis]


def _strided_dgrad_on_surface_90(case: Case, plan: Plan) -> bool:
    return _fuses(plan) and _only_on_surface_90(case) and case.op is Op.DGRAD and max(case.stride) > 1


def _fused_grouped_dgrad(case: Case, plan: Plan) -> bool:
    return _fuses(plan) and case.op is Op.DGRAD and case.groups > 1 and case.fuse is not Fuse.NONE


def _other_type(case: Case, plan: Plan) -> bool:
    true_half = case.dtype is case.compute is DType.F16
    return _fuses(plan) and (
        case.dtype not in _COMPILED_TYPES
        or (case.compute in (DType.F16, DType.BF16, DType.F64) and not true_half)
    )


def _other_integer_result(case: Case, plan: Plan) -> bool:
    return not plan.traits.compiled and case.dtype.integer and case.out not in (DType.I8, DType.F32)


def _too_large_for_legacy(case: Case, plan: Plan) -> bool:
    """The limit is that of a tensor descriptor. None is stated for a filter's, or for the graph API."""
    spans = (case.placements[role] for role in (Role.X, Role.Y))
    return plan.startswith("algo") and any(
        each.span_bytes > _MOST_LEGACY_ELEMENTS * each.dtype.itemsize for each in spans
    )


_COMMON_LIMITS = (
    Limit(
        Promise(
            "The run-time fusion engines take no scale but 1",
            'developer guide, "Graphs", under "Pointwise" and "cuDNN JIT Support Surface"',
        ),
        _scales,
        {"alpha": 1.0, "beta": 0.0},
    ),
    Limit(
        Promise("The run-time fusion engines take only NHWC tensors whose channels are packed", _SURFACE),
        _other_layout,
        {"layout": "nhwc", "xgap": 0, "ygap": 0},
    ),
    Limit(
        Promise("In a backward pass, the run-time fusion engines need inputs aligned to 32 bits", _SURFACE),
        _misaligned_gradient,
        {"offset": 0},
    ),
    Limit(
        Promise("The run-time fusion engines add nothing after a dgrad with groups", _SURFACE),
        _fused_grouped_dgrad,
        {"fuse": "none"},
    ),
    Limit(
        Promise("The run-time fusion engines take no f64 or u8, and sum in 16 bits only for f16", _SURFACE),
        _other_type,
        {},
    ),
    Limit(
        Promise(
            "The precompiled engines turn integer sums into i8 or f32 only",
            "API reference, the types of cudnnConvolutionForward, to which the developer guide refers",
        ),
        _other_integer_result,
        {"out": "f32"},
    ),
    Limit(
        Promise(
            "In the legacy API, x and y each span at most 2^31 elements, with their gaps",
            "API reference, the note on cudnnSetTensor4dDescriptorEx",
        ),
        _too_large_for_legacy,
        {},
    ),
)
_SURFACE_90_LIMITS = (
    Limit(
        Promise(
            "With FP8, and in a backward pass with groups, gaps or i8, "
            "the run-time fusion engines need inputs aligned to 128 bits",
            _SURFACE,
        ),
        _misaligned_on_surface_90,
        {"offset": 0},
    ),
    Limit(
        Promise(
            "With FP8, and in a backward pass, "
            "the run-time fusion engines need each group of an input aligned to 128 bits",
            _SURFACE,
        ),
        _misaligned_groups_on_surface_90,
        {},
    ),
    Limit(
        Promise(
            "The run-time fusion engines take no stride in a dgrad with groups, gaps or 8-bit types", _SURFACE
        ),
        _strided_dgrad_on_surface_90,
        {"stride": 1},
    ),
)

PROMISES = Promises(
    nan=Promise("Only an engine with the note STRICT_NAN_PROP keeps NaN and infinity", _NOTES),
    precision_note=Promise(
        "An engine that sums in less than the compute type has the note REDUCED_PRECISION_REDUCTION", _NOTES
    ),
    limits=_COMMON_LIMITS + _SURFACE_90_LIMITS,
    broken={
        Verdict.WRONG: Promise(
            "The result is alpha times the convolution plus beta times the old result",
            "the convolution operations' descriptors in cudnn_graph.h",
        ),
        Verdict.NONDETERMINISTIC: Promise(
            "An engine whose results may vary between runs has the note NONDETERMINISTIC", _NOTES
        ),
    },
)


def common_limit_passed(case: Case, plan: Plan) -> Promise | None:
    """The first limit that a case lies beyond, of those that hold on every GPU.

    Only these may keep a case from being run: past the others, another GPU may owe a result.
    """
    return next((limit.promise for limit in _COMMON_LIMITS if limit.is_passed(case, plan)), None)
