"""Has pytest skip a test that calls `assert_convolution` and checks no case, which would otherwise pass.

Only a test's end shows that, since a function may refuse most of the cases that a test tries.
"""

import sys
from collections.abc import Generator
from typing import Any

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    # pytest loads this plugin at every start, so it leaves the slow import to the tests that need it.
    gaps = getattr(sys.modules.get("convfuzz.assertion"), "GAPS", {})
    if report.when == "call" and report.passed and gaps and "" not in gaps:
        reason = f"Nothing was checked: {'; '.join(gaps.values())}"
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] or 0, reason)
    gaps.clear()
