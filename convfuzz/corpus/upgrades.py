"""All that is needed only to read what earlier releases stored. No other module knows of an older format."""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from convfuzz.account import PASSED, Account, Entry, Fate
from convfuzz.case.case import Case
from convfuzz.records.fault import Mark
from convfuzz.records.finding import Finding
from convfuzz.records.kind import Kind
from convfuzz.records.link import Link
from convfuzz.records.plan import Traits
from convfuzz.records.region import SampleStatus
from convfuzz.records.run import Cause, Run, Verdict
from convfuzz.records.signature import LinkKey
from convfuzz.regions.parameters import AMOUNTS, LARGE
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import HISTORY
from convfuzz.sameness.signing import Signer
from convfuzz.sameness.standing import promises_of, samples_inside
from convfuzz.sameness.symptoms import message

RETIRED_COLUMNS = {"same_as": pa.list_(pa.string())}
"""Of `findings`. Compaction keeps them for the rows that have them."""

_DEATH = re.compile(r"the process (?:died of signal (\d{1,3}) \(.*?\)|exited with status \d+)(?:: |$)")
_STRAY = re.compile(r"wrote [\d,]+ bytes ([^,;]+)")


def cause_in_words(verdict: Verdict, detail: str) -> Cause:
    """The cause of a run that was stored with only its detail, as release 2ad9dcd worded that."""
    if death := _DEATH.match(detail):
        return Cause(signal=int(death[1] or 0), message=detail[death.end() :])
    if verdict in (Verdict.ERROR, Verdict.CRASH):
        return Cause(message=detail)
    return Cause(
        strays=tuple(_STRAY.findall(detail)),
        intermittent="launches" in detail,
        reads_workspace="workspace's old contents" in detail,
    )


def with_links(finding: Finding, same_as: Sequence[str] | None) -> Finding:
    """Format 1 has only the ids to which the halfway experiment linked a finding."""
    reason = "the case halfway between the two fails too"
    links = tuple(Link(other, finding.id, reason, at=finding.found_at) for other in same_as or ())
    return replace(finding, links=finding.links + links) if links else finding


def signed(findings: Sequence[Finding]) -> list[Finding]:
    """Signs the findings of formats 1 and 2, oldest first, so that they make the faults they made."""
    if all(each.signature for each in findings):
        return list(findings)
    signer = Signer(each for each in findings if each.signature)
    return [each if each.signature else _signed(signer, each) for each in findings]


def _signed(signer: Signer, finding: Finding) -> Finding:
    run, promises = finding.run, promises_of(finding.environment.target)
    # The first release's minimizer could take a defect's case out of the documented support.
    is_outside = promises.standing(run).kind is Kind.MISSING_REFUSAL
    strayed = is_outside and not promises.limits_passed(finding.original, run.plan)
    is_defect = strayed and SampleStatus.PASSES not in samples_inside(finding)
    known = Known(finding, Kind.DEFECT if is_defect else None)
    known.own_engines = known.engines  # These releases let any engine that fails a case join it to a region.
    finding = signer.sign(known)
    return replace(finding, keys=(*finding.keys, *_released_keys(known)))


def _released_keys(known: Known) -> Iterator[LinkKey]:
    """Two rules that joined only what they were fitted to. Marks in format 1 rest on them."""
    run, largest = known.run, max(each.size for each in known.run.case.placements.values())
    if not known.is_library or known.standing.kind is not Kind.DEFECT:
        return
    for name in sorted(known.core.keys() - {*AMOUNTS, HISTORY, "groups"}) if run.verdict.fatal else ():
        for engine in sorted(known.engines):
            yield LinkKey("way of dying", (known.symptom, run.case.op, engine, name))
    if " " in message(run) and largest >= LARGE:
        yield LinkKey("error and size", (known.symptom, f"2^{round(math.log2(largest))} elements"))


def with_covers(marks: Iterable[Mark], findings: Sequence[Finding]) -> Iterator[Mark]:
    """A mark in format 1 covers the findings that its fault had when it was made. Both are oldest first."""
    then, later = Grouping(), list(reversed(findings))
    for mark in marks:
        while not mark.covers and later and later[-1].found_at <= mark.at:
            then.add(later.pop())
        yield mark if mark.covers else replace(mark, covers=(mark.finding, *then.with_finding(mark.finding)))


def released_label(label: str) -> str:
    """Formats 1 and 2 name a function without its file."""
    return f"function:{label.rpartition(':')[2]}" if ":" in label else label


def released_hash(lines: Sequence[str]) -> str:
    """A checkpoint in format 1 has the hash of the given cases as they print, however they were spelled."""
    return hashlib.sha256("\n".join(str(Case.parse(line)) for line in lines).encode()).hexdigest()


def traits_of(run: Run, on_its_engine: Traits | None) -> Traits:
    """The traits of a run's plan. Format 1 lacks them for a death, and lacks `keeps_nan` everywhere."""
    if on_its_engine and run.verdict.fatal and run.plan.traits == Traits():
        return on_its_engine
    lost_nan = run.evidence and run.evidence.first and not math.isfinite(run.evidence.first.expected)
    return run.plan.traits._replace(keeps_nan=True) if lost_nan else run.plan.traits


def campaign_state(saved: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's state with the fields that earlier releases lack."""
    if "account" not in saved:
        account, is_listed = Account(), bool(saved["terms"]["source"])
        noun = "case" if is_listed else "generated case"
        gap = Entry(Fate.UNCHECKED if is_listed else Fate.LEFT_OUT, "stalled, or no run passed")
        cases = [(count, verdicts.get("pass")) for _, _, count, verdicts in saved["coverage"].values()]
        passed = max(0, sum(count for count, passes in cases if passes) - saved.get("stalls", 0))
        account.add(noun, PASSED, count=passed)
        account.add(noun, gap, *saved.get("stalled", ()), count=sum(count for count, _ in cases) - passed)
        saved = saved | {"account": account.to_json()}
    unmet = {"stalled": [], "stalls": 0, "combinations": 0, "combinations_at": 0.0, "announced": {}}
    return {"ended": False, "tally": {}} | unmet | saved
