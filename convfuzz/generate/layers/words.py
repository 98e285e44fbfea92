"""A published layer's failure in the words of someone who trains that model."""

import math

from convfuzz.case.kinds import Op
from convfuzz.generate.layers.table import layer_of
from convfuzz.oracle.explain import symptom_words
from convfuzz.records.error_size import relative_error
from convfuzz.records.layer_run import LayerRun
from convfuzz.records.run import Run, Verdict

_RESULTS = {Op.FWD: "output", Op.DGRAD: "input gradient", Op.WGRAD: "weight gradient"}
_TRANSPOSED = {Op.FWD: Op.DGRAD, Op.DGRAD: Op.FWD, Op.WGRAD: Op.WGRAD}
_LAYOUTS = {"nhwc": "channels last", "nchw": "channels first"}


def layer_sentence(seen: LayerRun) -> str:
    """Which model meets the fault and how, and how large the error is."""
    case = seen.run.case
    return (
        f"{seen.model} meets it in its layer {seen.layer}, at a batch of {case.x[0]} in {case.dtype} with "
        f"{_LAYOUTS.get(case.layout, case.layout)}: {error_words(seen.run)}."
    )


def error_words(run: Run) -> str:
    """Such as "82 of the 1,024 values of its weight gradient are wrong, by up to 8% of a typical value"."""
    layer = layer_of(run.case)
    result = _RESULTS[_TRANSPOSED[run.case.op] if layer and layer.forward is Op.DGRAD else run.case.op]
    if run.verdict not in (Verdict.WRONG, Verdict.UNWRITTEN) or run.evidence is None:
        return f"computing its {result} {symptom_words(run.verdict)}"
    wrong = f"{run.evidence.wrong:,} of the {math.prod(run.evidence.shape):,} values of its {result}"
    wrong += " is" if run.evidence.wrong == 1 else " are"
    error = relative_error(run)
    if math.isinf(error):
        return f"{wrong} {'never written' if run.verdict is Verdict.UNWRITTEN else 'wrong, or not finite'}"
    size = f"{error:,.1f} times" if error >= 2 else f"{float(f'{100 * error:.2g}'):g}% of"
    return f"{wrong} wrong, by up to {size} a typical value"
