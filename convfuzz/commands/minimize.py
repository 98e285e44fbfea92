"""Turns the failures of given cases into stored faults."""

from collections.abc import Callable, Sequence

from convfuzz.case.case import Case
from convfuzz.commands.faults import fault_or_pending
from convfuzz.corpus import catalog
from convfuzz.corpus.settling import settle
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import Verdict, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.triage.investigate import Dismissed

Notice = Callable[[str], None]


def stored_failure(corpus: Corpus, id: str) -> Failure:
    """The smallest case of the fault whose id starts so, or else that pending failure."""
    if isinstance(found := fault_or_pending(corpus, id), Failure):
        return found
    finding = found.smallest
    return Failure(finding.run, finding.environment, history=finding.history)


def failures_of(sandbox: Sandbox, cases: Sequence[Case], notice: Notice) -> list[Failure]:
    """The failing runs of `cases`.

    Raises UserError if no case can be judged, or if none fails and one that the target takes got no answer.
    """
    failures, unjudged, inconclusive = [], [], []
    for case in cases:
        runs = sorted(sandbox.run(case), key=by_rank)
        failures += [Failure(run, sandbox.environment) for run in runs if run.verdict.fails]
        if not any(run.verdict.fails or run.verdict is Verdict.PASS for run in runs):
            unjudged.append(f"No run of {case} passed or failed: {runs[0].detail}.")
            if any(run.verdict is Verdict.INCONCLUSIVE for run in runs):
                inconclusive.append(unjudged[-1])
    if len(unjudged) == len(cases) or (inconclusive and not failures):
        raise UserError((inconclusive or unjudged)[0])
    for words in unjudged:
        notice(words)
    return failures


def minimize(
    sandbox: Sandbox,
    corpus: Corpus,
    failures: Sequence[Failure],
    seconds: float,
    notice: Notice,
    doing: Notice,
) -> dict[str, Finding]:
    """Investigates and stores each failure. Gives each fault's id, with the smallest of its new findings.

    Raises UserError if there is none, and some failure couldn't be run.
    """
    found: dict[str, Finding] = {}
    untried = []
    results = settle(sandbox, corpus, failures, seconds)
    for number, failure in enumerate(failures, 1):
        doing(f"failure {number} of {len(failures)}, {failure.run.pinned}")
        if isinstance(settled := next(results), Dismissed):
            notice(f"{failure.run.pinned}: {settled.reason}.")
            untried += [failure] * settled.untried
        else:
            found[settled.id] = settled
    if untried and not found:
        raise UserError(f"{untried[0].run.pinned} couldn't be run here, so it is still undecided.")
    ours = {fault.id: [found[id] for id in fault.ids if id in found] for fault in catalog.faults(corpus)}
    return {id: Fault(tuple(findings)).smallest for id, findings in ours.items() if findings}
