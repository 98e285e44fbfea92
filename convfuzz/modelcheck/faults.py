"""Stores a model's failing calls as faults, and finds out which shipped fault each one is."""

from collections.abc import Collection, Sequence
from functools import cached_property

from convfuzz.case import tensors
from convfuzz.corpus import catalog
from convfuzz.corpus.settling import settle
from convfuzz.corpus.store import Corpus
from convfuzz.modelcheck.calls import Call
from convfuzz.modelcheck.checker import CallResult, Status
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import Run
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.matching import Known
from convfuzz.sameness.signing import Signer
from convfuzz.triage.explain import explain
from convfuzz.triage.investigate import investigate

# A user is waiting. `convfuzz minimize` can go on from there.
_MINIMIZE_SECONDS = 10.0


class FaultNamer:
    def __init__(self, sandboxes: Sandboxes, corpus: str | None) -> None:
        self._sandboxes, self._location = sandboxes, corpus
        self._names: dict[Run, tuple[str | None, str | None]] = {}

    def name(self, call: Call, result: CallResult) -> tuple[str | None, str | None]:
        """The id under which it is stored, and that of the shipped fault. Only an alarm is stored."""
        if result.run not in self._names:
            stored = self._store(result) if result.alarm else None
            known = self._explained(result.setup, result.run)
            if known is None and result.status is Status.WRONG:
                known = self._beneath(call, [stored.run, result.run] if stored else [result.run])
            self._names[result.run] = (stored.id if stored else None, known)
        return self._names[result.run]

    def _store(self, result: CallResult) -> Finding | None:
        if self._location is None:
            return None
        corpus, sandbox = Corpus.open(self._location, write=True), self._sandboxes[result.setup]
        if digest := tensors.digest_of(result.run.case):
            corpus.put_tensors(digest, tensors.pack(result.run.case))
        (settled,) = settle(sandbox, corpus, [Failure(result.run, sandbox.environment)], _MINIMIZE_SECONDS)
        return settled if isinstance(settled, Finding) else None

    def _beneath(self, call: Call, runs: Sequence[Run]) -> str | None:
        """Most faults are known in the library that a framework calls, so its first choice is tried too."""
        for own in runs:
            setup, theirs = call.runtime.library_runs(self._sandboxes, own)
            for run in theirs:
                if run.verdict.fails and run.rank == 0:
                    return self._explained(setup, run) or self._minimized_alike(setup, run)
        return None

    def _explained(self, setup: TargetSetup, run: Run) -> str | None:
        found = explain(self._sandboxes[setup], run, self._findings)
        return self._fault_of([found.id] if found else [])

    def _minimized_alike(self, setup: TargetSetup, run: Run) -> str | None:
        """Outside a fault's sampled region, a case may still shrink to one with its signature."""
        sandbox = self._sandboxes[setup]
        known = [each for each in self._findings if each.environment.target == sandbox.environment.target]
        if not known:
            return None
        found = investigate(sandbox, Failure(run, sandbox.environment), known, _MINIMIZE_SECONDS)
        if not isinstance(found, Finding):
            return None
        signed = Signer(known).sign(Known(found))
        return self._fault_of(Grouping([*known, signed]).with_finding(found.id))

    def _fault_of(self, finding_ids: Collection[str]) -> str | None:
        return next((fault.id for fault in self._shipped if set(fault.ids) & set(finding_ids)), None)

    @property
    def _findings(self) -> list[Finding]:
        return [finding for fault in self._shipped for finding in fault.findings]

    @cached_property
    def _shipped(self) -> list[Fault]:
        return [fault for fault in catalog.faults(Corpus.open("shipped")) if not fault.withdrawn]
