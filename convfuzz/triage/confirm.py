"""Whether a failure is the library's: it must recur in a fresh process, and a second check must agree."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.oracle.bounds import on_integers
from convfuzz.oracle.element import expected_at
from convfuzz.records.run import Cause, Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED
from convfuzz.triage.retest import run_after

# A failure that shows in each of this many tries is taken to show always.
_RELIABLE_TRIES = 3
# Likewise where each try takes seconds: for a giant, or for a crash on a GPU, which needs a new context.
_COSTLY_TRIES = 2
# Enough to see, 19 times in 20, a failure that shows one time in 13.
FLAKY_TRIES = 40
# Enough for one that showed in each of its first tries.
FREQUENT_TRIES = 8
# A try that gives no result, as when memory is short, doesn't count. After this many, no more are made.
_MOST_UNRUN = 2
# The references sum in f64, and their errors are part of each bound.
_REFERENCE_AGREEMENT = 1e-9
# Cases of a history, and plans of each, that are worth a fresh process apiece.
_MOST_PINNED = 8


class Confirmed(NamedTuple):
    run: Run
    recurred: int
    attempts: int
    history: tuple[Case, ...] = ()
    presumed: bool = False
    """Whether it has yet to pass both a fresh process and the second check."""

    @property
    def flaky(self) -> bool:
        return self.recurred < self.attempts

    @property
    def tries(self) -> int:
        """How many passes it takes to believe, 49 times in 50, that a case doesn't fail."""
        if not self.flaky:
            return 1
        return min(math.ceil(math.log(0.02) / math.log1p(-self.recurred / self.attempts)), 2 * FLAKY_TRIES)


class Dismissed(NamedTuple):
    reason: str
    untried: bool = False
    """Whether it couldn't be run again. That says nothing against it, so it is to stay pending."""

    def inconclusive(self, run: Run) -> Run:
        """The failing run as it is reported where nothing is stored."""
        detail, evidence = f"{run.verdict} once, but {self.reason}", None if self.untried else run.evidence
        cause = Cause(intermittent=True)
        return replace(run, verdict=Verdict.INCONCLUSIVE, cause=cause, detail=detail, evidence=evidence)


def confirm(sandbox: Sandbox, run: Run, history: Sequence[Case] = ()) -> Confirmed | Dismissed:
    """`history` is what ran before it. The confirmed verdict may differ from the one first seen."""
    confirmed = _recurrence(sandbox, run)
    if isinstance(confirmed, Dismissed) and not confirmed.untried:
        confirmed = _recur_after_shortest(sandbox, run, history) or confirmed
    if isinstance(confirmed, Dismissed):
        return confirmed
    confirmed = _wrong_on_integers(sandbox, confirmed) or confirmed
    if not second_check_agrees(confirmed.run):
        return Dismissed("the two references disagree, which is a fault of convfuzz")
    return confirmed


def presume(sandbox: Sandbox, run: Run) -> Confirmed | None:
    """The failure, if it is worth minimizing before any fresh process has shown it. It isn't confirmed yet.

    It must fail at each try in the process at hand. A crash gets no try, since that would end the process.
    """
    if run.verdict.fatal:
        return Confirmed(run, 0, 0, presumed=True) if run.plan and run.verdict is Verdict.CRASH else None
    tries, seen = 1 if run.case.is_heavy else _RELIABLE_TRIES, list[Run]()
    while len(seen) < tries:
        if (again := _failing(sandbox.run(run.pinned, OFFERED), run)) is None or again.verdict.fatal:
            return None
        seen.append(again)
    recurring = Confirmed(_commonest(seen), tries, tries)
    return (_wrong_on_integers(sandbox, recurring) or recurring)._replace(presumed=True)


def crash_is_costly(sandbox: Sandbox, run: Run) -> bool:
    """Whether each try that fails as the run does costs a new context on a GPU."""
    return run.verdict.fatal and sandbox.environment.on_gpu


def recur(
    sandbox: Sandbox, run: Run, history: tuple[Case, ...] = (), *, was_fresh: bool = False
) -> Confirmed | None:
    """Measures how often the run fails, starting in a fresh process, unless the run itself was such a try."""
    found = _recurrence(sandbox, run, history, was_fresh)
    return found if isinstance(found, Confirmed) else None


def _recurrence(
    sandbox: Sandbox, run: Run, history: tuple[Case, ...] = (), was_fresh: bool = False
) -> Confirmed | Dismissed:
    seen = [run] if was_fresh else []
    attempts = len(seen)
    unrun: list[Run] = []
    # Each try at a hang takes a whole deadline if it recurs, and was slow if it doesn't.
    hang = run.verdict is Verdict.HANG
    most = 1 if hang else _RELIABLE_TRIES if history or run.case.is_heavy else FLAKY_TRIES
    costly = crash_is_costly(sandbox, run) or run.case.is_heavy
    enough = _COSTLY_TRIES if costly else _RELIABLE_TRIES
    while attempts < most and len(unrun) < _MOST_UNRUN and not len(seen) == attempts >= enough:
        fresh = history or not attempts
        runs = run_after(sandbox, history, run.pinned) if fresh else sandbox.run(run.pinned, OFFERED)
        taken = [each for each in runs if each.verdict is not Verdict.UNSUPPORTED]
        if taken and all(each.is_unrun for each in taken):
            unrun.append(taken[0])
            continue
        attempts += 1
        if failing := _failing(runs, run):
            seen.append(failing)
        elif not taken or (not run.plan and attempts > 1):
            break
    if seen:
        return Confirmed(_commonest(seen), len(seen), attempts, history)
    if len(unrun) == _MOST_UNRUN:
        return Dismissed(f"it couldn't be run again ({unrun[-1].detail})", untried=True)
    return Dismissed("it was slow, but finished" if hang else "it didn't recur in a fresh process")


def second_check_agrees(run: Run) -> bool:
    """Works out the first wrong element again, apart from the reference that judged it."""
    first = run.evidence.first if run.evidence else None
    if first is None:
        return True
    expected = expected_at(run.case, first.index)
    if not (math.isfinite(expected) and math.isfinite(first.expected)):
        return math.isfinite(expected) == math.isfinite(first.expected)
    return abs(expected - first.expected) <= first.bound + _REFERENCE_AGREEMENT * abs(expected)


def _wrong_on_integers(sandbox: Sandbox, confirmed: Confirmed) -> Confirmed | None:
    """`imprecise` rests on one passing try on integers, which an occasional failure may pass by luck."""
    run = confirmed.run
    if run.verdict is not Verdict.IMPRECISE:
        return None
    exact = replace(run, case=on_integers(run.case), verdict=Verdict.WRONG)
    launches = FLAKY_TRIES if confirmed.flaky else FREQUENT_TRIES
    if not _failing(sandbox.run(exact.pinned, OFFERED, repeats=launches), exact):
        return None
    again = recur(sandbox, exact, confirmed.history)
    return again if again and again.run.verdict is Verdict.WRONG else None


def _commonest(runs: list[Run]) -> Run:
    verdicts = [each.verdict for each in runs]
    return max(runs, key=lambda each: verdicts.count(each.verdict))


def _failing(runs: list[Run], followed: Run) -> Run | None:
    """A death that no plan was blamed for may turn out to be any plan's."""
    failing = [run for run in runs if run.verdict.fails and (followed.plan or run.verdict.fatal)]
    return min(failing, key=lambda run: run.verdict is not followed.verdict, default=None)


def _recur_after_shortest(sandbox: Sandbox, run: Run, history: Sequence[Case]) -> Confirmed | None:
    def fails_after(earlier: Sequence[Case]) -> bool:
        return _failing(run_after(sandbox, earlier, run.pinned), run) is not None

    # The case's other plans ran before it too, but some of them could take minutes on a heavy case.
    kept = [*history] if run.case.is_heavy else [*history, run.case]
    if run.verdict is Verdict.HANG or not (kept and fails_after(kept)):
        return None
    size = len(kept)
    while size > 1:
        size = -(-size // 2)
        start = 0
        while start < len(kept):
            shorter = kept[:start] + kept[start + size :]
            kept, start = (shorter, start) if shorter and fails_after(shorter) else (kept, start + size)
    on_one_plan = [case.replace(plan=run.plan or None) for case in kept]
    if fails_after(on_one_plan):
        return recur(sandbox, run, tuple(on_one_plan))
    # A reproducer runs one plan for each case, so each is pinned if one is enough. Failing ones go first.
    for place, case in enumerate(kept if len(kept) <= _MOST_PINNED else ()):
        runs = sorted(run_after(sandbox, (), case), key=lambda each: not each.verdict.fails)
        tries = ([*kept[:place], each.pinned, *kept[place + 1 :]] for each in runs[:_MOST_PINNED])
        kept = next(filter(fails_after, tries), kept)
    return recur(sandbox, run, tuple(kept))
