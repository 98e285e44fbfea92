"""A worker's time budget: each dear kind of work has a fixed share of its time, and an account of seconds."""

import random
from dataclasses import dataclass

from convfuzz.case.case import Case
from convfuzz.case.features import UNUSUAL, features_of
from convfuzz.generate.config import Config

# Some types and fusions exist only in engines that compile. Their cases are few, and would seldom get a turn,
# so they have this much compiling time besides that of the others.
_UNUSUAL_SHARE = 0.25
# Workers start with debts of up to this many seconds, so that their giants come one after another.
_FIRST_GIANT_DEBT = 1.0


@dataclass
class Share:
    """Jobs are sent well ahead of their results, so it pays for one job at a time."""

    part: float
    """Of the worker's time. With 1, every job gets a turn."""
    credit: float = 0.0
    in_use: bool = False

    @property
    def is_due(self) -> bool:
        return self.part == 1 or (self.credit > 0 and not self.in_use)

    def take_turn(self) -> bool:
        taken = self.is_due
        self.in_use |= taken
        return taken

    def end_turn(self, seconds: float) -> None:
        self.credit, self.in_use = self.credit - seconds, False


class TimeBudget:
    """Each worker keeps its own, so a campaign shares its time alike on one GPU and on a hundred."""

    def __init__(self, config: Config, on_gpu: bool) -> None:
        compiled = config.plans.compiled_share
        self.giants = Share(config.giant_share, -random.random() * _FIRST_GIANT_DEBT)
        self.layers = Share(config.layers(on_gpu).share)
        self._compiling = Share(compiled)
        self._compiling_unusual = Share(1 if compiled == 1 else compiled * _UNUSUAL_SHARE)

    def compiling(self, case: Case) -> Share:
        """The share that pays for compiling this case's kernels."""
        return self._compiling_unusual if features_of(case, UNUSUAL) else self._compiling

    def earn(self, seconds: float) -> None:
        """Gives each share its part of so many seconds of searching."""
        for share in (self.giants, self.layers, self._compiling, self._compiling_unusual):
            share.credit += share.part * seconds
