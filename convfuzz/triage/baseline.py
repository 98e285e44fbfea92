"""Asks the older build about a failing run, so that a regression isn't taken for an old fault beside it."""

from collections.abc import Callable
from functools import cache

from convfuzz.case.case import Case
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED

CaseFilter = Callable[[Case], bool]

# With these, a case can pass on one build and fail on another by chance, or each try takes a whole deadline.
UNCOMPARED = (Verdict.IMPRECISE, Verdict.NONDETERMINISTIC, Verdict.HANG)
# A case that outlasts so many deadlines is only left out, so it needs no more patience than a retest.
_PATIENCE = 2.0


def spared_by(baseline: Sandbox, run: Run) -> CaseFilter | None:
    """Tells the cases that don't fail on the baseline. None unless it passes the case of this failing run."""

    @cache
    def verdicts(case: Case) -> set[Verdict]:
        """Of the case's own plan or, if the baseline lacks that, of those that it offers."""
        baseline.restart_if_spoiled(lambda _: False)
        found = {each.verdict for each in baseline.run(case, OFFERED, patience=_PATIENCE)}
        return verdicts(case.replace(plan=None)) if case.plan and found == {Verdict.UNSUPPORTED} else found

    def is_spared(case: Case) -> bool:
        return not any(verdict.fails for verdict in verdicts(case))

    passes = run.verdict not in UNCOMPARED and Verdict.PASS in verdicts(run.pinned) and is_spared(run.pinned)
    return is_spared if passes else None
