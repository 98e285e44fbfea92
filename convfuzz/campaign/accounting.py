"""Enters each case of a batch in the account, and asks the baseline about what fails or is refused."""

from collections import Counter
from collections.abc import Callable, Sequence

from convfuzz.account import Account, Entry, Fate
from convfuzz.campaign.messages import WorkerSetup
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.messages import JobResult
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.spec import TargetSpec
from convfuzz.triage.baseline import outcome_on, spared_by
from convfuzz.triage.checked import Screened, case_entry, checked_runs

LISTED, GENERATED = "case", "generated case"
# So many regressed failures of one engine in a batch have made the point, and each costs many launches.
_ENOUGH_REGRESSED = 8


class Accountant:
    """`sandbox_of` gives the sandbox that triage uses for a build."""

    def __init__(self, setup: WorkerSetup, sandbox_of: Callable[[TargetSpec], Sandbox]) -> None:
        self._spec, self._baseline, self._sandbox_of = setup.spec, setup.baseline, sandbox_of
        self._settled: set[tuple[str, ...]] = set()
        self._regressed: Counter[tuple[str, ...]] = Counter()

    def begin_batch(self) -> None:
        self._regressed.clear()

    def baseline(self) -> Sandbox | None:
        return self._sandbox_of(self._baseline) if self._baseline else None

    def confirmed(self, screened: Screened) -> list[Run]:
        """A listed case's runs, as `check` gives them."""
        return checked_runs(self._sandbox_of(self._spec), screened, self._settled)

    def regresses(self, run: Run) -> bool:
        """Whether the baseline is right on the case of a failing run."""
        bucket = (run.case.op, run.engine, run.verdict)
        if self._baseline is None or self._regressed[bucket] >= _ENOUGH_REGRESSED:
            return False
        baseline = self._sandbox_of(self._baseline)
        regressed = spared_by(baseline, run) is not None
        if run.case.is_heavy:
            baseline.restart()  # Gives its share of the GPU's memory back.
        self._regressed[bucket] += regressed
        return regressed

    def enter(
        self, account: Account, job: JobResult, runs: Sequence[Run], listed: bool, in_grid: bool
    ) -> None:
        """Enters a case by its `runs`. Nobody asked for any one generated case, so such a gap is left out."""
        entry = case_entry(self._spec.label, job.case, runs)
        is_refused = not job.cost.skipped and all(run.verdict is Verdict.UNSUPPORTED for run in runs)
        if entry.fate is Fate.FAILED:
            entry = Entry(Fate.REFERRED)
        elif (
            is_refused and self._baseline and outcome_on(self._sandbox_of(self._baseline), job.case).is_right
        ):
            entry = Entry(Fate.UNCHECKED, "refused, though the baseline takes it")
        elif is_refused and (self._baseline or not listed):
            entry = Entry(Fate.LEFT_OUT, "refused")
        elif not listed and job.cost.stalled:
            entry = Entry(Fate.UNCHECKED if in_grid else Fate.LEFT_OUT, "stalled")
        elif not listed and entry.fate is not Fate.PASSED:
            entry = Entry(Fate.LEFT_OUT, "inconclusive")
        account.add(LISTED if listed else GENERATED, entry, job.case)
