"""Says which shipped fault a failing run is, for the commands that store nothing: `check` and `model`."""

from collections import Counter

from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.triage.confirm import crash_is_costly
from convfuzz.triage.investigate import investigate

# A user is waiting, so few failures of one engine are minimized, and briefly.
_MOST_MINIMIZED = 2
_MINIMIZE_SECONDS = 10.0


class ShippedNamer:
    """It remembers what it has found, so that a second failure of one fault takes only a few runs."""

    def __init__(self, sandbox: Sandbox, shipped: ShippedFaults) -> None:
        self._sandbox, self._shipped = sandbox, shipped.of_target(sandbox.environment.target)
        self._found: dict[str, Finding] = {}
        self._minimized: Counter[tuple[str, ...]] = Counter()

    def explaining(self, run: Run) -> str | None:
        """The id of the shipped fault that a few runs show the failure to be."""
        return self._investigate(run, minimizes=False)

    def name(self, run: Run, *, on_any_engine: bool = False) -> str | None:
        """As `explaining`. But outside a fault's sampled region, a case may still shrink to one linked to it.

        That is tried where a shipped fault has its engine and symptom, or else `on_any_engine`.
        """
        if id := self.explaining(run):
            return id
        sandbox, bucket = self._sandbox, (run.case.op, run.engine, run.verdict)
        is_slow = run.verdict is Verdict.HANG or run.case.is_heavy or crash_is_costly(sandbox, run)
        is_likely = on_any_engine or self._shipped.is_familiar(sandbox.environment.target, run)
        if is_slow or not is_likely or self._minimized[bucket] >= _MOST_MINIMIZED:
            return None
        self._minimized[bucket] += 1
        return self._investigate(run, minimizes=True)

    def _investigate(self, run: Run, minimizes: bool) -> str | None:
        if not self._shipped.faults:
            return None
        failure, known = Failure(run, self._sandbox.environment), list(self._found.values())
        found = investigate(
            self._sandbox, failure, known, _MINIMIZE_SECONDS, shipped=self._shipped, minimizes=minimizes
        )
        if not isinstance(found, Finding):
            return None
        self._found[found.id] = found
        fault = self._shipped.shown_to_be(found)
        return fault.id if fault else None
