"""Turns records into Arrow values and back, by their annotations. Stored data never chooses a type."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from convfuzz.case.axes import Value
from convfuzz.case.case import Case
from convfuzz.corpus.upgrades import cause_in_words
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.region import SampleStatus
from convfuzz.records.run import Evidence, Run

_TIME = pa.timestamp("us", "UTC")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Codec(NamedTuple):
    type: Any
    """The Arrow type."""
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]
    """Raises ValueError, TypeError or a UserError on a value that no record could have held."""


def text(value: str) -> str:
    """Arguments and libraries' messages can hold bytes that aren't UTF-8, which Parquet refuses."""
    return str(value) if value.isascii() else value.encode(errors="backslashreplace").decode()


def rows_of(batch: Any) -> list[dict[str, Any]]:
    """Rows to decode. Times stay numbers, because Arrow imports pandas to convert one, which takes long."""
    columns = [column.view(pa.int64()) if column.type == _TIME else column for column in batch.columns]
    return list(pa.RecordBatch.from_arrays(columns, batch.schema.names).to_pylist())


def _checked(kind: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"{value!r:.40} has the wrong type")
        return value

    return check


def _listed(item: Codec, count: int | None = None) -> Codec:
    def decode(values: list[Any]) -> tuple[Any, ...]:
        if count not in (None, len(values)):
            raise ValueError(f"a list has {len(values)} values, not {count}")
        return tuple(map(item.decode, values))

    return Codec(pa.list_(item.type), lambda values: [item.encode(value) for value in values], decode)


def time_of(value: int | datetime) -> datetime:
    """`rows_of` leaves a column of times as numbers, but not a time within a column."""
    return value.astimezone(UTC) if isinstance(value, datetime) else _EPOCH + timedelta(microseconds=value)


@lru_cache(maxsize=4096)
def _sample(value: str, status: str) -> tuple[Value, SampleStatus]:
    return _checked(Value)(json.loads(value)), SampleStatus(status)


_parsed = lru_cache(maxsize=4096)(Case.parse)
_TEXT = Codec(pa.string(), text, _checked(str))
_FIXED: dict[Any, Codec] = {
    str: _TEXT,
    Plan: Codec(pa.string(), text, lambda name: Plan(_TEXT.decode(name))),
    int: Codec(pa.int64(), int, _checked(int)),
    float: Codec(pa.float64(), float, _checked(float)),
    bool: Codec(pa.bool_(), bool, _checked(bool)),
    datetime: Codec(_TIME, _checked(datetime), time_of),
    Case: Codec(pa.string(), str, lambda line: _parsed(_TEXT.decode(line))),
    # A sweep's values are numbers, words or switches, and JSON keeps them apart in one column.
    tuple[Value, SampleStatus]: Codec(
        pa.struct([("value", pa.string()), ("status", pa.string())]),
        lambda sample: {"value": json.dumps(sample[0]), "status": str(sample[1])},
        lambda sample: _sample(sample["value"], sample["status"]),
    ),
}
# A row of the picture uses all 64 bits.
_FIELDS = {(Evidence, "picture"): _listed(Codec(pa.uint64(), int, _checked(int)))}


@cache
def codec(kind: Any) -> Codec:
    if kind in _FIXED:
        return _FIXED[kind]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        return _listed(codec(arguments[0]), None if arguments[-1] is ... else len(arguments))
    if origin is dict:
        return _mapped(codec(arguments[1]))
    if origin is types.UnionType:
        (present,) = set(arguments) - {types.NoneType}
        return _optional(codec(present))
    if issubclass(kind, StrEnum):
        return Codec(pa.string(), str, kind)
    return _run() if kind is Run else _record(kind)


def _run() -> Codec:
    """A run, with its plan's traits as words in the column `notes`."""
    fields, notes = _record(Run), codec(tuple[str, ...])

    def encode(run: Run) -> dict[str, Any]:
        return {**fields.encode(run), "notes": list(run.plan.traits.notes)}

    def decode(row: dict[str, Any]) -> Run:
        run: Run = fields.decode(row)
        plan = Plan(run.plan, Traits.from_notes(notes.decode(row.get("notes") or [])))
        cause = run.cause if row.get("cause") else cause_in_words(run.verdict, run.detail)
        return dataclasses.replace(run, plan=plan, cause=cause)

    return Codec(pa.struct([*fields.type, ("notes", notes.type)]), encode, decode)


def _optional(item: Codec) -> Codec:
    return Codec(
        item.type,
        lambda value: None if value is None else item.encode(value),
        lambda value: None if value is None else item.decode(value),
    )


def _mapped(item: Codec) -> Codec:
    return Codec(
        pa.map_(pa.string(), item.type),
        lambda mapping: [(text(key), item.encode(value)) for key, value in mapping.items()],
        lambda pairs: {_TEXT.decode(key): item.decode(value) for key, value in pairs},
    )


def _record(kind: Any) -> Codec:
    hints = typing.get_type_hints(kind)
    parts = {
        field.name: _FIELDS.get((kind, field.name)) or codec(hints[field.name])
        for field in dataclasses.fields(kind)
    }

    readers = [
        (name, part.decode, _has_default(kind.__dataclass_fields__[name])) for name, part in parts.items()
    ]

    def decode(row: dict[str, Any]) -> Any:
        # A file from before a field was added lacks it or holds null, and the field takes its default.
        return kind(
            **{
                name: read(value)
                for name, read, has_default in readers
                if (value := row.get(name)) is not None or not has_default
            }
        )

    return Codec(
        pa.struct([(name, part.type) for name, part in parts.items()]),
        lambda record: {name: part.encode(getattr(record, name)) for name, part in parts.items()},
        decode,
    )


def _has_default(field: "dataclasses.Field[Any]") -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
