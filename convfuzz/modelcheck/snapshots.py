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
from convfuzz.oracle.compare import Expectation
from convfuzz.oracle.given import judge_result
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.triage.confirm import second_check_agrees


class StepVerdict(NamedTuple):
    run: Run
    """If it fails, its case's tensors are still held."""
    words: str
    is_finite: bool
    spreads: bool = False
    """Whether NaN reached elements that don't depend on one."""
    only_inherits: bool = False
    """Whether its inputs held NaN or infinity, which it passed on as it must."""


def judge_snapshot(snapshot: Snapshot, plan: Plan) -> StepVerdict:
    """`plan` is the one that the call gets."""
    stored = tensors.read_arrays(snapshot.file)
    arrays = {role: stored[name] for role, name in snapshot.names.items()}
    result = arrays.pop(snapshot.call.case.result)
    # A call's line has the scales and zero points of only a few channels.
    channels = {name: stored[name].tolist() for name in PER_CHANNEL if name in stored}
    case = tensors.adopt(
        snapshot.call.case.replace(**channels), {str(role): array for role, array in arrays.items()}
    )
    run = judge_result(case, result, plan.traits)
    if run.verdict.fails and not second_check_agrees(run):
        run = replace(run, verdict=Verdict.INCONCLUSIVE, detail="convfuzz's two references disagree")
    if run.verdict.fails and (excuse := snapshot.call.runtime.excuse(case)):
        run = replace(run, verdict=Verdict.INCONCLUSIVE, detail=f"{run.detail}, but {excuse}")
    is_finite, turn = bool(np.isfinite(result).all()), f"In call {snapshot.turn:,}"
    if run.verdict.fails:
        return StepVerdict(run, f"{turn}, {_words(run)}.", is_finite)
    spread = 0 if is_finite else _spread(case, arrays, result)
    tensors.release(case)
    spoiled = [snapshot.names[role] for role, array in arrays.items() if not np.isfinite(array).all()]
    if is_finite:
        words = _words(run)
    elif spread:
        words = (
            f"the plan {plan} spread NaN to outputs that don't depend on one "
            f"({spread:,} of {result.size:,}). PyTorch allows that, and another backend may not do it"
        )
    elif spoiled:
        words = (
            f"its {' and '.join(spoiled)} already held NaN or infinity, so the cause lies before this call"
        )
    else:
        words = _overflow(case, arrays, snapshot.names)
    return StepVerdict(run, f"{turn}, {words}.", is_finite, bool(spread), bool(spoiled) and not spread)


def _spread(case: Case, inputs: dict[Role, Array], result: Array) -> int:
    """How many elements are NaN, though all their terms are finite, while the first factor isn't.

    A plan may multiply padding by the second factor, so nothing counts if that isn't finite.
    """
    first, second = (np.isfinite(inputs[role]).all() for role in case.factors)
    if first or not second:
        return 0
    is_in_range = np.abs(Expectation(case).expected) < case.out.precision.largest
    return int(np.count_nonzero(np.isnan(result) & is_in_range))


def _words(run: Run) -> str:
    if run.verdict.fails:
        return f"its own result is wrong: {run.detail}"
    if run.verdict is Verdict.PASS:
        return "its own result is right, up to rounding"
    return f"its own result is finite, but can't be judged more closely: {run.detail}"


def _overflow(case: Case, inputs: dict[Role, Array], names: dict[Role, str]) -> str:
    peaks = " and ".join(f"{names[role]} {np.abs(inputs[role]).max():.3g}" for role in case.factors)
    return (
        f"its inputs were finite, but large enough to overflow {case.dtype} (peaks: {peaks}). "
        "That is no bug: scale them down, or use a type with more range"
    )
