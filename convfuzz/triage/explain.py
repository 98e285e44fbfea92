"""Tests in a few runs whether a known finding explains a failing run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from convfuzz.case.axes import varied
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known, Matcher
from convfuzz.triage.retest import Retester, run_after

# Each known finding that is asked costs a run of its own case, and each cure one of the failing case.
_MOST_ASKED, _MOST_CURES = 3, 2


class Explained(NamedTuple):
    """What the known findings say of a failing run."""

    run: Run
    """The run that was asked about, or what is left of it without the needs of known findings."""
    finding: Finding | None = None
    """The one that explains it, with its smallest case's run here."""


def explain(sandbox: Sandbox, run: Run, findings: Iterable[Finding]) -> Finding | None:
    """The finding that explains a failing run: it still fails here, and its cure cures the run's case."""
    return ask_known(sandbox, run, findings).finding


def ask_known(
    sandbox: Sandbox,
    run: Run,
    findings: Iterable[Finding],
    admits: Callable[[Case], bool] = bool,
    campaign: str = "",
) -> Explained:
    """Tests the stored findings in whose regions a run lies, in a few runs each.

    One that this `campaign` has found on this build is known to fail here, which spares a run of its case.
    """
    here = sandbox.environment
    usable = (each for each in findings if each.environment.target == here.target and not each.history)
    matcher = Matcher(each for each in usable if each.run.case.op is run.case.op)

    def recurring(known: Known, _: Run) -> Finding | None:
        finding = known.finding
        if campaign and (finding.campaign, finding.environment.id) == (campaign, here.id):
            return finding
        recurred = _recurs(sandbox, finding)
        return replace(finding, run=recurred) if recurred else None

    return ask_suspects(sandbox, run, matcher.candidates, recurring, admits)


def ask_suspects(
    sandbox: Sandbox,
    run: Run,
    suspects: Callable[[Run], Iterable[Known]],
    failing_here: Callable[[Known, Run], Finding | None],
    admits: Callable[[Case], bool],
) -> Explained:
    """The first suspect that fails here and whose cure cures the run's case, if it `admits` their cases.

    A case that still fails without a finding's needs has another fault too, and that one is followed.
    """
    asked: set[str] = set()
    for _ in range(_MOST_ASKED):
        fresh = (each for each in suspects(run) if each.finding.id not in asked)
        if (known := next((each for each in fresh if admits(each.run.pinned)), None)) is None:
            break
        asked.add(known.finding.id)
        if (finding := failing_here(known, run)) is None:
            continue
        remaining = fails_when_cured(sandbox, known, run)
        if remaining is None or not admits(remaining.pinned):
            return Explained(run, finding)
        run = remaining
    return Explained(run)


def fails_when_cured(sandbox: Sandbox, known: Known, run: Run) -> Run | None:
    """A run that fails as `run` does though its case lacks one of the finding's needs, if there is one."""
    if run.verdict is Verdict.IMPRECISE:
        return None  # It comes and goes with any change of shape.
    if known.finding.history:
        return None if _fails_only_after(sandbox, known.finding.history, run) else run
    retester = Retester(sandbox, run)
    for _, case in zip(range(_MOST_CURES), known.cured(run.pinned), strict=False):
        if (retest := retester.retest(case, seeds=2)).same:
            return retest.run
    return None


def _fails_only_after(sandbox: Sandbox, history: Sequence[Case], run: Run) -> bool:
    """Whether a run fails in a fresh process once those cases have run in its type, and not without them."""

    def fails_after(earlier: Sequence[Case]) -> bool:
        return any(each.verdict is run.verdict for each in run_after(sandbox, earlier, run.pinned))

    retyped = [varied(case, {"dtype": run.case.dtype}) or case for case in history]
    return not fails_after(()) and fails_after(retyped)


def _recurs(sandbox: Sandbox, finding: Finding) -> Run | None:
    """A flaky finding or a hang is taken on trust where it was found, since a try would be long."""
    if finding.flaky or finding.run.verdict is Verdict.HANG:
        return finding.run if finding.environment.id == sandbox.environment.id else None
    retest = Retester(sandbox, finding.run).rerun()
    return retest.run if retest.run and retest.run.verdict is finding.run.verdict else None
