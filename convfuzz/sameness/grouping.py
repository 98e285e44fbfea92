"""Joins signed findings into faults, by what is stored with them. No rule is applied here."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.link import Link, LinkSource
from convfuzz.records.replay import Outcome, Replay
from convfuzz.sameness.links import reason_of
from convfuzz.sameness.standing import lies_outside, standing

_SAME_SIGNATURE = ("the same signature", LinkSource.SIGNATURE)


def joining_keys(finding: Finding) -> list[Hashable]:
    """Findings that share one of these are one fault: the signature, and then each key."""
    signature = finding.signature
    assert signature
    return [signature, *((signature.target, signature.kind, key) for key in finding.keys)]


@dataclass
class _Group:
    ids: list[str]
    """Some may be named by a link, and not added yet."""
    found: int = 0
    links: list[Link] = field(default_factory=list)
    apart: list[Link] = field(default_factory=list)
    """A user's splits that name one of its findings, and the shipped faults that runs have ruled out."""
    replays: dict[str, Replay] = field(default_factory=dict)
    """For each environment's id, one replay that tells whether the group is fixed there."""
    shipped: dict[str, str] = field(default_factory=dict)
    """For each shipped fault that runs have shown it to be, a finding that they tested."""


class Grouping:
    """Findings as faults. A user's words and a partial fix overrule any other link; the later of those holds.

    `words` are the joins and splits that users have stored. `replays` are oldest first. Only a user can join
    findings that were `shown_to_be` two shipped faults.
    """

    def __init__(
        self,
        findings: Iterable[Finding] = (),
        words: Iterable[Link] = (),
        replays: Iterable[Replay] = (),
        shown_to_be: Callable[[Finding], Fault | None] = lambda _: None,
    ) -> None:
        self._shown_to_be = shown_to_be
        self.findings: dict[str, Finding] = {}
        self._groups: dict[str, _Group] = {}
        self._holders: dict[Hashable, list[str]] = defaultdict(list)
        """The findings that have each signature or key: one, unless they are kept apart."""
        self._refused: dict[tuple[str, str], Link] = {}
        self._count = 0
        oldest_first = sorted(findings, key=lambda each: (each.found_at, each.id))
        # A flaky finding may pass by luck, and a plan that hands its cases on by choosing another engine.
        unsure = {each.id for each in oldest_first if each.flaky or each.run.plan.traits.delegates}
        for replay in replays:
            if replay.outcome in (Outcome.PASSES, Outcome.FAILS) and replay.finding not in unsure:
                self._group_of(replay.finding).replays[replay.environment.id] = replay
        for link in sorted(words, key=lambda link: (link.at, link.joins), reverse=True):
            if link.joins:
                self._join(link, overrules_before=link.at)
            elif self._keep_apart(link):
                self._refused[link.one, link.other] = link
        for finding in oldest_first:
            self.add(finding)

    def add(self, finding: Finding) -> bool:
        """Adds a finding, or new contents for one. Tells whether there is now one fault more."""
        before, earlier = self._count, self.findings.get(finding.id)
        self.findings[finding.id] = replace(finding, found_at=earlier.found_at) if earlier else finding
        if not earlier:
            group = self._group_of(finding.id)
            self._count += not group.found
            group.found += 1
        # What runs have said of a shipped fault comes first, since it can overrule the rules.
        if fault := self._shown_to_be(finding):
            self._group_of(finding.id).shipped.setdefault(fault.id, finding.id)
        for link in finding.links:
            if not link.joins:
                self._keep_apart(link)
            elif link.source is LinkSource.EXPERIMENT:
                self._join(link)
        for key, joining in zip((None, *finding.keys), joining_keys(finding), strict=True):
            holders = self._holders[joining]
            why = (reason_of(key), LinkSource.SAMPLES) if key else _SAME_SIGNATURE
            if not any(self._join(Link(each, finding.id, *why, at=finding.found_at)) for each in holders):
                holders.append(finding.id)
        for link in finding.links:
            if link.joins:
                self._join(link)
        return self._count > before

    def are_one(self, id: str, other: str) -> bool:
        return self._group_of(id) is self._group_of(other)

    def with_finding(self, id: str) -> list[str]:
        """The ids of all the findings of this one's fault."""
        return [each for each in self._group_of(id).ids if each in self.findings]

    def faults(self) -> list[tuple[Finding, ...]]:
        """Each fault's findings, both from the oldest on."""
        groups: dict[int, list[Finding]] = defaultdict(list)
        for finding in sorted(self.findings.values(), key=lambda each: (each.found_at, each.id)):
            groups[id(self._groups[finding.id])].append(finding)
        return [tuple(findings) for findings in groups.values()]

    def described(self) -> list[Fault]:
        """The faults with their links and kinds, and without hits or marks."""
        apart: dict[int, dict[int, Link]] = defaultdict(dict)
        for link in self._refused.values():
            one, other = id(self._groups[link.one]), id(self._groups[link.other])
            if one != other:
                apart[one][other] = apart[other][one] = link
        faults = []
        for findings in self.faults():
            group = self._groups[findings[0].id]
            links = [*group.links, *apart[id(group)].values()]
            kind, promise = min(map(standing, findings), key=lambda each: list(Kind).index(each.kind))
            stored = tuple(link for link in links if {link.one, link.other} <= self.findings.keys())
            limit = "" if kind is Kind.DEFECT else str(promise)
            outside = frozenset(each.id for each in findings if lies_outside(each))
            faults.append(Fault(findings, links=stored, kind=kind, limit=limit, outside=outside))
        return faults

    def _group_of(self, id: str) -> _Group:
        if id not in self._groups:
            self._groups[id] = _Group([id])
        return self._groups[id]

    def _keep_apart(self, link: Link) -> bool:
        """Tells whether that is still possible."""
        if self.are_one(link.one, link.other):
            return False
        self._group_of(link.one).apart.append(link)
        self._group_of(link.other).apart.append(link)
        return True

    def _join(self, link: Link, overrules_before: datetime | None = None) -> bool:
        """Joins the two findings' groups unless something keeps them apart. Tells whether they are one."""
        small, large = sorted(map(self._group_of, (link.one, link.other)), key=lambda group: len(group.ids))
        if small is large:
            return True
        if obstacle := self._obstacle(small, large, overrules_before):
            self._refused[obstacle.one, obstacle.other] = obstacle
            return False
        self._count -= bool(small.found and large.found)
        self._groups.update(dict.fromkeys(small.ids, large))
        large.ids += small.ids
        large.found += small.found
        large.links += [*small.links, link]
        large.apart += small.apart
        large.shipped |= small.shipped
        for environment, replay in small.replays.items():
            if environment not in large.replays or replay.outcome.fails:
                large.replays[environment] = replay
        return True

    def _obstacle(self, one: _Group, other: _Group, ignored_before: datetime | None) -> Link | None:
        for split in one.apart:
            if other is self._groups[split.one] or other is self._groups[split.other]:
                return split
        if one.shipped and other.shipped and one.shipped.keys().isdisjoint(other.shipped):
            (ours, tested), (theirs, also_tested) = min(one.shipped.items()), min(other.shipped.items())
            return Link(tested, also_tested, f"they are two shipped faults, {ours} and {theirs}", joins=False)
        for environment in one.replays.keys() & other.replays.keys():
            fixed, failing = sorted(
                (one.replays[environment], other.replays[environment]), key=lambda each: each.outcome.fails
            )
            at = max(fixed.at, failing.at)
            if fixed.outcome is not failing.outcome and (ignored_before is None or at > ignored_before):
                reason = f"on {fixed.environment.label}, {fixed.finding} is fixed and {failing.finding} isn't"
                return Link(fixed.finding, failing.finding, reason, LinkSource.REPLAY, False, at)
        return None
