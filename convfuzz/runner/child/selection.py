"""Inside the sandbox: chooses the plans of a generated case that are worth their time."""

from collections.abc import Callable, Iterator
from functools import cached_property
from random import Random

from convfuzz.case.case import Case
from convfuzz.records.plan import Plan
from convfuzz.runner.child.miniature import miniature_of
from convfuzz.runner.messages import Pace
from convfuzz.targets.base import Runnable

# Most users get the library's first choice, so it may take this many allowances.
_FIRST_CHOICE_ALLOWANCES = 4
# An engine that is both rare and slow would otherwise miss most of the cases that are made for it.
_AIMED_ALLOWANCES = 16
# A case whose plans are all slow runs the quickest, if that takes no more than this many. A giant doesn't:
# it is mostly left to one generic kernel then, which would take most of the giants' time.
_LAST_RESORT_ALLOWANCES = 100
# A plan that takes longer would come near its deadline, and show nothing but a hang.
_MOST_SECONDS = 4.0
# A giant runs so many of the engines that the library offers first, and then others at random.
_FIRST_ENGINES = 2
# A first launch may load its kernel, which takes up to this long, so a slower one is not timed again.
_LOADING_SECONDS = 0.3


def first_choices(runnables: list[Runnable], prepare: Callable[[Runnable], bool]) -> Iterator[Runnable]:
    """The plans of the best rank at which any builds, each prepared. A framework runs one of these."""
    for rank in sorted({each.rank for each in runnables if each.rank is not None}):
        built = False
        for runnable in runnables:
            if runnable.rank == rank and prepare(runnable):
                built = True
                yield runnable
        if built:
            return


class PlanSelection:
    """`prepare` builds a plan and says whether it runs. `time_on` gives its seconds on another case."""

    def __init__(
        self,
        case: Case,
        pace: Pace,
        prepare: Callable[[Runnable], bool],
        time_on: Callable[[Case, Plan], float | None],
    ) -> None:
        self._case, self._pace, self._prepare, self._time_on = case, pace, prepare, time_on
        self.skipped: list[Runnable] = []

    def chosen(self, runnables: list[Runnable], done: int) -> Iterator[Runnable]:
        """The plans to run, each prepared. `done` others have run already, before a restart."""
        slow: dict[Runnable, float] = {}
        candidates = (
            self._for_giant(runnables, done) if self._pace.giant_engines else self._for_any(runnables)
        )
        ran = bool(done)
        for runnable, seconds in candidates:
            if self._affordable(runnable, seconds):
                ran = True
                yield runnable
            else:
                slow[runnable] = seconds
        last_resort = min(_LAST_RESORT_ALLOWANCES * self._pace.allowance, _MOST_SECONDS)
        for runnable in () if ran or self._pace.giant_engines else sorted(slow, key=slow.__getitem__):
            if slow[runnable] <= last_resort and self._prepare(runnable):
                del slow[runnable]
                yield runnable
                break
        self.skipped = list(slow)

    def _affordable(self, runnable: Runnable, seconds: float) -> bool:
        allowances = _FIRST_CHOICE_ALLOWANCES if runnable.rank == 0 else 1
        if runnable.plan.engine == self._pace.aim:
            allowances = _AIMED_ALLOWANCES
        return seconds <= min(allowances * self._pace.allowance, _MOST_SECONDS)

    def _for_any(self, runnables: list[Runnable]) -> Iterator[tuple[Runnable, float]]:
        """Each plan with its predicted seconds. Those that are affordable come only if they build."""
        for runnable in runnables:
            seconds = self._pace.predicted.get(runnable.plan.engine, 0.0)
            if not self._affordable(runnable, seconds) or self._prepare(runnable):
                yield runnable, seconds

    def _for_giant(self, runnables: list[Runnable], taken: int) -> Iterator[tuple[Runnable, float]]:
        """A plan of each engine, with its predicted seconds, until enough are affordable and build."""
        rest = sorted(runnables, key=lambda each: (each.rank is None, each.rank))
        engines: set[str] = set()
        while rest and taken < self._pace.giant_engines:
            runnable = rest.pop(0)
            if runnable.plan.engine in engines:
                continue
            # It is timed first, since a target may run the case as it builds a plan.
            seconds = self._pace.predicted.get(runnable.plan.engine) or self._scaled_up(runnable)
            if self._affordable(runnable, seconds) and not self._prepare(runnable):
                continue
            engines.add(runnable.plan.engine)
            if len(engines) == _FIRST_ENGINES:
                Random(str(self._case)).shuffle(rest)
            taken += self._affordable(runnable, seconds)
            yield runnable, seconds

    @cached_property
    def _miniature(self) -> Case:
        return miniature_of(self._case)

    def _scaled_up(self, runnable: Runnable) -> float:
        """The plan's seconds on the giant, going by its miniature; 0 if its engine doesn't take that."""
        miniature = self._miniature
        scale = self._case.work / miniature.work
        for plan in dict.fromkeys((runnable.plan, Plan(runnable.plan.engine))):
            if (seconds := self._time_on(miniature, plan)) is not None:
                may_speed_up = seconds < _LOADING_SECONDS or self._pace.compiles
                if may_speed_up and not self._affordable(runnable, seconds * scale):
                    seconds = min(seconds, self._time_on(miniature, plan) or seconds)
                return seconds * scale
        return 0.0
