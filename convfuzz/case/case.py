"""The case: one convolution with its data. It can't be built invalid."""

import dataclasses
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, TypeVar

from convfuzz.case.epilogue import Add, Dequantize, Epilogue, Relu, Requantize, Scale, Step
from convfuzz.case.formats import FORMATS
from convfuzz.case.keys import AUTO, DEFAULTS, KEYS, SAME, Value
from convfuzz.case.keys import Shape as Shape
from convfuzz.case.kinds import FLOATS, DataKind, DType, Fuse, Layout, Mode, Op, Role
from convfuzz.case.line import number_text as number_text
from convfuzz.case.line import read_line, value_text
from convfuzz.case.placement import Placement, place
from convfuzz.case.quantization import (
    PER_CHANNEL,
    PLAIN_FIELDS,
    UNQUANTIZED,
    check_zero_points,
    quantization_fields,
)
from convfuzz.errors import InvalidCase, suggest

_Choice = TypeVar("_Choice", bound=StrEnum)

# Libraries index one axis with a signed 32-bit integer.
MAX_EXTENT = 2**31 - 1
# More than any device holds, and small enough that byte offsets stay far from 2**63.
MAX_ELEMENTS = 2**48
MAX_SEED = 2**63 - 1
MAX_THREADS = 1024
GIANT_BYTES = 2**31
# Pointer offsets test alignment, and no library asks for more than a page.
MAX_OFFSET = 4096
_HEAVY_BYTES = 2**28
# Alpha and beta reach the library as f32 unless the case is f64.
_LARGEST_F32 = 3.4028234663852886e38

# None of these characters means anything to a shell, so a line runs as printed.
_PLAN = re.compile(r"[a-z0-9_][a-z0-9_.:+/=,-]{0,399}")
_TENSOR_HASH = re.compile(r"[0-9a-f]{32}")

_RESULT = {Op.FWD: Role.Y, Op.DGRAD: Role.X, Op.WGRAD: Role.W}
_FACTORS = {Op.FWD: (Role.X, Role.W), Op.DGRAD: (Role.Y, Role.W), Op.WGRAD: (Role.X, Role.Y)}


@dataclass(frozen=True, init=False)
class Case:
    """One convolution with its data. `str(case)` is its line, and `Case.parse` reads one.

    Shapes are in N, C, spatial order whatever the layout. Per-axis arguments also take one number.
    """

    op: Op
    x: Shape
    w: Shape
    stride: Shape
    dilation: Shape
    pad_before: Shape
    pad_after: Shape
    groups: int
    mode: Mode
    dtype: DType
    """The type of the two factors. With u8, w is i8 unless `wtype` is u8."""
    out: DType
    """The type of the result."""
    wtype: str
    compute: DType
    layout: Layout
    alpha: float
    beta: float
    fuse: Fuse
    btype: str
    """With i32, the bias is added to the integer sum before any scale."""
    xscale: float
    wscale: tuple[float, ...]
    """One value, or one for each channel of the result in turn. After the last, the first comes again."""
    yscale: float
    xzero: int
    wzero: tuple[int, ...]
    """Likewise."""
    yzero: int
    xgap: Shape
    """x is a slice of a tensor that is larger by this much on each axis."""
    ygap: Shape
    offset: Shape
    """Elements by which the pointers to x, w and y lie past an aligned address."""
    tf32: bool
    """Whether a plan that says so may round f32 inputs to TF32 or f16."""
    threads: int
    data: str
    density: float | None
    """The share of non-zero values in the two factors; None lets the kind of data choose."""
    seed: int
    plan: str | None

    def __init__(
        self,
        op: str,
        x: Sequence[int],
        w: Sequence[int],
        *,
        stride: int | Sequence[int] = DEFAULTS["stride"],
        dilation: int | Sequence[int] = DEFAULTS["dilation"],
        pad_before: int | Sequence[int] = DEFAULTS["pad"],
        pad_after: int | Sequence[int] | None = None,
        groups: int = DEFAULTS["groups"],
        mode: str = DEFAULTS["mode"],
        dtype: str = DEFAULTS["dtype"],
        out: str | None = DEFAULTS["out"],
        wtype: str = DEFAULTS["wtype"],
        compute: str | None = DEFAULTS["compute"],
        layout: str = DEFAULTS["layout"],
        alpha: float = DEFAULTS["alpha"],
        beta: float = DEFAULTS["beta"],
        fuse: str = DEFAULTS["fuse"],
        btype: str = DEFAULTS["btype"],
        xscale: float = DEFAULTS["xscale"],
        wscale: float | Sequence[float] = DEFAULTS["wscale"],
        yscale: float = DEFAULTS["yscale"],
        xzero: int = DEFAULTS["xzero"],
        wzero: int | Sequence[int] = DEFAULTS["wzero"],
        yzero: int = DEFAULTS["yzero"],
        xgap: int | Sequence[int] = DEFAULTS["xgap"],
        ygap: int | Sequence[int] = DEFAULTS["ygap"],
        offset: int | Sequence[int] = DEFAULTS["offset"],
        tf32: bool = DEFAULTS["tf32"],
        threads: int = DEFAULTS["threads"],
        data: str = DEFAULTS["data"],
        density: float | None = DEFAULTS["density"],
        seed: int = DEFAULTS["seed"],
        plan: str | None = DEFAULTS["plan"],
    ) -> None:
        rank = _rank(x, w)
        stored = _choice("dtype", dtype, DType)
        self.__dict__.update(
            op=_choice("the pass", op, Op),
            x=_numbers("x", x, rank + 2, 1),
            w=_numbers("w", w, rank + 2, 1),
            stride=_numbers("stride", stride, rank, 1),
            dilation=_numbers("dilation", dilation, rank, 1),
            pad_before=_numbers("pad", pad_before, rank, 0),
            pad_after=_numbers("pad", pad_before if pad_after is None else pad_after, rank, 0),
            groups=_number("groups", groups, 1, MAX_EXTENT),
            mode=_choice("mode", mode, Mode),
            dtype=stored,
            out=stored if out in (None, SAME) else _choice("out", str(out), DType),
            compute=stored.default_compute if compute is None else _choice("compute", compute, DType),
            layout=_choice("layout", layout, Layout),
            alpha=_scale("alpha", alpha, stored),
            beta=_scale("beta", beta, stored),
            fuse=_choice("fuse", fuse, Fuse),
            xgap=_numbers("xgap", xgap, rank + 2, 0),
            ygap=_numbers("ygap", ygap, rank + 2, 0),
            offset=_numbers("offset", offset, 3, 0, MAX_OFFSET),
            tf32=bool(tf32),
            threads=_number("threads", threads, 1, MAX_THREADS),
            data=_data(data),
            density=None if density is None else float(density),
            seed=_number("seed", seed, 0, MAX_SEED),
            plan=None if plan is None else str(plan),
        )
        given = {"wtype": wtype, "btype": btype, "xscale": xscale, "wscale": wscale, "yscale": yscale}
        given |= {"xzero": xzero, "wzero": wzero, "yzero": yzero}
        self.__dict__.update(quantization_fields(given, stored, self.fuse is not Fuse.NONE))
        _check_shapes(self)
        _check_settings(self)

    @staticmethod
    def parse(line: str) -> "Case":
        """The case that `line` describes. Raises a ValueError that names the cause."""
        arguments = read_line(line)
        y = arguments.pop("y", None)
        case = Case(**arguments)
        if y not in (None, case.y):
            raise InvalidCase(
                f"y={shape_text(y)} disagrees with the other sizes, which give y={shape_text(case.y)}."
            )
        return case

    def replace(self, **changes: Any) -> "Case":
        """A copy with some fields changed. A new dtype brings its own default compute type."""
        if changes.get("dtype", self.dtype) != self.dtype:
            changes = {**following_dtype(self, changes["dtype"]), **changes}
        return dataclasses.replace(self, **changes)

    def __str__(self) -> str:
        return self._line

    def __repr__(self) -> str:
        return f"Case.parse({self._line!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    @cached_property
    def _line(self) -> str:
        keys = "".join(f" {name}={text}" for name, text in stated(self).items())
        return f"{self.op} x={shape_text(self.x)} w={shape_text(self.w)}{keys}"

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.x) - 2

    @cached_property
    def y(self) -> Shape:
        axes = zip(
            self.x[2:], self.w[2:], self.stride, self.dilation, self.pad_before, self.pad_after, strict=True
        )
        return (self.x[0], self.w[0], *(output_size(*axis) for axis in axes))

    @property
    def result(self) -> Role:
        """The tensor that the pass writes."""
        return _RESULT[self.op]

    @property
    def factors(self) -> tuple[Role, Role]:
        """The two tensors whose products the pass sums."""
        return _FACTORS[self.op]

    @property
    def inputs(self) -> tuple[Role, ...]:
        return self.factors if self.fuse is Fuse.NONE else (*self.factors, Role.BIAS)

    @property
    def reads(self) -> tuple[Role, ...]:
        """The tensors whose values decide the result: the inputs, and its old contents if they are added."""
        return (*self.inputs, self.result) if self.beta else self.inputs

    @cached_property
    def epilogue(self) -> Epilogue:
        """What becomes of each sum. A step that would change nothing is left out."""
        source, has_bias = self.factors[0], self.fuse is not Fuse.NONE
        scales = tuple(self.scales(source)[0] * each for each in self.wscale)
        requantize = Requantize(self.scales(self.result)[0], self.zero_points(self.result)[0])
        steps: list[tuple[bool, Step]] = [
            (has_bias and self.btype != AUTO, Add(Role.BIAS)),
            (scales != (1,), Dequantize(scales)),
            (self.alpha != 1, Scale(self.alpha)),
            (self.beta != 0, Add(self.result, self.beta)),
            (has_bias and self.btype == AUTO, Add(Role.BIAS)),
            (self.fuse is Fuse.BIAS_RELU, Relu()),
            (requantize != Requantize(1.0, 0), requantize),
        ]
        return Epilogue(*(step for is_taken, step in steps if is_taken))

    @cached_property
    def is_quantized(self) -> bool:
        """Whether it states a scale, a zero point, or a type of its own for w or the bias."""
        return any(getattr(self, name) != plain for name, plain in PLAIN_FIELDS.items())

    def scales(self, role: Role) -> tuple[float, ...]:
        """Of x, w or y. Only w can have more than one."""
        return {Role.X: (self.xscale,), Role.W: self.wscale, Role.Y: (self.yscale,)}[role]

    def zero_points(self, role: Role) -> tuple[int, ...]:
        """Of x, w or y. Only w can have more than one."""
        return {Role.X: (self.xzero,), Role.W: self.wzero, Role.Y: (self.yzero,)}[role]

    @cached_property
    def data_kind(self) -> DataKind:
        return DataKind(self.data.partition(":")[0])

    @property
    def work(self) -> int:
        """Multiplications in a plain loop nest, padding included."""
        return math.prod(self.y) * math.prod(self.w[1:])

    @property
    def is_heavy(self) -> bool:
        """Whether a tensor is so large that each run is dear. Every giant is heavy."""
        return self.largest_bytes >= _HEAVY_BYTES

    @property
    def is_giant(self) -> bool:
        """Whether a tensor passes the first limit at which a 32-bit offset wraps."""
        return self.largest_bytes > GIANT_BYTES

    @property
    def largest_bytes(self) -> int:
        """The span of its largest tensor."""
        return max(each.span_bytes for each in self.placements.values())

    @cached_property
    def terms(self) -> int:
        """The most products that one element of the result can sum, padding left out."""
        count = {Op.FWD: self.w[1], Op.DGRAD: self.w[0] // self.groups, Op.WGRAD: self.x[0]}[self.op]
        axes = zip(self.x[2:], self.w[2:], self.y[2:], self.stride, self.dilation, strict=True)
        for size, taps, outputs, stride, dilation in axes:
            if self.op is Op.FWD:
                count *= min(taps, -(-size // dilation))
            elif self.op is Op.DGRAD:
                count *= min(outputs, -(-taps // (stride // math.gcd(stride, dilation))))
            else:
                count *= min(outputs, -(-size // stride))
        return count

    @cached_property
    def placements(self) -> dict[Role, Placement]:
        """Each tensor's type and place in its buffer. Only a fused case uses the bias, of shape 1×C×1…."""
        packed = (0,) * len(self.x)
        bias = (1, self.x[1] if self.op is Op.DGRAD else self.w[0]) + (1,) * self.rank
        types = {Role.X: self.dtype, Role.W: self.dtype, Role.Y: self.dtype}
        if self.dtype.integer:
            types[Role.W] = DType.I8 if self.wtype == AUTO else DType(self.wtype)
        types[Role.BIAS] = DType.F32 if self.dtype.itemsize == 1 else self.out
        if self.btype != AUTO:
            types[Role.BIAS] = DType(self.btype)
        types[self.result] = self.out
        return {
            Role.X: place(self.x, types[Role.X], self.layout, self.xgap, self.offset[0]),
            Role.W: place(self.w, types[Role.W], self.layout, packed, self.offset[1]),
            Role.Y: place(self.y, types[Role.Y], self.layout, self.ygap, self.offset[2]),
            Role.BIAS: place(bias, types[Role.BIAS], self.layout, packed, 0),
        }


def following_dtype(case: Case, dtype: str) -> dict[str, Any]:
    """The keys that change with the dtype. A result type of its own, and scales, stay if they can."""
    stays = case.out is not case.dtype and dtype in FORMATS and case.out in FORMATS[dtype].outs
    is_integer = dtype in FORMATS and FORMATS[dtype].integer
    return {"compute": None, "out": case.out if stays else None, **({} if is_integer else UNQUANTIZED)}


def default_of(case: Case, key: str) -> Value | None:
    """What `key` would be in `case` if its line left it out."""
    if key in ("compute", "out"):
        return str(case.dtype if key == "out" else case.dtype.default_compute)
    default: Value | None = KEYS[key].default
    return default


def stated(case: Case) -> dict[str, str]:
    """The keys of `case` that aren't at their defaults, with their text. The shapes are not among them."""
    pads = tuple(a if a == b else f"{a}:{b}" for a, b in zip(case.pad_before, case.pad_after, strict=True))
    texts = {}
    for name in KEYS:
        value = pads if name == "pad" else getattr(case, name)
        # A library takes a scale for each channel in another way than a single one, even if all are equal.
        if isinstance(value, tuple) and len(value if name in PER_CHANNEL else set(value)) == 1:
            value = value[0]
        if name not in ("x", "w", "y") and value != default_of(case, name):
            texts[name] = value_text(value)
    return texts


def output_size(size: int, taps: int, stride: int, dilation: int, before: int, after: int) -> int:
    """The length of y on one axis; below 1 where the dilated filter doesn't fit."""
    return (size + before + after - (taps - 1) * dilation - 1) // stride + 1


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _rank(x: Sequence[int], w: Sequence[int]) -> int:
    if not 3 <= len(x) <= 5:
        raise InvalidCase(f"x={shape_text(x)} must be N×C and 1 to 3 spatial sizes, such as x=2x3x8x8.")
    if len(w) != len(x):
        raise InvalidCase(
            f"x={shape_text(x)} has {len(x)} axes but w={shape_text(w)} has {len(w)}. They must agree."
        )
    return len(x) - 2


def _choice(key: str, value: str, kind: type[_Choice]) -> _Choice:
    try:
        return kind(value)
    except ValueError:
        raise InvalidCase(f"{key} can't be {value!r}. {suggest(str(value), kind)}") from None


def _number(key: str, value: int, least: int, most: int) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise InvalidCase(f"{key} takes whole numbers, not {value!r}.") from None
    if not least <= whole <= most:
        raise InvalidCase(f"{key} takes numbers from {least} to {most}, not {whole}.")
    return whole


def _numbers(key: str, values: int | Sequence[int], count: int, least: int, most: int = MAX_EXTENT) -> Shape:
    listed = values if isinstance(values, Sequence) else (values,)
    if len(listed) not in (1, count):
        wanted = "one value" if count == 1 else f"one value or {count}"
        raise InvalidCase(f"{key} has {len(listed)} values, but this case takes {wanted}.")
    numbers = tuple([_number(key, value, least, most) for value in listed])
    return numbers * (count // len(numbers))


def _scale(key: str, value: float, dtype: DType) -> float:
    if not math.isfinite(value) or (dtype is not DType.F64 and abs(value) > _LARGEST_F32):
        raise InvalidCase(f"{key}={value} is not a finite {'f64' if dtype is DType.F64 else 'f32'} number.")
    return float(value) + 0.0  # Turns −0 into 0.


def _data(data: str) -> str:
    name, colon, argument = data.partition(":")
    kind = _choice("data", name, DataKind)
    if kind is DataKind.CONST:
        try:
            return f"const:{number_text(float(argument))}"
        except ValueError:
            raise InvalidCase(f"data={data} needs a number, as in data=const:0.1.") from None
    if kind is DataKind.FILE:
        if not _TENSOR_HASH.fullmatch(argument):
            raise InvalidCase(f"data={data} names no stored tensors. Give your own with check --tensors.")
    elif colon:
        raise InvalidCase(f"data={name} takes no value. Use data={name}.")
    return str(data)


def _check_shapes(case: Case) -> None:
    x, w, groups = case.x, case.w, case.groups
    for role, shape, count, what in (("x", x, x[1], "channels"), ("w", w, w[0], "filters")):
        if count % groups:
            raise InvalidCase(
                f"groups={groups} doesn't divide the {count} {what} of {role}={shape_text(shape)}."
            )
    if w[1] * groups != x[1]:
        raise InvalidCase(
            f"w={shape_text(w)} takes {w[1]} channels per group, but x={shape_text(x)} with groups={groups} "
            f"has {x[1] // groups}. Use w={shape_text((w[0], x[1] // groups, *w[2:]))}."
        )
    for axis in range(case.rank):
        padded = x[axis + 2] + case.pad_before[axis] + case.pad_after[axis]
        reach = (w[axis + 2] - 1) * case.dilation[axis] + 1
        if reach > padded:
            raise InvalidCase(
                f"On spatial axis {axis + 1} the dilated filter spans {reach}, but the padded input only "
                f"{padded}. Use a smaller filter or dilation, or more padding."
            )
        if padded > MAX_EXTENT:
            raise InvalidCase(f"On spatial axis {axis + 1} the padded input is longer than {MAX_EXTENT}.")
    for role, shape, gap in (("x", x, case.xgap), ("w", w, (0,) * len(w)), ("y", case.y, case.ygap)):
        if math.prod(map(operator.add, shape, gap)) > MAX_ELEMENTS:
            raise InvalidCase(f"{role}={shape_text(shape)} spans more than 2^48 elements. Use a smaller one.")


def _check_settings(case: Case) -> None:
    _check_types(case)
    if case.fuse is not Fuse.NONE and case.op is Op.WGRAD:
        raise InvalidCase(f"fuse={case.fuse} belongs to fwd and dgrad, not to wgrad.")
    if case.density is not None:
        if not 0 <= case.density <= 1:
            raise InvalidCase(f"density={number_text(case.density)} must be from 0 to 1.")
        if case.data_kind is DataKind.FILE:
            raise InvalidCase("density can't thin out your own tensors. Leave it out.")
    if case.plan is not None and not _PLAN.fullmatch(case.plan):
        raise InvalidCase(f"{case.plan!r} is no plan. Plans look like engine76/k2=4 or jit:avx2.")


def _check_types(case: Case) -> None:
    dtype, outs = case.dtype, FORMATS[case.dtype].outs
    if dtype is DType.I32:
        raise InvalidCase("i32 is only the compute or result type of i8 and u8. Use dtype=i8 out=i32.")
    if case.out not in (dtype, *outs):
        others = f"Choose from {', '.join((dtype, *outs))}." if outs else "Leave it out."
        raise InvalidCase(f"dtype={dtype} can't have out={case.out}. {others}")
    if dtype.integer:
        _check_integers(case)
    elif case.compute not in FLOATS:
        raise InvalidCase(
            f"dtype={dtype} can't have compute={case.compute}. Choose from {', '.join(FLOATS)}."
        )


def _check_integers(case: Case) -> None:
    if case.op is Op.WGRAD or case.compute is not DType.I32:
        raise InvalidCase(f"dtype={case.dtype} is for fwd and dgrad with compute=i32 only.")
    for role in (Role.X, Role.W, Role.Y) if case.is_quantized else ():
        check_zero_points(role, case.zero_points(role), case.placements[role].dtype)
    refusal = f"dtype={case.dtype} can't hold data={case.data}."
    if case.data_kind is DataKind.CONST:
        value, least = float(case.data.partition(":")[2]), 0 if DType.U8 in (case.dtype, case.wtype) else -128
        if not (value.is_integer() and least <= value <= 127):
            raise InvalidCase(f"{refusal} Use a whole number from {least} to 127.")
    elif case.data_kind in (DataKind.UNIFORM, DataKind.NORMAL):
        raise InvalidCase(f"{refusal} Use data=ints or data=wide.")
