"""Checks each call of a model as soon as it is recorded, and says how far that has come."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Call, Recording
from convfuzz.modelcheck.checker import Checker, Status
from convfuzz.modelcheck.rows import Row, row_of

_POLL_SECONDS = 0.05
# The estimate rests on this many of the latest calls. The first ones also pay for starting a sandbox.
_TIMED_CALLS = 200
_LEAST_TIMED = 5


class Watcher(NamedTuple):
    """Who hears of a check while it goes on."""

    doing: Callable[[str], None] = lambda _: None
    """Gets what takes the time."""
    settled: Callable[[Row], None] = lambda _: None
    """Gets the first rows of the answer, in their order."""
    failing: Callable[[Row], None] = lambda _: None
    """Gets a failing row as soon as it is confirmed, without its fault or its remedy."""


class FirstPass:
    """Afterwards the checker has the result of each call. Unless it `settles`, any row may yet change."""

    def __init__(self, recording: Recording, checker: Checker, watcher: Watcher, settles: bool) -> None:
        self._recording, self._checker, self._watcher = recording, checker, watcher
        self._settles = settles
        self._waiting: deque[Call] = deque()
        self._postponed: list[Call] = []
        self._taken = self._checked = 0
        self._seconds: deque[float] = deque(maxlen=_TIMED_CALLS)

    def run(self) -> None:
        while self._recording.is_open:
            self._take_new()
            if self._waiting and (self._recording.has_gone_round or not _is_on_gpu(self._waiting[0])):
                self._check(self._waiting.popleft())
            else:
                self._checker.sandboxes.leave_gpus()
                self._say_how_far()
                time.sleep(_POLL_SECONDS)
        self._take_new()
        if self._postponed:
            self._checker.forget(self._postponed)
            self._waiting.extendleft(reversed(self._postponed))
            self._postponed = []
        while self._waiting:
            self._check(self._waiting.popleft())

    def _take_new(self) -> None:
        new = list(self._recording.calls)[self._taken :]
        self._waiting += new
        self._taken += len(new)

    def _check(self, call: Call) -> None:
        self._say_how_far()
        recording, started = self._recording, time.monotonic()
        shares_gpu = recording.is_open and _is_on_gpu(call)
        try:
            result = self._checker.result(call)
        except UserError:
            if not shares_gpu:
                raise
            result = None
        # The model may leave too little memory. Only wrong values can't come of that.
        if result is None or (shares_gpu and not (result.passes or result.run.evidence)):
            self._postponed.append(call)
            self._settles = False
            return
        self._checked += 1
        self._seconds.append(time.monotonic() - started)
        is_in_doubt = not recording.is_open and (call in recording.refused or call in recording.fatal)
        self._settles &= result.status is Status.FINE and not is_in_doubt
        if self._settles:
            self._watcher.settled(row_of(call, result))
        elif result.alarm:
            self._watcher.failing(row_of(call, result))

    def _say_how_far(self) -> None:
        words = f"{self._checked:,} of {self._taken:,} calls checked"
        if (left := self._taken - self._checked) and len(self._seconds) >= _LEAST_TIMED:
            each = (sum(self._seconds) - max(self._seconds)) / (len(self._seconds) - 1)
            words += f", about {_rounded(left * each)} left"
        self._watcher.doing(words + "; the script still runs" * self._recording.is_open)


def _is_on_gpu(call: Call) -> bool:
    return bool(call.runtime.setup.spec.kind.on_gpu)


def _rounded(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{max(seconds, 1):.0f} s"
