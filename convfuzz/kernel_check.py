"""A whole search of one kernel, in one line of a test."""

import random
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any

import hypothesis.core

from convfuzz.case.case import Case, stated
from convfuzz.case.features import lacking
from convfuzz.case.kinds import Op, Role
from convfuzz.case.limits import KEYS_OF_LIMITS, limits_in
from convfuzz.generate.chooser import Chooser, Weights
from convfuzz.generate.config import load_config
from convfuzz.generate.giants import Room
from convfuzz.generate.mix import Mix
from convfuzz.generate.source import Source
from convfuzz.generate.taken_giants import taken_giant, wraps_32_bits
from convfuzz.oracle.explain import explain
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.in_process import InProcess
from convfuzz.runner.learning import NO_GIANTS, Learned, learn
from convfuzz.sameness.symptoms import message, same_symptom
from convfuzz.targets.base import Scope, Target
from convfuzz.targets.function.loading import target_of
from convfuzz.triage.confirm import second_check_agrees
from convfuzz.triage.minimize import minimize
from convfuzz.triage.siblings import forward_behind
from convfuzz.words import counted

SUMMARIES: list[str] = []
"""For `pytest_plugin`: what each check of the running test has said."""

# However slow a kernel is, or its compiler, it gets this many cases.
_LEAST_CASES = 100
_MINIMIZING_SECONDS = 30.0
# A wrong value can equal the right one, so while minimizing a pass counts only on so many draws of data.
_SEEDS = 2
# A giant's tensors get this share of a GPU, since the kernel needs as much again for what it returns. The
# reference takes up to a third as much besides. Giants are tried in the smaller room first, for speed.
_GIANT_SHARE, _WITH_REFERENCE, _ROOMS = 1 / 3, 4 / 3, (12 * 2**30, 24 * 2**30)
_OFTEN_UNCHECKED = frozenset({"dtype", "layout", "xgap", "offset"})
_ADVICE = {
    Verdict.IMPRECISE: "If that is meant, say so with declare(): tf32, reduced_sums or transform.",
    Verdict.CRASH: "This process can't use the GPU again. `convfuzz run --target FILE.py:NAME` minimizes.",
}


def check_kernel(
    kernel: Callable[..., Any], *, cases: int = 500, seconds: float = 60.0, seed: int | None = None
) -> str:
    """Searches a convolution with PyTorch's signature, or a subclass of its layers, for a fault.

    Raises AssertionError with the smallest failing case, or if fewer than half of the cases were checked.
    Otherwise it returns, and prints, what the kernel takes and what was checked. It ends early after
    `seconds`, once 100 cases have run. Without a `seed` it takes pytest's --hypothesis-seed, or else 0.
    The kernel runs in this process; `convfuzz run --target` is the way to survive its crashes.
    """
    __tracebackhide__ = True
    if not callable(kernel):
        raise TypeError(f"check_kernel takes a function or a layer's class, not {type(kernel).__name__}.")
    if cases < 1:
        raise ValueError(f"cases={cases} would check nothing.")
    search = _Search(target_of(kernel), hypothesis.core.global_force_seed or 0 if seed is None else seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")  # PyTorch's, about a case of ours.
        failing = search.first_failure(cases, seconds)
        run = failing and search.smallest(failing)
    if run:
        raise AssertionError("\n".join(_fault_words(run)))
    summary = "\n".join(search.summary())
    if gap := search.gap():
        raise AssertionError(f"Too little was checked: {gap}.\n{summary}")
    SUMMARIES.append(summary)
    print(summary)
    return summary


def _fault_words(run: Run) -> Iterator[str]:
    yield f"{run.verdict}: {run.pinned if run.plan.settings else run.case}"
    yield from explain(run)
    if run.verdict in _ADVICE:
        yield _ADVICE[run.verdict]
    elif run.cause.raised or not _OFTEN_UNCHECKED.isdisjoint(stated(run.case)):
        yield "If it isn't meant to take this case, raise ValueError, or declare() what it takes."


class _Search:
    def __init__(self, target: Target, seed: int) -> None:
        self._target, self._seed = target, seed
        self._rooms = _rooms_on_gpu() if target.on_gpu else []
        self._runner = InProcess(
            target, self._rooms[-1].bytes * _WITH_REFERENCE / 2**30 if self._rooms else None
        )
        self._learned = Learned(target.takes())
        self._failed_probes: list[Run] = []
        self._tried = 0
        self._checked: Counter[str] = Counter()
        """The cases that passed, by their pass."""
        self._unchecked: Counter[str] = Counter()
        """The others, by the reason."""
        self._plans: set[str] = set()
        self._giants = 0
        """Those that passed."""

    def first_failure(self, cases: int, seconds: float) -> Run | None:
        target = self._target
        unstated = target.unstated() or set(KEYS_OF_LIMITS) - limits_in(target.takes()).keys()
        self._learned = learn(target.takes(), unstated, self._run_probe, target.is_kernel())
        for run in sorted(self._failed_probes, key=lambda each: not each.verdict.fatal):
            if run.verdict.fatal or not lacking(self._learned.takes, run.case):
                return run
        if self._learned.refuses_all:
            return None
        source = Source(load_config(None), self._seed, target.on_gpu, self._learned.takes, is_kernel=True)
        ends = time.monotonic() + seconds
        while self._tried < cases and (self._tried < _LEAST_CASES or time.monotonic() < ends):
            runs = self._run(source.case(self._tried))
            if failing := _failing(runs):
                return failing
            self._count(runs)
        assert source.mix is not None
        for giant in self._draw_giants(source.mix):
            runs = self._run(giant)
            if failing := _failing(runs):
                return failing
            self._giants += any(run.verdict is Verdict.PASS for run in runs)
        return None

    def _run(self, case: Case) -> list[Run]:
        return [self._learned.excusing(run) for run in self._runner.run(case)]

    def _run_probe(self, case: Case, scope: Scope) -> list[Run]:
        """After a crash on a GPU nothing more can run, so that crash is the answer to every probe."""
        if crashed := [run for run in self._failed_probes if run.verdict.fatal]:
            return crashed
        runs = self._runner.run(case, scope)
        self._failed_probes += [run for run in runs if run.verdict.fails and not run.cause.raised]
        return runs

    def _count(self, runs: list[Run]) -> None:
        self._tried += 1
        if passed := [run for run in runs if run.verdict is Verdict.PASS]:
            self._checked[runs[0].case.op] += 1
            self._plans.update(run.plan for run in passed if run.plan.settings)
        else:
            self._unchecked[f"{runs[0].verdict}: {runs[0].detail}"] += 1

    def _draw_giants(self, mix: Mix) -> Iterator[Case]:
        """For each pass, one in which x passes 2**31 elements and one in which y does, if they fit."""
        choose = Chooser(random.Random(self._seed).randrange)
        for op, role in product(mix.op.choices, (Role.X, Role.Y)):
            of_op, wanted = replace(mix, op=Weights.of({op: 1.0})), partial(wraps_32_bits, roles=[role])
            found = (taken_giant(choose, of_op, room, wanted) for room in self._rooms)
            yield from islice(filter(None, found), 1)

    def smallest(self, failing: Run) -> Run:
        """The run of the smallest case that fails in the same way, as far as time allows."""
        failing = best = forward_behind(failing, self._target.forward_pass(), self._run) or failing
        ends = time.monotonic() + _MINIMIZING_SECONDS

        def still_fails(case: Case) -> Case | None:
            nonlocal best, ends
            for seed in range(case.seed, case.seed + (1 if case.is_heavy else _SEEDS)):
                for run in self._run(case.replace(seed=seed)) if time.monotonic() < ends else ():
                    if run.verdict.fatal:
                        best, ends = run, 0
                    elif same_symptom(failing.verdict, run.verdict) and message(run) == message(failing):
                        best = run
                        return run.pinned
            return None

        if not failing.verdict.fatal:
            minimize(best.pinned, still_fails)
            if best.case.seed:
                still_fails(best.pinned.replace(seed=0))
        if not second_check_agrees(best):
            raise RuntimeError(f"The two references disagree on {best.case}, which is a fault of convfuzz.")
        return best

    def gap(self) -> str:
        """Why too little was checked, if that is so."""
        if self._learned.refuses_all:
            return "no case ran"
        if 2 * self._checked.total() >= self._tried:
            return ""
        return "fewer than half of the cases. State what it takes with declare(takes=...)"

    def summary(self) -> Iterator[str]:
        if self._tried:
            passes = ", ".join(f"{self._checked[op]:,} {op}" for op in Op if self._checked[op])
            plans = f", on {counted(len(self._plans), 'plan')}" * (len(self._plans) > 1)
            giants = f", and {counted(self._giants, 'giant')}" * bool(self._giants)
            device = "GPU" if self._target.on_gpu else "CPU"
            right = f"{self._checked.total():,} of {self._tried:,} cases are right on the {device}"
            yield f"{right} ({passes or 'none'}){giants}{plans}."
        yield from self._learned.words()
        for reason, times in self._unchecked.most_common(1):
            yield f"Not checked: {counted(self._unchecked.total(), 'case')}, {times:,} of them as {reason}"
        if self._tried and not self._giants:
            yield NO_GIANTS


def _rooms_on_gpu() -> list[Room]:
    from convfuzz.runner.cuda.gpu import runtime  # It needs a GPU's extra.

    share = int(runtime.memGetInfo()[1] * _GIANT_SHARE)
    return [Room(each) for each in sorted({min(share, most) for most in _ROOMS})]


def _failing(runs: list[Run]) -> Run | None:
    return next((run for run in runs if run.verdict.fails), None)
