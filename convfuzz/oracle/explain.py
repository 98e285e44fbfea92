"""Answers "bug or rounding?" for one run, in sentences."""

import math
from collections.abc import Iterator

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Op
from convfuzz.records.run import Evidence, Run, Verdict

_MEANINGS = {
    Verdict.WRONG: "A bug: no order of summation or rounding explains this result.",
    Verdict.IMPRECISE: "A bug: this was computed in less precision than the case asks for.",
    Verdict.UNWRITTEN: "A bug: part of the result was never written.",
    Verdict.OUT_OF_BOUNDS: "A bug: it writes outside its buffers.",
    Verdict.INPUT_CHANGED: "A bug: it changes its inputs.",
    Verdict.NONDETERMINISTIC: "A bug: the plan claims to be deterministic, and its result varies.",
    Verdict.ACCEPTED_INVALID: "A bug: it accepts a shape that is impossible.",
    Verdict.ERROR: "A bug: it took the case, then failed to run it.",
    Verdict.CRASH: "A bug: it crashes.",
    Verdict.HANG: "A bug: it doesn't finish.",
    Verdict.UNSUPPORTED: "Not run.",
    Verdict.INCONCLUSIVE: "No answer: this check could not have failed.",
}
_SYMPTOMS = {
    Verdict.WRONG: "gives wrong values",
    Verdict.IMPRECISE: "is less precise than its types allow",
    Verdict.UNWRITTEN: "leaves part of its result unwritten",
    Verdict.OUT_OF_BOUNDS: "writes outside its buffers",
    Verdict.INPUT_CHANGED: "changes its inputs",
    Verdict.NONDETERMINISTIC: "gives different results on the same inputs",
    Verdict.ACCEPTED_INVALID: "accepts an impossible shape",
    Verdict.ERROR: "is accepted, then refuses to run",
    Verdict.CRASH: "crashes",
    Verdict.HANG: "hangs",
}


def symptom_words(verdict: Verdict) -> str:
    """What a failing plan does, such as "gives wrong values"."""
    return _SYMPTOMS.get(verdict, "fails")


def explain(run: Run) -> list[str]:
    evidence = run.evidence
    sentences = [_meaning(run)]
    if run.detail:
        first, space, rest = run.detail.rstrip(".").partition(" ")
        is_word = first.isalpha() and first.islower()  # A name such as cudaErrorUnknown keeps its spelling.
        sentences.append(f"{first.capitalize() if is_word else first}{space}{rest}.")
    if evidence and (evidence.min_error or evidence.max_error):
        sentences.append(error_words(evidence))
    if evidence and not run.verdict.fails:
        sentences += _uncompared_words(evidence)
    if evidence and run.verdict is Verdict.INCONCLUSIVE:
        sentences += _liberty_words(run, evidence)
    if evidence and evidence.box:
        sentences.append(place_words(run.case, evidence))
    return sentences


def _meaning(run: Run) -> str:
    if run.verdict is Verdict.INCONCLUSIVE and (run.evidence is None or run.evidence.wrong):
        return "No answer."
    if run.verdict is not Verdict.PASS:
        return _MEANINGS[run.verdict]
    evidence, case = run.evidence, run.case
    if evidence is None or not (evidence.min_error or evidence.max_error):
        return _errorless_words(evidence)
    how = f"{case.terms:,} terms summed in {case.compute}"
    if case.compute != case.out:
        how += f" and stored as {case.out}"
    liberties = _liberties(run)
    plan = f" ({', '.join(liberties)})" if liberties else ""
    errors = "every error that can be judged" if evidence.unbounded else "every error"
    return f"Rounding, not a bug: {errors} is within the bound for up to {how}{plan}."


def _errorless_words(evidence: Evidence | None) -> str:
    if evidence is None or not (evidence.nonfinite or evidence.unbounded):
        return "Correct: the result equals the reference exactly."
    lead = "Not a bug" if evidence.swallowed else "Correct"
    if evidence.nonfinite == math.prod(evidence.shape):
        return f"{lead}: the data leaves no element of the reference finite."
    return f"{lead}: the result agrees with the reference wherever both are finite."


def _liberties(run: Run) -> list[str]:
    """The plan's notes that widen its bound on this case."""
    widening = ["fft", "winograd", "reduced-sums"]
    if run.case.dtype is DType.F32:
        widening += ["tf32", "down-converts"]
    return [note for note in run.plan.traits.notes if note in widening]


def _uncompared_words(evidence: Evidence) -> Iterator[str]:
    size = math.prod(evidence.shape)
    if kept := evidence.nonfinite - evidence.swallowed:
        yield (
            f"In {kept:,} of {size:,} elements neither the result nor the reference is finite; "
            "a NaN may stand for an infinity there."
        )
    if evidence.unbounded:
        yield (
            f"In {evidence.unbounded:,} of {size:,} elements any value stands, "
            "since at worst a sum there overflows or meets an infinity."
        )


def _liberty_words(run: Run, evidence: Evidence) -> Iterator[str]:
    if (evidence.min_error or evidence.max_error) and (liberties := _liberties(run)):
        yield f"The plan declares {' and '.join(liberties)}, which allows errors this large."
        if run.plan.traits.reduced_sums:
            yield (
                "The same values given with --result declare nothing, "
                f"so they are held to sums in {run.case.compute}."
            )


def error_words(evidence: Evidence) -> str:
    errors = (
        f"Errors run from {evidence.min_error:.3g} to {evidence.max_error:.3g}, "
        f"with a mean size of {evidence.mean_error:.3g}"
    )
    if evidence.unbounded and not (evidence.max_bound or evidence.wrong):
        return f"{errors}."
    if not evidence.max_bound:
        return f"{errors}. The bound is 0: every sum is exact in any order."
    return f"{errors}. The bound is at most {evidence.max_bound:.3g}; {_ratio_words(evidence)}."


def _ratio_words(evidence: Evidence) -> str:
    if evidence.first and not evidence.first.bound:
        return "at the first wrong element it is 0"
    if evidence.max_ratio > 1:
        return f"the worst error is {evidence.max_ratio:.3g} times its bound"
    return f"the worst error takes {100 * evidence.max_ratio:.2g}% of its bound".replace("1e+02", "100")


def place_words(case: Case, evidence: Evidence) -> str:
    names = ["k" if case.op is Op.WGRAD else "n", "k" if case.op is Op.FWD else "c", *"dhw"[-case.rank :]]
    spans = [
        f"{name}={low}" if low == high else f"{name}={low}..{high}"
        for name, (low, high), size in zip(names, evidence.box, evidence.shape, strict=False)
        if (low, high) != (0, size - 1)
    ]
    if evidence.wrong == math.prod(evidence.shape):
        return f"Every element of {case.result} is wrong."
    if not spans:
        return f"The wrong elements are spread over all of {case.result}."
    return f"The wrong elements of {case.result} lie within {', '.join(spans)}."
