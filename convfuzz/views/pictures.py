"""The geometry of the page's pictures. The templates turn it into SVG."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from convfuzz.case.axes import parameters
from convfuzz.records.finding import Finding
from convfuzz.records.region import SampleStatus
from convfuzz.records.run import PICTURE_COLUMNS, PICTURE_ROWS, Evidence
from convfuzz.regions.rules import value_text

CHART_WIDTH, CHART_HEIGHT = 300, 120
_MAP_WIDTH, _MAP_HEIGHT, _LARGEST_CELL = 320, 256, 24
_MOST_TICKS = 4


class WrongMap(NamedTuple):
    rows: int
    columns: int
    cell: int
    """Pixels on a side."""
    bars: list[tuple[int, int, int]]
    """The row, first column and length of each run of wrong cells."""
    exact: bool
    """Whether a cell is one element."""


class Sample(NamedTuple):
    text: str
    status: SampleStatus
    own: bool
    """Whether it is the smallest case's value."""


class Strip(NamedTuple):
    parameter: str
    samples: list[Sample]

    @property
    def matters(self) -> bool:
        return any(sample.status is SampleStatus.PASSES for sample in self.samples)


class Chart(NamedTuple):
    title: str
    points: str
    last: tuple[float, float]
    across: list[tuple[float, str]]
    """Ticks, each with its place and its label."""
    up: list[tuple[float, str]]


def wrong_cells(evidence: Evidence | None) -> list[list[bool]]:
    """The picture in `evidence`, row by row. Empty if no element is wrong."""
    if evidence is None or not evidence.shape or min(evidence.shape) < 1 or not any(evidence.picture):
        return []
    rows = min(math.prod(evidence.shape[:-1]), PICTURE_ROWS)
    columns = min(evidence.shape[-1], PICTURE_COLUMNS)
    padded = (*evidence.picture, *[0] * rows)[:rows]
    return [[bool(bits >> column & 1) for column in range(columns)] for bits in padded]


def wrong_map(evidence: Evidence | None) -> WrongMap | None:
    cells = wrong_cells(evidence)
    if evidence is None or not cells:
        return None
    rows, columns, bars = len(cells), len(cells[0]), []
    for row, line in enumerate(cells):
        for wrong, run in itertools.groupby(range(columns), line.__getitem__):
            if wrong:
                places = list(run)
                bars.append((row, places[0], len(places)))
    cell = min(_MAP_WIDTH // columns, _MAP_HEIGHT // rows, _LARGEST_CELL)
    return WrongMap(rows, columns, cell, bars, rows * columns == math.prod(evidence.shape))


def strips(finding: Finding) -> list[Strip]:
    own = parameters(finding.run.case)
    return [
        Strip(name, [Sample(value_text(value), status, value == own.get(name)) for value, status in samples])
        for name, samples in ((sweep.parameter, sweep.samples) for sweep in finding.region.sweeps)
    ]


def chart(title: str, counts: Sequence[tuple[float, int]], *, steps: bool = False) -> Chart:
    """A count over seconds, from zero. With `steps`, it holds its value between two points."""
    seconds = max(1.0, *(time for time, _ in counts))
    unit, name = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 180 else (1, "s")
    top = max(1, *(count for _, count in counts))
    top = -(-top // _step(top)) * _step(top)
    points = [(0.0, float(CHART_HEIGHT))]
    for time, count in counts:
        x, y = round(time / seconds * CHART_WIDTH, 1), round((1 - count / top) * CHART_HEIGHT, 1)
        points += [(x, points[-1][1]), (x, y)] if steps else [(x, y)]
    across = range(0, int(seconds / unit) + 1, _step(seconds / unit))
    return Chart(
        title,
        " ".join(f"{x},{y}" for x, y in points),
        points[-1],
        [(round(tick * unit / seconds * CHART_WIDTH, 1), f"{tick} {name}") for tick in across],
        [(round((1 - tick / top) * CHART_HEIGHT, 1), _short(tick)) for tick in range(0, top + 1, _step(top))],
    )


def _step(top: float) -> int:
    """The smallest of 1, 2, 5, 10, 20 and so on that reaches `top` in a few ticks."""
    sizes: Iterator[int] = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    return next(size for size in sizes if size * _MOST_TICKS >= top)


def _short(count: int) -> str:
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= size:
            return f"{count / size:g}{suffix}"
    return str(count)
