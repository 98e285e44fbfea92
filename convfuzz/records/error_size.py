"""How large a run's error is, beside the values of its result."""

import math

from convfuzz.case import data
from convfuzz.case.kinds import DataKind
from convfuzz.records.run import Run, Verdict

# Of ±1 and ±2.
_MEAN_SQUARE = 2.5
# Rounding a result to bf16 may change it by this much, and models are trained in that.
_SLIGHT = 2.0**-9


def relative_error(run: Run) -> float:
    """The largest error over the size of a typical value. Infinite where either side is not finite."""
    seen, case = run.evidence, run.case
    if seen is None or seen.first is None or seen.unwritten:
        return math.inf
    if not (math.isfinite(seen.first.got) and math.isfinite(seen.first.expected)):
        return math.inf
    if case.data_kind is DataKind.INTS:
        typical = abs(case.alpha) * _MEAN_SQUARE * math.sqrt(max(1.0, case.terms * data.density(case) ** 2))
    else:
        typical = abs(seen.first.expected)
    return max(-seen.min_error, seen.max_error) / typical if typical else math.inf


def is_slight(run: Run) -> bool:
    """Whether its values are wrong, but by less than a model would notice."""
    return run.verdict is Verdict.WRONG and relative_error(run) < _SLIGHT
