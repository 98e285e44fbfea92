"""Small seeded cases that use every key of the line. Independent of the product's generator."""

import random

from convfuzz import Case
from convfuzz.case.formats import FORMATS

DATA = (
    "ints",
    "wide",
    "uniform",
    "normal",
    "const:0.1",
    "const:3e-6",
    "const:300",
    "const:1e-40",
    "const:inf",
)


def varied_cases(count, seed=0, **fixed):
    rng = random.Random(seed)
    for _ in range(count):
        rank, groups = rng.randint(1, 3), rng.choice((1, 1, 2, 3))
        op = fixed.get("op") or rng.choice(("fwd", "dgrad", "wgrad"))
        taps, stride, dilation = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(3))
        before, after = ([rng.randint(0, 3) for _ in range(rank)] for _ in range(2))
        reach = [(f - 1) * d + 1 - a - b for f, d, a, b in zip(taps, dilation, before, after, strict=True)]
        sizes = [max(1, least) + rng.randint(0, 14 // rank) for least in reach]
        channels = rng.randint(1, 5)
        dtype = rng.choice(("f16", "bf16", "f32", "f64"))
        settings = {
            "op": op,
            "x": (rng.randint(1, 3), channels * groups, *sizes),
            "w": (rng.randint(1, 4) * groups, channels, *taps),
            "stride": stride,
            "dilation": dilation,
            "pad_before": before,
            "pad_after": after,
            "groups": groups,
            "mode": rng.choice(("cross", "conv")),
            "dtype": dtype,
            "compute": "f16" if dtype == "f16" and "dtype" not in fixed and rng.random() < 0.3 else None,
            "layout": rng.choice(("nchw", "nhwc", "chwn")),
            "alpha": rng.choice((1, 1, 2, -0.5, 0.3)),
            "beta": rng.choice((0, 0, 1, -3, 0.7)),
            "fuse": rng.choice(("none", "bias", "bias-relu")) if op == "fwd" else "none",
            "xgap": rng.choice((0, 0, 1)),
            "ygap": rng.choice((0, 0, 2)),
            "offset": rng.choice((0, 0, (1, 2, 3))),
            "data": rng.choice(DATA),
            "seed": rng.randrange(2**40),
        }
        yield Case(**{**settings, **fixed})


def typed_cases(count, seed=0):
    """Cases in the types of one byte, with a result type of their own, or with a bias on dgrad."""
    rng = random.Random(seed)
    for case in varied_cases(count, seed, compute=None):
        dtype = rng.choice(("f16", "bf16", "e4m3", "e5m2", "i8", "u8"))
        integer = dtype in ("i8", "u8")
        op = rng.choice(("fwd", "dgrad")) if integer else case.op
        yield case.replace(
            op=op,
            dtype=dtype,
            out=rng.choice((dtype, *FORMATS[dtype].outs)),
            fuse="none" if op == "wgrad" else rng.choice(("none", "bias", "bias-relu")),
            data=rng.choice(("ints", "wide", "wide", "const:100")) if integer else case.data,
        )


def quantized_cases(count, seed=0, **fixed):
    """Integer cases with scales and zero points, of which about half are exact."""
    rng = random.Random(seed)
    for case in varied_cases(count, seed, compute=None, data="ints"):
        op = fixed.get("op") or rng.choice(("fwd", "dgrad"))
        dtype = fixed.get("dtype") or rng.choice(("i8", "u8"))
        out = fixed.get("out") or rng.choice((dtype, dtype, *FORMATS[dtype].outs))
        wtype = fixed.get("wtype") or rng.choice(("i8", "u8"))
        source, result = "xy" if op == "fwd" else "yx"
        scale, of_w = rng.choice(((0.5, 0.25), (2, 1), (1, 1), (0.0235, 0.003)))
        middle = {"u8": 128, "i8": 0}
        settings = {
            "op": op,
            "dtype": dtype,
            "out": out,
            "wtype": wtype,
            "alpha": rng.choice((1, 1, 1, 2)),
            "beta": rng.choice((0, 0, 0, scale * of_w)),
            "fuse": rng.choice(("none", "bias", "bias-relu")),
            "btype": rng.choice(("f32", "i32")),
            f"{source}scale": scale,
            "wscale": [of_w * each for each in rng.choice(((1,), (1, 2, 4), (2, 1)))],
            f"{result}scale": scale * of_w * rng.choice((1, 1, 1, 0.5, 4, 300)),
            f"{source}zero": middle[dtype] + rng.choice((0, 3, -128, 100)),
            "wzero": [middle[wtype] + each for each in rng.choice(((0,), (0,), (3,), (1, -2, 0)))],
            f"{result}zero": middle.get(out, 0) + rng.choice((0, 5, -60)),
            "data": rng.choice(("ints", "ints", "ints", "wide")),
        }
        yield case.replace(**{**settings, **fixed})
