"""Joins findings into faults along their links, one finding at a time."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.link import Link, LinkSource
from convfuzz.records.replay import Replay, ReplayStatus
from convfuzz.sameness.links import LinkIndex
from convfuzz.sameness.matching import Known
from convfuzz.sameness.standing import lies_outside

_RELEASED_EXPERIMENT = "the case halfway between the two fails too"


@dataclass
class _Group:
    ids: list[str]
    """Some may be named by a link, and not added yet."""
    found: int = 0
    links: list[Link] = field(default_factory=list)
    apart: list[Link] = field(default_factory=list)
    """A user's splits that name one of its findings."""
    replays: dict[str, Replay] = field(default_factory=dict)
    """For each environment's id, one replay that tells whether the group is fixed there."""


class Grouping:
    """Findings as faults. A user's words and a partial fix overrule any other link; the later of those holds.

    `words` are the joins and splits that users have stored.
    """

    def __init__(
        self, findings: Iterable[Finding] = (), words: Iterable[Link] = (), replays: Iterable[Replay] = ()
    ) -> None:
        self.known: dict[str, Known] = {}
        """Each finding by its id."""
        self._groups: dict[str, _Group] = {}
        self._index = LinkIndex()
        self._refused: dict[tuple[str, str], Link] = {}
        self._count = 0
        oldest_first = sorted(findings, key=lambda each: (each.found_at, each.id))
        flaky = {finding.id for finding in oldest_first if finding.flaky}
        latest = {(each.finding, each.environment.id): each for each in sorted(replays, key=lambda r: r.at)}
        for (id, environment), replay in latest.items():
            decisive = replay.status in (ReplayStatus.FIXED, ReplayStatus.REPRODUCED) and not replay.unlike
            if decisive and id not in flaky:
                self._group_of(id).replays[environment] = replay
        for link in sorted(words, key=lambda link: (link.at, link.joins), reverse=True):
            if link.joins:
                self._join(link, overrules_before=link.at)
            elif not self.are_one(link.one, link.other):
                self._refused[link.one, link.other] = link
                self._group_of(link.one).apart.append(link)
                self._group_of(link.other).apart.append(link)
        for finding in oldest_first:
            self.add(finding)

    def add(self, finding: Finding) -> bool:
        """Adds a finding, or new contents for one. Tells whether there is now one fault more."""
        before, is_new = self._count, finding.id not in self.known
        if not is_new:
            finding = replace(finding, found_at=self.known[finding.id].finding.found_at)
        known = self.known[finding.id] = Known(finding)
        if is_new:
            group = self._group_of(finding.id)
            self._count += not group.found
            group.found += 1

        def link_to(other: str, reason: str, source: LinkSource) -> bool:
            return self._join(Link(other, finding.id, reason, source, at=finding.found_at))

        for link in finding.links:
            self._join(link)
        for other in finding.same_as:
            link_to(other, _RELEASED_EXPERIMENT, LinkSource.EXPERIMENT)
        for holders, source, reason in self._index.shared_keys(known):
            # A key has several holders only once they are kept apart.
            if not any(link_to(each.finding.id, reason, source) for each in holders):
                holders.append(known)
        for overlapping, reason in self._index.overlapping(known, self.are_one):
            link_to(overlapping.finding.id, reason, LinkSource.SAMPLES)
        return self._count > before

    def are_one(self, id: str, other: str) -> bool:
        return self._group_of(id) is self._group_of(other)

    def with_finding(self, id: str) -> list[str]:
        """The ids of all the findings of this one's fault."""
        return [each for each in self._group_of(id).ids if each in self.known]

    def faults(self) -> list[tuple[Finding, ...]]:
        """Each fault's findings, both from the oldest on."""
        groups: dict[int, list[Finding]] = defaultdict(list)
        for known in sorted(self.known.values(), key=lambda each: (each.finding.found_at, each.finding.id)):
            groups[id(self._groups[known.finding.id])].append(known.finding)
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
            standings = (self.known[each.id].standing for each in findings)
            kind, promise = min(standings, key=lambda standing: list(Kind).index(standing.kind))
            stored = tuple(link for link in links if link.one in self.known and link.other in self.known)
            limit = "" if kind is Kind.DEFECT else str(promise)
            outside = frozenset(each.id for each in findings if lies_outside(each))
            faults.append(Fault(findings, links=stored, kind=kind, limit=limit, outside=outside))
        return faults

    def _group_of(self, id: str) -> _Group:
        if id not in self._groups:
            self._groups[id] = _Group([id])
        return self._groups[id]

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
        for environment, replay in small.replays.items():
            if environment not in large.replays or replay.status.fails:
                large.replays[environment] = replay
        return True

    def _obstacle(self, one: _Group, other: _Group, ignored_before: datetime | None) -> Link | None:
        for split in one.apart:
            if other is self._groups[split.one] or other is self._groups[split.other]:
                return split
        for environment in one.replays.keys() & other.replays.keys():
            fixed, failing = sorted(
                (one.replays[environment], other.replays[environment]), key=lambda each: each.status.fails
            )
            at = max(fixed.at, failing.at)
            if fixed.status is not failing.status and (ignored_before is None or at > ignored_before):
                reason = f"on {fixed.environment.label}, {fixed.finding} is fixed and {failing.finding} isn't"
                return Link(fixed.finding, failing.finding, reason, LinkSource.REPLAY, False, at)
        return None


def group(findings: Iterable[Finding]) -> list[tuple[Finding, ...]]:
    """The faults that these findings make by themselves."""
    return Grouping(findings).faults()
