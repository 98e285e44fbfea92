"""The sandboxes in which a model's calls run. Each starts when it is needed, and runs a case only once."""

import contextlib
from typing import NamedTuple, Self

from convfuzz.case.case import Case
from convfuzz.records.run import Run, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED
from convfuzz.targets.spec import TargetSpec
from convfuzz.triage.checked import checked_runs, screen

# A framework's sandbox, and that of the library beneath it.
_SHARING = 2


class TargetSetup(NamedTuple):
    """A target, with the environment variables that the model ran under."""

    spec: TargetSpec
    variables: tuple[tuple[str, str], ...] = ()


class Sandboxes:
    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._open: dict[TargetSetup, Sandbox] = {}
        self._runs: dict[tuple[TargetSetup, Case], list[Run]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __getitem__(self, setup: TargetSetup) -> Sandbox:
        if setup not in self._open:
            sandbox = Sandbox(setup.spec, sharing=_SHARING, variables=dict(setup.variables))
            self._open[setup] = self._stack.enter_context(sandbox)
        return self._open[setup]

    def leave_gpus(self) -> None:
        """Gives back their memory there, which a model that still runs may yet need."""
        for setup, sandbox in self._open.items():
            if setup.spec.kind.on_gpu:
                sandbox.restart()

    def forget(self) -> None:
        """Makes each later run a new one, in a fresh process."""
        self._runs.clear()
        for sandbox in self._open.values():
            sandbox.restart()

    def runs(self, setup: TargetSetup, case: Case, launches: int = 1) -> list[Run]:
        """Confirmed, on the offered plans that `case` selects, the first choice first."""
        if (setup, case) not in self._runs:
            sandbox = self[setup]
            # A call that passes may still have spoiled the heap.
            if setup.spec.kind.restarts_quickly:
                sandbox.restart()
            sandbox.restart_if_spoiled(lambda run: not run.evidence)
            self._runs[setup, case] = sorted(
                checked_runs(sandbox, screen(sandbox, case, OFFERED, launches)), key=by_rank
            )
        return self._runs[setup, case]
