from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest
from driving import sandbox_for

from convfuzz import Case
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from convfuzz.triage.confirm import Confirmed
from convfuzz.triage.siblings import other_plans


class Library:
    """Several planted functions, each in its own sandbox, as the engines of one library."""

    def __init__(self, engines):
        self.engines = engines

    def run(self, case):
        return [
            replace(run, plan=Plan(name))
            for name, sandbox in self.engines.items()
            if case.plan in (None, name)
            for run in sandbox.run(case.replace(plan=None))
        ]

    def run_many(self, jobs):
        return [SimpleNamespace(runs=self.run(job.case)) for job in jobs]


@pytest.fixture
def library():
    with ExitStack() as stack:
        yield lambda **functions: Library(
            {name: stack.enter_context(sandbox_for(function)) for name, function in functions.items()}
        )


def engines_sharing(library, verdict, failing, passing):
    """With the first engine's fault. Every engine must fail alike, or leaving one out would show nothing."""
    runs = library.run(Case.parse(failing))
    assert {run.verdict for run in runs} == {verdict}
    siblings, _ = other_plans(library, Confirmed(runs[0], 3, 3), Region(passing=(Case.parse(passing),)))
    return {run.engine for run in siblings} - {runs[0].engine}


@pytest.mark.slow
def test_wrong_values_are_one_fault_only_with_one_boundary(library):
    engines = library(first="drops_last_channel", same="doubles_last_channel", other="off_by_one")
    shared = engines_sharing(engines, "wrong", "fwd x=1x6x8 w=1x6x1", "fwd x=1x5x8 w=1x5x1")
    assert shared == {"same"}


@pytest.mark.slow
def test_lost_precision_is_one_fault_only_with_the_same_bits(library):
    engines = library(first="sums_in_f16", same="sums_in_f16", other="uses_tf32")
    shape = "fwd x=2x4x40 w=3x4x2"
    assert [run.verdict for run in engines.run(Case.parse(shape))] == ["pass"] * 3
    assert engines_sharing(engines, "imprecise", f"{shape} data=wide", shape) == {"same"}
