"""What random cases are made of: a config's [random] table, once it is checked."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from convfuzz.case.case import Case
from convfuzz.case.confining import meets
from convfuzz.case.features import FEATURES, features_of
from convfuzz.case.limits import Limits, limits_in
from convfuzz.generate.chooser import Weights

FAMILIES = ("tiny", "free", "tiled", "depthwise", "network")
PUSHABLE = ("size", "batch", "channels", "filters", "groups", "pad", "filter", "stride", "dilation")
SHARES = {
    "groups": ("grouped",),
    "stride": ("strided",),
    "dilation": ("dilated",),
    "asymmetric": ("asymmetric",),
    "flipped": ("flipped",),
    "alpha": ("alpha",),
    "beta": ("beta",),
    "gaps": ("gaps",),
    "offsets": ("offsets",),
    "no-tf32": ("no_tf32",),
    "compute": ("true_half",),
    "threads": ("threaded",),
    "fuse": ("fused",),
    "out": ("half_out", "byte_out", "wide_int"),
    "dgrad-bias": ("dgrad_fused",),
    "dgrad-int8": ("dgrad_int",),
    "scales": ("scaled",),
    "zero-points": ("zero_points",),
    "weight-zero": ("weight_zero",),
    "u8-weights": ("u8_weights",),
    "i32-bias": ("i32_bias",),
}
"""The shares that draw each of `case.features`. Those that are types are drawn by `dtype`."""


@dataclass(frozen=True)
class Mix:
    """Weights, shares and budgets. configs/default.toml explains each, and a share of 0 means never."""

    op: Weights[str]
    rank: Weights[int]
    dtype: Weights[str]
    layout: Weights[str]
    data: Weights[str]
    family: Weights[str]
    extremes: Weights[int]
    push: Weights[str]
    taper: float

    grouped: float
    strided: float
    dilated: float
    overpadded: float
    asymmetric: float
    unit_axis: float
    near_tile: float
    flipped: float
    true_half: float
    no_tf32: float
    alpha: float
    beta: float
    fused: float
    gaps: float
    offsets: float
    threaded: float
    half_out: float
    byte_out: float
    wide_int: float
    dgrad_int: float
    dgrad_fused: float
    scaled: float
    zero_points: float
    weight_zero: float
    u8_weights: float
    i32_bias: float

    work: int
    max_work: int
    elements: int
    max_elements: int
    headroom: int
    tile: int

    limits: Limits = field(default_factory=dict, compare=False)
    """Those of the target. No config states them."""

    @property
    def forbidden(self) -> tuple[str, ...]:
        """The parameters that stay at 1."""
        shares = {"groups": self.grouped, "stride": self.strided, "dilation": self.dilated}
        return tuple(name for name, share in shares.items() if not share)

    def limited_to(self, takes: Collection[str], asked: Collection[str] = ()) -> "Mix":
        """The mix with only what a target takes, except for the features of keys that are `asked` for."""
        absent = FEATURES.keys() - takes
        changes: dict[str, Any] = {share: 0.0 for name in absent for share in SHARES.get(name, ())}
        changes["dtype"] = self.dtype.without(*absent)
        mix = replace(self, **{key: value for key, value in changes.items() if key not in asked})
        limits = limits_in(takes)
        choices = {key: limits[key].words for key in ("op", "dtype", "layout") if key in limits}
        changes = {key: getattr(mix, key).among(words) for key, words in choices.items()}
        if "rank" in limits:
            changes["rank"] = mix.rank.among([rank for rank in (1, 2, 3) if rank in limits["rank"]])
        return replace(mix, limits=limits, **changes)

    def allows(self, case: Case) -> bool:
        """Whether `case` has only settings and features that this mix can draw."""
        settings = (
            (self.op, case.op),
            (self.rank, case.rank),
            (self.dtype, case.dtype),
            (self.layout, case.layout),
            (self.data, case.data_kind),
        )
        shares = {name: SHARES[name] for name in features_of(case, SHARES)}
        if "out" in shares:
            shares["out"] = ("byte_out" if case.dtype.itemsize == 1 else "half_out",)
        return (
            all(value in weights.choices for weights, value in settings)
            and meets(case, self.limits)
            and all(getattr(self, share) for (share,) in shares.values())
            and bool(self.wide_int or "scales" in shares or not (case.dtype.integer and case.data == "wide"))
        )
