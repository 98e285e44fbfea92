"""Hypothesis strategies for cases. Every draw is a valid case, so none is filtered out."""

from collections.abc import Iterable
from functools import cache
from numbers import Number

import numpy as np
from hypothesis import strategies as st

from convfuzz.case.case import Case
from convfuzz.case.features import QUANTIZED
from convfuzz.errors import UserError
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.config import default_mix
from convfuzz.generate.drawing import draw_case
from convfuzz.generate.mix import SHARES, Mix

_WORD = 2**128
# A digit is taken only from a number this many times its range, so no choice is noticeably favoured.
_EVENNESS = 2**12
# Hypothesis favours the low end of a longer range, which would make most cases plain ones.
_EVEN_RANGE = 100
# A test has a hundred examples where a campaign has thousands, so no feature may be rare.
_FEATURE_SHARE = 0.33
# Hypothesis makes most examples by varying earlier ones, so a hundred hold only some twenty sets of sizes.
_NEAR_TILE_SHARE = 0.65


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


@st.composite
def mixed(draw: st.DrawFn, mix: Mix) -> Case:
    """Cases in the proportions of `mix`. Each choice is a draw of its own, so they shrink well."""
    return draw_case(Chooser(lambda count: draw(_below(count)) if count > 1 else 0, _EVEN_RANGE), mix)


@st.composite
def packed(draw: st.DrawFn, mix: Mix) -> Case:
    """The same cases in a third of the time, for campaigns: many choices are digits of one drawn number."""
    digits, span = 0, 0

    def below(count: int) -> int:
        nonlocal digits, span
        if span < count * _EVENNESS:
            digits, span = draw(_below(_WORD)), _WORD
        span //= count
        digits, choice = divmod(digits, count)
        return choice

    return draw_case(Chooser(below), mix)


def cases(
    *,
    ops: str | Iterable[str] = ("fwd", "dgrad", "wgrad"),
    dtypes: str | Iterable[str] = ("f32", "f64", "f16", "bf16"),
    ranks: int | Iterable[int] = (1, 2, 3),
    layouts: str | Iterable[str] = ("nchw", "nhwc", "chwn"),
    data: str | Iterable[str] = ("ints", "wide", "uniform", "normal"),
    groups: bool = True,
    stride: bool = True,
    dilation: bool = True,
    asymmetric: bool = True,
    flipped: bool = True,
    scaling: bool = True,
    true_half: bool = True,
    views: bool = False,
    fuse: bool = False,
    work: int = 100_000,
    outs: bool = False,
    dgrad_fuse: bool = False,
    dgrad_int8: bool = False,
    quantized: bool = False,
) -> st.SearchStrategy[Case]:
    """A Hypothesis strategy for valid cases of at most `work` multiplications, which shrink to plain ones.

    The first five arguments list what may appear. Each switch allows a feature: `groups`, `stride` and
    `dilation` above 1, `asymmetric` padding, a `flipped` filter (mode=conv), `scaling` by alpha and beta,
    `true_half` (f16 sums), `views` with gaps or misaligned pointers, and a `fuse`d bias and ReLU.
    `outs` allows a result of another type than the inputs, `dgrad_fuse` a bias and ReLU on dgrad, and
    `dgrad_int8` the integer types on dgrad. `quantized` allows scales and zero points on those types, u8
    weights and an i32 bias.
    """
    listed = {"op": ops, "dtype": dtypes, "rank": ranks, "layout": layouts, "data": data}
    allowed = {
        "groups": groups,
        "stride": stride,
        "dilation": dilation,
        "asymmetric": asymmetric,
        "flipped": flipped,
        "alpha": scaling,
        "beta": scaling,
        "gaps": views,
        "offsets": views,
        "compute": true_half,
        "threads": False,
        "fuse": fuse,
        "out": outs,
        "dgrad-bias": dgrad_fuse,
        "dgrad-int8": dgrad_int8,
        **dict.fromkeys(sorted(QUANTIZED), quantized),
    }
    for wanted in allowed.values():
        if not isinstance(wanted, Number | np.bool_):
            raise UserError(f"A switch of cases(), such as stride, takes True or False, not {wanted!r}.")
    table: dict[str, object] = {
        share: _FEATURE_SHARE * wanted for name, wanted in allowed.items() for share in SHARES[name]
    }
    table["wide_int"] = _FEATURE_SHARE
    for key, value in listed.items():
        table[key] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
    return mixed(
        default_mix({**table, "near_tile": _NEAR_TILE_SHARE, "max_work": work, "max_elements": work})
    )
