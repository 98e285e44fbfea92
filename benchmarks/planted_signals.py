"""A signal that was tried and is not in convfuzz, kept here so that the comparison can be repeated."""

from collections import deque

from convfuzz.case.case import Case
from convfuzz.generate.mutation import Mutator
from convfuzz.generate.signals import CaseResult, Proposal, Signal


def shape_class(case: Case) -> int:
    """One bit for each parameter's magnitude, and one for each feature."""
    sizes = (case.x[0], case.w[1], case.w[0] // case.groups, case.groups)
    longest = map(max, (case.x[2:], case.w[2:], case.stride, case.dilation, case.pad_before))
    features = (
        case.beta != 0,
        case.mode == "conv",
        case.rank == 3,
        any(case.offset),
        any(case.xgap + case.ygap),
    )
    bits = 0
    for size in (*sizes, *longest):
        bits = bits << 8 | 1 << min(7, (size.bit_length() + 1) // 2)
    for present in features:
        bits = bits << 1 | present
    return bits


class Novelty(Signal):
    """Varies the cases that showed a new plan, or a new (engine, dtype, layout, shape class)."""

    share = 0.2

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[str, ...], int] = {}
        self._parents: deque[Case] = deque(maxlen=256)

    def observe(self, result: CaseResult) -> None:
        case, bits = result.case, shape_class(result.case)
        shown: dict[tuple[str, ...], int] = {(case.op, run.plan): 1 for run in result.runs}
        shown |= {(case.op, run.engine, case.dtype, case.layout): bits for run in result.runs}
        new = {
            key: self._seen.get(key, 0) | bits
            for key, bits in shown.items()
            if bits & ~self._seen.get(key, 0)
        }
        self._seen |= new
        if new:
            self._parents.append(case)

    def propose(self, mutator: Mutator) -> Proposal | None:
        return Proposal(mutator.neighbour(mutator.choose.pick(self._parents))) if self._parents else None
