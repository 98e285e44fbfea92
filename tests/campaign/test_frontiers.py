import random
from collections import Counter
from itertools import combinations

import pytest
from campaign.scripted import Driver, ScriptedFarm, correct, every_tenth_is_wrong, gpu
from driving import planted

from convfuzz.campaign.compiling import CompileTimes
from convfuzz.campaign.costs import EngineCosts
from convfuzz.campaign.frontiers import frontier_of, frontier_of_shape
from convfuzz.campaign.messages import Advice, BatchTask, WorkerSetup
from convfuzz.campaign.planning import JobPlanner
from convfuzz.campaign.state import last_campaign
from convfuzz.case.case import Case
from convfuzz.case.features import FEATURES
from convfuzz.generate.config import load_config, parse_config
from convfuzz.generate.layers.table import layer_of
from convfuzz.generate.novelty import coarse_features
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.messages import JobCost, JobResult
from convfuzz.targets.registry import resolve
from convfuzz.views.coverage import coverage_record, outlook

GIB = 2**30


@pytest.mark.parametrize(
    ("line", "plan", "rank", "frontier"),
    [
        ("fwd x=8x64x56x56 w=64x64x3x3", Plan("engine1/k2=3"), 2, "ordinary"),
        ("fwd x=1x1x9 w=1x1x1 pad=64", Plan("engine1"), None, "extremes"),
        ("fwd x=1x1x9 w=1x1x1 pad=64", Plan("engine1/k2=3"), None, "knobs"),
        ("fwd x=1x1x9 w=1x1x1", Plan("engine9", Traits(compiled=True)), 0, "compiled"),
        ("fwd x=2x1x1 w=1x1x1 xgap=0,0,600000000", Plan("engine1"), 0, "giants"),
    ],
)
def test_each_run_is_on_one_frontier(line, plan, rank, frontier):
    case = Case.parse(line)
    assert frontier_of(Run(case, plan, Verdict.PASS, rank=rank), frontier_of_shape(case)) == frontier


class SharedGpu:
    """Stands in for the sandbox of one of a GPU's workers."""

    environment = gpu()

    def __init__(self, target, budget):
        self.spec, self.memory_budget = resolve(target), lambda: budget
        self.ask = {"takes": frozenset(FEATURES)}.get


def jobs_of(target="cudnn", budget=3 * GIB, costs=None, count=500):
    random.seed(1)  # It decides when the worker's first giant is due.
    sandbox = SharedGpu(target, budget)
    planner = JobPlanner(sandbox, WorkerSetup(sandbox.spec, load_config(None), sharing=2), lambda case: ())
    planner.exchange(Advice(costs or EngineCosts(), CompileTimes(), [], frozenset()))
    return worked_through(planner, count)


def worked_through(planner, count, dear_seconds=1.0):
    """The jobs of a worker that takes 0.1 s for a case, and `dear_seconds` if it compiles or is a giant."""
    jobs = []
    for i in range(count):
        planner.begin_batch()
        jobs.append(job := planner.job(BatchTask(range(count)), i))
        seconds = dear_seconds if job.is_paced_as_giant or job.scope.compiled else 0.1
        planner.observe(job, JobResult(job.case, [], seconds, JobCost()))
        planner.searched_for(seconds)
    return jobs


def test_giants_and_engines_that_compile_get_their_shares_of_the_time():
    jobs, config = jobs_of(), load_config(None)
    giants, compiled = sum(job.is_paced_as_giant for job in jobs), sum(job.scope.compiled for job in jobs)
    seconds = giants + compiled + 0.1 * (len(jobs) - giants - compiled)
    assert giants / seconds == pytest.approx(config.giant_share, abs=0.02) and giants
    assert compiled / seconds == pytest.approx(config.plans.compiled_share, rel=0.4)


def test_published_layers_get_their_share_on_first_choices_but_not_of_a_functions_time():
    jobs = jobs_of()
    layers = [job for job in jobs if job.scope.first]
    seconds = sum(1.0 if job.is_paced_as_giant or job.scope.compiled else 0.1 for job in jobs)
    assert 0.1 * len(layers) / seconds == pytest.approx(load_config(None).layers(True).share, abs=0.01)
    assert all(layer_of(job.case) for job in layers)
    assert not any(job.scope.first for job in jobs_of(planted("convolve"), count=50))


def planner_for(text, offered=False):
    sandbox = SharedGpu("cudnn", GIB)
    setup = WorkerSetup(sandbox.spec, parse_config(text, "test"), offered=offered)
    return JobPlanner(sandbox, setup, lambda case: ())


def compiling_seconds(takes_one_in):
    """Each engine's seconds, where a turn tries the engines in order until one compiles, and all others'."""
    planner, seconds = planner_for("steer = false\n[random]\nop = 'fwd'\nfamily = 'tiny'"), Counter()
    for i in range(1500):
        job, builds = planner.job(BatchTask(range(1500)), i), []
        for engine, period in takes_one_in.items():
            if engine in job.scope.also or (job.scope.compiled and not any(took for _, took in builds)):
                builds.append((engine, 0.5 * (random.Random(f"{engine}{i}").randrange(period) == 0)))
        spent = Counter(dict(builds), others=0.2)
        seconds.update(spent)
        planner.observe(job, JobResult(job.case, [], spent.total(), JobCost(builds=builds)))
        planner.searched_for(spent.total())
    return seconds


def test_an_engine_that_compiles_few_cases_gets_its_time_beside_one_that_takes_any():
    seconds = compiling_seconds({"narrow": 30, "wide": 1})
    assert seconds["narrow"] > 0.15 * seconds["wide"]


def test_the_cases_that_are_compiled_hold_more_pairs_of_features_than_as_many_others():
    def pairs(jobs):
        return len({pair for job in jobs for pair in combinations(sorted(coarse_features(job.case)), 2)})

    planner = planner_for("steer = false\n[random]\nop = 'fwd'\ndtype = 'f16'")
    jobs = worked_through(planner, 1200, dear_seconds=0.5)
    compiled = [job for job in jobs if job.scope.compiled]
    assert pairs(compiled) > 1.15 * pairs(jobs[:: len(jobs) // len(compiled)])


def test_an_engine_that_is_dear_in_one_layout_is_still_tried_in_another_where_it_refuses_most():
    dear, cheap = (Case.parse(f"fwd x=1x2x3 w=1x2x1 layout={each}") for each in ("nchw", "nhwc"))
    times = CompileTimes()
    times.observe(dear, [("engine", 1.0)] * 50)
    times.observe(cheap, [("engine", 0.0)] * 50)
    assert [times.due(case, 0.01, lambda: 0.4) for case in (dear, cheap)] == [set(), {"engine"}]


def test_many_engines_that_compile_keep_to_their_share_together():
    seconds = compiling_seconds(dict.fromkeys("abcdefghijkl", 4))
    assert 0.1 < 1 - seconds["others"] / seconds.total() < 0.22


@pytest.mark.parametrize(
    ("text", "offered", "listed"),
    [("", False, True), ("", True, False), ("[plans]\nunlisted_share = 0", False, False)],
)
def test_a_case_that_is_meant_for_an_engine_lists_it_unless_only_offered_plans_may_run(text, offered, listed):
    planner, also = planner_for(text, offered), set()
    for i in range(60):
        job = planner.job(BatchTask(range(60)), i)
        planner.observe(job, JobResult(job.case, [Run(job.case, Plan("rare"), Verdict.PASS)], 0.1, JobCost()))
        also |= job.scope.also
    assert also == ({"rare"} if listed else set())


@pytest.mark.parametrize(
    ("target", "budget", "largest"),
    [("cudnn", 2 * GIB, 0), ("cudnn", 9 * GIB, 9), ("torch-cuda", 27 * GIB, 9)],
)
def test_a_default_campaigns_giants_fit_in_what_a_sandbox_may_borrow(target, budget, largest):
    giants = [job.case for job in jobs_of(target=target, budget=budget) if job.is_paced_as_giant]
    sizes = [sum(each.span_bytes for each in case.placements.values()) / GIB for case in giants]
    assert largest / 2 <= max(sizes, default=0) <= largest


def test_an_engine_that_is_slow_on_most_cases_still_runs_on_some():
    costs = EngineCosts()
    for op in ("fwd", "dgrad", "wgrad"):
        costs.observe(Case.parse(f"{op} x=32x256x28x28 w=256x256x3x3"), [("slow", 3000.0)], EngineCosts())
    jobs = [
        job
        for job in jobs_of(costs=costs)
        if job.pace and not job.is_paced_as_giant and costs.slower_than(job.case, 0.1)
    ]
    assert 0 < sum("slow" not in job.pace.predicted for job in jobs) < 0.1 * len(jobs)


@pytest.mark.parametrize(("late", "words"), [(True, "may pay"), (False, "unlikely to pay")])
def test_the_summary_says_whether_to_run_longer_also_after_a_resume(tmp_path, late, words):
    def library(i, plan, environment):
        return (correct if late and farm.now < 12 else every_tenth_is_wrong)(i, plan, environment)

    farm = ScriptedFarm(library, gpu(), gpu())
    driver = Driver(tmp_path, farm, seconds=20)
    met_at = driver.run()["coverage"]["unshipped_at"]
    state = last_campaign(driver.corpus, None)
    assert words in outlook(state, met_at)
    assert coverage_record(state) == coverage_record(driver.state)
    assert coverage_record(state)["coverage"]["pass"] == {"fwd": state.cases}


def test_a_search_that_the_target_mostly_turns_down_asks_for_a_config_instead(tmp_path):
    farm = ScriptedFarm(lambda i, *_: Verdict.UNSUPPORTED if i % 10 else Verdict.PASS, gpu())
    driver = Driver(tmp_path, farm, cases=100)
    driver.run()
    assert outlook(driver.state, ()).startswith("The target turned down 90% of the runs")
