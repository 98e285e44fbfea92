"""Finds out whether a remainder decides a fault, and of which size of the implied product of matrices.

Kernels cut that product's rows, columns and sums into tiles, and many faults lie in a last, partial tile.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from random import Random

from convfuzz.case.axes import AXES, Parameters
from convfuzz.case.case import Case
from convfuzz.records.region import SampleStatus, SizeLimit
from convfuzz.regions.measures import MATRIX_MEASURES, MEASURES, factors, is_scattered
from convfuzz.regions.parameters import LARGE, fitted, is_affordable
from convfuzz.regions.rules import TILE, tile_rule
from convfuzz.sameness.standing import stays_inside
from convfuzz.triage.retest import SEEDS, Retester

# Below this, the samples around each parameter cover more than a tile's length.
_LEAST_COUNT = 16
_ROUND = (8, 16, 32, 64, 128)
# How far below and above the smallest case's count the wide search looks, as a factor.
_REACH = 4
_MOST_TRADES = 12
# So many of the counts that the wide search finds are tried again with other remainders.
_MOST_VARIED = 10
BRIEF, THOROUGH = 96, 480
"""The tries of a wide search, as a finding is first surveyed and as it is mapped."""


class TileSampler:
    """Varies the largest size of a failing case. `samples` has what was seen of its counts."""

    def __init__(self, retester: Retester, case: Case) -> None:
        self._retester, self._case = retester, case
        sizes = factors(case)
        self.source = max(sizes, key=sizes.__getitem__)
        self._count = sizes[self.source]
        self.samples = {self._count: SampleStatus.FAILS}

    def look_nearby(self, whole_tile: bool) -> bool:
        """Samples the next counts and the next round ones. Says whether any of them passes."""
        count = self._count
        if count < _LEAST_COUNT:
            return False
        rounds = [(count // each + 1) * each for each in _ROUND]
        self._sample([count + 1, count + 2, *rounds], SEEDS)
        if not self._with(SampleStatus.PASSES):
            return False
        steps = [
            *range(1, TILE + 1 if whole_tile else 9),
            *range(8, TILE, 8),
            *range(TILE, 9 * TILE, TILE),
        ]
        self._sample((count + step for step in steps), SEEDS)
        self._sample((first + each for first, each in zip(rounds, _ROUND, strict=True)), SEEDS)
        return True

    def limit(self, tries: int) -> SizeLimit | None:
        """After `look_nearby`: the matrix size that decides, whichever factors make it up, if one does."""
        name = self._matrix_size()
        failing, passing = self._with(SampleStatus.FAILS), self._with(SampleStatus.PASSES)
        is_window = min(passing) > max(failing)
        if name is None or (is_window and self._count < LARGE):
            return None
        is_regular = not is_window and not tile_rule(failing, passing).is_erratic
        traded, nearby = self._trades(name, failing), dict(self.samples)
        if is_regular:
            return self._limit_of(name) if traded - {SampleStatus.UNKNOWN} == {SampleStatus.FAILS} else None
        self._search_widely(tries)
        limit, recurs = (
            self._limit_of(name),
            len({each // TILE for each in self._with(SampleStatus.FAILS)}) > 2,
        )
        self.samples = nearby
        # Where failures follow no rule, a case may pass for any change, so only one that fails tells.
        return limit if SampleStatus.FAILS in traded or (recurs and is_scattered(limit)) else None

    def _matrix_size(self) -> str | None:
        """The one of which the varied size is a factor."""
        larger = fitted(self._case, {self.source: 2 * self._count})
        changed = (
            name
            for name in MATRIX_MEASURES
            if larger and MEASURES[name](larger) != MEASURES[name](self._case)
        )
        return next(changed, None)

    def _trades(self, name: str, failing: Iterable[int]) -> set[SampleStatus]:
        """How cases come out that have a failing case's matrix size, made up of other factors."""
        cases = (case for count in failing for case in self._refactored(name, count))
        return {self._status(case, SEEDS) for case in islice(cases, _MOST_TRADES)}

    def _refactored(self, name: str, count: int) -> Iterator[Case]:
        whole, measure = fitted(self._case, {self.source: count}), MEASURES[name]
        assert whole
        sizes = factors(whole)
        moves: list[Parameters] = [
            {self.source: count * size, other: 1}
            for other, size in sizes.items()
            if other != self.source and size > 1
        ]
        for divisor in islice((each for each in range(2, math.isqrt(count) + 1) if count % each == 0), 3):
            moves += [
                {self.source: count // divisor, other: size * divisor}
                for other, size in sizes.items()
                if other != self.source
            ]
            if whole.rank < len(AXES):
                axis = AXES[-whole.rank - 1]
                moves.append({self.source: count // divisor, "rank": whole.rank + 1, f"size.{axis}": divisor})
        cases = filter(None, (fitted(whole, move) for move in moves))
        others = [each for each in MATRIX_MEASURES.values() if each is not measure]
        return (case for case in cases if all(each(case) == each(whole) for each in (measure, *others)))

    def _search_widely(self, tries: int) -> None:
        """Looks for more failures at the same remainder, and then for other remainders beside those."""
        count = self._count
        lower = range(count - TILE, count // _REACH, -TILE)[: tries // 2]
        higher = range(count + TILE, count * _REACH, TILE)
        self._sample([*lower, *Random(count).sample(higher, min(len(higher), tries - len(lower)))], 1)
        failing = self._with(SampleStatus.FAILS)
        for found in failing[::-1][: _MOST_VARIED * tries // THOROUGH]:
            start = found - found % TILE
            self._sample([found - 1, found + 1, *range(start, start + TILE, 8)], 2)

    def _limit_of(self, name: str) -> SizeLimit:
        cases = ((fitted(self._case, {self.source: count}), status) for count, status in self.samples.items())
        seen = [(MEASURES[name](case), status) for case, status in cases if case]
        failing = sorted({value for value, status in seen if status is SampleStatus.FAILS})
        passing = sorted({value for value, status in seen if status is SampleStatus.PASSES} - {*failing})
        below = max((value for value in passing if value < failing[0]), default=0)
        return SizeLimit(
            name, below, failing[0], tuple(failing), tuple(each for each in passing if each > below)
        )

    def _with(self, status: SampleStatus) -> tuple[int, ...]:
        return tuple(sorted(count for count, found in self.samples.items() if found is status))

    def _sample(self, counts: Iterable[int], seeds: int) -> None:
        for count in counts:
            if count > 0 and count not in self.samples and self._retester.has_time:
                status = self._status(fitted(self._case, {self.source: count}), seeds)
                if status is not SampleStatus.UNKNOWN:
                    self.samples[count] = status

    def _status(self, case: Case | None, seeds: int) -> SampleStatus:
        """Another symptom says nothing of this fault."""
        target, plan = self._retester.sandbox.environment.target, self._retester.followed.plan
        if not (case and is_affordable(case, self._case) and stays_inside(target, plan, self._case, case)):
            return SampleStatus.UNKNOWN
        retest = self._retester.retest(case, seeds)
        return retest.status if retest.same or retest.status is SampleStatus.PASSES else SampleStatus.UNKNOWN
