"""Says which shipped fault a failing run is, for the commands that store nothing: `check` and `model`."""

from collections import Counter

from convfuzz.records.finding import Failure, Finding
from convfuzz.records.run import Run, Verdict
from convfuzz.regions.parameters import is_heavy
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

    def name(self, run: Run, *, on_any_engine: bool = False) -> str | None:
        """The id of the shipped fault, if runs on this build show that the failure is one.

        Outside a fault's sampled region, a case may still shrink to one that is linked to it. That is tried
        where a shipped fault has its engine and symptom, or else `on_any_engine`.
        """
        if not self._shipped.faults:
            return None
        sandbox, bucket = self._sandbox, (run.case.op, run.engine, run.verdict)
        is_slow = run.verdict is Verdict.HANG or is_heavy(run.case) or crash_is_costly(sandbox, run)
        is_likely = on_any_engine or self._shipped.is_familiar(sandbox.environment.target, run)
        found = self._investigate(run, minimizes=False)
        if found is None and is_likely and not is_slow and self._minimized[bucket] < _MOST_MINIMIZED:
            self._minimized[bucket] += 1
            found = self._investigate(run, minimizes=True)
        fault = self._shipped.shown_to_be(found) if found else None
        return fault.id if fault else None

    def _investigate(self, run: Run, minimizes: bool) -> Finding | None:
        failure, known = Failure(run, self._sandbox.environment), list(self._found.values())
        found = investigate(
            self._sandbox, failure, known, _MINIMIZE_SECONDS, shipped=self._shipped, minimizes=minimizes
        )
        if not isinstance(found, Finding):
            return None
        self._found[found.id] = found
        return found
