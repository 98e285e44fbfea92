"""What a reproducer runs: the fault's case, its control and its history, and how often and how long."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.corpus import upgrades
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.profile import profile
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Traits, plan_of
from convfuzz.records.run import Run, Verdict
from convfuzz.runner import deadline
from convfuzz.runner.status import Phase

# A fault that comes only sometimes is launched until it would be missed this seldom, within these limits.
# The rate of a race changes with the program around it, so even the least is large.
_MISS_CHANCE = 1e-3
_FEWEST_REPEATS, _MOST_REPEATS = 100, 1000
_CHEAP_ELEMENTS = 2**14


class PinnedCase(NamedTuple):
    """A case with its plan, and what that plan declares."""

    case: Case
    traits: Traits

    @staticmethod
    def of(run: Run) -> "PinnedCase":
        return PinnedCase(run.pinned, run.plan.traits)

    @property
    def is_exact(self) -> bool:
        """Whether the bound is 0 for every element, even if all values are at their peak."""
        case, spread = self.case, profile(self.case)
        total = case.epilogue.gain * case.terms * spread.a.peak * spread.b.peak + spread.added
        return total <= limits(*self).strict.exact_below


@dataclass(frozen=True)
class Subject:
    finding: Finding
    """With the run that the report leads with."""
    control: PinnedCase | None
    """What must pass, or the reproducer proves nothing. It runs without the history."""

    @property
    def fault(self) -> PinnedCase:
        run, control = self.finding.run, self.control
        alike = control.traits if control and plan_of(control.case).engine == run.engine else None
        return PinnedCase(run.pinned, upgrades.traits_of(run, alike))

    @property
    def judged(self) -> list[PinnedCase]:
        return [self.fault, *filter(None, [self.control])]

    @property
    def history(self) -> list[Case]:
        return [case.replace(plan=case.plan or self.fault.case.plan) for case in self.finding.history]

    @property
    def cases(self) -> list[Case]:
        return [*(each.case for each in self.judged), *self.history]

    @property
    def launches(self) -> int:
        finding, run = self.finding, self.finding.run
        # A race on a GPU may show only while another process interrupts it.
        cheap = self.elements <= _CHEAP_ELEMENTS and not run.plan.traits.compiled
        if run.verdict is Verdict.NONDETERMINISTIC and finding.environment.on_gpu and cheap:
            return _MOST_REPEATS
        if finding.flaky or run.cause.intermittent or run.verdict is Verdict.NONDETERMINISTIC:
            rate = max(finding.recurred, 1) / (finding.attempts + 1)
            return min(max(math.ceil(-math.log(_MISS_CHANCE) / rate), _FEWEST_REPEATS), _MOST_REPEATS)
        return 1

    @property
    def elements(self) -> int:
        """Of all the tensors of the largest case."""
        return max(sum(each.size for each in case.placements.values()) for case in self.cases)

    @property
    def span_bytes(self) -> int:
        return max(sum(each.span_bytes for each in case.placements.values()) for case in self.cases)

    @property
    def hang_seconds(self) -> int:
        on_gpu = self.finding.environment.on_gpu
        longest = max(deadline.deadline(case, Phase.LAUNCH, on_gpu) for case in self.cases)
        return math.ceil(deadline.PATIENCE * longest)
