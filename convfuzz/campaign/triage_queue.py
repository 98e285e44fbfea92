"""The failures that wait to be investigated, and whose turn it is.

Failures of one engine that fail in one way mostly have one cause, so such a bucket has one investigation at
a time: its finding will probably explain the rest.
"""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from convfuzz.records.fault import Harm
from convfuzz.records.finding import Failure
from convfuzz.records.run import Verdict

# The cheapest failures of a bucket wait in memory, and the others only in the corpus.
KEPT = 32
# After this many investigations in a row that taught nothing, a bucket rests, twice as long each time.
_PATIENCE = 2
_FIRST_REST_SECONDS = 4.0
_LONGEST_REST_SECONDS = 3600.0
# When the search is over, a bucket with this many is left pending.
MOST_FRUITLESS = 8
_REPEATS_KEPT = 2**14


class QueuedFailure(NamedTuple):
    failure: Failure
    audit: str = ""
    """The finding that explains it already, if any. A second cause may hide in that finding's region."""
    suspect: str = ""
    """A shipped finding that may explain it. A few runs tell, and only if they say no is it minimized."""
    familiar: bool = False
    """Whether a shipped fault fails so on its engine. It is then mostly that, just outside its region."""
    cleared: bool = False
    """Whether runs have said that its suspect doesn't explain it. No region then counts against them."""


@dataclass
class _Bucket:
    waiting: list[QueuedFailure] = field(default_factory=list)
    taken: QueuedFailure | None = None
    turns: int = 0
    fruitless: int = 0
    resting_until: float = 0.0
    overflowed: bool = False
    exhausted: bool = False
    """Whether its last investigations came to their end, and showed nothing new."""
    asked: set[str] = field(default_factory=set)
    """The suspects that have had their few runs. Each gets them once."""


class TriageQueue:
    def __init__(self) -> None:
        self._buckets: dict[tuple[str, ...], _Bucket] = {}
        self._repeats: dict[tuple[str, ...], None] = {}
        """The latest cases whose failures are likely to be known faults, by `_case_key`."""
        self.closing = False
        """Whether the search is over, after which no bucket rests and the most harmful go first."""

    def add(self, item: QueuedFailure) -> None:
        bucket = self._buckets.setdefault(_key(item.failure), _Bucket())
        held = [*bucket.waiting, *([bucket.taken] if bucket.taken else [])]
        if any(_same(each.failure, item.failure) for each in held):
            return
        if item.suspect in bucket.asked:
            item = item._replace(suspect="")
        bisect.insort(bucket.waiting, item, key=_cost)
        if len(bucket.waiting) > KEPT:
            bucket.overflowed |= not bucket.waiting.pop().audit

    def take(
        self, env_id: str, is_ours: Callable[[Failure], bool], now: float, only_promising: bool = False
    ) -> tuple[QueuedFailure, bool] | None:
        """The next failure for a worker of that kind of environment, and whether it is promising.

        One with a suspect goes first even if `only_promising`: it is quick, and mostly explains many others.
        """
        # Engines that fail one case alike mostly share a cause, so they wait for the first one's finding.
        under_way = {_case_key(each.taken.failure) for each in self._buckets.values() if each.taken}
        suspected = {each.taken.suspect for each in self._buckets.values() if each.taken} - {""}
        best: tuple[tuple[object, ...], _Bucket, int] | None = None
        for bucket in self._open(env_id):
            if bucket.taken or not bucket.waiting:
                continue
            item = bucket.waiting[place := self._place(bucket)]
            promising = self._is_promising(bucket, item)
            rests = now < bucket.resting_until and not self.closing
            if not item.suspect and (rests or (only_promising and not promising)):
                continue
            if _case_key(item.failure) in under_way or item.suspect in suspected:
                continue
            # Silent failures go first. While the unpromising keep coming, that would starve their loud ones.
            by_harm = (bool(item.audit), _harm(item), bucket.turns)
            turn = by_harm if promising or self.closing else (bucket.turns, _harm(item))
            order = (not item.suspect, not promising, *turn, _cost(item))
            if (best is None or order < best[0]) and is_ours(item.failure):
                best = (order, bucket, place)
        if best is None:
            return None
        _, bucket, place = best
        bucket.taken = bucket.waiting.pop(place)
        bucket.turns += 1
        return bucket.taken, self._is_promising(bucket, bucket.taken)

    def close(
        self,
        failure: Failure,
        now: float,
        *,
        fruitful: bool = False,
        ended: bool = True,
    ) -> QueuedFailure:
        """Ends the investigation of a failure that was taken. It was fruitful if it gave an unknown fault."""
        bucket = self._buckets[_key(failure)]
        item, bucket.taken = bucket.taken, None
        assert item is not None
        if item.suspect:
            bucket.asked.add(item.suspect)
            bucket.waiting = [
                each._replace(suspect="") if each.suspect == item.suspect else each for each in bucket.waiting
            ]
        if fruitful:
            bucket.fruitless = 0
        elif not (item.audit or item.suspect):
            bucket.fruitless += 1
            if bucket.fruitless >= _PATIENCE:
                rest = _FIRST_REST_SECONDS * 2 ** min(bucket.fruitless - _PATIENCE, 16)
                bucket.resting_until = now + min(rest, _LONGEST_REST_SECONDS)
        bucket.exhausted = ended and bucket.fruitless >= _PATIENCE
        return item

    def remove_explained(self, explained: Callable[[Failure], object]) -> list[Failure]:
        """Takes out the waiting failures that are explained by now."""
        removed = []
        for bucket in self._buckets.values():
            items, bucket.waiting = bucket.waiting, []
            for item in items:
                if item.audit or item.cleared or not explained(item.failure):
                    bucket.waiting.append(item)
                else:
                    removed.append(item.failure)
        return removed

    def wants_refill(self) -> bool:
        """Whether a bucket has run dry that left failures in the corpus. If so, all are to be added again."""
        dry = any(
            bucket.overflowed and not bucket.taken and all(item.audit for item in bucket.waiting)
            for bucket in self._open(None)
        )
        for bucket in self._buckets.values() if dry else ():
            bucket.overflowed = False
        return dry

    def has_work(self, environment: str | None = None) -> bool:
        return any(bucket.overflowed or bucket.taken or bucket.waiting for bucket in self._open(environment))

    @property
    def unexamined(self) -> bool:
        """Whether a failure waits of which nothing like it was found harmless or known."""
        return any(
            not item.audit
            for bucket in self._buckets.values()
            if not bucket.exhausted
            for item in filter(None, (bucket.taken, *bucket.waiting))
        )

    def held(self) -> list[Failure]:
        """The failures in memory that nothing explains yet."""
        items = (item for bucket in self._buckets.values() for item in (bucket.taken, *bucket.waiting))
        return [item.failure for item in items if item and not item.audit]

    def note_repeat(self, failure: Failure) -> None:
        """Notes that a known fault is the likely cause wherever this failure's case fails alike."""
        self._repeats[_case_key(failure)] = None
        if len(self._repeats) > _REPEATS_KEPT:
            del self._repeats[next(iter(self._repeats))]

    def _place(self, bucket: _Bucket) -> int:
        """Which of a bucket's waiting failures is its next."""
        for place, item in enumerate(bucket.waiting):
            if item.suspect:
                return place
        if bucket.fruitless >= _PATIENCE:
            # If the cheapest taught nothing, neither will the next cheapest, so the choice moves about.
            return bucket.fruitless * 7 % len(bucket.waiting)
        return next((n for n, each in enumerate(bucket.waiting) if self._is_promising(bucket, each)), 0)

    def _is_promising(self, bucket: _Bucket, item: QueuedFailure) -> bool:
        """Whether a failure is likely to be a new fault.

        It isn't if `note_repeat` has named its case. On a GPU, most hangs are only slow. An engine's wrong
        values have many causes, so they stay promising after the first has turned out to be a known fault.
        """
        failure = item.failure
        slow = failure.run.verdict is Verdict.HANG and failure.environment.on_gpu
        is_repeat = not failure.regressed and (item.familiar or _case_key(failure) in self._repeats)
        in_vain = bucket.fruitless >= (_PATIENCE if _harm(item) is Harm.SILENT_BY_DEFAULT else 1)
        return not (item.audit or item.suspect or in_vain or slow or is_repeat)

    def _open(self, environment: str | None) -> Iterator[_Bucket]:
        for key, bucket in self._buckets.items():
            if environment in (None, key[0]) and not (self.closing and bucket.fruitless >= MOST_FRUITLESS):
                yield bucket


def _key(failure: Failure) -> tuple[str, ...]:
    run = failure.run
    return failure.environment.id, run.case.op, run.engine, run.verdict, str(failure.regressed)


def _case_key(failure: Failure) -> tuple[str, ...]:
    return str(failure.run.case), failure.run.verdict


def _harm(item: QueuedFailure) -> Harm:
    """What it would do as a first choice. Its best rank is known only after minimizing."""
    return Harm.of(item.failure.run.verdict, 0, deprecated=False)


def _cost(item: QueuedFailure) -> tuple[bool, bool, bool, int]:
    failure = item.failure
    return bool(item.audit), failure.run.rank is None, not failure.history, failure.run.case.work


def _same(one: Failure, other: Failure) -> bool:
    return one.run.plan == other.run.plan and str(one.run.case) == str(other.run.case)
