"""Which plans a paced job runs. The lane and the target are stand-ins whose launches take made-up times."""

from dataclasses import replace

from convfuzz import Case
from convfuzz.oracle.judge import Observation
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.run import Evidence, Verdict
from convfuzz.runner.child.jobs import JobRunner
from convfuzz.runner.lane import Lane
from convfuzz.runner.messages import Job, Pace
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.base import FIRST_CHOICES, Runnable, Target, Unsupported

CASE = Case.parse("fwd x=1x2x5 w=2x2x2")
GIANT = Case.parse("fwd x=256x8x1024x1024 w=8x8x1x1")
EXACT = Evidence((1,), 0, 0, 0, 1, 1, 0, 0.0, 0.0, 0.0, 0.0, 0.0, "")


class Timed(Runnable):
    def __init__(self, name, rank, seconds):
        self.plan, self.rank, self.seconds = (
            Plan(name, Traits(compiled=name.startswith("jit"))),
            rank,
            seconds,
        )

    def prepare(self):
        if self.seconds is None:
            raise Unsupported("it doesn't build")

    def launch(self, buffers): ...


class Library(Target):
    """It offers its plans in the order of `seconds`, which is their time for each image of GIANT."""

    on_gpu = True

    def __init__(self, seconds):
        self.seconds = seconds

    def versions(self):
        return {}

    def plans(self, case, scope, stream):
        return [Timed(name, rank, seconds) for rank, (name, seconds) in enumerate(self.seconds.items())]


class Stopwatch(Lane):
    holding = False

    def capacity(self, case, launches):
        return 2

    def submit(self, case, launches, detailed):
        self.holding, scale = True, max(case.work / 2**26, 1)
        self._timings = [(each.plan.engine, each.runnable.seconds * scale) for each in launches]

    def collect(self):
        return [Observation(EXACT) for _ in self._timings]

    def timings(self):
        return self._timings if self.timed else []

    def release(self):
        self.holding = False


def outcome(seconds, job):
    replies, lane = [], Stopwatch()
    runner = JobRunner(Library(seconds), [lane], SharedStatus(), {}, replies.append)
    runner.start(0, job)
    while runner.busy:
        runner.advance()
    runs = [run for reply in replies for run in reply.runs]
    return [run.plan or run.verdict for run in runs], replies[-1].cost, lane


def test_plans_predicted_past_the_allowance_are_skipped_and_counted_and_the_others_timed():
    seconds = {"first": 0.03, "slow/a": 0.03, "slow/b": 0.03, "quick": 0.001}
    ran, cost, _ = outcome(seconds, Job(CASE, pace=Pace(0.01, {"first": 0.03, "slow": 0.03})))
    assert (ran, cost.skipped) == (["first", "quick"], ["slow", "slow"])
    assert cost.launches == [("first", 0.03), ("quick", 0.001)]


def test_the_engine_that_a_case_is_meant_for_may_take_longer_but_not_any_time():
    def ran(seconds):
        predicted = {"aimed": seconds, "other": seconds}
        return outcome({"first": 0.0, **predicted}, Job(CASE, pace=Pace(0.01, predicted, aim="aimed")))[0]

    assert (ran(0.1), ran(0.2)) == (["first", "aimed"], ["first"])


def test_each_try_at_compiling_is_timed_whether_or_not_it_is_refused():
    ran, cost, _ = outcome({"plain": 0.0, "jit1/a": None, "jit2/a": 0.0}, Job(CASE))
    assert ran == ["plain", "jit2/a"]
    assert [(engine, 0 < seconds < 60) for engine, seconds in cost.builds] == [("jit1", True), ("jit2", True)]


def test_without_a_pace_every_plan_runs():
    ran, cost, _ = outcome({"first": 9.0, "second": 9.0, "third": 9.0}, Job(CASE))
    assert (len(ran), cost.skipped, cost.launches) == (3, [], [])


def test_a_case_whose_plans_are_all_slow_runs_the_quickest_that_builds():
    predicted = {"a": 3.0, "b": 1.0, "c": 2.0}
    assert outcome({"a": 3.0, "b": None, "c": 2.0}, Job(CASE, pace=Pace(0.03, predicted)))[0] == ["c"]
    assert outcome({"c": 2.0}, Job(CASE, pace=Pace(0.01, predicted)))[0] == [Verdict.INCONCLUSIVE]


def test_a_case_that_no_plan_could_finish_is_inconclusive():
    assert outcome({"a": 60.0}, Job(CASE, pace=Pace(100.0, {"a": 60.0})))[0] == [Verdict.INCONCLUSIVE]


def giant_outcome(seconds, seed=0):
    return outcome(seconds, Job(GIANT.replace(seed=seed), pace=Pace(0.5, {}, giant_engines=4)))


def test_a_giant_runs_the_first_choices_and_a_few_other_engines_and_frees_its_memory():
    seconds = {"refusing": None, "first/a": 1e-4, "first/b": 1e-4, "second": 1e-4}
    seconds |= {f"other{number}": 1e-4 for number in range(6)}
    others = set()
    for seed in range(20):
        ran, _, lane = giant_outcome(seconds, seed)
        assert (ran[:2], len(ran), lane.holding) == (["first/a", "second"], 4, False)
        others.update(ran[2:])
    assert others == {f"other{number}" for number in range(6)}


def test_a_giants_slow_plan_is_never_built_for_it(monkeypatch):
    built = []
    monkeypatch.setattr(JobRunner, "_prepare", lambda self, active, runnable: not built.append(runnable.plan))
    assert giant_outcome({"quick": 1e-4, "slow": 0.2})[0] == built == ["quick"]


def test_a_plan_is_not_blamed_for_what_another_wrote_into_its_result(monkeypatch):
    def collect(lane):
        names = [engine for engine, _ in lane._timings]
        return [Observation(replace(EXACT, wrong=int("wraps" in names), unexplained=1)) for _ in names]

    monkeypatch.setattr(Stopwatch, "collect", collect)
    replies = []
    runner = JobRunner(Library({"sound": 0, "wraps": 0}), [Stopwatch()], SharedStatus(), {}, replies.append)
    runner.start(0, Job(GIANT))
    verdicts = {run.plan: run.verdict for reply in replies for run in reply.runs}
    assert verdicts == {"sound": Verdict.PASS, "wraps": Verdict.WRONG}


def test_a_giant_whose_plans_are_all_slow_is_not_run():
    assert giant_outcome({"generic": 0.012})[0] == [Verdict.INCONCLUSIVE]


def test_a_giant_skips_a_fallback_that_is_slow_on_its_miniature():
    ran, cost, _ = giant_outcome({"first": 0.005, "fallback": 0.2, "third": 1e-4})
    assert (ran, cost.skipped) == (["first", "third"], ["fallback"])


def test_a_job_for_first_choices_runs_only_the_first_plan_that_builds():
    ran, _, _ = outcome({"unbuilt": None, "second": 0.0, "third": 0.0}, Job(CASE, FIRST_CHOICES))
    assert ran == ["second"]


def test_after_its_first_choice_has_crashed_a_job_runs_no_other():
    job = Job(CASE, FIRST_CHOICES, done=frozenset({"first"}))
    assert outcome({"first": 0.0, "second": 0.0}, job)[0] == []
