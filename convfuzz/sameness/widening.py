"""Widens a finding's region once a failure outside it has been minimized to that very finding.

A region is sampled around one small case, so it may ask for a size or a type that the fault doesn't need.
Each failure without that would be minimized again, to the same end.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from convfuzz.case.axes import CHOICES, Value
from convfuzz.records.run import Run
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import core, distinctive, values_by_need
from convfuzz.sameness.symptoms import symptom


class _Wider(NamedTuple):
    known: Known
    waived: frozenset[str]
    """The conditions of the region that the failure didn't meet."""
    settings: dict[str, list[Value]]
    """Its values for those of them that are no amounts. Other values are still unknown."""

    def covers(self, run: Run) -> bool:
        values = values_by_need(run.case)
        is_alike = all(values[name] == each for name, each in self.settings.items())
        values |= {name: self.known.values[name] for name in self.waived}
        return is_alike and self.known.covers(run.case, run.plan, values)


class WiderRegions:
    """Each holds only for the pass, engine and symptom of the failure that showed it."""

    def __init__(self) -> None:
        self._wider: defaultdict[tuple[str, ...], list[_Wider]] = defaultdict(list)

    def add(self, known: Known, run: Run) -> None:
        """Takes a failure that was minimized to this finding.

        It widens nothing if it lacks a distinctive need, or every need. The region would then hold the
        engine's other faults. So would that of a finding that needs an earlier call, which no case shows.
        """
        if known.finding.history:
            return
        waived = known.unmet_by(run)
        left = {name: need for name, need in known.needs.items() if name not in waived}
        if distinctive(left) != distinctive(known.needs) or (known.core and not core(left)):
            return
        values = values_by_need(run.case)
        wider = _Wider(known, waived, {name: values[name] for name in waived if name in CHOICES})
        if wider.covers(run):
            self._wider[_key(run)].append(wider)

    def candidates(self, run: Run) -> Iterator[Known]:
        """The findings in whose wider regions a failing run lies."""
        return (each.known for each in self._wider.get(_key(run), ()) if each.covers(run))


def _key(run: Run) -> tuple[str, ...]:
    return run.case.op, run.engine, symptom(run)
