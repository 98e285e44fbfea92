"""Has pytest say what `check_kernel` learned, and skip a test whose `assert_convolution` checks no case.

Only a test's end shows the latter, since a function may refuse most of the cases that a test tries.
"""

import sys
from collections.abc import Generator
from typing import Any

import pytest

_SECTION = "convfuzz"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    # pytest loads this plugin at every start, so it leaves the slow imports to the tests that need them.
    gaps = getattr(sys.modules.get("convfuzz.assertion"), "GAPS", {})
    summaries = getattr(sys.modules.get("convfuzz.kernel_check"), "SUMMARIES", [])
    if report.when == "call" and report.passed and gaps and "" not in gaps and not summaries:
        reason = f"Nothing was checked: {'; '.join(gaps.values())}"
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] or 0, reason)
    report.sections += [(_SECTION, summary) for summary in summaries]
    gaps.clear()
    summaries.clear()


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A green test would otherwise hide which cases it left out."""
    passed = terminalreporter.stats.get("passed", ())
    said = [(each.nodeid, text) for each in passed for title, text in each.sections if title == _SECTION]
    if said:
        terminalreporter.section(_SECTION)
    for test, text in said:
        terminalreporter.line(f"{test}: {text}")
