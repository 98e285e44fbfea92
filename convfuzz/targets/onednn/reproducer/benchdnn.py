"""A case as a command of benchdnn, oneDNN's own test program."""

from convfuzz.case.case import Case, number_text, shape_text
from convfuzz.case.kinds import Fuse, Layout, Mode, Op, Role
from convfuzz.records.plan import plan_of
from convfuzz.targets.onednn.problem import TENSORS, TYPES, Request, Variant

_DIRECTIONS = {Op.FWD: "FWD_D", Op.DGRAD: "BWD_D", Op.WGRAD: "BWD_W"}
_TAGS = {Layout.NCHW: "abx", Layout.NHWC: "axb"}


def benchdnn_line(case: Case, request: Request, variant: Variant) -> str:
    """Empty unless the line can state the whole call. It is for the benchdnn of oneDNN 3.12 or later."""
    op, plan = request.op(case), plan_of(case)
    if not _can_state(case, request):
        return ""
    roles = [request.role(role) for role in TENSORS]
    types = ":".join(TYPES[case.placements[role].dtype].name.lower() for role in roles)
    options = [f"--{'de' * request.deconv}conv", f"--dir={_DIRECTIONS[op]}", f"--dt={types}"]
    options += _layouts(case, request, variant) + _attributes(case)
    options += ["--attr-scratchpad=user"] + ["--attr-deterministic=true"] * request.deterministic
    options += ["--alg=WINO"] * ("wino" in plan.engine) + [f"--impl={plan.engine}"] * bool(plan)
    return f"OMP_NUM_THREADS={case.threads} benchdnn {' '.join(options)} {_descriptor(case, request)}"


def weights(case: Case, request: Request) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Their shape and strides as oneDNN takes them: any groups first, then the output's channels."""
    (filters, channels, *taps), (first, second, *steps) = case.w, case.placements[Role.W].strides
    filters //= case.groups
    axes = [(filters, first), (channels, second)][:: -1 if request.deconv else 1]
    axes = [(case.groups, filters * first)] * (case.groups > 1) + axes + list(zip(taps, steps, strict=True))
    return tuple(size for size, _ in axes), tuple(stride for _, stride in axes)


def _can_state(case: Case, request: Request) -> bool:
    plan = plan_of(case)
    scales_backward = request.op(case) is not Op.FWD and (case.alpha, case.beta) != (1, 0)
    # benchdnn takes no padding for an axis's end. Like a deconvolution, it ends with the last window.
    pads_otherwise = request.pad_after(case) != Request(deconv=True).pad_after(case)
    # A plan's name has an underscore for each character that a line can't hold, and counts its namesakes.
    is_unnamed = "__" in plan.engine or any(word.isdigit() for word in plan.settings)
    return not (any(case.offset) or case.mode is Mode.CONV or scales_backward or pads_otherwise or is_unnamed)


def _layouts(case: Case, request: Request, variant: Variant) -> list[str]:
    tags, strides = [], []
    for letter, role in zip("swd", map(request.role, TENSORS), strict=True):
        placement = case.placements[role]
        # With groups, or in a deconvolution, the filter's axes are not the case's.
        remade = role is Role.W and (case.groups > 1 or request.deconv)
        tagged = case.layout in _TAGS and not placement.has_gaps and not remade
        if role not in variant.value and tagged:
            tags.append(f"--{letter}tag={_TAGS[case.layout]}")
        stated = weights(case, request)[1] if role is Role.W else placement.strides
        strides.append("" if role in variant.value or tagged else shape_text(stated))
    return tags + [f"--strides={':'.join(strides)}"] * any(strides)


def _attributes(case: Case) -> list[str]:
    options, after = [], []
    if case.dtype.integer:
        options += _quantization(case)
    elif case.alpha != 1:
        after.append(f"linear:{number_text(case.alpha)}:0")
    if case.fuse is not Fuse.NONE:
        bias = TYPES[case.placements[Role.BIAS].dtype].name.lower()
        # Alpha would scale the convolution's own bias too.
        options += [] if after else [f"--bia-dt={bias}"]
        after += [f"add:{bias}:per_oc"] if after else []
    after += [f"sum:{number_text(case.beta)}"] * bool(case.beta) + ["relu"] * (case.fuse is Fuse.BIAS_RELU)
    return options + [f"--attr-post-ops={'+'.join(after)}"] * bool(after)


def _quantization(case: Case) -> list[str]:
    """benchdnn makes up the values of w's scales if there is one for each channel."""
    of_w = "per_oc" if len(case.wscale) > 1 else f"common:{number_text(case.alpha * case.wscale[0])}"
    scales, zeros = [f"wei:{of_w}"], []
    for name, role in (("src", case.factors[0]), ("dst", case.result)):
        scales += [f"{name}:common:{number_text(each)}" for each in case.scales(role) if each != 1]
        zeros += [f"{name}:common:{each}" for each in case.zero_points(role) if each]
    return [f"--attr-scales={'+'.join(scales)}"] + [f"--attr-zero-points={'+'.join(zeros)}"] * bool(zeros)


def _descriptor(case: Case, request: Request) -> str:
    source, result = (case.y, case.x) if request.deconv else (case.x, case.y)
    parts = [f"g{case.groups}" * (case.groups > 1) + f"mb{source[0]}", f"ic{source[1]}oc{result[1]}"]
    for axis, name in enumerate("dhw"[-case.rank :]):
        sizes = (source[axis + 2], result[axis + 2], case.w[axis + 2])
        steps = (case.stride[axis], case.dilation[axis] - 1, case.pad_before[axis])
        parts.append(
            "".join(f"{key}{name}{value}" for key, value in zip("ioksdp", sizes + steps, strict=True))
        )
    return "_".join(parts)
