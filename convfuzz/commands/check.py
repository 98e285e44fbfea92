"""Gets the cases of `check` ready, and judges a result that the user computed."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from convfuzz.account import Account
from convfuzz.case import data, tensors
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.commands.inputs import adopt_tensors, hold_tensors, one_case, read_arguments
from convfuzz.errors import UserError
from convfuzz.oracle.given import judge_result
from convfuzz.records.plan import Traits
from convfuzz.records.run import Run, Verdict

_DECLARABLE = ("fft", "winograd", "reduced-sums")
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
    account: Account,
) -> Iterator[Case]:
    """The cases in the arguments, each with its tensors held."""
    cases = read_arguments(arguments, notice, account)
    if tensor_files or single:
        case = one_case(arguments, notice, "--tensors and --result go with", account)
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


def declared_traits(words: Sequence[str]) -> Traits:
    """What --declare says of the plan that gave a result."""
    for word in (notes := [word.strip().lower() for word in words]):
        if word not in _DECLARABLE:
            raise UserError(f"--declare takes {', '.join(_DECLARABLE)}, not {word[:40]!r}.")
    return Traits.from_notes(notes)


def judge_file(case: Case, path: Path, declared: Traits) -> Run:
    """A result that doesn't fit generated inputs may be of other inputs, so that gives no verdict."""
    arrays = tensors.read_arrays(path)
    if len(arrays) != 1:
        raise UserError(f"--result takes one array, and {path} holds {len(arrays)}.")
    run = judge_result(case, next(iter(arrays.values())), declared)
    if run.verdict.fails and case.data_kind not in (DataKind.FILE, DataKind.CONST):
        detail = (
            f"{path} isn't the result of the inputs that convfuzz generates for data={case.data}: "
            f"{run.detail}. Give the inputs that you used with --tensors"
        )
        return replace(run, verdict=Verdict.INCONCLUSIVE, detail=detail, evidence=None)
    return run


def input_hashes(case: Case) -> dict[str, str]:
    return {
        str(role): hashlib.sha256(data.tensor(case, role).tobytes()).hexdigest()[:16]
        for role in case.reads
        if case.placements[role].size <= _MOST_HASHED
    }
