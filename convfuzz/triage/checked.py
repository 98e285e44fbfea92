"""Runs a case and confirms what fails. `check`, `minimize`, `model` and `run --from` all answer by this."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convfuzz.account import PASSED, Entry, Fate
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.records.plan import plan_of
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.standing import is_fault
from convfuzz.targets.base import EVERY_ENGINE, OFFERED, Scope
from convfuzz.targets.registry import kind_of
from convfuzz.triage.confirm import Dismissed, confirm

# "All the plans" of an engine are its offered ones and this many samples of its settings.
_ENGINE_SAMPLES = 16


class Screened(NamedTuple):
    """A case's runs before any is confirmed."""

    runs: Sequence[Run]
    history: tuple[Case, ...]
    """What their process ran before them."""


def every_plan(case: Case) -> Scope:
    """Every engine or, for a case that names one, samples of that engine's settings."""
    names_engine = case.plan and not plan_of(case).settings
    return replace(EVERY_ENGINE, knobs=_ENGINE_SAMPLES) if names_engine else EVERY_ENGINE


def screen(sandbox: Sandbox, case: Case, scope: Scope, launches: int = 1) -> Screened:
    history = tuple(sandbox.history)
    return Screened(sandbox.run(case, scope, repeats=launches), history)


def checked_runs(
    sandbox: Sandbox, screened: Screened, settled: set[tuple[str, ...]] | None = None
) -> list[Run]:
    """The runs of the plans that take the case, or else the refusals, with each failure confirmed.

    A failure that doesn't recur becomes inconclusive.
    A fresh process takes seconds on a GPU, so one plan that always fails settles it for its engine's others.
    `settled` carries that from case to case.
    """
    settled = set() if settled is None else settled
    results = []
    for run in [each for each in screened.runs if each.verdict is not Verdict.UNSUPPORTED] or screened.runs:
        if run.verdict.fails and (run.case.op, run.engine, run.verdict) not in settled:
            run, always = _confirmed(sandbox, run, screened.history)
            if always:
                settled.add((run.case.op, run.engine, run.verdict))
        results.append(run)
    return results


def case_entry(target: str, case: Case, runs: Sequence[Run]) -> Entry:
    """What the runs of a case that the user asked for come to.

    It passes if a plan does, the library's first choice got an answer, and no failure was left unexplained.
    """
    if any(is_fault(target, run) for run in runs):
        return Entry(Fate.FAILED)
    if not (taken := [run for run in runs if run.verdict is not Verdict.UNSUPPORTED]):
        if kind_of(target).is_library or case.plan:
            return Entry(Fate.UNCHECKED, f"unsupported: {runs[0].detail}")
        return Entry(Fate.LEFT_OUT, "the function refuses it")  # Its author has said that it is no fault.
    unsure = [run for run in taken if run.verdict is Verdict.INCONCLUSIVE]
    if len(unsure) < len(taken):
        unsure = [run for run in unsure if run.cause.intermittent or run.rank == 0]
        unsure = [run for run in unsure if not rounds_to_the_reference(run)]
    return Entry(Fate.UNCHECKED, f"inconclusive: {unsure[0].detail}") if unsure else PASSED


def rounds_to_the_reference(run: Run) -> bool:
    """Whether integer sums are all right, though their bound was too wide to have noticed if they weren't."""
    seen = run.evidence
    if run.verdict is not Verdict.INCONCLUSIVE or seen is None or run.case.data_kind is not DataKind.INTS:
        return False
    is_near = max(-seen.min_error, seen.max_error) < 0.5
    return is_near and bool(seen.touched) and not (seen.wrong or seen.unbounded or run.cause.intermittent)


def _confirmed(sandbox: Sandbox, run: Run, history: tuple[Case, ...]) -> tuple[Run, bool]:
    """The run as it recurs, and whether it does so every time and on its own."""
    confirmed = confirm(sandbox, run, history)
    if isinstance(confirmed, Dismissed):
        was_slow = run.verdict is Verdict.HANG and run.plan and not confirmed.untried
        if was_slow and (again := sandbox.run(run.pinned, OFFERED)[0]).verdict is Verdict.PASS:
            return again, False
        return confirmed.inconclusive(run), False
    detail = confirmed.run.detail
    if confirmed.flaky:
        detail += f"; in {confirmed.recurred} of {confirmed.attempts} tries"
    if confirmed.history:
        detail += f"; only after {', then '.join(map(str, confirmed.history))}"
    return replace(confirmed.run, detail=detail), not confirmed.flaky and not confirmed.history
