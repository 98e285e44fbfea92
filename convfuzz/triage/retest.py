"""Asks a sandbox the one question of triage: does this case still fail in the same way?"""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.axes import parameters, varied
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.records.plan import plan_of
from convfuzz.records.region import SampleStatus
from convfuzz.records.run import Run, Verdict, by_rank
from convfuzz.runner import deadline
from convfuzz.runner.messages import Job, Pace
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.symptoms import message, same_symptom, unrelated
from convfuzz.targets.base import OFFERED

# A wrong value can equal the right one, or multiply a zero, so a pass counts only on several draws of data.
SEEDS = 3
_DATA_DECIDES = (Verdict.WRONG, Verdict.IMPRECISE, Verdict.NONDETERMINISTIC)
_RANDOM_DATA = (DataKind.INTS, DataKind.WIDE, DataKind.UNIFORM, DataKind.NORMAL)
# A try that begins as the time ends still gets this long for a step, which is enough to compile a kernel.
_LEAST_LIMIT = 10.0
# A library's first choices take well under a second on a giant, and some of its fallbacks take minutes.
_HEAVY_PLAN_SECONDS, _HEAVY_ENGINES = 1.0, 12


class Retest(NamedTuple):
    status: SampleStatus
    run: Run | None = None
    same: bool = False
    """It fails with the verdict that is being followed, not with another."""

    @property
    def sound(self) -> Case | None:
        """The case with its plan, if it has no fault at all. One with only an unrelated fault PASSES too."""
        return self.run.pinned if self.run and self.run.verdict is Verdict.PASS else None


def heavy_job(case: Case) -> Job:
    """A heavy case on the engines that the library offers, but for those that would take long."""
    pace = Pace(_HEAVY_PLAN_SECONDS, {}, giant_engines=_HEAVY_ENGINES)
    return Job(case, OFFERED, limit=_LEAST_LIMIT * deadline.scale(), pace=pace)


def run_after(
    sandbox: Sandbox,
    history: Sequence[Case],
    case: Case,
    patience: float = deadline.PATIENCE,
    limit: float = math.inf,
) -> list[Run]:
    """`case` in a fresh process that has run only `history`."""
    sandbox.restart()
    for _ in sandbox.run_many(map(Job, history)):
        pass
    return sandbox.run(case, OFFERED, patience=patience, limit=limit)


class Retester:
    """Follows one failing run. Once `seconds` have passed, every new case is UNKNOWN, as is one under way."""

    def __init__(
        self, sandbox: Sandbox, run: Run, history: Sequence[Case] = (), tries: int = 1, seconds: float = 1e9
    ) -> None:
        self.sandbox, self.followed = sandbox, run
        self._history, self._tries = history, tries
        self.wary = bool(history) or sandbox.spec.kind.restarts_quickly
        """Whether each try after a failing one gets a fresh process."""
        self._cache: dict[Case, Retest] = {run.pinned: Retest(SampleStatus.FAILS, run, True)}
        self._end = 0.0
        self.allow(seconds)

    def allow(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._end

    @property
    def has_run_another(self) -> bool:
        """Whether any case but the followed one was run."""
        return len(self._cache) > 1

    def retest(self, case: Case, seeds: int = SEEDS) -> Retest:
        """How `case` comes out on its plan, or else on what the library offers of its engine."""
        first = self._once(case)
        is_refused = first.run and first.run.verdict is Verdict.UNSUPPORTED
        if is_refused and self.followed.rank is not None and case.plan:
            case = case.replace(plan=plan_of(case).engine)
            first = self._once(case)
        if case.data_kind not in _RANDOM_DATA or case.is_heavy:
            return first
        for seed in [seed for seed in range(seeds) if seed != case.seed][: seeds - 1]:
            if not self._may_be_luck(first):
                break
            other = self._once(case.replace(seed=seed))
            if other.status is SampleStatus.FAILS or other.run is None:
                return other
            first = other if first.status is SampleStatus.UNKNOWN else first
        return first

    def rerun(self) -> Retest:
        """The followed case itself, which `retest` takes on trust."""
        for _ in range(self._tries):
            if (retest := self._judge(self._run(self.followed.pinned))).status is not SampleStatus.PASSES:
                break
        return retest

    def _may_be_luck(self, outcome: Retest) -> bool:
        """Terms that cancel make a check inconclusive, and a zero can hide a wrong value."""
        if outcome.run is None or outcome.run.evidence is None:
            return False
        verdict = outcome.run.verdict
        return verdict is Verdict.INCONCLUSIVE or (
            verdict is Verdict.PASS and self.followed.verdict in _DATA_DECIDES
        )

    def history_of(self, case: Case) -> tuple[Case, ...]:
        """The history shrinks with the case, in each parameter that the two share."""
        if not self._history:
            return ()
        before, after = parameters(self.followed.case), parameters(case)
        shrunk = []
        for earlier in self._history:
            theirs = parameters(earlier)
            shared = {name: value for name, value in after.items() if theirs.get(name) == before.get(name)}
            shrunk.append(varied(earlier, shared) or earlier)
        return tuple(shrunk)

    def _once(self, case: Case) -> Retest:
        if case not in self._cache:
            # A user's tensors fit only the shapes and the type that they came with.
            if not self.has_time or (case.data_kind is DataKind.FILE and not self._fits_tensors(case)):
                return Retest(SampleStatus.UNKNOWN)
            for _ in range(self._tries):
                limit = max(self._end - time.monotonic(), _LEAST_LIMIT * deadline.scale())
                self._cache[case] = self._judge(self._run(case, limit))
                if self._cache[case].status is not SampleStatus.PASSES:
                    break
        return self._cache[case]

    def _fits_tensors(self, case: Case) -> bool:
        ours, theirs = case.placements, self.followed.case.placements
        roles = {*case.inputs, case.result}
        if roles != {*self.followed.case.inputs, case.result} or (case.beta and not self.followed.case.beta):
            return False
        return all((ours[r].shape, ours[r].dtype) == (theirs[r].shape, theirs[r].dtype) for r in roles)

    def _run(self, case: Case, limit: float = math.inf) -> list[Run]:
        # The smallest case must outlast the full deadline again at the end, so a shorter one will do here.
        patience = 1.0 if self.followed.verdict is Verdict.HANG else 2.0
        if self._history:
            return run_after(self.sandbox, self.history_of(case), case, patience, limit)
        self.sandbox.restart_if_spoiled(lambda _: self.wary)
        self.sandbox.forget()
        return self.sandbox.run(case, OFFERED, patience=patience, limit=limit)

    def _is_followed(self, run: Run) -> bool:
        """Whether it fails as the followed run does. Another error's text means another fault.

        So does another signal in a function. A library's damaged heap may end in either.
        """
        followed = self.followed
        if not same_symptom(followed.verdict, run.verdict):
            return False
        if run.verdict is Verdict.ERROR:
            return message(followed) in ("", message(run))
        return self.sandbox.spec.kind.is_library or followed.cause.signal in (0, run.cause.signal)

    def _judge(self, runs: list[Run]) -> Retest:
        followed = self.followed
        for run in sorted(runs, key=by_rank):
            if run.engine == followed.engine and self._is_followed(run):
                return Retest(SampleStatus.FAILS, run, True)
        failing = [run for run in runs if run.verdict.fails and run.engine == followed.engine]
        for run in failing:
            if run.verdict is not Verdict.HANG and not unrelated(followed.verdict, run.verdict):
                return Retest(SampleStatus.FAILS, run)
        passing = [run for run in runs if run.verdict is Verdict.PASS]
        if followed.verdict not in _DATA_DECIDES:
            # Another fault spoils its result, but it ran to the end without this one.
            passing += [run for run in failing if run.evidence]
        return Retest(SampleStatus.PASSES, passing[0]) if passing else Retest(SampleStatus.UNKNOWN, runs[0])
