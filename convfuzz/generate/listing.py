"""The cases that a config spells out: listed lines, then grids of every combination."""

import math
from dataclasses import dataclass

from convfuzz.case.case import Case
from convfuzz.case.keys import KEYS
from convfuzz.errors import InvalidCase, UserError, suggest
from convfuzz.generate.table import Table, as_list, shown

# Every case is checked when the config is read, which takes a few seconds for this many.
MAX_LISTED = 50_000

Grid = tuple[tuple[str, ...], ...]
"""Axes, each a choice of parts of a line. The last axis changes fastest."""


@dataclass(frozen=True)
class Listing:
    grids: tuple[Grid, ...] = ()
    lines: tuple[str, ...] = ()
    """The cases that are listed one by one. They are the first grid too."""

    def __len__(self) -> int:
        return sum(map(_size, self.grids))

    def __getitem__(self, i: int) -> Case:
        for grid in self.grids:
            if i < _size(grid):
                return _case(grid, i)
            i -= _size(grid)
        raise IndexError(i)


def read_listing(config: Table) -> Listing:
    grids: list[Grid] = [(_lines(config),)] if "cases" in config else []
    grids += [_grid(Table("grid", values, None)) for values in as_list(config.values.get("grid", []))]
    total = sum(map(_size, grids))
    if total > MAX_LISTED:
        raise UserError(
            f"It lists {total:,} cases, and the limit is {MAX_LISTED:,}. "
            "Write them to a case file and use run --from FILE."
        )
    if not total and ("cases" in config or "grid" in config):
        raise UserError("It lists no case. Add one, or leave out cases and grid to get random ones.")
    for grid in grids:
        for i in range(_size(grid)):
            _case(grid, i)
    return Listing(tuple(grids), grids[0][0] if "cases" in config else ())


def _size(grid: Grid) -> int:
    return math.prod(map(len, grid))


def _case(grid: Grid, i: int) -> Case:
    parts: list[str] = []
    for axis in reversed(grid):
        i, choice = divmod(i, len(axis))
        parts.insert(0, axis[choice])
    # A line starts with its pass, wherever the grid has that axis.
    line = " ".join(sorted(parts, key=lambda part: "=" in part))
    try:
        return Case.parse(line)
    except InvalidCase as error:
        raise UserError(f"In the case {line[:200]!r}: {error}") from None


def _lines(config: Table) -> tuple[str, ...]:
    texts = as_list(config.values["cases"])
    if not all(isinstance(text, str) for text in texts):
        raise config.wrong("cases", 'lines in quotes, as in ["fwd x=1x3x8x8 w=4x3x3x3"]')
    return tuple(
        line.strip() for text in texts for line in text.splitlines() if line.partition("#")[0].strip()
    )


def _grid(table: Table) -> Grid:
    axes = tuple(_axis(table, key) for key in table.values)
    if "op" not in table:
        raise UserError('A grid needs its passes. Add op = ["fwd", "dgrad", "wgrad"].')
    return axes


def _axis(table: Table, key: str) -> tuple[str, ...]:
    values = as_list(table.values[key])
    if not values or not all(isinstance(value, str | int | float) for value in values):
        raise table.wrong(key, 'a list of values as a line has them, such as [1, 2, "2,1"]')
    texts = [str(value).partition("#")[0] for value in values]
    if key == "op":
        return tuple(texts)
    if key in KEYS:
        return tuple(f"{key}={text}" for text in texts)
    if not all("=" in text or not text for text in texts):
        raise UserError(
            f"{shown(key)} is no key of a case. {suggest(key, ('op', *KEYS))} An axis with a name of "
            'your own takes parts of a line, such as "dtype=f16 compute=f16".'
        )
    return tuple(texts)
