"""Learns what it costs to try each engine that compiles, so that each can be given the same time."""

from collections.abc import Callable, Iterable

from convfuzz.case.case import Case
from convfuzz.runner.totals import Totals

# An engine starts out with one try of this length, since its first real ones may be refusals by chance.
_PRIOR_SECONDS = 1.0


class CompileTimes:
    """Such an engine is listed for nearly every case, and only building tells whether it takes one.

    A refusal costs nothing, so an engine that takes few cases can be tried on many. It has other kernels and
    takes other cases in each layout, so each has its own totals. Those of several workers add up.
    """

    def __init__(self) -> None:
        self._seconds, self._tries = Totals(), Totals()
        self._engines: set[tuple[str, str]] = set()
        """Each with its pass."""

    def observe(self, case: Case, builds: Iterable[tuple[str, float]]) -> None:
        """Learns from the engine and the seconds of each build, refused or not."""
        for engine, seconds in builds:
            self._engines.add((case.op, engine))
            self._seconds[_key(case, engine)] += seconds
            self._tries[_key(case, engine)] += 1

    def add(self, other: "CompileTimes") -> None:
        self._engines |= other._engines
        self._seconds.add(other._seconds)
        self._tries.add(other._tries)

    def knows(self, case: Case, engine: str) -> bool:
        """Whether the engine is one that compiles."""
        return (case.op, engine) in self._engines

    def due(self, case: Case, seconds: float, draw: Callable[[], float]) -> frozenset[str]:
        """The engines to try on this case, each by the chance at which it costs `seconds` a case."""
        keys = {engine: _key(case, engine) for op, engine in sorted(self._engines) if op == case.op}
        return frozenset(
            engine
            for engine, key in keys.items()
            if draw() * (self._seconds[key] + _PRIOR_SECONDS) < seconds * (self._tries[key] + 1)
        )


def _key(case: Case, engine: str) -> str:
    return f"{case.op} {case.layout} {engine}"
