"""The faults that come with convfuzz: which of them a failing run may be, and which one a stored fault is."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.link import Link, LinkSource
from convfuzz.records.run import Run
from convfuzz.sameness.grouping import joining_keys
from convfuzz.sameness.links import spans_engines
from convfuzz.sameness.matching import Known, Matcher
from convfuzz.sameness.needs import RARE, values_by_need
from convfuzz.sameness.signing import Signer
from convfuzz.sameness.symptoms import symptom


def as_part_of(fault: Fault, finding: Finding) -> Finding:
    """The finding with a link to a shipped fault, which also joins a corpus's findings of that fault."""
    reason = f"it is the shipped fault {fault.id}, which fails on {finding.environment.label}"
    links = (Link(fault.id, finding.id, reason),) if finding.id != fault.id else ()
    return replace(finding, links=(*finding.links, *links))


class ShippedFaults:
    """Nothing here runs a case. `triage.recognize` puts what this suggests to the test."""

    def __init__(self, faults: Iterable[Fault] = ()) -> None:
        self.faults = tuple(faults)
        self.fault_of = {id: fault for fault in self.faults for id in fault.ids}
        """By the id of each shipped finding."""
        self._findings = [finding for fault in self.faults for finding in fault.findings]
        self._matchers: dict[str, Matcher] = {}

    def of_target(self, target: str) -> "ShippedFaults":
        return ShippedFaults(fault for fault in self.faults if fault.target == target)

    def suspects(self, target: str, run: Run) -> Iterator[Known]:
        """The findings in whose regions a failing run lies: those of its engine, then those of any engine."""
        yield from self._matcher(target).candidates(run)
        for known in self._matcher(target).resembled(run):
            if known.run.case.op is run.case.op and spans_engines(known):
                yield known

    def is_familiar(self, target: str, run: Run) -> bool:
        """Whether the failing run may be a shipped finding whose sampled region is too narrow.

        It has that one's pass, engine and symptom, and any rare need. Both are giants, or neither is.
        """
        alike = [each for each in self._matcher(target).on_engine(run) if symptom(each.run) == symptom(run)]
        values = values_by_need(run.case) if alike else {}
        return any(
            each.run.case.is_heavy == run.case.is_heavy
            and all(any(values[name]) for name in RARE if name in each.needs)
            for each in alike
        )

    def shown_to_be(self, finding: Finding) -> Fault | None:
        """The shipped fault that holds this very finding, or to which an experiment has linked it."""
        tested = (link for link in finding.links if link.source is LinkSource.EXPERIMENT)
        named = [finding.id, *(link.one for link in tested if link.joins)]
        return next((self.fault_of[id] for id in named if id in self.fault_of), None)

    def alike(self, finding: Finding) -> Iterator[Finding]:
        """The shipped findings that a signed one would join in one corpus, the surest first."""
        for key in joining_keys(finding):
            yield from self._by_key.get(key, ())
        if any(fault.target == finding.environment.target for fault in self.faults):
            for link in self._signer.region_links(Known(finding)):
                yield self.fault_of[link.one].finding(link.one)

    def name(self, fault: Fault) -> str | None:
        """The id of the shipped fault that a stored one is.

        Where no experiment has said, as in an older corpus, signatures and the rules for links decide.
        """
        if shown := next(filter(None, map(self.shown_to_be, fault.findings)), None):
            return shown.id
        ruled_out = {link.one for finding in fault.findings for link in finding.links if not link.joins}
        for finding in fault.findings:
            for other in self.alike(finding):
                if ruled_out.isdisjoint(self.fault_of[other.id].ids):
                    return self.fault_of[other.id].id
        return None

    def _matcher(self, target: str) -> Matcher:
        if target not in self._matchers:
            own = (each for each in self._findings if each.environment.target == target)
            self._matchers[target] = Matcher(own)
        return self._matchers[target]

    @cached_property
    def _by_key(self) -> dict[Hashable, list[Finding]]:
        found = defaultdict(list)
        for finding in self._findings:
            for key in joining_keys(finding):
                found[key].append(finding)
        return found

    @cached_property
    def _signer(self) -> Signer:
        return Signer(self._findings)
