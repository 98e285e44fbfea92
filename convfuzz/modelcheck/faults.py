"""Stores a model's failing calls as faults, and finds out which shipped fault each one is."""

from collections.abc import Sequence

from convfuzz.case import tensors
from convfuzz.corpus import catalog
from convfuzz.corpus.settling import settle
from convfuzz.corpus.store import Corpus
from convfuzz.modelcheck.calls import Call
from convfuzz.modelcheck.checker import CallResult, Status
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import Run
from convfuzz.triage.naming import ShippedNamer

# A user is waiting. `convfuzz minimize` can go on from there.
_MINIMIZE_SECONDS = 10.0


class FaultNamer:
    def __init__(self, sandboxes: Sandboxes, corpus: str | None) -> None:
        self._sandboxes, self._location = sandboxes, corpus
        self._names: dict[Run, tuple[str | None, str | None]] = {}
        self._namers: dict[TargetSetup, ShippedNamer] = {}

    def name(self, call: Call, result: CallResult) -> tuple[str | None, str | None]:
        """The id under which it is stored, and that of the shipped fault. Only an alarm is stored."""
        if not call.runtime.is_repeatable(result.run):
            return None, None
        if result.run not in self._names:
            stored = self._store(result) if result.alarm else None
            known = self._namer(result.setup).explaining(result.run)
            if known is None and result.status is Status.WRONG:
                known = self._beneath(call, [stored.run, result.run] if stored else [result.run])
            if known is None and stored and (fault := catalog.shipped_faults().shown_to_be(stored)):
                known = fault.id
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
                    return self._namer(setup).name(run, on_any_engine=True)
        return None

    def _namer(self, setup: TargetSetup) -> ShippedNamer:
        if setup not in self._namers:
            self._namers[setup] = ShippedNamer(self._sandboxes[setup], catalog.shipped_faults())
        return self._namers[setup]
