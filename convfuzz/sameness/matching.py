"""A known finding's region, and the findings in whose regions a failing run lies."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from convfuzz.case.axes import CHOICES, Value, parameters, plain
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.case.quantization import PER_CHANNEL, SCALES, ZEROS
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.plan import Plan
from convfuzz.records.region import KNOB, SampleStatus
from convfuzz.records.run import Run, Verdict
from convfuzz.regions.conditions import Condition, conditions, sampled
from convfuzz.regions.measures import below, is_scattered, may_fail
from convfuzz.regions.parameters import AMOUNTS, fitted
from convfuzz.sameness.needs import (
    HISTORY,
    LIMIT,
    ROUTING,
    Needs,
    core,
    distinctive,
    need_name,
    needs_of,
    values_by_need,
)
from convfuzz.sameness.standing import promises_of, standing
from convfuzz.sameness.symptoms import message, symptom
from convfuzz.targets.promises import Standing
from convfuzz.targets.registry import kind_of

# For these, a fault that needs one unusual value is taken to need just any.
_ANY_UNUSUAL = ("alpha", "beta", "fuse", "data", *SCALES, *ZEROS)


class Known:
    """A finding, with all that follows from it alone and is needed to compare it with others."""

    def __init__(self, finding: Finding, kind: Kind | None = None) -> None:
        """`kind` overrules the one that follows from the finding."""
        self.finding, self.run = finding, finding.run
        self.needs = needs_of(finding)
        self.core = core(self.needs)
        self.target = finding.environment.target
        self.standing = Standing(kind) if kind else standing(finding)
        self.is_library, self.family = kind_of(self.target).is_library, kind_of(self.target).engine_family
        behind = finding.twins if self.run.plan.traits.delegates else ()
        failing = (run.plan for run in (self.run, *finding.siblings) if not run.plan.traits.delegates)
        self.engines = {self.family(plan.engine) for plan in [*failing, *behind] or [self.run.plan]}
        """The families of those that do the failing work, as against plans that only hand the case on."""
        self.own_engines = self.engines if self.run.plan.traits.delegates else {self.family(self.run.engine)}
        """Those of them on which it was minimized. Another engine may fail its case for another cause."""
        self.symptom = symptom(self.run) + f" ({finding.manner})" * bool(finding.manner)

    @cached_property
    def is_distinctive(self) -> bool:
        return bool(distinctive(self.core))

    @cached_property
    def is_scattered(self) -> bool:
        """Whether it fails at few values of a size, by no rule. Its smallest case is then one among many."""
        return is_scattered(self.finding.region.limit)

    @cached_property
    def failing_engines(self) -> set[str]:
        """The families of all that were seen to fail so, those that only hand the case on included."""
        return self.engines | {self.family(plan.engine) for plan in self.finding.plans}

    def has_engine(self, engine: str) -> bool:
        return self.family(engine) in self.failing_engines

    @cached_property
    def values(self) -> dict[str, list[Value]]:
        return values_by_need(self.run.case)

    def covers(self, case: Case, plan: Plan, values: dict[str, list[Value]]) -> bool:
        """Whether a case on a plan lies in the finding's region. `values` are its `values_by_need`."""
        if any(self._lacking(case, plan, values)):
            return False
        if self.standing.kind is Kind.MISSING_REFUSAL:
            limits = promises_of(self.target).limits_passed(case, self.run.plan)
            return self.standing.promise in limits
        if self.is_scattered or (self.run.verdict is Verdict.IMPRECISE and self.is_library):
            return True  # Its neighbours pass or fail by chance.
        if any(self._curing(values)):
            return False
        # Where nothing unusual is needed, the fault may lie in what is small, as with an axis of size 1.
        small = () if self.core or self.run.verdict is Verdict.IMPRECISE else self._counts
        return all(each.admits(parameters(case).get(each.parameter, each.failing[0])) for each in small)

    def unmet_by(self, run: Run) -> frozenset[str]:
        """The needs that a run lacks, and those of its settings with which the smallest case passes."""
        values = values_by_need(run.case)
        return frozenset((*self._lacking(run.case, run.plan, values), *self._curing(values)))

    def has_at_least_its_needs(self, case: Case, plan: Plan, values: dict[str, list[Value]]) -> bool:
        """As `covers`, with no regard to where samples above the smallest case pass, or to types and layouts.

        A fault that was met in one type mostly shows in others, which its sampling may not have reached.
        """
        return all(
            max(map(int, values[name])) >= need
            if name in values and name not in CHOICES and isinstance(need, int)
            else self._has(name, need, case, plan, values)
            for name, need in self.needs.items()
            if name not in ROUTING
        )

    def explains(self, run: Run, values: dict[str, list[Value]]) -> bool:
        """Whether a failing run has this finding's symptom and lies in its region."""
        ours, theirs = message(self.run), message(run)
        if ours and theirs and ours != theirs:
            return False
        if not self.is_library and run.cause.signal not in (0, self.run.cause.signal):
            return False
        if self.standing.kind is Kind.WITHDRAWN:
            return promises_of(self.target).standing(run) == self.standing
        if theirs and run.verdict is Verdict.ERROR and self._needs_of_its_error:
            needs = self._needs_of_its_error.items()
            return all(self._has(name, need, run.case, run.plan, values) for name, need in needs)
        hidden = run.verdict is Verdict.WRONG and self.run.verdict is Verdict.UNWRITTEN and run.case.beta != 0
        return (run.verdict is self.run.verdict or hidden) and self.covers(run.case, run.plan, values)

    def has_each_size(self, values: dict[str, list[Value]]) -> bool:
        """Whether a case has each size that was seen to matter. `needs` leaves out a size of 2."""
        return self.finding.region.limit is not None or all(
            max(map(int, values[need_name(each.parameter)])) >= min(map(int, each.failing))
            for each in self._counts
            if need_name(each.parameter) in AMOUNTS
        )

    def cured(self, case: Case) -> Iterator[Case]:
        """`case` without one of the finding's needs, the most telling first."""
        if case.data_kind is DataKind.FILE:
            case = case.replace(data="ints")  # A user's tensors fit only their own shape.
        if self.standing.kind is Kind.MISSING_REFUSAL:
            # A failure that recurs inside the documented support is a defect besides.
            yield promises_of(self.target).within_limits(case, self.run.plan)
        values = parameters(case)
        names = [name for name in self.needs if name in map(need_name, values)]
        if (limit := self.finding.region.limit) and (smaller := below(limit, case)):
            yield smaller
        for name in sorted(names, key=lambda name: (name in ROUTING, name in AMOUNTS)):
            changes = {each: plain(case, each) for each in values if need_name(each) == name}
            if name == "pad":
                changes |= {each: 0 for each in values if need_name(each) == "skew"}
            if (name not in ROUTING or not self.core) and (cured := fitted(case, changes, stretch=True)):
                yield cured

    def _lacking(self, case: Case, plan: Plan, values: dict[str, list[Value]]) -> Iterator[str]:
        return (name for name, need in self.needs.items() if not self._has(name, need, case, plan, values))

    def _curing(self, values: dict[str, list[Value]]) -> Iterator[str]:
        return (name for name, cures in self.curing_settings.items() if values[name][0] in cures)

    def _has(self, name: str, need: Value, case: Case, plan: Plan, values: dict[str, list[Value]]) -> bool:
        if name in CHOICES:
            if name in _ANY_UNUSUAL:
                # A list of scales or zero points is the only text among their values.
                lacks_list = name in PER_CHANNEL and isinstance(need, str) and len(getattr(case, name)) == 1
                return values[name][0] != plain(case, name) and not lacks_list
            return values[name][0] in self._failing_settings[name]
        if name.startswith(KNOB):
            return plan.knobs.get(name.removeprefix(KNOB)) == need
        if name == LIMIT:
            return bool(self.finding.region.limit and may_fail(self.finding.region.limit, case))
        return name == HISTORY or any(self._admits(name, int(need), int(value)) for value in values[name])

    def _admits(self, name: str, least: int, value: int) -> bool:
        """A library's parameters trade off, so among several needs only the lower ends are trusted."""
        if value < least or (self.is_library and len(self.core) > 1):
            return value >= least
        exact = (each for each in self._counts if need_name(each.parameter) == name and least in each.failing)
        return least == 1 or all(each.admits(value) for each in exact)

    @cached_property
    def _needs_of_its_error(self) -> Needs:
        """For a library's error status, the distinctive needs. Empty for any other finding.

        The other needs mostly choose the engine's kernel. A failure with the same words and these needs would
        be minimized to the same signature.
        """
        is_status = self.is_library and self.run.verdict is Verdict.ERROR and message(self.run)
        return distinctive(self.needs) if is_status and self.standing.kind is Kind.DEFECT else {}

    @cached_property
    def _counts(self) -> list[Condition]:
        return [each for each in conditions(self.finding) if each.is_count]

    @cached_property
    def _failing_settings(self) -> dict[str, set[Value]]:
        found = {name: set(self.values[name]) for name in CHOICES}
        found["dtype"].update(run.case.dtype for run in self.finding.siblings)
        for sweep in self.finding.region.sweeps:
            if sweep.parameter in CHOICES:
                found[sweep.parameter].update(sampled(sweep, SampleStatus.FAILS))
        return found

    @cached_property
    def curing_settings(self) -> dict[str, set[Value]]:
        """For each setting that its smallest case leaves plain, the other values with which that passes."""
        if self.is_scattered:
            return {}
        return {
            sweep.parameter: set(sampled(sweep, SampleStatus.PASSES))
            - self._failing_settings[sweep.parameter]
            for sweep in self.finding.region.sweeps
            if sweep.parameter in CHOICES.keys() - self.needs.keys()
        }


class Matcher:
    """Finds the known findings in whose regions a failing run lies. The findings are of one target."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._by_engine: dict[tuple[str, str], list[Known]] = defaultdict(list)
        self._distinctive: dict[Verdict, list[Known]] = defaultdict(list)
        """Those with a distinctive need, by their verdict."""
        self._held: dict[str, Known] = {}
        self._family: Callable[[str], str] = str
        for finding in findings:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        """It replaces an earlier finding with the same id."""
        known, earlier = Known(finding), self._held.get(finding.id)
        for bucket in self._buckets(earlier) if earlier else ():
            bucket.remove(self._held[finding.id])
        self._held[finding.id], self._family = known, known.family
        for bucket in self._buckets(known):
            bisect.insort(bucket, known, key=lambda each: -len(each.needs))

    def explaining(self, run: Run) -> Finding | None:
        return next((known.finding for known in self.candidates(run)), None)

    def resembled(self, run: Run) -> Iterator[Known]:
        """The findings with a distinctive need that would explain the run, were they on its engine."""
        alike = self._distinctive[run.verdict]
        values = values_by_need(run.case) if alike else {}
        return (each for each in alike if each.explains(run, values))

    def candidates(self, run: Run) -> Iterator[Known]:
        """Those with the most needs first."""
        if bucket := self.on_engine(run):
            values = values_by_need(run.case)
            yield from (known for known in bucket if known.explains(run, values))

    def on_engine(self, run: Run) -> list[Known]:
        """All the findings of the run's pass and engine."""
        return self._by_engine.get((run.case.op, self._family(run.engine)), [])

    def _buckets(self, known: Known) -> list[list[Known]]:
        distinctive = [self._distinctive[known.run.verdict]] if known.is_distinctive else []
        return [
            *(self._by_engine[known.run.case.op, engine] for engine in known.failing_engines),
            *distinctive,
        ]
