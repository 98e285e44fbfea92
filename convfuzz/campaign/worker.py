"""One worker: a warm sandbox for batches, and a second one that triage may restart at will."""

import traceback
from collections.abc import Callable, Iterable

from convfuzz.campaign.accounting import Accountant
from convfuzz.campaign.batches import BatchRunner
from convfuzz.campaign.messages import (
    BatchTask,
    InvestigateResult,
    InvestigateTask,
    Task,
    TaskError,
    TriageTask,
    Update,
    WorkerSetup,
)
from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Finding
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.targets.spec import TargetSpec
from convfuzz.triage.baseline import require_two_builds, spared_by
from convfuzz.triage.investigate import UNRECOGNIZED, Dismissed, investigate
from convfuzz.triage.replay import replay_finding


class Worker:
    """Does a campaign's tasks. Making one raises UserError if the target doesn't load."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._findings: dict[str, Finding] = {}
        self._shipped = ShippedFaults()
        self._triage_sandboxes: dict[TargetSpec, Sandbox] = {}
        self._batches: BatchRunner | None = None
        self._sandbox = self._new_sandbox(setup.spec)
        self.environment: Environment = self._sandbox.environment
        if setup.baseline is not None:
            require_two_builds(self.environment, self._triage_sandbox(setup.baseline).environment)
        if setup.config is None:
            self._triage_sandboxes[setup.spec] = self._sandbox
        else:
            self._batches = BatchRunner(self._sandbox, setup, Accountant(setup, self._triage_sandbox))

    def do(self, task: Task, updates: Iterable[Update] = ()) -> object:
        """A `BatchResult`, an `InvestigateResult` or a `Replay`, as the task asks; or `TaskError`."""
        try:
            self._learn(updates)
            if isinstance(task, BatchTask):
                assert self._batches is not None
                return self._batches.run(task)
            return self._triage(task)
        except UserError as error:
            return TaskError(str(error))
        except Exception:
            return TaskError(traceback.format_exc().strip())

    def halt(self) -> None:
        """Ends the batches under way and to come. It may be called from another thread."""
        if self._batches is not None:
            self._batches.halt()

    def close(self) -> None:
        for sandbox in {self._sandbox, *self._triage_sandboxes.values()}:
            sandbox.close()

    def _new_sandbox(self, spec: TargetSpec) -> Sandbox:
        config = self._setup.config
        return Sandbox(spec, memory_gib=config.memory_gib if config else None, sharing=self._setup.sharing)

    def _learn(self, updates: Iterable[Update]) -> None:
        for item in updates:
            for digest, packed in item.tensors:
                tensors.unpack(digest, packed)
            self._findings.update((finding.id, finding) for finding in item.findings)
            if item.shipped:
                self._shipped = ShippedFaults(item.shipped)
            if item.findings and self._batches is not None:
                self._batches.learn(item.findings)

    def _triage(self, task: TriageTask) -> object:
        if isinstance(task, InvestigateTask):
            return self._investigate(task)
        sandbox = self._triage_sandbox(self._setup.baseline if task.on_baseline else self._setup.spec)
        try:
            return replay_finding(sandbox, task.finding, list(self._findings.values()))
        finally:
            sandbox.restart()  # Gives its share of the GPU's memory back.

    def _investigate(self, task: InvestigateTask) -> InvestigateResult | TaskError:
        run, sandbox = task.failure.run, self._triage_sandbox(self._setup.spec)
        baseline = self._triage_sandbox(self._setup.baseline) if self._setup.baseline else None
        to_clear: list[Sandbox] = [each for each in (sandbox, baseline) if each]
        clear: Callable[[Sandbox], None] = Sandbox.restart
        try:
            spared = spared_by(baseline, run) if baseline else None
            known, admits = list(self._findings.values()), spared or bool
            outcome = investigate(
                sandbox, task.failure, known, task.seconds, admits, self._shipped, minimizes=task.minimizes
            )
            is_stored = isinstance(outcome, Finding) and outcome.id in self._findings
            if (is_stored or not task.minimizes) and not run.case.is_heavy:
                # Explaining a small case takes less time than a restart, and leaves little memory behind.
                to_clear = []
            elif outcome is UNRECOGNIZED or (isinstance(outcome, Finding) and not outcome.history):
                clear = Sandbox.rest
        finally:
            for each in to_clear:
                clear(each)
        if isinstance(outcome, Dismissed) and outcome.untried:
            return TaskError(f"{run.pinned} stays pending: {outcome.reason}.")
        if isinstance(outcome, Dismissed):
            return InvestigateResult(None, outcome.reason)
        return InvestigateResult(outcome, tensors=packed_tensors(outcome.cases), regressed=bool(spared))

    def _triage_sandbox(self, spec: TargetSpec | None) -> Sandbox:
        assert spec is not None
        if spec not in self._triage_sandboxes:
            self._triage_sandboxes[spec] = self._new_sandbox(spec)
        return self._triage_sandboxes[spec]


def packed_tensors(cases: Iterable[Case]) -> tuple[tuple[str, bytes], ...]:
    """Those of the cases' own tensors that this process holds."""
    named = {tensors.digest_of(case): case for case in cases}
    return tuple((key, tensors.pack(case)) for key, case in named.items() if key and tensors.is_held(key))
