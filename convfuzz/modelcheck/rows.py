"""The answer about a model: one row for each layer and pass."""

from dataclasses import dataclass

from convfuzz.case.case import Case
from convfuzz.modelcheck.checker import Status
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
    """forward, input gradient or weight gradient."""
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
