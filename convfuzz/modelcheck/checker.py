"""Decides whether one call of a model is right, and whether a remedy makes it so."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from convfuzz.account import Fate
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind, Fuse
from convfuzz.modelcheck.calls import Call, Remedy, Runtime
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.process import SandboxDied
from convfuzz.runner.sandbox import InternalError
from convfuzz.triage.checked import case_entry, rounds_to_the_reference

# Equal terms don't cancel, so their sum outgrows a transform's bound. This value keeps it within f16's range.
_EQUAL_TERMS = "const:0.03125"


class Status(StrEnum):
    WRONG = "wrong"
    """The plan that the model gets fails."""
    AUTOTUNER = "autotuner"
    """A plan that an autotuner could pick fails."""
    FINE = "fine"
    UNCHECKED = "unchecked"


class CallResult(NamedTuple):
    status: Status
    run: Run
    """The failing run if there is one, else that of the model's plan."""
    setup: TargetSetup
    """Where that ran."""
    own: Run
    """On the plan that the model gets without an autotuner."""
    alarm: bool = False
    """Whether the model, as it is set up, can get a failing plan."""
    is_late: bool = False
    """Whether the failing plan comes after all those that the autotuner times."""

    @property
    def passes(self) -> bool:
        return not self.alarm and self.status is not Status.UNCHECKED


class Checker:
    def __init__(self, sandboxes: Sandboxes) -> None:
        self.sandboxes = sandboxes
        self._results: dict[tuple[Case, Runtime, bool], CallResult] = {}

    def result(self, call: Call) -> CallResult:
        key = _key(call)
        if key not in self._results:
            try:
                self._results[key] = self._check(call)
            except (InternalError, SandboxDied) as error:
                # A plan that overruns the heap can break any code in its process. Other calls still count.
                cause = str(error).strip().rpartition("\n")[2]
                run = Run(call.case, Plan(), Verdict.INCONCLUSIVE, f"its process stopped with {cause}")
                self._results[key] = CallResult(Status.UNCHECKED, run, call.runtime.setup, run)
        return self._results[key]

    def forget(self, calls: Sequence[Call]) -> None:
        """Has these calls checked anew."""
        self.sandboxes.forget()
        for call in calls:
            self._results.pop(_key(call), None)

    def remedy(self, failing: Sequence[Call], calls: Sequence[Call]) -> Remedy | None:
        """The first remedy under which all of `failing` pass, and so does each other call that it affects."""
        for remedy in failing[0].runtime.remedies(failing, calls):
            if all(each in remedy.changed for each in failing) and all(
                self._stays_sound(each, remedy.changed[each]) for each in (*failing, *remedy.changed)
            ):
                return remedy
        return None

    def _stays_sound(self, before: Call, after: Call) -> bool:
        result = self.result(after)
        return result.passes or (not result.alarm and self.result(before).status is Status.UNCHECKED)

    def _check(self, call: Call) -> CallResult:
        runtime = call.runtime
        own = self._own_run(call)
        if own.verdict.fails:
            return CallResult(Status.WRONG, own, runtime.setup, own, True)
        if own.verdict is not Verdict.PASS:
            return CallResult(Status.UNCHECKED, own, runtime.setup, own)
        if runtime.has_autotuner:
            setup, runs = runtime.library_runs(self.sandboxes, own)
            timed = runtime.timed(runs)
            for run in timed:
                if run.verdict.fails:
                    return CallResult(Status.AUTOTUNER, run, setup, own, runtime.autotunes)
            has_gap = timed and case_entry(setup.spec.label, own.case, timed).fate is Fate.UNCHECKED
            if runtime.autotunes and has_gap:
                unsure = max(
                    timed, key=lambda run: (run.cause.intermittent, run.verdict is Verdict.INCONCLUSIVE)
                )
                return CallResult(Status.UNCHECKED, unsure, setup, own)
            for run in runs:
                if run.verdict.fails and run.verdict is not Verdict.ERROR:
                    return CallResult(Status.AUTOTUNER, run, setup, own, is_late=True)
        return CallResult(Status.FINE, own, runtime.setup, own)

    def _own_run(self, call: Call) -> Run:
        """The run that says most: a failing one, else a passing one."""
        tried: list[Run] = []
        for case in _attempts(call.case, tried):
            runs = call.runtime.own_runs(self.sandboxes, case, call.transposed)
            tried.append(min(runs, key=lambda run: (not run.verdict.fails, run.verdict is not Verdict.PASS)))
            if rounds_to_the_reference(tried[-1]):
                return replace(tried[-1], verdict=Verdict.PASS, detail="")
            if tried[-1].verdict.fails or tried[-1].verdict is Verdict.PASS:
                return tried[-1]
        return tried[0]


def _key(call: Call) -> tuple[Case, Runtime, bool]:
    return call.case, call.runtime, call.transposed


def _attempts(case: Case, tried: list[Run]) -> Iterator[Case]:
    """`case`, and then what may get a verdict where the last of `tried` got none."""
    yield case
    if tried[-1].verdict is Verdict.UNSUPPORTED and case.fuse is not Fuse.NONE:
        # Where a library can't add the bias, a runtime does that itself.
        yield (case := case.replace(fuse="none"))
    evidence = tried[-1].evidence
    holds_fractions = case.data_kind is DataKind.INTS and not case.dtype.integer
    if evidence and not (evidence.wrong or tried[-1].cause.intermittent) and holds_fractions:
        yield case.replace(data=_EQUAL_TERMS)
