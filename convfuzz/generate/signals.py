"""Signals: each watches what cases reveal, and proposes cases that follow it up.

benchmarks/planted.py measures each of these.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.generate.budget import Axis, axes_of
from convfuzz.generate.chooser import Chooser, Weights
from convfuzz.generate.mutation import Mutator, draft_of
from convfuzz.records.run import Run, Verdict

Engine = tuple[str, str]
"""A pass and an engine's name: libraries number each pass's engines anew."""


class CaseResult(NamedTuple):
    case: Case
    runs: Sequence[Run]
    """Its runs, without the unsupported ones."""
    seconds: float = 0.0
    """What it took, restarts included."""
    skipped: Sequence[str] = ()
    """The engines that were listed for it, and left out as slow."""


class Proposal(NamedTuple):
    case: Case
    engine: str | None = None
    """The engine that it is meant for, which is to run even if the library doesn't offer it."""


class Note(NamedTuple):
    """Something that one worker's signal has learned, and that saves the others the work."""

    key: tuple[str, ...]
    """The signal's name, and then what the note is about. Only the first note with a key is passed on."""
    text: str = ""


class Signal(ABC):
    share: float
    """Its share of all cases, for as long as it has something to propose."""

    def __init__(self) -> None:
        self.unsent: list[Note] = []

    def adopt(self, about: tuple[str, ...], text: str) -> None:  # noqa: B027
        """Takes a note that a signal of this kind made on some worker."""

    def _note(self, *about: str, text: str = "") -> None:
        self.unsent.append(Note((type(self).__name__, *about), text))

    @abstractmethod
    def observe(self, result: CaseResult) -> None: ...

    @abstractmethod
    def propose(self, mutator: Mutator) -> Proposal | None: ...


class EngineCases:
    """Each engine's account of seconds, and the latest cases that it passed.

    An engine's chance falls with its seconds to the `steepness`, so a slow or crashing one gets few cases.
    """

    _KEPT = 32
    # Weights move slowly, and making them takes a pass over all engines.
    _PICKS_PER_WEIGHING = 32
    # A case counts as at least this long.
    _LEAST_SECONDS = 0.02

    def __init__(self, steepness: int = 1) -> None:
        self._steepness = steepness
        self._cases: dict[Engine, deque[Case]] = {}
        self._spent: dict[Engine, float] = {}
        self._weights: Weights[Engine] = Weights.of({})
        self._picks = 0

    def add(self, result: CaseResult, names: Iterable[str]) -> None:
        # The neighbours of a failing case would mostly show the same fault again, and those of an
        # inconclusive one nothing.
        barren = {run.engine for run in result.runs if run.verdict is not Verdict.PASS}
        for name in names:
            engine = (result.case.op, name)
            self._spent[engine] = self._spent.get(engine, 0.0) + max(result.seconds, self._LEAST_SECONDS)
            if name not in barren:
                self._cases.setdefault(engine, deque(maxlen=self._KEPT)).append(result.case)

    def __contains__(self, engine: Engine) -> bool:
        return engine in self._cases

    def pick(self, choose: Chooser) -> tuple[Engine, Case] | None:
        if not self._cases:
            return None
        if self._picks % self._PICKS_PER_WEIGHING == 0:
            weights = {engine: self._spent[engine] ** -self._steepness for engine in sorted(self._cases)}
            self._weights = Weights.of(weights)
        self._picks += 1
        engine = choose.weighted(self._weights)
        # A try counts even if it misses, or an engine that can't be reached again would take them all.
        self._spent[engine] += self._LEAST_SECONDS
        return engine, choose.pick(self._cases[engine])


class RareEngines(Signal):
    """Walks about inside the support of the engines that fresh cases seldom reach."""

    share = 0.45
    # With 1, a hundred common engines would outweigh the few rare ones.
    _STEEPNESS = 3

    def __init__(self) -> None:
        super().__init__()
        self._engine_cases = EngineCases(self._STEEPNESS)

    def observe(self, result: CaseResult) -> None:
        names = {run.engine for run in result.runs}
        unreached = sorted(name for name in names if (result.case.op, name) not in self._engine_cases)
        self._engine_cases.add(result, names)
        for name in unreached:
            if (result.case.op, name) in self._engine_cases:
                self._note(result.case.op, name, text=str(result.case))

    def adopt(self, about: tuple[str, ...], text: str) -> None:
        """A case that reaches an engine which this worker hasn't reached yet."""
        op, name = about
        if (op, name) not in self._engine_cases:
            self._engine_cases.add(CaseResult(Case.parse(text), ()), [name])

    def propose(self, mutator: Mutator) -> Proposal | None:
        picked = self._engine_cases.pick(mutator.choose)
        if picked is None:
            return None
        (_, name), parent = picked
        return Proposal(mutator.neighbour(parent), name)


class _Probe(NamedTuple):
    """One step in the search for the largest value of a parameter that an engine takes."""

    engine: Engine
    parent: Case
    name: str
    taken: int
    tried: int
    refused: int | None


class SupportEdges(Signal):
    """Bisects to where an engine stops being offered: its last supported value is the least tested."""

    share = 0.12
    # Channels are left out: whether an engine takes them depends on alignment, which has no edge.
    _KINDS = ("size", "pad", "filter", "stride", "dilation", "batch")
    # The limits of tiles and packed fields lie below this, and fresh cases try the powers of two above.
    _FAR = 1025
    # After this many turns with nothing left to search, it starts again from other cases.
    _REST = 2000
    # Far more than are ever in flight; the rest were lost with their sandbox.
    _MOST_WAITING = 256

    def __init__(self) -> None:
        super().__init__()
        self._engine_cases = EngineCases()
        self._searched: set[tuple[Engine, str]] = set()
        self._ready: deque[_Probe] = deque()
        self._waiting: dict[Case, _Probe] = {}
        self._idle = 0

    def observe(self, result: CaseResult) -> None:
        # Plans that aren't offered are tried on only some cases, so their absence says nothing.
        offered = {run.engine for run in result.runs if run.rank is not None}
        self._engine_cases.add(result, offered)
        probe = self._waiting.pop(result.case, None)
        if probe is None:
            return
        takes_it = probe.engine[1] in offered or probe.engine[1] in result.skipped
        taken, refused = (probe.tried, probe.refused) if takes_it else (probe.taken, probe.tried)
        if refused is not None and refused - taken > 1:
            between = max(taken + 1, math.isqrt(taken * refused))
            self._ready.append(probe._replace(taken=taken, tried=between, refused=refused))

    def propose(self, mutator: Mutator) -> Proposal | None:
        probe = self._ready.popleft() if self._ready else self._start(mutator)
        if probe is None:
            return None
        case = mutator.finish({**draft_of(probe.parent), probe.name: probe.tried}, [probe.name])
        if len(self._waiting) >= self._MOST_WAITING:
            del self._waiting[next(iter(self._waiting))]
        self._waiting[case] = probe
        return Proposal(case)

    def adopt(self, about: tuple[str, ...], text: str) -> None:
        """An edge that another worker looks for."""
        op, name, kind = about
        self._searched.add(((op, name), kind))

    def _start(self, mutator: Mutator) -> _Probe | None:
        picked, kind = self._engine_cases.pick(mutator.choose), mutator.choose.pick(self._KINDS)
        if picked is None or kind in mutator.mix.forbidden:
            return None
        engine, parent = picked
        if (engine, kind) in self._searched:
            self._idle += 1
            if self._idle % self._REST == 0:
                self._searched.clear()
            return None
        self._searched.add((engine, kind))
        self._note(*engine, kind)
        draft = draft_of(parent)
        name = getattr(axes_of(draft)[-1], kind) if kind in Axis._fields else kind
        return _Probe(engine, parent, name, draft[name], max(draft[name] + 1, self._FAR), None)


class NearBound(Signal):
    """Climbs from each engine's largest error so far, as a share of its bound."""

    share = 0.05
    _NOTABLE = 0.1
    # The last rounding alone can be half of a bound, and no neighbour beats that: stop after this many.
    _PATIENCE = 96

    def __init__(self) -> None:
        super().__init__()
        self._records: dict[Engine, float] = {}
        self._climbs: dict[Engine, tuple[Case, int]] = {}

    def observe(self, result: CaseResult) -> None:
        for run in result.runs:
            if (
                run.verdict is Verdict.PASS
                and run.evidence
                and (ratio := run.evidence.max_ratio) > self._NOTABLE
            ):
                engine = (result.case.op, run.engine)
                if ratio > self._records.get(engine, 0.0):
                    self._records[engine] = ratio
                    self._climbs[engine] = (result.case, self._PATIENCE)

    def propose(self, mutator: Mutator) -> Proposal | None:
        if not self._climbs:
            return None
        engine = mutator.choose.pick(list(self._climbs))
        case, tries = self._climbs.pop(engine)
        if tries > 1:
            self._climbs[engine] = (case, tries - 1)
        return Proposal(mutator.neighbour(case), engine[1])
