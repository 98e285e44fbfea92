"""A failure outside a finding's region is minimized to that finding once, and not again."""

import pytest
from campaign.scripted import Driver, ScriptedFarm, correct, gpu

from convfuzz.campaign.messages import BatchResult, FailingRun, InvestigateResult
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region, SampleStatus, Sweep
from convfuzz.records.run import Run, Verdict

SMALLEST = "wgrad x=1x3x127 w=3x1x1 groups=3 dtype=f16"
SHORT = "wgrad x=40x3x9 w=3x1x1 groups=3 dtype=f16"
CURED_BY_BETA = Region((Sweep("beta", ((0.0, SampleStatus.FAILS), (1.0, SampleStatus.PASSES))),))


def run(line, engine="a", verdict=Verdict.WRONG):
    return Run(Case.parse(line), Plan(engine), verdict, rank=0)


def is_settled(folder, smallest, minimized, later, history=()):
    """Whether the later failure, which waits meanwhile or comes afterwards, is spared an investigation."""
    tracker = Driver(folder, ScriptedFarm(correct, gpu())).campaign.tracker

    def meet(each):
        tracker.add_batch(BatchResult(failing=[FailingRun(each, None)]), gpu(), 0.0)

    meet(minimized)
    taken, _ = tracker.queue.take(gpu().id, bool, 0.0)
    meet(later)
    finding = Finding(smallest, minimized.pinned, gpu(), history=history, region=CURED_BY_BETA)
    tracker.conclude(taken.failure, InvestigateResult(finding), 0.0)
    waits = bool(tracker.queue.held())
    meet(run(f"{later.case} seed=7", later.engine, later.verdict))
    assert bool(tracker.queue.held()) == waits
    return not waits


@pytest.mark.parametrize(
    ("minimized", "later"),
    [
        (run(SHORT), run("wgrad x=9x6x20 w=6x1x3 groups=6 dtype=f16")),
        (run(f"{SMALLEST} beta=1"), run("wgrad x=2x3x200 w=3x1x1 groups=3 dtype=f16 beta=1")),
        (run(SMALLEST.replace("f16", "bf16")), run("wgrad x=2x3x200 w=3x1x1 groups=3 dtype=bf16")),
        (run(SMALLEST, verdict=Verdict.UNWRITTEN), run(f"{SMALLEST} stride=2", verdict=Verdict.UNWRITTEN)),
    ],
)
def test_a_failure_that_lacks_the_same_need_is_a_hit(tmp_path, minimized, later):
    assert not is_settled(tmp_path / "unlearned", run(SMALLEST), run(f"{SMALLEST} seed=1"), later)
    assert is_settled(tmp_path / "learned", run(SMALLEST), minimized, later)


@pytest.mark.parametrize(
    "later",
    [
        run("wgrad x=40x1x9 w=1x1x1 dtype=f16"),
        run(SHORT.replace("f16", "bf16")),
        run(f"{SHORT} beta=1"),
        run(SHORT, engine="b"),
        run(SHORT, verdict=Verdict.CRASH),
    ],
)
def test_a_failure_that_differs_in_anything_else_is_still_investigated(tmp_path, later):
    assert not is_settled(tmp_path, run(SMALLEST), run(SHORT), later)


def test_a_type_that_was_seen_to_fail_says_nothing_of_a_third(tmp_path):
    minimized, later = (run(SMALLEST.replace("f16", each)) for each in ("bf16", "f64"))
    assert not is_settled(tmp_path, run(SMALLEST), minimized, later)


@pytest.mark.parametrize(
    ("smallest", "lacking"),
    [
        ("fwd x=1x3x1 w=3x1x1 groups=3 pad=16", "fwd x=1x3x1 w=3x1x1 groups=3 pad=2"),
        ("fwd x=1x1x9 w=1x1x1 dtype=f16", "fwd x=1x1x3 w=1x1x1 dtype=f16"),
    ],
)
def test_no_region_loses_a_distinctive_need_or_its_last(tmp_path, smallest, lacking):
    assert not is_settled(tmp_path, run(smallest), run(lacking), run(f"{lacking} stride=2"))


def test_a_finding_that_needs_an_earlier_call_keeps_its_region(tmp_path):
    smallest, plain = run("fwd x=1x1x9 w=1x1x1"), "fwd x=1x1x1 w=1x1x1"
    assert not is_settled(tmp_path, smallest, run(plain), run(f"{plain} stride=2"), (Case.parse(SHORT),))
