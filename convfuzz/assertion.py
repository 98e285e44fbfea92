"""One assertion for a test of your own convolution."""

import os
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

import hypothesis

from convfuzz.case.case import Case
from convfuzz.oracle.explain import explain
from convfuzz.records.run import Verdict
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.child.serve import make_lanes
from convfuzz.runner.lane import Lane
from convfuzz.runner.messages import Job, Reply
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.function.target import FunctionTarget

_VERDICTS: defaultdict[tuple[CodeType, str], Counter[Verdict]] = defaultdict(Counter)
"""Of each Hypothesis test so far, by its code and its pytest id, which tells parameters apart."""


def assert_convolution(function: Callable[..., Any], case: Case | str) -> str:
    """Runs `function(case, x, w, y)` on guarded buffers, and raises AssertionError if it fails its check.

    Returns the verdict otherwise: "pass", "unsupported" or "inconclusive". The function runs in this
    process, where a debugger can reach it; `convfuzz run --target` is the way to survive its crashes.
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
    for run in runs:
        if run.verdict.fails:
            raise AssertionError("\n".join([f"{run.verdict}: {run.case}", *explain(run)]))
    verdict = runs[0].verdict if runs else Verdict.UNSUPPORTED
    if hypothesis.currently_in_test_context():
        _warn_if_nothing_is_checked(sys._getframe(1).f_code, verdict, runs[0].detail if runs else "")
    return str(verdict)


def _warn_if_nothing_is_checked(test: CodeType, verdict: Verdict, detail: str) -> None:
    """Warns once a Hypothesis test has had all its examples and none has passed: it would be green."""
    verdicts = _VERDICTS[test, os.environ.get("PYTEST_CURRENT_TEST", "")]
    verdicts[verdict] += 1
    if not verdicts[Verdict.PASS] and verdicts.total() == hypothesis.settings().max_examples:
        warnings.warn(
            f"Nothing was checked: none of {verdicts.total()} cases passed or failed. The last was "
            f"{verdict}: {detail}. Have cases(...) draw what the function takes.",
            stacklevel=3,
        )


@cache
def _lane(on_gpu: bool) -> tuple[SharedStatus, Lane]:
    status = SharedStatus()
    return status, make_lanes(on_gpu, status, None, 1)[0]
