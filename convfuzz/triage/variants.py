"""Tells a failure that has spread or changed from an older build's finding, whose mark it must not get."""

from collections.abc import Sequence
from dataclasses import replace

from convfuzz.records.finding import Finding
from convfuzz.records.link import Link
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.sameness.signing import signature_of
from convfuzz.sameness.symptoms import message
from convfuzz.triage.confirm import FREQUENT_TRIES, Confirmed
from convfuzz.triage.explain import explain
from convfuzz.triage.retest import Retester


def told_apart(finding: Finding, known: Sequence[Finding]) -> Finding:
    """The finding with an id of its own, if a known one with its id fails in another way."""
    by_id = {each.id: each for each in known}
    while (earlier := by_id.get(finding.id)) and _fails_otherwise(earlier, finding):
        finding = replace(finding, beyond=earlier.id)
    return finding


def spread(
    sandbox: Sandbox, finding: Finding, known: Sequence[Finding], seconds: float
) -> tuple[Finding, Run] | None:
    """Another build's finding like this one, with a failing run of a case that passed on that build."""
    here, signature = sandbox.environment, signature_of(Known(finding))
    # A fault that showed in each of its first tries may still be flaky, and one miss here would excuse it.
    least = 1 if finding.run.case.is_heavy or finding.history else FREQUENT_TRIES
    tries = max(Confirmed(finding.run, finding.recurred, finding.attempts).tries, least)
    retester = Retester(sandbox, finding.run, finding.history, tries, seconds)
    for earlier in known:
        is_other_build = earlier.environment.id != here.id and earlier.environment.device == here.device
        if is_other_build and (earlier.id == finding.id or earlier.signature == signature):
            others = [each for each in known if not each.beyond and each.signature != earlier.signature]
            for retest in (retester.retest(case, seeds=1) for case in earlier.region.passing):
                if retest.same and retest.run and not explain(sandbox, retest.run, others):
                    return earlier, retest.run
    return None


def spread_from(earlier: Finding, finding: Finding) -> Finding:
    """`finding` as the variant of `earlier` that fails where that passed."""
    finding = replace(finding, beyond=earlier.id)
    reason = f"it fails alike on a case that passed on {earlier.environment.label}"
    return replace(finding, links=(Link(earlier.id, finding.id, reason),))


def _fails_otherwise(one: Finding, other: Finding) -> bool:
    """A library's damaged heap may end in any signal, and a flaky fault's manner may not show."""
    ours, theirs = one.run, other.run
    if ours.verdict is Verdict.ERROR:
        return message(ours) != message(theirs)
    manners = {one.manner, other.manner}
    if one.flaky or other.flaky:
        manners.discard("")
    return len(manners) > 1 or (ours.cause.signal != theirs.cause.signal and not Known(one).is_library)
