"""Chooses a worker's next case from what its earlier cases revealed."""

import random
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from convfuzz.case.case import Case
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.mutation import Mutator
from convfuzz.generate.signals import CaseResult, NearBound, Note, Proposal, RareEngines, Signal, SupportEdges
from convfuzz.records.run import Run, Verdict

if TYPE_CHECKING:
    from convfuzz.generate.source import Source

# A case is slow at this many times the mean of about this many recent ones.
_SLOW = 3.0
_RECENT = 256
# Until this many have run, the mean is no measure, and a slow case could become a parent for good.
_SETTLING = 16
# Some cases try many more plans than others, so time is compared per run. Data and reference take as long
# as several runs.
_SETUP_RUNS = 8


class Steering:
    """One worker's search. Its memory grows with the target's engines, not with the cases seen.

    `signals` and `thrifty` (whether to spend less on slow cases and known faults) are there for ablations.
    """

    def __init__(
        self, source: "Source", signals: Sequence[Signal] | None = None, thrifty: bool = True
    ) -> None:
        self._source = source
        self._signals = [RareEngines(), SupportEdges(), NearBound()] if signals is None else signals
        self._thrifty = thrifty
        self._random = random.Random()
        choose = Chooser(lambda count: int(self._random.random() * count))
        self._mutator = None if source.mix is None else Mutator(choose, source.mix)
        self._mean_seconds = 0.0
        self._observed = 0

    def propose(self, i: int) -> Proposal:
        """The source's case `i`, or one that follows up an earlier case in its place."""
        if self._mutator is not None and i >= len(self._source.config.listing):
            self._random.seed(f"{self._source.seed} {i}")
            point = self._random.random()
            for signal in self._signals:
                if 0 <= point < signal.share and (proposal := signal.propose(self._mutator)):
                    return proposal
                point -= signal.share
        return Proposal(self._source.case(i))

    def observe(
        self,
        case: Case,
        runs: Sequence[Run],
        seconds: float,
        known: bool = False,
        skipped: Sequence[str] = (),
        stalled: bool = False,
    ) -> None:
        """Takes the result of a case, in any order. `known` says whether it met a known fault."""
        if self._mutator is None or not self._mutator.mix.allows(case):
            return
        ran = [run for run in runs if run.plan and run.verdict is not Verdict.UNSUPPORTED]
        result = CaseResult(case, ran, 1.0, False, skipped)
        if self._thrifty:
            cost = self._cost(seconds / (len(ran) + _SETUP_RUNS))
            failing = [run for run in runs if run.verdict.fails] if known else []
            fatal = stalled or any(run.verdict.fatal for run in failing)
            wasteful = fatal or cost > _SLOW or self._observed <= _SETTLING
            result = CaseResult(case, ran, cost, wasteful, skipped, {run.engine for run in failing})
        for signal in self._signals:
            signal.observe(result)

    def take_notes(self) -> list[Note]:
        """What the signals have learned since the last call, for other workers."""
        notes = [note for signal in self._signals for note in signal.unsent]
        for signal in self._signals:
            signal.unsent.clear()
        return notes

    def adopt(self, notes: Iterable[Note]) -> None:
        signals = {type(signal).__name__: signal for signal in self._signals}
        for note in notes:
            signals[note.key[0]].adopt(note.key[1:], note.text)

    def _cost(self, seconds: float) -> float:
        self._observed += 1
        self._mean_seconds += (seconds - self._mean_seconds) / min(self._observed, _RECENT)
        return seconds / self._mean_seconds if seconds > self._mean_seconds > 0 else 1.0
