"""Reads and checks a config's [random] table."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from convfuzz.case.formats import FORMATS
from convfuzz.case.keys import KEYS
from convfuzz.case.kinds import Layout, Op
from convfuzz.errors import UserError, suggest
from convfuzz.generate.chooser import Weights
from convfuzz.generate.mix import FAMILIES, PUSHABLE, Mix
from convfuzz.generate.table import Table, as_list, is_number, shown

MIX_KEYS = tuple(field.name for field in fields(Mix) if field.name != "limits")
# Each is in order from the plainest, which is where Hypothesis shrinks to.
_CHOICES: dict[str, Sequence[object]] = {
    "op": [str(op) for op in Op],
    "rank": (1, 2, 3),
    "dtype": tuple(
        dict.fromkeys(["f32", "f64", "f16", "bf16", "i8", *(name for name in FORMATS if name != "i32")])
    ),
    "layout": [str(layout) for layout in Layout],
    "data": ("ints", "wide", "uniform", "normal", "const"),
    "family": FAMILIES,
    "extremes": (0, 1, 2),
    "push": PUSHABLE,
}
# Below the least, a fraction of the usual budget holds no convolution. Within the most, no axis outgrows
# the 2**31 that a case allows.
_LEAST_BUDGET = 16
_BUDGETS = {
    "work": (_LEAST_BUDGET, 10**13),
    "max_work": (_LEAST_BUDGET, 10**13),
    "elements": (_LEAST_BUDGET, 2**31 - 1),
    "max_elements": (_LEAST_BUDGET, 2**31 - 1),
    "headroom": (1, 4096),
    "tile": (32, 2**16),
}


def read_values(tables: Sequence[Table], keys: Sequence[str]) -> dict[str, Any]:
    """Weights, shares and budgets, of which each table overrides those before it."""
    values: dict[str, Any] = {}
    for table in tables:
        stated: dict[str, Any] = {key: _value(table, key) for key in keys if key in table}
        values |= stated
        for usual in ("work", "elements"):
            most = f"max_{usual}"
            if usual in stated and most not in stated:
                values[most] = max(values.get(most, 0), stated[usual])
            elif usual in stated and stated[usual] > stated[most]:
                raise UserError(f"{table.path(usual)} is above {most}. Lower it, or raise {most}.")
    return values


def read_mix(tables: Sequence[Table]) -> Mix:
    values = read_values(tables, MIX_KEYS)
    mix = Mix(**values)
    if "fwd" not in mix.op.choices or "ints" not in mix.data.choices:
        values["dtype"] = mix.dtype.without(*(name for name, form in FORMATS.items() if form.integer))
        if not values["dtype"].choices:
            raise UserError("dtype i8 or u8 needs op fwd and data ints. Allow those, or add another dtype.")
    values["push"] = mix.push.without(*mix.forbidden)
    if not values["push"].choices:
        raise UserError(
            f"push names only {', '.join(mix.push.choices)}, which a share of 0 rules out. "
            "Raise grouped, strided or dilated, or push something else."
        )
    return Mix(**values)


def _value(table: Table, key: str) -> object:
    if key in _CHOICES:
        return _weights(table, key)
    return table.whole(key, *_BUDGETS[key]) if key in _BUDGETS else table.share(key)


def _weights(table: Table, key: str) -> Weights[object]:
    value = table.values[key]
    pairs = value.items() if isinstance(value, dict) else [(choice, 1) for choice in as_list(value)]
    known = {str(choice): choice for choice in _CHOICES[key]}
    weights = dict.fromkeys(known.values(), 0.0)
    for written, weight in pairs:
        name = str(written).strip().lower()
        if key in ("dtype", "layout"):
            name = KEYS[key].read(key, name)  # Takes every spelling that a line takes.
        if name not in known:
            raise UserError(f"{table.path(key)} can't be {shown(written)}. {suggest(name[:60], known)}")
        if not is_number(weight) or weight < 0:
            raise UserError(f"{table.path(key)}.{name} takes a weight of 0 or more, not {shown(weight)}.")
        weights[known[name]] += weight
    if not any(weights.values()):
        raise UserError(f"{table.path(key)} allows nothing. Give it some of {', '.join(known)}.")
    return Weights.of(weights)
