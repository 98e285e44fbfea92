"""What a corpus knows of its findings' past: how they came out on each build, and who met them first."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from convfuzz.history.builds import Series, series_of, variant, version_of
from convfuzz.history.change import Results
from convfuzz.history.table import Row
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.stamps import now


class History:
    """`sightings` are the findings as often as they were stored, in that order."""

    def __init__(self, sightings: Sequence[Finding], replays: Iterable[Replay]) -> None:
        self.first = {each.id: each for each in reversed(sightings)}
        """Each finding as it was first stored."""
        seen = [sighted(each, is_first=self.first_seen_in(each.id, each.environment)) for each in sightings]
        tried = [for_dating(each, self.first[each.finding]) for each in replays if each.finding in self.first]
        self._results = sorted([*seen, *tried], key=lambda each: each.at)
        self._returns = {(each.finding, each.back_in) for each in tried if each.back_in}
        self._failed = {(each.finding, each.environment.id) for each in self._results if each.outcome.fails}
        self.series = series_of(self._results)
        self._rows: dict[str, list[Row]] = {}

    def first_seen_in(self, finding: str, environment: Environment) -> bool:
        return self.first[finding].environment.id == environment.id

    def rows(self, fault: Fault) -> list[Row]:
        """One for each model of device on which its target was tried."""
        if fault.id not in self._rows:
            self._rows[fault.id] = [Row(each, fault) for each in self.series if each.target == fault.target]
        return self._rows[fault.id]

    def table(self, faults: Iterable[Fault]) -> dict[Series, list[Row]]:
        rows = [row for fault in faults for row in self.rows(fault)]
        return {each: own for each in self.series if (own := [row for row in rows if row.series is each])}

    def results_in(self, environment: Environment) -> Results:
        builds = (build for each in self.series for build in each.builds)
        return next((each.results for each in builds if each.environment.id == environment.id), {})

    def last_word(self, finding: str, environment: Environment) -> Replay | None:
        """The latest verdict on a finding in this environment, or else on the newest older build.

        For a function it is the latest in any version but a baseline, since a restored file is its newest.
        """
        if not (version := version_of(environment)):
            return self._last_tried.get((finding, environment.device))
        words = [
            result
            for series in self.series
            if (series.target, series.device) == (environment.target, environment.device)
            for build in series.builds
            if (result := build.results.get(finding)) and result.outcome is not Outcome.UNKNOWN
            if version_of(build.environment) <= version
        ]
        return max(reversed(words), key=lambda each: each.environment.id == environment.id, default=None)

    @cached_property
    def _last_tried(self) -> dict[tuple[str, str], Replay]:
        usable = (each for each in self._results if each.outcome is not Outcome.UNKNOWN)
        return {(each.finding, each.environment.device): each for each in usable if not each.baseline_for}

    def had_passed(self, fault: Fault, id: str, environment: Environment) -> bool:
        """Whether the finding passed when last tried. If it is new, whether all with its signature did."""
        words = [self.last_word(each, environment) for each in self._stand_ins(fault, id)]
        return bool(words) and all(word and word.outcome.is_right for word in words)

    def regresses(self, fault: Fault, id: str, environment: Environment) -> bool:
        """Whether a failure of the finding would be this build's first, after an older build passed."""
        has_failed = any((each, environment.id) in self._failed for each in self._stand_ins(fault, id))
        return not has_failed and self.had_passed(fault, id, environment)

    def _stand_ins(self, fault: Fault, id: str) -> list[str]:
        if id in self.first:
            return [id]
        signature = fault.finding(id).signature
        return [each.id for each in fault.findings if each.id in self.first and each.signature == signature]

    def new_findings(self, fault: Fault, campaigns: Collection[str]) -> set[str]:
        """The ids of those whose signature these campaigns were the first to see. Links play no part."""
        oldest: dict[object, str] = {}
        firsts = {each.id: self.first[oldest.setdefault(each.signature, each.id)] for each in fault.findings}
        return {id for id, first in firsts.items() if first.campaign in campaigns}

    def news(self, fault: Fault, campaigns: Collection[str]) -> str:
        """What these campaigns add: "new", "back", "new variant" (a new signature in it), or nothing."""
        if new := self.new_findings(fault, campaigns):
            return "new" if fault.id in new else "new variant"
        return "back" * any((id, each) in self._returns for id in fault.ids for each in campaigns)


def sighted(finding: Finding, *, is_first: bool = False) -> Replay:
    """A sighting, as a replay would give it. Only the first sighting saw the original case fail."""
    return Replay(
        finding.id,
        finding.environment,
        Outcome.FAILS,
        "found here",
        at=finding.found_at,
        flaky=finding.flaky,
        verdict=finding.run.verdict,
        rank=finding.best_rank,
        smallest=Outcome.FAILS,
        original=Outcome.FAILS if is_first else Outcome.UNKNOWN,
    )


def met_again(finding: Finding, environment: Environment, back_in: str = "") -> Replay:
    """That a finding fails in this environment, as of now."""
    return dataclasses.replace(
        sighted(finding), environment=environment, detail="met again here", at=now(), back_in=back_in
    )


def for_dating(result: Replay, finding: Finding) -> Replay:
    """A build that leaves out the failing plan's whole family doesn't show that its version is good."""
    lacks_it = result.outcome is Outcome.OTHERS_PASS and not result.baseline_for
    if lacks_it and variant(result.environment) not in ("", variant(finding.environment)):
        return dataclasses.replace(result, outcome=Outcome.UNKNOWN)
    return result
