"""Commands of MIOpenDriver, which MIOpen also logs under MIOPEN_ENABLE_LOGGING_CMD=1."""

import re
from collections.abc import Iterator

from convfuzz.case.case import Case
from convfuzz.case.keys import whole
from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase
from convfuzz.importers import transposed
from convfuzz.importers.flags import read_flags, words
from convfuzz.importers.nearest import Nearest
from convfuzz.importers.records import LineReader, Note, Reader, meaning
from convfuzz.importers.tensors import check_output

# The driver echoes its arguments after its name and a colon, and a path with spaces ends in a quote.
_PROGRAM = r"""miopendriver(?:\.exe)?["':]*\s+"""
_COMMAND = re.compile(rf"(?:{_PROGRAM}conv\w*(?=\s|$)|^\s*conv\w*\s+-\S+\s+\d).*", re.IGNORECASE)
# Each driver's type, and that of its result. MIOpen's fp8 has another exponent bias than a case's.
_TYPES = {
    "conv": ("f32", "f32"),
    "convfp16": ("f16", "f16"),
    "convbfp16": ("bf16", "bf16"),
    "convint8": ("i8", "i32"),
    "convfp8": ("e4m3", "e4m3"),
    "convbfp8": ("e5m2", "e5m2"),
}
_LAYOUTS = {"nchw": "nchw", "ncdhw": "nchw", "nhwc": "nhwc", "ndhwc": "nhwc", "chwn": "chwn"}
# -F is a sum of these, and 0 means all.
_PASS_BITS = {Op.FWD: 1, Op.DGRAD: 2, Op.WGRAD: 4}

# Each whole-number flag with its letter and the driver's default.
_NUMBERS = {
    "spatial_dim": ("_", 2),
    "forw": ("F", 0),
    "batchsize": ("n", 100),
    "in_channels": ("c", 3),
    "out_channels": ("k", 32),
    "group_count": ("g", 1),
    "bias": ("b", 0),
    "pad_val": ("r", 0),
    "tensor_vect": ("Z", 0),
    "vector_length": ("L", 1),
}
# Likewise for the flags that end in _d, _h and _w.
_PER_AXIS = {
    "in": ("!HW", 32),
    "fil": ("@yx", 3),
    "conv_stride": ("#uv", 1),
    "dilation": ("^lj", 1),
    "pad": ("$pq", 0),
    "trans_output_pad": ("%YX", 0),
}
for _stem, (_letters, _default) in _PER_AXIS.items():
    _NUMBERS |= {f"{_stem}_{axis}": (letter, _default) for axis, letter in zip("dhw", _letters, strict=True)}
_WORDS = {"mode": "m", "pad_mode": "z", "in_layout": "I", "fil_layout": "f", "out_layout": "O"}
_DATA_FILES = {"in_data": "d", "weights": "e", "in_bias": "a", "dout_data": "D"}
# These steer the driver and leave the convolution as it is.
_IGNORED = {
    "iter": "i",
    "verify": "V",
    "verification_cache": "C",
    "time": "t",
    "wall": "w",
    "search": "s",
    "printconv": "P",
    "dump_output": "o",
    "solution": "S",
    "gpualloc": "G",
    "gpubuffer_check": "~",
}
_CASTS = {"in_cast_type": "U", "out_cast_type": "T", "wei_cast_type": "R"}
_NO_CAST = "-1"
_FLAGS = {name: letter for name, (letter, _) in _NUMBERS.items()} | _WORDS | _DATA_FILES | _IGNORED | _CASTS


def reader() -> Reader:
    return LineReader("conv", _COMMAND, _parse)


def _parse(text: str, note: Note) -> Iterator[Case]:
    driver, *given = words(re.sub(r"(?i)^miopendriver\S*", "", text))
    flags = read_flags(given, _FLAGS)
    number = {name: whole(f"--{name}", flags.get(name, str(value))) for name, (_, value) in _NUMBERS.items()}
    nearest = Nearest()
    plain = {name: str(_NUMBERS[name][1]) for name in ("pad_val", "tensor_vect", "vector_length")}
    for name, value in (plain | dict.fromkeys(_CASTS, _NO_CAST)).items():
        if str(number.get(name, flags.get(name, value))) != value:
            nearest.lacks(f"A case can't have --{name} {flags[name][:40]}.")
    if not 0 <= number["forw"] <= sum(_PASS_BITS.values()):
        raise InvalidCase(f"-F takes 0 to 7, not {number['forw']}.")
    if flags.keys() & _DATA_FILES.keys():
        note("The command's data files are left out. Give your own tensors with check --tensors.")
    layouts = {
        name: meaning(f"--{name}", flags.get(name, "nchw"), _LAYOUTS)
        for name in ("in_layout", "fil_layout", "out_layout")
    }
    # MIOpen's `conv` is the opposite of `trans`. It doesn't flip the filter.
    is_transposed = meaning("--mode", flags.get("mode", "conv"), {"conv": False, "trans": True})
    dtype, out = meaning("the driver", driver.lower(), _TYPES)
    if "fp8" in driver.lower():
        nearest.lacks("A case can't have the FNUZ form of fp8 that MIOpen computes in.")
    if len(set(layouts.values())) > 1:
        listed = ", ".join(f"{name} is {layout}" for name, layout in layouts.items())
        nearest.lacks(f"A case has one layout for all its tensors, but here {listed}.")
    case = _geometry(number, flags.get("pad_mode", "default"), is_transposed)
    case = case.replace(dtype=dtype, out=out, layout=layouts["in_layout"])
    passes = [op for op, bit in _PASS_BITS.items() if number["forw"] == 0 or number["forw"] & bit]
    if case.dtype.integer:  # The driver passes over the others.
        if Op.FWD not in passes:
            nearest.lacks("MIOpenDriver runs int8 only forward.")
        passes = [Op.FWD]
    for op in passes:
        fuse = "bias" if number["bias"] and op is Op.FWD else "none"
        yield nearest.exactly(case.replace(op=transposed.PASSES[op] if is_transposed else op, fuse=fuse))


def _geometry(number: dict[str, int], pad_mode: str, is_transposed: bool) -> Case:
    axes = meaning("--spatial_dim", str(number["spatial_dim"]), {"2": "hw", "3": "dhw"})
    sizes, taps, stride, dilation, pad, extra = (
        [number[f"{stem}_{axis}"] for axis in axes] for stem in _PER_AXIS
    )
    batch, channels, filters = number["batchsize"], number["in_channels"], number["out_channels"]
    groups = max(number["group_count"], 1)
    stated = (batch, channels, *sizes)
    computed = meaning("--pad_mode", pad_mode, {"default": False, "same": True, "valid": True})
    if is_transposed:
        grown = map(transposed.grown_size, sizes, taps, stride, dilation, pad)
        sizes = [size + more for size, more in zip(grown, extra, strict=True)]
        if min(sizes) < 1:
            raise InvalidCase("The padding leaves this transposed convolution no output. Use less padding.")
        channels, filters = filters, channels
    elif computed and min(stride) > 0 and (set(dilation) == {1} or set(taps) == {1}):
        # The driver applies the mode only without dilation, and rounds `same` down to equal sides.
        along = zip(sizes, taps, stride, strict=True)
        pad = [max(f - (size % s or s), 0) // 2 if pad_mode == "same" else 0 for size, f, s in along]
    x, w = (batch, channels, *sizes), (filters, max(channels // groups, 1), *taps)
    case = Case(Op.FWD, x, w, stride=stride, dilation=dilation, pad_before=pad, groups=groups)
    if is_transposed:
        check_output(case, stated)
    return case
