"""Judges what a layer really computed in a model, from the tensors that it really had."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.case.formats import Array
from convfuzz.case.kinds import Role
from convfuzz.case.quantization import PER_CHANNEL
from convfuzz.modelcheck.calls import Snapshot
from convfuzz.oracle.given import judge_result
from convfuzz.records.plan import Traits
from convfuzz.records.run import Run, Verdict
from convfuzz.triage.confirm import second_check_agrees


class StepVerdict(NamedTuple):
    run: Run
    """If it fails, its case's tensors are still held."""
    words: str


def judge_snapshot(snapshot: Snapshot, declared: Traits) -> StepVerdict:
    """`declared` are the traits of the plan that the call gets."""
    stored = tensors.read_arrays(snapshot.file)
    arrays = {role: stored[name] for role, name in snapshot.names.items()}
    result = arrays.pop(snapshot.call.case.result)
    # A call's line has the scales and zero points of only a few channels.
    channels = {name: stored[name].tolist() for name in PER_CHANNEL if name in stored}
    case = tensors.adopt(
        snapshot.call.case.replace(**channels), {str(role): array for role, array in arrays.items()}
    )
    run = judge_result(case, result, declared)
    if run.verdict.fails and not second_check_agrees(run):
        run = replace(run, verdict=Verdict.INCONCLUSIVE, detail="convfuzz's two references disagree")
    if run.verdict.fails and (excuse := snapshot.call.runtime.excuse(case)):
        run = replace(run, verdict=Verdict.INCONCLUSIVE, detail=f"{run.detail}, but {excuse}")
    if not run.verdict.fails:
        tensors.release(case)
    finite = bool(np.isfinite(result).all())
    words = _words(run) if finite or run.verdict.fails else _why_not_finite(case, arrays, snapshot.names)
    return StepVerdict(run, f"In call {snapshot.turn:,}, {words}.")


def _words(run: Run) -> str:
    if run.verdict.fails:
        return f"its own result is wrong: {run.detail}"
    if run.verdict is Verdict.PASS:
        return "its own result is right, up to rounding"
    return f"its own result is finite, but can't be judged more closely: {run.detail}"


def _why_not_finite(case: Case, inputs: dict[Role, Array], names: dict[Role, str]) -> str:
    spoiled = [names[role] for role, array in inputs.items() if not np.isfinite(array).all()]
    if spoiled:
        return f"its {' and '.join(spoiled)} already held NaN or infinity, so the cause lies before this call"
    peaks = " and ".join(f"{names[role]} {np.abs(inputs[role]).max():.3g}" for role in case.factors)
    return (
        f"its inputs were finite, but large enough to overflow {case.dtype} (peaks: {peaks}). "
        "That is no bug: scale them down, or use a type with more range"
    )
