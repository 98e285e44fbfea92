"""One assertion for a test of your own convolution."""

from collections.abc import Callable
from functools import cache
from typing import Any

from convfuzz.case.case import Case
from convfuzz.oracle.explain import explain
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.child.serve import make_lanes
from convfuzz.runner.lane import Lane
from convfuzz.runner.messages import Job, Reply
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.function.target import FunctionTarget

GAPS: dict[str, str] = {}
"""For `pytest_plugin`: the last case with each verdict that checks nothing. "" says that one was checked."""


def assert_convolution(function: Callable[..., Any], case: Case | str) -> str:
    """Runs `function(case, x, w, y)` on guarded buffers, and raises AssertionError if it fails its check.

    Returns the verdict otherwise: "pass", "unsupported" or "inconclusive". pytest skips a test in which no
    case passed. The function runs in this process, where a debugger can reach it; `convfuzz run --target`
    is the way to survive its crashes.
    """
    __tracebackhide__ = True
    if not isinstance(case, Case | str):
        raise TypeError(
            f"assert_convolution takes a function and then a Case or a line, not {type(case).__name__}. "
            "To draw cases, put @given(cases()) above the test."
        )
    target = FunctionTarget(function)
    status, lane = _lane(target.on_gpu)
    replies: list[Reply] = []
    job = Job(Case.parse(case) if isinstance(case, str) else case, careful=True)
    JobRunner(target, [lane], status, {}, replies.append).start(0, job)
    runs = [run for reply in replies for run in reply.runs]
    run = runs[0] if runs else Run(job.case, Plan(), Verdict.UNSUPPORTED, "the function has no such plan")
    is_checked = run.verdict.fails or run.verdict is Verdict.PASS
    GAPS["" if is_checked else run.verdict] = f"{job.case} is {run.verdict} ({run.detail})"
    if run.verdict.fails:
        raise AssertionError("\n".join([f"{run.verdict}: {run.case}", *explain(run)]))
    return str(run.verdict)


@cache
def _lane(on_gpu: bool) -> tuple[SharedStatus, Lane]:
    status = SharedStatus()
    return status, make_lanes(on_gpu, status, None, 1)[0]
