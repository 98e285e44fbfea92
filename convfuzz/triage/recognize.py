"""Shows in a few runs on this build that a failure is a shipped fault, which spares minimizing it again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convfuzz.case.axes import parameters, varied
from convfuzz.case.case import Case
from convfuzz.history.builds import version_key
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.link import Link
from convfuzz.records.plan import plan_of
from convfuzz.records.region import Region
from convfuzz.records.run import Run, Verdict, best_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known, Matcher
from convfuzz.sameness.shipped_faults import ShippedFaults, as_part_of
from convfuzz.sameness.signing import Signer
from convfuzz.triage.baseline import CaseFilter
from convfuzz.triage.confirm import Confirmed, second_check_agrees
from convfuzz.triage.explain import Explained, ask_suspects
from convfuzz.triage.retest import Retest, Retester
from convfuzz.triage.siblings import kernels_and_twins, other_plans, runs_kernels_of

# So many shipped findings are run to see whether the fault that a new finding is like fails here at all.
_MOST_TRIED = 3


class Recognizer:
    """`known` are the findings that are stored already. A finding's case is one that it `admits`."""

    def __init__(
        self,
        sandbox: Sandbox,
        shipped: ShippedFaults,
        known: Sequence[Finding] = (),
        admits: CaseFilter = bool,
    ) -> None:
        self._sandbox, self._shipped, self._admits = sandbox, shipped, admits
        self._here = sandbox.environment
        self._seen_here = {each.id: each for each in known if each.environment.id == self._here.id}
        self._stored = frozenset(self._seen_here)
        self._signatures = {each.signature for each in known}

    def ask(self, run: Run) -> Explained:
        """What the shipped faults say of a failing run. Its finding is one of this build, to be stored."""
        return ask_suspects(self._sandbox, run, self._suspects, self._explaining, self._admits)

    def carried_over(self, finding: Finding, run: Run) -> Finding | None:
        """Another build's finding of a shipped fault as it is on this build, where it explains `run`."""
        return self._explaining(Known(finding), run) if self._shipped.shown_to_be(finding) else None

    def linked(self, finding: Finding) -> Finding:
        """A newly minimized finding, as part of the shipped fault that it is, or else apart from any like it.

        Rules also join findings through a third, or through another engine that fails the same case. That is
        too little to call a finding shipped, and it would then be overlooked among that fault's.
        """
        if finding.id in self._stored or self._shipped.shown_to_be(finding):
            return finding
        if fault := self._fault_failing_here(finding):
            return as_part_of(fault, finding)
        signed, engines = _signed(finding), Known(finding).engines
        if signed.signature in self._signatures:
            return finding  # Whatever was said of that signature holds, since marks rest on it.
        neighbours = (each for each in self._seen_here.values() if Known(each).engines & engines)
        faults = map(self._shipped.shown_to_be, (*self._shipped.alike(signed), *neighbours))
        reason = f"no run on {self._here.label} showed it to be that shipped fault"
        ids = dict.fromkeys(fault.id for fault in faults if fault)
        return replace(
            finding, links=(*finding.links, *(Link(id, finding.id, reason, joins=False) for id in ids))
        )

    def _fault_failing_here(self, finding: Finding) -> Fault | None:
        """The first shipped fault to which the finding is linked on its own engine, and that fails here."""
        halfway = [self._seen_here[link.one] for link in finding.links if link.one in self._seen_here]
        alike = self._shipped.alike(_signed(replace(finding, siblings=())))
        failing = {fault.id for fault in map(self._shipped.shown_to_be, self._seen_here.values()) if fault}
        tries = 0
        for other in {each.id: each for each in (*halfway, *sorted(alike, key=self._distance))}.values():
            if (fault := self._shipped.shown_to_be(other)) is None:
                continue
            if fault.id in failing:
                return fault
            if tries < _MOST_TRIED and _is_affordable(other, finding.run):
                tries += 1
                if self._try(other, other.run.pinned).same:
                    return fault
        return None

    def _suspects(self, run: Run) -> Iterator[Known]:
        suspects = self._shipped.suspects(self._here.target, run)
        affordable = (each for each in suspects if _is_affordable(each.finding, run))
        return iter(sorted(affordable, key=lambda each: self._distance(each.finding)))

    def _distance(self, finding: Finding) -> tuple[int, ...]:
        """How far its version lies from this one. Only a few are tried, and plans change with versions."""
        ours, theirs = (version_key(each.version)[0] for each in (self._here, finding.environment))
        return abs(ours.major - theirs.major), abs(ours.minor - theirs.minor)

    def _explaining(self, known: Known, run: Run) -> Finding | None:
        """The finding as it is on this build, on a plan with which it covers the failing run's engine."""
        if known.is_scattered and not runs_kernels_of(self._sandbox, known, run):
            return None
        # Scattered failures move with the plan, so the smallest case says nothing on any but its own.
        for case in [known.run.pinned] if known.is_scattered else _smallest_cases(known, run):
            stored_id = replace(known.finding, run=_on(known.run, case)).id
            if (found := self._seen_here.get(stored_id)) is None:
                retest = self._try(known.finding, case)
                if retest.sound and plan_of(case).engine == run.engine:
                    return None
                if retest.same and retest.run and (found := self._surveyed(known, retest.run, run)) is None:
                    return None
            if found and known.is_scattered and not Known(found).has_engine(run.engine):
                found = replace(found, delegates=(*found.delegates, run.plan))
            if found and Matcher([found]).explaining(run):
                self._seen_here[found.id] = found
                return found
        return None

    def _try(self, finding: Finding, case: Case) -> Retest:
        """Whether a case fails as the finding's did, on the plan that it names."""
        tries = Confirmed(finding.run, finding.recurred, finding.attempts).tries
        return Retester(self._sandbox, _on(finding.run, case), finding.history, tries).rerun()

    def _surveyed(self, known: Known, smallest: Run, run: Run) -> Finding | None:
        """The finding with this build's plans and kernels, unless the fault has other bounds here."""
        shipped, sandbox = known.finding, self._sandbox
        if not (second_check_agrees(smallest) and self._admits(smallest.pinned)):
            return None
        if (region := self._region(known, smallest)) is None:
            return None
        confirmed = Confirmed(smallest, shipped.recurred, shipped.attempts, shipped.history)
        siblings, agreeing = ((), ()) if smallest.case.is_heavy else other_plans(sandbox, confirmed, region)
        kernels, twins = kernels_and_twins(sandbox, smallest)
        finding = Finding(
            smallest,
            run.pinned,
            self._here,
            *((shipped.recurred, shipped.attempts) if shipped.flaky else (1, 1)),
            history=shipped.history,
            region=region,
            siblings=siblings,
            agreeing=agreeing,
            kernels=kernels,
            twins=twins,
            best_rank=best_rank(each.rank for each in (smallest, *siblings)),
            manner=shipped.manner,
            signature=shipped.signature if smallest.pinned == shipped.run.pinned else None,
            beyond=shipped.beyond,
        )
        fault = self._shipped.shown_to_be(shipped)
        assert fault
        return as_part_of(fault, finding)

    def _region(self, known: Known, smallest: Run) -> Region | None:
        """The stored region, with the neighbours that pass here too. None if one of them fails alike.

        On an engine that was never seen to have the fault, a neighbour must be seen to pass.
        """
        region, retester = known.finding.region, Retester(self._sandbox, smallest, known.finding.history)
        neighbours = list(_neighbours(known, smallest))[: 1 if smallest.case.is_heavy else None]
        by_chance = smallest.verdict is Verdict.IMPRECISE or known.finding.flaky or known.is_scattered
        passing: list[Case] = []
        for neighbour in neighbours:
            retest = retester.retest(neighbour, seeds=1)
            if retest.same and not by_chance:
                return None
            passing += filter(None, [retest.sound])
        if not (passing or known.has_engine(smallest.engine)):
            return None
        is_retyped = smallest.case.dtype != known.run.case.dtype
        sweeps = tuple(each for each in region.sweeps if not (is_retyped and each.parameter == "dtype"))
        return Region(sweeps, tuple(passing), limit=region.limit)


def _signed(finding: Finding) -> Finding:
    return Signer().sign(Known(finding))


def _on(run: Run, case: Case) -> Run:
    """The run, had it been of this case and of the plan that it names."""
    return replace(run, case=case.replace(plan=None), plan=plan_of(case))


def _is_affordable(finding: Finding, run: Run) -> bool:
    """A shipped giant is run only for a giant's failure, which shows that there is room for one."""
    return run.case.is_heavy or not finding.run.case.is_heavy


def _smallest_cases(known: Known, run: Run) -> list[Case]:
    """The finding's case on its own plan, and then on the run's: builds differ in their engines and knobs."""
    own = [known.run] if known.has_engine(run.engine) else []
    siblings = [each for each in known.finding.siblings if each.engine == run.engine]
    alike = [each for each in siblings if each.case.dtype == run.case.dtype] or siblings
    stored = [each.pinned for each in (*own, *alike[:1])]
    case = (alike[0] if alike else known.run).case
    moved = [case.replace(plan=plan) for plan in (run.plan, run.engine) if plan]
    return list(dict.fromkeys([*stored, *moved]))


def _neighbours(known: Known, smallest: Run) -> Iterator[Case]:
    """The cases that passed beside the finding's, as they are beside `smallest` and on its plan."""
    if smallest.pinned == known.run.pinned:
        yield from known.finding.region.passing
        return
    before = parameters(known.run.case)
    for case in known.finding.region.passing:
        changes = {name: value for name, value in parameters(case).items() if before.get(name) != value}
        if changes and (moved := varied(smallest.pinned, changes)):
            yield moved
