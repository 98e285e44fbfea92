import dataclasses
import pickle
import random
from collections import deque
from functools import cache

import pytest

from convfuzz.case.case import Case
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.config import load_config, parse_config
from convfuzz.generate.mutation import Mutator
from convfuzz.generate.signals import NearBound, RareEngines, SupportEdges
from convfuzz.generate.source import Source
from convfuzz.generate.steering import Steering
from convfuzz.records.plan import Plan
from convfuzz.records.run import Evidence, Run, Verdict

LAG = 16
BLANK = Evidence(**{field.name: 0 for field in dataclasses.fields(Evidence)})


@cache
def source_of(text=""):
    source = Source(parse_config(text, "test"), 3, True)
    source.case = cache(source.case)
    return source


def drive(steering, target, count, seconds=lambda case: 0.01):
    """The cases that `steering` proposes when `target` gives each one's runs, late."""
    proposed, in_flight = [], deque()
    for i in range(count):
        proposed.append(steering.propose(i).case)
        in_flight.append(proposed[-1])
        if len(in_flight) > LAG:
            case = in_flight.popleft()
            steering.observe(case, target(case), seconds(case))
    return proposed


def is_special(case):
    return case.w[1] == 1 and case.groups % 8 == 0 and case.layout == "nhwc"


def two_engines(case, verdict=Verdict.PASS):
    general = Run(case, Plan("general"), Verdict.PASS, rank=0)
    return [
        general,
        Run(case, Plan("special/k=1"), verdict if is_special(case) else Verdict.UNSUPPORTED, rank=1),
    ]


def special_share(cases):
    return sum(map(is_special, cases)) / len(cases)


@pytest.mark.slow
def test_steering_multiplies_the_cases_that_reach_a_rare_engine():
    unsteered = special_share(drive(Steering(source_of(), []), two_engines, 800))
    assert special_share(drive(Steering(source_of()), two_engines, 800)) > 3 * unsteered > 0


@pytest.mark.slow
def test_a_rare_engine_gets_few_cases_if_they_are_slow_or_it_fails_them():
    def is_other(case):
        return case.dtype == "f64"

    def share(verdict, seconds):
        cases = drive(
            Steering(source_of(), [RareEngines()]),
            lambda case: (
                two_engines(case, verdict) + [Run(case, Plan("other"), Verdict.PASS)] * is_other(case)
            ),
            800,
            lambda case: seconds if is_special(case) else 0.02,
        )
        return special_share(cases)

    assert max(share(Verdict.PASS, 2.0), share(Verdict.WRONG, 0.02)) < 0.6 * share(Verdict.PASS, 0.02)


def test_an_engine_that_is_never_seen_again_does_not_take_over():
    steering = Steering(source_of(), [RareEngines()])
    once = Case.parse("dgrad x=1x1x2 w=1x1x1 layout=chwn")
    steering.observe(once, [Run(once, Plan("compiled"), Verdict.PASS)], 0.01)
    late = drive(steering, two_engines, 1000)[500:]
    assert sum(case.layout == "chwn" for case in late) < 0.25 * len(late)


def test_many_common_engines_do_not_outweigh_a_rare_one():
    def target(case):
        common = [Run(case, Plan(f"common{number}"), Verdict.PASS, rank=number) for number in range(30)]
        return common + two_engines(case)

    assert special_share(drive(Steering(source_of(), [RareEngines()]), target, 800)) > 0.16


def test_some_neighbours_keep_the_windows_and_shed_an_extreme_count():
    mutator = Mutator(Chooser(random.Random(1).randrange), source_of().mix)
    parent = Case.parse("dgrad x=1x16385x2x2 w=1x16385x2x2 stride=2")
    kept = [each for _ in range(400) if (each := mutator.neighbour(parent)).w[2:] == each.stride == (2, 2)]
    assert sum(each.x[1] < 1000 and min(each.x[2:]) > 2 for each in kept) > 8


def test_steering_finds_the_last_value_that_an_engine_supports():
    def target(case):
        return [Run(case, Plan("limited"), Verdict.PASS, rank=0)] if max(case.pad_before) <= 357 else []

    pads = {case.pad_before[-1] for case in drive(Steering(source_of(), [SupportEdges()]), target, 800)}
    assert {357, 358} <= pads


def test_steering_climbs_towards_the_bound():
    def target(case):
        ratio = 0.2 + case.w[-1] / 1e6 if case.dtype == "f64" and case.op == "wgrad" else 0.01
        return [Run(case, Plan("only"), Verdict.PASS, evidence=dataclasses.replace(BLANK, max_ratio=ratio))]

    def near(signals):
        cases = drive(Steering(source_of(), signals), target, 1000)
        return sum(target(case)[0].evidence.max_ratio > 0.1 for case in cases)

    assert near([NearBound()]) > 1.5 * near([])


@pytest.mark.parametrize("signal", [RareEngines, NearBound])
@pytest.mark.parametrize("verdict", [Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.WRONG])
def test_only_a_case_that_an_engine_passed_is_varied_for_it(signal, verdict):
    steering, case = Steering(source_of(), [signal()]), source_of().case(0)
    evidence = dataclasses.replace(BLANK, max_ratio=0.5)
    steering.observe(case, [Run(case, Plan("only"), verdict, rank=0, evidence=evidence)], 0.01)
    assert any(steering.propose(i).engine for i in range(100)) == (verdict is Verdict.PASS)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[random]\ndtype = ['i8', 'f16']\nfused = 0.5\ngaps = 0.5\nmax_work = 5000\nmax_elements = 300",
        "[random]\nop = 'wgrad'\nrank = 1\nlayout = 'nchw'\ndata = 'ints'\ngrouped = 0\nstrided = 0\n"
        "dilated = 0\nasymmetric = 0\nflipped = 0\nalpha = 0\nbeta = 0\ngaps = 0\noffsets = 0",
    ],
)
def test_a_long_walk_of_mutations_stays_inside_the_config(text):
    source = source_of(text)
    mutator = Mutator(Chooser(random.Random(0).randrange), source.mix)
    case = source.case(0)
    for _ in range(1500):
        case = mutator.neighbour(case)
        assert source.mix.allows(case)
        assert case.work <= source.mix.max_work


def test_listed_cases_run_as_listed_and_foreign_ones_are_no_parents():
    line = "fwd x=1x8x4 w=8x1x1 groups=8 layout=nhwc"
    steering = Steering(source_of(f"cases = {[line] * 40}\n[random]\nop = 'wgrad'"))
    proposed = drive(steering, two_engines, 150)
    assert proposed[:40] == [Case.parse(line)] * 40
    assert {case.op for case in proposed[40:]} == {"wgrad"}


def test_a_finite_config_is_not_steered():
    source = Source(load_config("cuda-convnet"), 0, True)
    assert drive(Steering(source), two_engines, 100) == [source.case(i) for i in range(100)]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_cases_seen():
    signals = [RareEngines(), SupportEdges(), NearBound()]
    steering = Steering(source_of(), signals)
    drive(steering, two_engines, 800)
    early = len(pickle.dumps(signals))
    drive(steering, two_engines, 2400)
    assert len(pickle.dumps(signals)) < 1.5 * early


def test_a_worker_varies_the_case_with_which_another_reached_a_rare_engine():
    first, second = (Steering(source_of(), [RareEngines()]) for _ in range(2))
    drive(first, two_engines, 300)
    second.adopt(note for note in first.take_notes() if note.key[-1] == "special")
    assert special_share([second.propose(i).case for i in range(200)]) > 0.15
    assert not first.take_notes()


def test_a_worker_does_not_search_the_edges_that_another_has():
    first, second = (Steering(source_of(), [SupportEdges()]) for _ in range(2))
    drive(first, two_engines, 300)
    second.adopt(notes := first.take_notes())
    drive(second, two_engines, 300)
    assert notes and set(notes).isdisjoint(second.take_notes())
