from campaign.scripted import SMALLEST, Driver, ScriptedFarm, correct, gpu

from convfuzz.campaign.messages import BatchResult, FailingRun, InvestigateResult
from convfuzz.campaign.triage_queue import QueuedFailure, TriageQueue
from convfuzz.case.case import Case
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict


def failure(engine, seed, verdict=Verdict.WRONG):
    return Failure(Run(SMALLEST.replace(seed=seed), Plan(engine), verdict, rank=0), gpu())


def queue_of(*failures):
    queue = TriageQueue()
    for each in failures:
        queue.add(QueuedFailure(each))
    return queue


def take(queue, only_promising=False):
    taken = queue.take(gpu().id, bool, 0.0, only_promising)
    return taken and (taken[0].failure.run.engine, taken[0].failure.run.case.seed, taken[1])


def test_engines_that_fail_one_case_alike_wait_for_the_first_ones_finding():
    queue = queue_of(failure("a", 1), failure("b", 1))
    assert (take(queue), take(queue)) == (("a", 1, True), None)
    queue.close(failure("a", 1), 0.0, fruitful=True)
    queue.note_repeat(failure("a", 1))
    assert (take(queue, only_promising=True), take(queue)) == (None, ("b", 1, False))


def test_a_failure_that_no_known_fault_accompanies_goes_first_and_a_hang_on_a_gpu_last():
    queue = queue_of(failure("slow", 3, Verdict.HANG), failure("b", 1), failure("b", 2))
    queue.note_repeat(failure("a", 1))
    assert (take(queue), take(queue)) == (("b", 2, True), ("slow", 3, False))


def test_a_failure_with_a_known_findings_rare_need_on_another_engine_is_put_off(tmp_path):
    def failing(line, engine):
        return FailingRun(Run(Case.parse(line), Plan(engine), Verdict.WRONG, rank=0), None)

    def meet(*runs):
        tracker.add_batch(BatchResult(failing=list(runs)), gpu(), 0.0)

    tracker = Driver(tmp_path, ScriptedFarm(correct, gpu())).campaign.tracker
    first = failing("fwd x=1x1x1 w=1x1x1 pad=16", "a")
    meet(first, failing("wgrad x=2x2x9 w=2x2x3 pad=40", "waiting"))
    taken, _ = tracker.queue.take(gpu().id, bool, 0.0)
    tracker.conclude(taken.failure, InvestigateResult(Finding(first.run, first.run.pinned, gpu())), 0.0)
    meet(failing("fwd x=1x1x2 w=1x1x1 pad=17", "later"), failing("fwd x=9x9x9 w=9x9x3 pad=1", "unlike"))
    order = [take(tracker.queue) for _ in range(3)]
    assert order == [("unlike", 0, True), ("later", 0, False), ("waiting", 0, False)]


def test_silent_failures_go_before_loud_ones_however_large_their_cases():
    large = Failure(Run(Case.parse("fwd x=9x9x99 w=9x9x3"), Plan("silent"), Verdict.UNWRITTEN), gpu())
    queue = queue_of(failure("crashes", 1, Verdict.CRASH), failure("errs", 2, Verdict.ERROR), large)
    assert take(queue) == ("silent", 0, True)


def test_a_shipped_suspect_is_tried_by_one_worker_at_a_time_and_once_on_an_engine():
    queue = TriageQueue()
    for each in (failure("a", 1), failure("a", 2), failure("b", 3)):
        queue.add(QueuedFailure(each, suspect="shipped", familiar=True))
    assert (take(queue, only_promising=True), take(queue)) == (("a", 1, False), None)
    queue.close(failure("a", 1), 0.0)
    assert (take(queue, only_promising=True), take(queue, only_promising=True)) == (("b", 3, False), None)
    assert take(queue) == ("a", 2, False)


def test_wrong_values_stay_promising_after_one_known_fault_and_an_error_status_does_not():
    seeds = {Verdict.WRONG: (1, 2, 3), Verdict.ERROR: (4, 5)}
    queue = queue_of(*(failure("a", seed, verdict) for verdict in seeds for seed in seeds[verdict]))
    taken = []
    while found := queue.take(gpu().id, bool, 0.0, only_promising=True):
        taken.append(found[0].failure.run.verdict)
        queue.close(found[0].failure, 0.0)
    assert taken == [Verdict.WRONG, Verdict.WRONG, Verdict.ERROR]


def test_once_the_search_is_over_a_silent_repeat_goes_before_those_that_have_had_fewer_turns():
    def order(closing):
        queue = TriageQueue()
        queue.closing = closing
        for seed in (1, 2):
            queue.add(QueuedFailure(failure("silent", seed), familiar=True))
        take(queue)
        queue.close(failure("silent", 1), 0.0)
        queue.add(QueuedFailure(failure("errs", 3, Verdict.ERROR), familiar=True))
        queue.add(QueuedFailure(failure("explained", 4), audit="finding"))
        return [take(queue)[0] for _ in range(3)]

    assert order(closing=False) == ["explained", "errs", "silent"]
    assert order(closing=True) == ["silent", "errs", "explained"]
