"""Turns the failures of given cases into stored faults."""

from collections.abc import Callable, Sequence

from convfuzz.account import PASSED, Account, Entry, Fate
from convfuzz.case.case import Case
from convfuzz.commands.faults import fault_or_pending
from convfuzz.corpus import catalog
from convfuzz.corpus.settling import settle
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.triage.checked import case_entry, checked_runs, every_plan, screen
from convfuzz.triage.investigate import Dismissed

Notice = Callable[[str], None]


def stored_failure(corpus: Corpus, id: str) -> Failure:
    """The smallest case of the fault whose id starts so, or else that pending failure."""
    if isinstance(found := fault_or_pending(corpus, id), Failure):
        return found
    finding = found.smallest
    return Failure(finding.run, finding.environment, history=finding.history)


def failures_of(sandbox: Sandbox, cases: Sequence[Case], account: Account, notice: Notice) -> list[Failure]:
    """The failing runs of `cases`, which are confirmed and entered as `check` does it."""
    failures = []
    account.ask("case", len(cases))
    for case in cases:
        screened = screen(sandbox, case, every_plan(case))
        runs = sorted(checked_runs(sandbox, screened), key=by_rank)
        failing = (run for run in runs if run.verdict.fails)
        failures += [Failure(run, sandbox.environment, history=screened.history) for run in failing]
        account.enter("case", entry := case_entry(sandbox.spec.label, case, runs), case)
        if entry.reason:
            notice(f"{case} got no verdict: {entry.reason}.")
    return failures


def minimize(
    sandbox: Sandbox,
    corpus: Corpus,
    failures: Sequence[Failure],
    seconds: float,
    account: Account,
    notice: Notice,
    doing: Notice,
) -> list[tuple[Fault, Finding]]:
    """Investigates and stores each failure. Gives each fault, with the smallest of its new findings."""
    found: dict[str, Finding] = {}
    results = settle(sandbox, corpus, failures, seconds)
    for number, failure in enumerate(failures, 1):
        doing(f"failure {number} of {len(failures)}, {failure.run.pinned}")
        if isinstance(settled := next(results), Dismissed):
            notice(f"{failure.run.pinned}: {settled.reason}.")
            entry = Entry(Fate.UNCHECKED, settled.reason) if settled.untried else PASSED
            account.add("failure", entry, failure.run.pinned)
        else:
            found[settled.id] = settled
    ours = [(fault, [found[id] for id in fault.ids if id in found]) for fault in catalog.faults(corpus)]
    faults = [(fault, Fault(tuple(findings)).smallest) for fault, findings in ours if findings]
    if not account.count("case", Fate.FAILED):
        account.add("fault", Entry(Fate.FAILED), *(fault.id for fault, _ in faults), count=len(faults))
    return faults
