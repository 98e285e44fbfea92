"""Runs cases on a target in this process, where a debugger can reach it and a crash ends everything."""

from functools import cache
from types import FunctionType

from convfuzz.case.case import Case
from convfuzz.records.plan import Plan
from convfuzz.records.run import Cause, Run, Verdict
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.child.serve import make_lanes
from convfuzz.runner.lane import Lane
from convfuzz.runner.messages import Behaviours, Job, Reply
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.base import OFFERED, Fatal, Scope, Target


class InProcess:
    def __init__(self, target: Target, memory_gib: float | None = None) -> None:
        self._target, self._memory_gib = target, memory_gib
        self._behaviours: Behaviours = {}

    def run(self, case: Case, scope: Scope = OFFERED) -> list[Run]:
        """One run for each plan that the case selects; at least one run. After a crash a GPU is of no use."""
        status, lane = _lane(self._target.on_gpu, self._memory_gib)
        replies: list[Reply] = []
        runner = JobRunner(self._target, [lane], status, self._behaviours, replies.append)
        # The traceback of a crash or a timeout then shows the case, as the name of this frame.
        start = FunctionType(_start.__code__.replace(co_name=str(case)), {})
        try:
            start(runner, Job(case, scope, careful=True))
        except Fatal as error:
            plan, cause = status.read().plan, Cause(message=str(error))
            return [Run(case.replace(plan=None), plan, Verdict.CRASH, str(error), cause=cause)]
        runs = [run for reply in replies for run in reply.runs]
        return runs or [Run(case, Plan(), Verdict.UNSUPPORTED, "the function has no such plan")]


def _start(runner: JobRunner, job: Job) -> None:
    runner.start(0, job)


@cache
def _lane(on_gpu: bool, memory_gib: float | None) -> tuple[SharedStatus, Lane]:
    status = SharedStatus()
    return status, make_lanes(on_gpu, status, memory_gib, 1)[0]
