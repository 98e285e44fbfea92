"""Runs cases on their plans and confirms what fails, or judges a result that the user computed."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convfuzz.case import data, tensors
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.commands.gate import Decision, Exit
from convfuzz.commands.inputs import adopt_tensors, hold_tensors, one_case, read_arguments
from convfuzz.errors import UserError
from convfuzz.importers.messages import Skipped
from convfuzz.oracle.given import judge_result
from convfuzz.records.plan import plan_of
from convfuzz.records.run import Run, Verdict, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import EVERY_ENGINE, Scope
from convfuzz.triage.confirm import Dismissed, confirm
from convfuzz.views.facts import counted

# "All the plans" of an engine are its offered ones and this many samples of its settings.
_ENGINE_SAMPLES = 16
# Hashing an input means making it on the host.
_MOST_HASHED = 2**24
_SLOW_SECONDS, _MOST_SECONDS = 5, 3600
# Rough terms a second. On the host, gathering the windows that a group's filters share costs more.
_GPU_RATE, _HOST_RATE, _HOST_GATHER_RATE = 1e11, 1e10, 5e7


def given_cases(
    arguments: Sequence[str],
    tensor_files: list[Path] | None,
    single: bool,
    corpus: str,
    notice: Callable[[str], None],
    skipped: Skipped,
) -> Iterator[Case]:
    """The cases in the arguments, each with its tensors held."""
    cases = read_arguments(arguments, notice, skipped)
    if tensor_files or single:
        case = one_case(arguments, notice, "--tensors and --result go with", skipped)
        cases = iter([adopt_tensors(corpus, case, tensor_files, notice) if tensor_files else case])
    for case in cases:
        hold_tensors(corpus, [case])
        yield case


def weigh(case: Case, on_gpu: bool, notice: Callable[[str], None]) -> None:
    """Says how long a slow case's reference will take, and refuses one that would take over an hour."""
    gathered = case.work / (case.w[0] // case.groups)
    seconds = case.work / _GPU_RATE if on_gpu else case.work / _HOST_RATE + gathered / _HOST_GATHER_RATE
    cost = f"{case} has {case.work:.2g} terms, and its reference alone takes about {seconds:,.0f} s"
    if seconds > _MOST_SECONDS:
        raise UserError(f"{cost}, past the limit of {_MOST_SECONDS:,} s. Check a smaller batch or image.")
    if seconds > _SLOW_SECONDS:
        notice(f"{cost}. Each plan then takes its own time.")


@dataclass
class Tally:
    """What the cases so far come to."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    cases: int = 0
    failing: int = 0
    refused: int = 0
    """Cases that no plan takes."""
    inconclusive: list[Case] = field(default_factory=list)
    """Cases with no check that could have failed, or whose first choice couldn't be run, as at a limit."""
    first_failing: Run | None = None

    def add(self, case: Case, runs: Sequence[Run]) -> None:
        verdicts = [run.verdict for run in runs]
        self.verdicts.update(verdicts)
        self.cases += 1
        if failing := [run for run in runs if run.verdict.fails]:
            self.failing += 1
            self.first_failing = self.first_failing or min(failing, key=by_rank)
        elif set(verdicts) == {Verdict.UNSUPPORTED}:
            self.refused += 1
        elif Verdict.PASS not in verdicts or any(run.rank == 0 and run.is_unrun for run in runs):
            self.inconclusive.append(case)

    @property
    def decision(self) -> Decision:
        cases = counted(self.cases, "case")
        if self.failing:
            return Decision(Exit.FAILED, f"{self.failing:,} of {cases} fail{'s' * (self.failing == 1)}")
        if not self.verdicts[Verdict.PASS]:
            return Decision(Exit.UNABLE, "No run passed or failed, so nothing was checked")
        if unsure := self.inconclusive:
            return Decision(Exit.UNABLE, f"{len(unsure):,} of {cases} got no answer, first {unsure[0]}")
        refused = f"; the target doesn't take the other {self.refused:,}" if self.refused else ""
        passing, open_runs = self.cases - self.refused, self.verdicts[Verdict.INCONCLUSIVE]
        unsure_runs = f"; {counted(open_runs, 'run')} got no answer" if open_runs else ""
        return Decision(
            Exit.CLEAN, f"{passing:,} of {cases} pass{'es' * (passing == 1)}{refused}{unsure_runs}"
        )


def judge_file(case: Case, path: Path, notice: Callable[[str], None]) -> Run:
    arrays = tensors.read_arrays(path)
    if len(arrays) != 1:
        raise UserError(f"--result takes one array, and {path} holds {len(arrays)}.")
    run = judge_result(case, next(iter(arrays.values())))
    if run.verdict.fails and case.data_kind not in (DataKind.FILE, DataKind.CONST):
        notice(
            f"{path} is judged against the inputs that convfuzz generates for data={case.data}. "
            "If you computed it from your own, the verdict means nothing: give them with --tensors."
        )
    return run


def confirmed_runs(sandbox: Sandbox, case: Case, scope: Scope) -> list[Run]:
    if case.plan and not plan_of(case).settings and scope is EVERY_ENGINE:
        scope = replace(scope, knobs=_ENGINE_SAMPLES)
    history = tuple(sandbox.history)
    runs = sandbox.run(case, scope)
    ran = [run for run in runs if run.verdict is not Verdict.UNSUPPORTED]
    # A fresh process takes seconds on a GPU, so one plan's recurring settles it for its engine's others.
    settled: set[tuple[str, Verdict]] = set()
    results = []
    for run in ran or runs:
        if run.verdict.fails and (run.engine, run.verdict) not in settled:
            run, always = _confirmed(sandbox, run, history)
            if always:
                settled.add((run.engine, run.verdict))
        results.append(run)
    return results


def _confirmed(sandbox: Sandbox, run: Run, history: tuple[Case, ...]) -> tuple[Run, bool]:
    """The run as it recurs, and whether it does so every time and on its own."""
    confirmed = confirm(sandbox, run, history)
    if isinstance(confirmed, Dismissed):
        return confirmed.inconclusive(run), False
    detail = confirmed.run.detail
    if confirmed.flaky:
        detail += f"; in {confirmed.recurred} of {confirmed.attempts} tries"
    if confirmed.history:
        detail += f"; only after {', then '.join(map(str, confirmed.history))}"
    return replace(confirmed.run, detail=detail), not confirmed.flaky and not confirmed.history


def input_hashes(case: Case) -> dict[str, str]:
    roles = (*case.inputs, case.result) if case.beta else case.inputs
    return {
        str(role): hashlib.sha256(data.tensor(case, role).tobytes()).hexdigest()[:16]
        for role in roles
        if case.placements[role].size <= _MOST_HASHED
    }
