"""Which case indices have been counted, so that each counts once whatever dies in between."""

import bisect
from collections.abc import Iterable, Iterator, Sequence


class CaseRanges:
    """Gives out indices in ranges. What a worker doesn't finish is given out again, lowest first."""

    def __init__(self, limit: int | None, next_index: int = 0, gaps: Iterable[Sequence[int]] = ()) -> None:
        self._limit = limit
        self._next = next_index
        self._returned = sorted((start, stop) for start, stop in gaps)
        self._taken: set[range] = set()

    @property
    def remaining(self) -> int | None:
        """How many indices can be taken now; None if they never end."""
        if self._limit is None:
            return None
        returned = sum(max(0, min(stop, self._limit) - start) for start, stop in self._returned)
        return returned + max(0, self._limit - self._next)

    @property
    def complete(self) -> bool:
        return not self._taken and self.remaining == 0

    def left(self) -> Iterator[int]:
        """The indices below the limit that aren't counted yet, lowest first."""
        next_index, gaps = self.saved()
        for start, stop in (*gaps, (next_index, self._limit or 0)):
            yield from range(start, min(stop, self._limit or stop))

    def take(self, most: int) -> range:
        """The next range of at most `most` indices; empty if none are left."""
        again = bool(self._returned)
        start, end = self._returned[0] if again else (self._next, self._next + most)
        stop = min(end, start + most, end if self._limit is None else self._limit)
        if stop <= start:
            return range(0)
        if again:
            self._returned[:1] = [(stop, end)] if stop < end else []
        else:
            self._next = stop
        self._taken.add(range(start, stop))
        return range(start, stop)

    def settle(self, indices: range, done: int) -> None:
        """Counts the first `done` of these taken indices, and puts the others back."""
        self._taken.remove(indices)
        if done < len(indices):
            bisect.insort(self._returned, (indices.start + done, indices.stop))

    def saved(self) -> tuple[int, list[tuple[int, int]]]:
        """The arguments, after the limit, for ranges that give out just the indices not counted yet."""
        return self._next, sorted([*self._returned, *((each.start, each.stop) for each in self._taken)])
