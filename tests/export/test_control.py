"""Which neighbour becomes the control. The sandbox is a stand-in that fails past a size."""

import math
from types import SimpleNamespace

import pytest
from export.exporting import claimed

from convfuzz.export.control import confirmed_control
from convfuzz.records.plan import plan_of
from convfuzz.records.run import Run, Verdict


@pytest.mark.parametrize(
    ("line", "limit", "control"),
    [
        ("fwd x=1x1x9 w=1x1x1", 8, (1, 1, 8)),
        ("fwd x=1x16x124x1282x722 w=16x16x1x3x3 dtype=bf16", 2**30, (1, 8, 124, 1282, 722)),
    ],
)
def test_the_first_try_steps_down_by_one_or_halves_a_giant(line, limit, control):
    finding, tries = claimed(f"{line} plan=engine/default"), []

    def run(case, *_, **__):
        tries.append(case)
        return [Run(case.replace(plan=None), plan_of(case), Verdict("pass" if fits(case) else "wrong"))]

    def fits(case):
        return math.prod(case.x) <= limit

    sandbox = SimpleNamespace(run=run, restart=lambda: None, restart_if_spoiled=lambda _: None)
    assert (confirmed_control(finding, sandbox).case.x, len(tries)) == (control, 1)
