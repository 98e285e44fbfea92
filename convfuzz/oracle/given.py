"""Judges a result that a user computed elsewhere, by a plan of which we know little or nothing."""

from dataclasses import replace

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.case.formats import Array
from convfuzz.oracle.bounds import allowed, limits
from convfuzz.oracle.compare import Expectation
from convfuzz.oracle.judge import Observation, judge, mismatch_words
from convfuzz.records.plan import Algorithm, Plan, Traits
from convfuzz.records.run import Run, Verdict

PLAN = "given"
# The line itself allows these: TF32 unless it says tf32=no.
_USUAL = (Traits(), Traits(tf32=True))
_UNUSUAL = (Traits(Algorithm.FFT), Traits(reduced_sums=True), Traits(Algorithm.WINOGRAD))


def judge_result(case: Case, result: Array, declared: Traits = _USUAL[0]) -> Run:
    """It passes by the bound of a direct sum, or by that of the traits that its plan has `declared`.

    If only the bound of an algorithm that nobody declared explains it, there is no verdict.
    """
    case = case.replace(plan=None)
    values = tensors.conform(case, case.result, result)
    expectation = Expectation(case)

    def judged(traits: Traits) -> Run:
        evidence = expectation.compare(values, limits(case, traits))
        assert evidence is not None
        verdict, detail = judge(Observation(evidence))
        if verdict is Verdict.UNWRITTEN:  # Nobody poisoned this result first.
            verdict, detail = Verdict.WRONG, mismatch_words(evidence)
        return Run(case, Plan(PLAN, traits), verdict, detail, None, evidence)

    runs = [judged(traits) for traits in dict.fromkeys((*_USUAL, declared)) if allowed(case, traits)]
    strictest = runs[0]
    for run in runs:
        if run.verdict is Verdict.PASS or not strictest.verdict.fails:
            return run
    if declared not in _USUAL and not runs[-1].verdict.fails:
        notes = " and ".join(declared.notes)
        return replace(
            runs[-1], detail=f"{strictest.detail}, but its plan declares {notes}, which allows that"
        )
    others = [judged(traits) for traits in _UNUSUAL if allowed(case, traits)]
    if wider := next((run for run in others if run.verdict is Verdict.PASS), None):
        detail = (
            f"{strictest.detail}. No direct sum is this far off; a plan that declares "
            f"{wider.plan.traits.notes[0]} may be, but nothing says that this one is such a plan"
        )
        return replace(strictest, verdict=Verdict.INCONCLUSIVE, detail=detail)
    if any(run.plan.traits.reduced_sums and not run.verdict.fails for run in others):
        apart = (
            "A plan that declares reduced-sums may be this far off, and gets no verdict; a given result "
            f"declares nothing, so it is held to sums in {case.compute}"
        )
        return replace(strictest, detail=f"{strictest.detail}. {apart}")
    return strictest
