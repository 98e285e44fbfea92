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
# What a framework may do without being asked, from the strictest on.
_LIBERTIES = (
    Traits(),
    Traits(tf32=True),
    Traits(Algorithm.FFT),
    Traits(reduced_sums=True),
    Traits(Algorithm.WINOGRAD),
)


def judge_result(case: Case, result: Array, declared: Traits | None = None) -> Run:
    """It passes if any usual kind of plan explains it by a bound that could have failed.

    Where its plan is known, it doesn't fail for anything that the plan has `declared`.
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

    runs: list[Run] = []
    for run in (judged(traits) for traits in _LIBERTIES if allowed(case, traits)):
        if run.verdict is Verdict.PASS or (run.verdict is Verdict.INCONCLUSIVE and not runs):
            return run
        runs.append(run)
    if declared is not None and not (run := judged(declared)).verdict.fails:
        notes = " and ".join(declared.notes)
        return replace(run, detail=f"{runs[0].detail}, but its plan declares {notes}, which allows that")
    if any(run.plan.traits.reduced_sums and not run.verdict.fails for run in runs):
        apart = (
            "A plan that declares reduced-sums may be this far off, and gets no verdict; a given result "
            f"declares nothing, so it is held to sums in {case.compute}"
        )
        return replace(runs[0], detail=f"{runs[0].detail}. {apart}")
    return runs[0]
