"""The keys that make an integer case a quantized one, and the checks of their values.

A stored integer q stands for the real number scale·(q − zero point).
"""

import operator
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from convfuzz.case.formats import FORMATS
from convfuzz.case.keys import AUTO, DEFAULTS
from convfuzz.case.kinds import DType, Role
from convfuzz.errors import InvalidCase

SCALES = ("xscale", "wscale", "yscale")
ZEROS = ("xzero", "wzero", "yzero")
PER_CHANNEL = ("wscale", "wzero")
UNQUANTIZED = {name: DEFAULTS[name] for name in ("wtype", "btype", *SCALES, *ZEROS)}
"""Each of these keys with its default."""
PLAIN_FIELDS = UNQUANTIZED | {name: (UNQUANTIZED[name],) for name in PER_CHANNEL}
"""The defaults as a case holds them."""

# Two scales times each other and divided by a third stay a normal f32 number.
LEAST_SCALE, MOST_SCALE = 2.0**-40, 2.0**40
_MOST_VALUES = 2**16


def quantization_fields(given: Mapping[str, Any], dtype: DType, has_bias: bool) -> dict[str, Any]:
    """The fields of a case from its arguments. A type that it would have anyway becomes `auto`."""
    fields: dict[str, Any] = {
        "wtype": _type("wtype", given["wtype"], DType.I8 if dtype.integer else dtype, DType.U8),
        "btype": _type("btype", given["btype"], DType.F32, DType.I32),
    }
    if not has_bias:
        fields["btype"] = AUTO
    for name in (*SCALES, *ZEROS):
        check, value = _scale if name in SCALES else _zero, given[name]
        if name in PER_CHANNEL:
            fields[name] = tuple([check(name, each) for each in _listed(name, value)])
        else:
            fields[name] = check(name, value)
    if not dtype.integer and fields != PLAIN_FIELDS:
        name = next(name for name, value in fields.items() if value != PLAIN_FIELDS[name])
        raise InvalidCase(f"{name} is for dtype=i8 and u8, not for {dtype}. Use one of those, or alpha.")
    return fields


def check_zero_points(role: Role, zeros: Sequence[int], dtype: DType) -> None:
    """A tensor must be able to hold its zero point. A result that is no integer takes those of a byte."""
    least, most = FORMATS[dtype].saturates or (-128, 255)
    for zero in zeros:
        if not least <= zero <= most:
            raise InvalidCase(f"{role} is {dtype}, so {role}zero takes {least} to {most}, not {zero}.")


def _type(key: str, value: str, usual: DType, other: DType) -> str:
    if value not in (AUTO, usual, other):
        raise InvalidCase(f"{key} can't be {str(value)[:40]!r}. Choose from {usual}, {other}.")
    return str(other) if value == other else AUTO


def _listed(key: str, value: Any) -> Sequence[Any]:
    values = value if isinstance(value, Sequence) else (value,)
    if not 1 <= len(values) <= _MOST_VALUES:
        raise InvalidCase(f"{key} takes 1 to {_MOST_VALUES:,} values, not {len(values):,}.")
    return values


def _scale(key: str, value: Any) -> float:
    if not (isinstance(value, Real) and LEAST_SCALE <= float(value) <= MOST_SCALE):
        raise InvalidCase(f"{key} takes positive numbers from 2^-40 to 2^40, not {value!r:.40}.")
    return float(value)


def _zero(key: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidCase(f"{key} takes whole numbers, not {value!r:.40}.") from None
