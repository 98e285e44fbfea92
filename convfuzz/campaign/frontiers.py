"""The kinds of case and plan by which a campaign's summary tells where its time went."""

from enum import StrEnum

from convfuzz.case.case import Case
from convfuzz.records.run import Run

# From these values on a parameter is extreme: few layers of real networks reach them.
_EXTREME_COUNT, _EXTREME_STEP = 1024, 16


class Frontier(StrEnum):
    ORDINARY = "ordinary"
    EXTREMES = "extremes"
    KNOBS = "knobs"
    COMPILED = "compiled"
    GIANTS = "giants"
    MODELS = "models"


def frontier_of_shape(case: Case) -> Frontier:
    if case.is_giant:
        return Frontier.GIANTS
    steps = (*case.w[2:], *case.stride, *case.dilation, *case.pad_before, *case.pad_after)
    extreme = max(*case.x, case.w[0]) >= _EXTREME_COUNT or max(steps) >= _EXTREME_STEP
    return Frontier.EXTREMES if extreme else Frontier.ORDINARY


def frontier_of(run: Run, shape: Frontier) -> Frontier:
    """The frontier of a run whose case has that `frontier_of_shape`."""
    if shape in (Frontier.GIANTS, Frontier.MODELS):
        return shape
    if run.plan.traits.compiled:
        return Frontier.COMPILED
    return Frontier.KNOBS if run.rank is None and run.plan.knobs else shape
