"""The answer about a model: one row for each layer and pass."""

from dataclasses import dataclass

from convfuzz.case.case import Case
from convfuzz.modelcheck.calls import BiasRun, Call
from convfuzz.modelcheck.checker import CallResult, Status
from convfuzz.records.run import Verdict


@dataclass(frozen=True)
class Row:
    """One pass of one layer of a model."""

    layer: str
    """Its name in the model, or else the calling line."""
    case: Case | None
    """None for convolutions that can't be seen, or that no case can stand for."""
    plan: str
    """The plan that the model gets; or the failing one, if the model's autotuner is on and may pick it."""
    verdict: Verdict
    """Of that plan."""
    status: Status
    """wrong, autotuner, fine or unchecked."""
    remedy: str | None = None
    """Python to paste, under which this layer's calls were seen to pass."""
    direction: str = ""
    """forward, input gradient or weight gradient; bias gradient if that is wrong, or computed alone."""
    detail: str = ""
    place: str = ""
    """The calling line."""
    size: str = ""
    """Set if the case is at another size than the model ran, such as "from batch 64"."""
    known: str | None = None
    """The id of the fault in the shipped corpus that this is."""
    fault: str | None = None
    """The id under which it was stored."""
    step: str = ""
    """What became of the layer's own tensors at the chosen step."""

    @property
    def fails(self) -> bool:
        """Whether the model, as it is set up, can get a failing plan here."""
        return self.verdict.fails


def row_of(call: Call, result: CallResult) -> Row:
    """Without its fault or its remedy."""
    run = result.own if result.passes else result.run
    detail = run.detail
    if result.status is Status.AUTOTUNER:
        detail = f"{result.run.verdict} on {result.run.plan}: {result.run.detail}"
    if result.is_late:
        detail += ". The autotuner times that plan only with a higher limit, or if memory is short"
    direction = "bias gradient" if isinstance(run, BiasRun) else call.direction
    plan = str(run.plan)
    return Row(
        call.layer,
        call.case,
        plan,
        run.verdict,
        result.status,
        None,
        direction,
        detail,
        call.place,
        call.size,
    )
