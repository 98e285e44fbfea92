"""What a target promises, and what follows from that for a failing run. None of this loads a library."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from convfuzz.case.case import Case
from convfuzz.records.kind import Kind
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict


class Promise(NamedTuple):
    """One statement of a library's documents, in our words."""

    words: str
    source: str
    """Where it is stated."""

    def __str__(self) -> str:
        return f"{self.words} ({self.source})."


class Limit(NamedTuple):
    """An edge of the documented support. Past it, a plan owes a refusal and no result."""

    promise: Promise
    is_passed: Callable[[Case, Plan], bool]
    inside: Mapping[str, Any]
    """The changes to a case that bring it back inside; none if no like case lies there."""


class Standing(NamedTuple):
    kind: Kind
    promise: Promise | None = None
    """The one that is broken, the limit that is passed, or the one that says why nothing is owed."""


@dataclass(frozen=True)
class Promises:
    """One target's promises. A right result within its buffers is owed by all, and needs no entry."""

    nan: Promise | None = None
    """That only a plan with the trait `keeps_nan` owes anything on a NaN or an infinity."""
    precision_note: Promise | None = None
    """That a plan may sum in less precision if a note says so."""
    determinism_if_asked: Promise | None = None
    """That only a plan with the setting `deterministic` owes the same bits each time."""
    limits: tuple[Limit, ...] = ()
    broken: Mapping[Verdict, Promise] = field(default_factory=dict)
    """What a defect with this verdict goes against."""

    def standing(self, run: Run) -> Standing:
        """What kind of fault a failing run shows. It may be one that an earlier release stored."""
        if self.nan and not run.plan.traits.keeps_nan and _fails_on_nonfinite(run):
            return Standing(Kind.WITHDRAWN, self.nan)
        unasked = run.verdict is Verdict.NONDETERMINISTIC and "deterministic" not in run.plan.settings
        if self.determinism_if_asked and unasked:
            return Standing(Kind.WITHDRAWN, self.determinism_if_asked)
        if passed := self.limits_passed(run.case, run.plan):
            return Standing(Kind.MISSING_REFUSAL, passed[0])
        if self.precision_note and run.verdict is Verdict.IMPRECISE:
            return Standing(Kind.MISSING_NOTE, self.precision_note)
        return Standing(Kind.DEFECT, self.broken.get(run.verdict))

    def limits_passed(self, case: Case, plan: Plan) -> tuple[Promise, ...]:
        """The documented limits that a case lies beyond on a plan, whose traits must be known."""
        return tuple(limit.promise for limit in self.limits if limit.is_passed(case, plan))

    def within_limits(self, case: Case, plan: Plan) -> Case:
        """The nearest case inside the plan's documented support, as far as there is one."""
        for limit in self.limits:
            if limit.is_passed(case, plan):
                case = case.replace(**limit.inside)
        return case


def _fails_on_nonfinite(run: Run) -> bool:
    """Whether the element that is off should have been a NaN or an infinity."""
    first = run.evidence and run.evidence.first
    if run.verdict not in (Verdict.WRONG, Verdict.IMPRECISE):
        return False
    if first:
        return not math.isfinite(first.expected)
    name, _, value = run.case.data.partition(":")
    return name == "const" and not math.isfinite(float(value))
