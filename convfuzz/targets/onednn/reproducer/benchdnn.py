"""A case as a command of benchdnn, oneDNN's own test program."""

from convfuzz.case.case import Case, number_text, shape_text
from convfuzz.case.kinds import Fuse, Layout, Mode, Op, Role
from convfuzz.records.plan import plan_of
from convfuzz.targets.onednn.problem import TENSORS, TYPES, Request, Variant

_DIRECTIONS = {Op.FWD: "FWD_D", Op.DGRAD: "BWD_D", Op.WGRAD: "BWD_W"}
_TAGS = {Layout.NCHW: "abx", Layout.NHWC: "axb"}


def benchdnn_line(case: Case, request: Request, variant: Variant) -> str:
    """Empty where benchdnn can't state the case: it has no offsets, and scales no backward pass."""
    op, plan = request.op(case), plan_of(case)
    if any(case.offset) or case.mode is Mode.CONV or (op is not Op.FWD and (case.alpha, case.beta) != (1, 0)):
        return ""
    roles = [request.role(role) for role in TENSORS]
    types = ":".join(TYPES[case.placements[role].dtype].name.lower() for role in roles)
    options = [f"--{'de' * request.deconv}conv", f"--dir={_DIRECTIONS[op]}", f"--dt={types}"]
    options += _layouts(case, request, variant) + _attributes(case)
    options += ["--attr-deterministic=true"] * request.deterministic + ["--alg=WINO"] * (
        "wino" in plan.engine
    )
    # A plan's name has an underscore for each character that a line can't hold, such as a space.
    options += [f"--impl={plan.engine}"] * bool(plan and "__" not in plan.engine)
    return f"OMP_NUM_THREADS={case.threads} benchdnn {' '.join(options)} {_descriptor(case, request)}"


def _layouts(case: Case, request: Request, variant: Variant) -> list[str]:
    tags, strides = [], []
    for letter, role in zip("swd", map(request.role, TENSORS), strict=True):
        placement = case.placements[role]
        # With groups, or in a deconvolution, the filter's axes are not the case's.
        remade = role is Role.W and (case.groups > 1 or request.deconv)
        tagged = case.layout in _TAGS and not placement.has_gaps and not remade
        if role not in variant.value and tagged:
            tags.append(f"--{letter}tag={_TAGS[case.layout]}")
        stated = _strides(case, request, role) if role not in variant.value and not tagged else []
        strides.append(shape_text(stated))
    return tags + [f"--strides={':'.join(strides)}"] * any(strides)


def _strides(case: Case, request: Request, role: Role) -> list[int]:
    first, second, *rest = case.placements[role].strides
    if role is not Role.W:
        return [first, second, *rest]
    channels = [second, first] if request.deconv else [first, second]
    return [case.w[0] // case.groups * first] * (case.groups > 1) + channels + rest


def _attributes(case: Case) -> list[str]:
    options, after = [], []
    if case.alpha != 1 and case.dtype.integer:
        options.append(f"--attr-scales=wei:common:{number_text(case.alpha)}")
    elif case.alpha != 1:
        after.append(f"linear:{number_text(case.alpha)}:0")
    if case.fuse is not Fuse.NONE:
        bias = TYPES[case.placements[Role.BIAS].dtype].name.lower()
        # Alpha would scale the convolution's own bias too.
        options += [] if after else [f"--bia-dt={bias}"]
        after += [f"add:{bias}:per_oc"] if after else []
    after += [f"sum:{number_text(case.beta)}"] * bool(case.beta) + ["relu"] * (case.fuse is Fuse.BIAS_RELU)
    return options + [f"--attr-post-ops={'+'.join(after)}"] * bool(after)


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
