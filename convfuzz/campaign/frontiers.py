"""The frontiers among which a campaign shares its time, and how much each has yielded lately."""

from collections.abc import Mapping
from enum import StrEnum

from convfuzz.case.case import Case
from convfuzz.generate.giants import is_giant
from convfuzz.records.run import Run
from convfuzz.runner.totals import Totals

# From these values on a parameter is extreme: few layers of real networks reach them.
_EXTREME_COUNT, _EXTREME_STEP = 1024, 16
# A new fault is worth this many new combinations of an engine, a type, a layout and a rank.
FAULT_WORTH = 200
# However it fares, a frontier keeps between these multiples of its configured share.
_LEAST_WEIGHT, _MOST_WEIGHT = 0.75, 2.0
# Each frontier starts out with this much of the average yield to its name, so that a few lucky cases, or a
# few unlucky ones, move little.
_PRIOR_SHARE = 0.05


class Frontier(StrEnum):
    ORDINARY = "ordinary"
    EXTREMES = "extremes"
    KNOBS = "knobs"
    COMPILED = "compiled"
    GIANTS = "giants"


def frontier_of_shape(case: Case) -> Frontier:
    if is_giant(case):
        return Frontier.GIANTS
    steps = (*case.w[2:], *case.stride, *case.dilation, *case.pad_before, *case.pad_after)
    extreme = max(*case.x, case.w[0]) >= _EXTREME_COUNT or max(steps) >= _EXTREME_STEP
    return Frontier.EXTREMES if extreme else Frontier.ORDINARY


def frontier_of(run: Run, shape: Frontier) -> Frontier:
    """The frontier of a run whose case has that `frontier_of_shape`."""
    if shape is Frontier.GIANTS:
        return shape
    if run.plan.traits.compiled:
        return Frontier.COMPILED
    return Frontier.KNOBS if run.rank is None and run.plan.knobs else shape


class FrontierYields:
    """What happens at second t counts t² times, so a campaign's last third outweighs all before it."""

    def __init__(self) -> None:
        self._gains = Totals()
        self._seconds = Totals()

    def gain(self, frontier: str, worth: float, second: float) -> None:
        self._gains[frontier] += worth * second**2

    def spend(self, seconds: Mapping[str, float], second: float) -> None:
        self._seconds.add({frontier: each * second**2 for frontier, each in seconds.items()})

    def weights(self) -> dict[str, float]:
        """Each frontier's yield for its time, as a multiple of the whole campaign's."""
        gains, seconds = self._gains.total(), self._seconds.total()
        if not (gains and seconds):
            return {}
        ratios = {
            frontier: (self._gains[frontier] / gains + _PRIOR_SHARE) / (spent / seconds + _PRIOR_SHARE)
            for frontier, spent in self._seconds.items()
        }
        return {frontier: min(max(ratio, _LEAST_WEIGHT), _MOST_WEIGHT) for frontier, ratio in ratios.items()}
