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


class Steering:
    """One worker's search. Its memory grows with the target's engines, not with the cases seen.

    `signals` is there for ablations.
    """

    def __init__(self, source: "Source", signals: Sequence[Signal] | None = None) -> None:
        self._source = source
        self._signals = [RareEngines(), SupportEdges(), NearBound()] if signals is None else signals
        self._random = random.Random()
        choose = Chooser(lambda count: int(self._random.random() * count))
        self._mutator = None if source.mix is None else Mutator(choose, source.mix)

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

    def observe(self, case: Case, runs: Sequence[Run], seconds: float, skipped: Sequence[str] = ()) -> None:
        """Takes the result of a case, in any order."""
        if self._mutator is None or not self._mutator.mix.allows(case):
            return
        ran = [run for run in runs if run.plan and run.verdict is not Verdict.UNSUPPORTED]
        for signal in self._signals:
            signal.observe(CaseResult(case, ran, seconds, skipped))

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
