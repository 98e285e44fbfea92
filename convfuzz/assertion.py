"""One assertion for a test of your own convolution."""

from collections.abc import Callable
from functools import cache
from typing import Any

from convfuzz.case.case import Case
from convfuzz.oracle.explain import explain
from convfuzz.records.run import Verdict
from convfuzz.runner.in_process import InProcess
from convfuzz.runner.learning import Learned, learn
from convfuzz.targets.function.loading import target_of

GAPS: dict[str, str] = {}
"""For `pytest_plugin`: the last case with each verdict that checks nothing. "" says that one was checked."""


def assert_convolution(function: Callable[..., Any], case: Case | str) -> str:
    """Runs a function or a kernel on guarded buffers, and raises AssertionError if it fails its check.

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
    runs = InProcess(target_of(function)).run(Case.parse(case) if isinstance(case, str) else case)
    if any(run.cause.raised for run in runs):
        runs = list(map(_learned(function).excusing, runs))
    run = min(runs, key=lambda each: (not each.verdict.fails, each.verdict is not Verdict.PASS))
    is_checked = run.verdict.fails or run.verdict is Verdict.PASS
    GAPS["" if is_checked else run.verdict] = f"{run.case} is {run.verdict} ({run.detail})"
    if run.verdict.fails:
        raise AssertionError("\n".join([f"{run.verdict}: {run.case}", *explain(run)]))
    return str(run.verdict)


@cache
def _learned(kernel: Callable[..., Any]) -> Learned:
    target = target_of(kernel)
    return learn(target.takes(), target.unstated(), InProcess(target).run)
