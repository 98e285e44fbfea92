"""Chooses the case that a report leads with: if there is one, a case on which the library picks the plan."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from convfuzz.errors import InvalidCase
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from convfuzz.records.run import Run, Verdict, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.standing import promises_of
from convfuzz.targets.base import OFFERED
from convfuzz.triage.investigate import shrink_picked
from convfuzz.triage.retest import Retester
from convfuzz.triage.sampling import with_sentence_tested
from convfuzz.triage.siblings import kernels_and_twins

_SEARCH_SECONDS = _SHRINK_SECONDS = 15.0
_SENTENCE_SECONDS = 20.0
# Each may crash, and so cost a restart.
_MOST_ORIGINALS = 8


class Lead(NamedTuple):
    finding: Finding
    """With the run that leads, and with only what is known of that run."""
    stored: Finding
    """The finding that it comes from, whose region says when the fault shows, as far as was tested."""


def stored_lead(fault: Fault) -> Lead:
    """By the corpus alone, for a machine that can't run the target."""
    return min(_stored_leads(fault), key=lambda lead: _order(fault, lead))


def confirmed_lead(fault: Fault, sandbox: Sandbox) -> Lead:
    """The best lead that fails here, told of this environment. If none does, the stored one."""
    stored = stored_lead(fault)
    if stored.finding.history:
        return stored
    best: Lead | None = None
    end = time.monotonic() + _SEARCH_SECONDS
    for finding, run in _candidates(fault, stored):
        if best and time.monotonic() > end:
            break
        retester = Retester(sandbox, run, tries=3 if finding.flaky else 1)
        sandbox.restart()
        if not (again := retester.rerun()).same or not again.run:
            continue
        # A retest waits only briefly, so the stored words say more of a hang.
        detail = run.detail if run.verdict is Verdict.HANG and run.detail else again.run.detail
        lead = Lead(_with_run(finding, replace(again.run, detail=detail)), finding)
        best = min(filter(None, [best, lead]), key=lambda each: _order(fault, each)[:2])
        if _order(fault, best)[:2] <= (False, (fault.best_rank is None, fault.best_rank or 0)):
            break
    if best is None:
        return stored
    lead = _completed(best, sandbox)
    return lead._replace(stored=_with_its_sentence_tested(lead.stored, sandbox))


def _with_its_sentence_tested(finding: Finding, sandbox: Sandbox) -> Finding:
    if not finding.region.sweeps or finding.run.case.is_heavy:
        return finding
    retester = Retester(sandbox, finding.run, tries=3 if finding.flaky else 1)
    if not retester.rerun().same:
        return finding
    tested = with_sentence_tested(retester, finding, _SENTENCE_SECONDS)
    sandbox.restart_if_spoiled(lambda _: True)
    return tested


def _stored_leads(fault: Fault) -> Iterator[Lead]:
    for finding in (fault.smallest, *fault.findings):
        for run in finding.runs:
            with contextlib.suppress(InvalidCase):  # An edited corpus may name a plan that no line can.
                yield Lead(_with_run(finding, run), finding)


def _candidates(fault: Fault, stored: Lead) -> Iterator[tuple[Finding, Run]]:
    """A corpus may know that the library picks a failing plan, and hold only the original of that case."""
    yield stored.stored, stored.finding.run
    alone = [each for each in fault.findings if not each.history and each.run.plan]
    originals = [each for each in alone if each.original != each.run.pinned and not each.original.is_heavy]
    originals.sort(key=lambda each: (each.best_rank != fault.best_rank, each.original.work))
    for finding in originals[:_MOST_ORIGINALS]:
        plan = Plan(finding.original.plan or finding.run.plan, finding.run.plan.traits)
        yield finding, Run(finding.original.replace(plan=None), plan, finding.run.verdict)
    if stored.finding.run != fault.smallest.run:
        yield fault.smallest, fault.smallest.run


def _order(fault: Fault, lead: Lead) -> tuple[bool, tuple[bool, int], bool, bool, bool, int]:
    """First those of the fault's own kind that fail alone, then by the plan's rank, then the plainest."""
    finding, run = lead.finding, lead.finding.run
    mapped = run.engine == lead.stored.run.engine  # Its region's passing cases are of this engine.
    other_kind = promises_of(fault.target).standing(run).kind is not fault.kind
    rank = (False, 0) if not run.plan and run.verdict.fatal else (run.rank is None, run.rank or 0)
    size = max(run.case.work, sum(each.size for each in run.case.placements.values()))
    stands_aside = other_kind or bool(finding.history)
    return stands_aside, rank, finding.flaky, not mapped, run.plan.traits.delegates, size


def _with_run(finding: Finding, run: Run) -> Finding:
    if run.pinned == finding.run.pinned:
        return replace(finding, run=run)
    agreeing = finding.agreeing if run.case == finding.run.case else ()
    region = Region(passing=finding.region.passing)
    return replace(finding, run=run, agreeing=agreeing, kernels=(), twins=(), region=region)


def _completed(lead: Lead, sandbox: Sandbox) -> Lead:
    """Shrinks a lead that was never minimized, and finds its kernels and the plans that pass it."""
    finding, stored = replace(lead.finding, environment=sandbox.environment), lead.stored
    if finding.run.pinned == stored.run.pinned:
        return Lead(finding, stored)
    run = finding.run
    if run.pinned == stored.original:
        run = shrink_picked(Retester(sandbox, run, seconds=_SHRINK_SECONDS), stored, run)
    sandbox.restart()
    kernels, twins = kernels_and_twins(sandbox, run)
    agreeing = stored.agreeing
    if run.case != stored.run.case:
        costly = run.verdict is Verdict.HANG or run.case.is_heavy
        others = [] if costly else sorted(sandbox.run(run.case, OFFERED, patience=1.0), key=by_rank)
        agreeing = tuple(each.plan for each in others if each.verdict is Verdict.PASS)
    # Only the smallest case's neighbours are known to pass, and only on its engine.
    near = [case.replace(plan=run.engine) for case in stored.region.passing if run.case == stored.run.case]
    region = Region(passing=tuple(near))
    return Lead(
        replace(finding, run=run, agreeing=agreeing, kernels=kernels, twins=twins, region=region), stored
    )
