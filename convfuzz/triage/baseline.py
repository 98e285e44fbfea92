"""Asks a build about one case. A regression is a case that fails on the new build and is right on the old."""

import filecmp
from collections.abc import Callable
from functools import cache
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.records.environment import Environment
from convfuzz.records.replay import Outcome
from convfuzz.records.run import Run, Verdict
from convfuzz.runner import deadline
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.standing import is_fault
from convfuzz.targets.base import OFFERED
from convfuzz.triage.confirm import FLAKY_TRIES

CaseFilter = Callable[[Case], bool]

# A pass counts only if it holds in so many launches. A case with more terms than this gets two.
_SMALL_WORK = 2**24
# Beside a case that hangs on the new build, one that outlasts so many deadlines is no pass.
_HANG_PATIENCE = 2.0


def require_two_builds(new: Environment, old: Environment) -> None:
    """Refuses one library on both sides, where no regression could show. Two builds may state one version."""
    is_alike = new.id == old.id and len(new.libraries) == len(old.libraries) > 0
    if is_alike and all(map(_is_same_file, new.libraries, old.libraries)):
        raise UserError(f"The baseline is the very build that is under test: {new.label}. Name another.")


def _is_same_file(one: str, other: str) -> bool:
    both_here = Path(one).is_file() and Path(other).is_file()
    return one == other or (both_here and filecmp.cmp(one, other, shallow=False))


def outcome_on(build: Sandbox, case: Case, patience: float = deadline.PATIENCE) -> Outcome:
    """How a case comes out on its own plan or, if the build lacks that, on the plans that it offers."""
    build.restart_if_spoiled(lambda run: not run.evidence)
    for launches in (1, FLAKY_TRIES if case.work <= _SMALL_WORK else 2):
        runs = build.run(case, OFFERED, patience=patience, repeats=launches)
        if any(is_fault(build.spec.label, run) for run in runs):
            return Outcome.FAILS
        if case.plan and all(run.verdict is Verdict.UNSUPPORTED for run in runs):
            others = outcome_on(build, case.replace(plan=None), patience)
            return Outcome.OTHERS_PASS if others.is_right else others
        if not any(run.verdict is Verdict.PASS for run in runs):
            return Outcome.UNKNOWN
    return Outcome.PASSES


def spared_by(baseline: Sandbox, run: Run) -> CaseFilter | None:
    """Tells the cases that are right on the baseline. None unless the case of this failing run is one."""
    patience = _HANG_PATIENCE if run.verdict is Verdict.HANG else deadline.PATIENCE
    is_spared = cache(lambda case: outcome_on(baseline, case, patience).is_right)
    return is_spared if is_spared(run.pinned) else None
