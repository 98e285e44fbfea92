"""The scales and zero points of a random case, and the types that come with them."""

from convfuzz.case.formats import FORMATS
from convfuzz.case.keys import SAME
from convfuzz.case.kinds import DType
from convfuzz.case.line import value_text
from convfuzz.case.quantization import UNQUANTIZED
from convfuzz.generate.budget import Draft
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.mix import Mix

# Powers of two keep the data exact. The others are like those of real layers.
_EXACT_SCALES = (1.0, 0.5, 2.0, 0.25, 0.0625, 2.0**-10)
_INEXACT_SCALES = (0.1, 0.0235, 0.003, 1.7)
_INEXACT_SHARE = 0.2
# Multiples of w's scale, for each channel in turn. No period divides a vector's width.
_CHANNEL_FACTORS = ((1, 2, 4), (2, 1, 1, 4, 2), (1, 4, 2, 2, 1, 4, 1))
_CHANNEL_SHARE = 0.5
# What the three scales come to. From 1 on, nothing is rounded. `wide` needs less, or all would saturate.
_GAINS = (1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 0.25, 2.0**-9)
_WIDE_GAINS = (2.0**-3, 2.0**-5)
_WIDE_SHARE = 0.15
# Of the tensors that may have a zero point, so that each also comes without the others.
_ZERO_SHARE = 0.75


def draw_quantization(choose: Chooser, mix: Mix, draft: Draft) -> None:
    """Sets all of these keys in a draft that has its pass, types and data."""
    draft.update(UNQUANTIZED)
    dtype = DType(draft["dtype"])
    if not dtype.integer:
        return
    source, result = "xy" if draft["op"] == "fwd" else "yx"
    if choose.chance(mix.u8_weights):
        draft["wtype"] = "u8"
    if choose.chance(mix.i32_bias):
        draft["btype"] = "i32"
    if choose.chance(mix.scaled):
        if "wide" in mix.data.choices and choose.chance(_WIDE_SHARE):
            draft["data"] = "wide"
        _draw_scales(choose, draft, source, result)
    if choose.chance(mix.zero_points):
        out = dtype if draft["out"] == SAME else DType(draft["out"])
        for tensor, kept_as in ((source, dtype), (result, out)):
            if kept_as.integer and choose.chance(_ZERO_SHARE):
                draft[f"{tensor}zero"] = choose.pick(_zero_points(kept_as))
    # Unsigned weights without a zero point could never be negative.
    if choose.chance(mix.weight_zero) or (mix.weight_zero and draft["wtype"] == "u8"):
        middle = 128 if draft["wtype"] == "u8" else 0
        count = 3 if isinstance(draft["wscale"], str) and choose.chance(_CHANNEL_SHARE) else 1
        zeros = tuple(middle + choose.pick((1, -1, 3, -20, 0)) for _ in range(count))
        draft["wzero"] = value_text(zeros) if count > 1 else zeros[0]


def _draw_scales(choose: Chooser, draft: Draft, source: str, result: str) -> None:
    scales = _INEXACT_SCALES if choose.chance(_INEXACT_SHARE) else _EXACT_SCALES
    of_source, of_w = choose.pick(scales), choose.pick(scales)
    gain = choose.pick(_WIDE_GAINS if draft["data"] == "wide" else _GAINS)
    draft[f"{source}scale"], draft["wscale"] = of_source, of_w
    # Two digits keep the line short, and keep inexact scales from cancelling.
    of_result = of_source * of_w / gain
    draft[f"{result}scale"] = of_result if scales is _EXACT_SCALES else float(f"{of_result:.2g}")
    if choose.chance(_CHANNEL_SHARE):
        draft["wscale"] = value_text(tuple(of_w * each for each in choose.pick(_CHANNEL_FACTORS)))


def _zero_points(dtype: DType) -> tuple[int, ...]:
    """The middle of a byte's range, values near 0, and one near each end."""
    if FORMATS[dtype].saturates == (0, 255):
        return (128, 128, 1, 3, 64, 113, 250)
    return (1, -1, 3, -15, 64, -128, 120)
