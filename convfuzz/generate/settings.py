"""Everything in a random case but its shape: pass, types, layout, scaling, views and data."""

import math

from convfuzz.case.axes import AXES
from convfuzz.case.formats import FORMATS
from convfuzz.case.keys import SAME
from convfuzz.case.kinds import DType
from convfuzz.generate.budget import Draft
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.mix import Mix
from convfuzz.generate.quantizing import draw_quantization

# Integers and powers of two keep integer data exact.
ALPHAS = (2.0, -1.0, 0.5, -2.0, 3.0, 0.25, 4.0)
BETAS = (1.0, 1.0, 1.0, 1.0, -1.0, 2.0, 0.5, -3.0)
INEXACT_SCALES = (0.1, -1.7, 1 / 3)
# Gaps and offsets of 8 or more keep the alignment that most kernels ask for; the others break it.
GAPS = (1, 1, 2, 3, 4, 8, 8, 16)
OFFSETS = (1, 1, 2, 3, 4, 8, 16)
SEEDS = 1024


def draw_settings(choose: Chooser, mix: Mix, draft: Draft) -> None:
    dtype = DType(choose.weighted(mix.dtype))
    op, data = (
        _integer_pass_and_data(choose, mix) if dtype.integer else map(choose.weighted, (mix.op, mix.data))
    )
    # Drawn whether or not they apply: Hypothesis shrinks toward fewer draws, and so away from f32 and fwd.
    true_half, no_tf32, fused, dgrad_fused = map(
        choose.chance, (mix.true_half, mix.no_tf32, mix.fused, mix.dgrad_fused)
    )
    outs = FORMATS[dtype].outs
    own_out = outs and choose.chance(mix.byte_out if dtype.itemsize == 1 else mix.half_out)
    draft.update(
        op=op,
        dtype=dtype.value,
        out=choose.pick(outs) if own_out else SAME,
        compute="f16" if dtype == "f16" and true_half else dtype.default_compute,
        tf32=not (dtype == "f32" and no_tf32),
        layout=choose.weighted(mix.layout),
        mode="conv" if choose.chance(mix.flipped) else "cross",
        fuse=choose.pick(("bias", "bias-relu")) if {"fwd": fused, "dgrad": dgrad_fused}.get(op) else "none",
        threads=choose.between(2, 4) if choose.chance(mix.threaded) else 1,
        data=f"const:{choose.pick(_constants(dtype))}" if data == "const" else data,
        seed=choose.below(SEEDS),
    )
    draw_quantization(choose, mix, draft)
    inexact = INEXACT_SCALES if data in ("uniform", "normal") else ()
    draft["alpha"] = choose.pick(ALPHAS + inexact) if choose.chance(mix.alpha) else 1.0
    draft["beta"] = choose.pick(BETAS + inexact) if choose.chance(mix.beta) else 0.0
    if choose.chance(mix.gaps):
        for _ in range(choose.between(1, 2)):
            axis = choose.pick("cc" + AXES[-draft["rank"] :] + "n")
            draft[f"{choose.pick('xy')}gap.{axis}"] = choose.pick(GAPS)
    if choose.chance(mix.offsets):
        for tensor in choose.pick(("x", "w", "y", "xwy")):
            draft[f"offset.{tensor}"] = choose.pick(OFFSETS)


def _integer_pass_and_data(choose: Chooser, mix: Mix) -> tuple[str, str]:
    """Integers have no wgrad, and hold only the kinds of data that are whole numbers."""
    dgrad = "dgrad" in mix.op.choices and choose.chance(mix.dgrad_int)
    wide = "wide" in mix.data.choices and choose.chance(mix.wide_int)
    return "dgrad" if dgrad else "fwd", "wide" if wide else "ints"


def _constants(dtype: DType) -> tuple[float, ...]:
    """Values whose errors all go one way, and values at each end of the type's range."""
    kept = dtype.precision
    smallest_normal = 2.0 ** (2 - math.ceil(math.log2(kept.largest)))
    overflowing = 2.0 ** math.ceil(math.log2(kept.largest) / 2)
    subnormal_product = math.sqrt(smallest_normal) / 4
    return (1.0, 0.1, -0.3, subnormal_product, smallest_normal / 4, overflowing, math.inf, math.nan)
