"""A farm whose workers and clock are made up, so that hours of a campaign's logic take milliseconds."""

import dataclasses
from collections import Counter

from convfuzz.account import PASSED, Account, Entry, Fate
from convfuzz.campaign.accounting import GENERATED
from convfuzz.campaign.driver import Campaign
from convfuzz.campaign.messages import (
    Answered,
    BatchResult,
    BatchTask,
    FailingRun,
    InvestigateResult,
    InvestigateTask,
    Joined,
    Left,
)
from convfuzz.campaign.starting import extend_budget
from convfuzz.campaign.state import CampaignOptions, CampaignState, last_campaign
from convfuzz.case.case import Case
from convfuzz.cli.output import Output
from convfuzz.cli.summary import Summary
from convfuzz.commands.campaign_result import CampaignResult
from convfuzz.corpus.store import Corpus
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Run, Verdict
from convfuzz.records.stamps import now
from convfuzz.runner.messages import avoid_key

CASE_SECONDS, CRASH_SECONDS, TRIAGE_SECONDS = 0.03, 2.0, 3.0
PLANS = ("engine0", "engine1")
SMALLEST = Case("fwd", (1, 1, 4), (1, 1, 1))


def gpu(unit="a", version="9.1", model="Model A"):
    return Environment("cudnn", model, {"version": version}, on_gpu=True, unit=unit)


def correct(i, plan, environment):
    return Verdict.PASS


def every_tenth_is_wrong(i, plan, environment):
    return Verdict.WRONG if plan == "engine1" and i % 10 == 0 else Verdict.PASS


class Killed(BaseException):
    """The driver's end by SIGKILL."""


class ScriptedFarm:
    """Case i has seed i, and `library(i, plan, environment)` gives its verdict. Case 0 is the smallest."""

    expecting = False

    def __init__(self, library, *environments, baseline=correct):
        self.now, self.library, self.baseline = 0.0, library, baseline
        self.workers, self.done = {}, []
        """Each task that was answered, with its worker's environment."""
        self._queues, self._events, self._script, self._halted = {}, [], [], set()
        for environment in environments:
            self.join(environment)

    @property
    def size(self):
        return max(1, len(self.workers))

    def at(self, second, action):
        self._script.append((second, action))

    def join(self, environment):
        worker = len(self._queues)
        self.workers[worker], self._queues[worker] = environment, []
        self._events.append(Joined(worker, f"node{worker}", environment, 0.0))

    def lose(self, worker):
        del self.workers[worker]
        self._queues[worker].clear()
        self._events.append(Left(worker, "its process died"))

    def events(self, seconds):
        self.now += seconds
        assert self.now < 3600, "the campaign never ends"
        for entry in [entry for entry in self._script if entry[0] <= self.now]:
            self._script.remove(entry)
            entry[1]()
        for worker, queue in self._queues.items():
            while queue and queue[0][0] <= self.now:
                _, task, answer = queue.pop(0)
                self.done.append((task, self.workers[worker]))
                self._events.append(Answered(worker, task, answer))
        events, self._events = self._events, []
        return events

    def submit(self, worker, task, updates):
        answer, queue = self.answer(task, self.workers[worker]), self._queues[worker]
        seconds = getattr(answer, "seconds", 0) if isinstance(task, BatchTask) else TRIAGE_SECONDS
        queue.append(((queue[-1][0] if queue else self.now) + seconds, task, answer))

    def halt(self, worker):
        self._halted.add(worker)

    def answer(self, task, environment):
        if isinstance(task, BatchTask):
            return self._run_batch(task, environment)
        if isinstance(task, InvestigateTask):
            run = dataclasses.replace(task.failure.run, case=SMALLEST)
            if not self.library(0, run.plan, environment).fails:
                return InvestigateResult(None, "it didn't recur in a fresh process")
            return InvestigateResult(Finding(run, task.failure.run.pinned, environment, best_rank=0))
        library = self.baseline if task.on_baseline else self.library
        fails = library(0, task.finding.run.plan, environment).fails
        return Replay(task.finding.id, environment, Outcome.FAILS if fails else Outcome.PASSES)

    def _run_batch(self, task, environment):
        report = BatchResult(
            len(task.indices), len(task.indices) * CASE_SECONDS, combinations=["ordinary fwd"]
        )
        report.tally.passes["fwd"] = report.cases
        for plan in map(Plan, PLANS):
            key = avoid_key(SMALLEST, plan, 0)
            for i in () if key in task.avoid else task.indices:
                verdict = self.library(i, plan, environment)
                report.verdicts[verdict.value] += 1
                report.reached[key] += 1
                if verdict.fails:
                    report.failing.append(
                        FailingRun(Run(SMALLEST.replace(seed=i), plan, verdict, rank=0), None)
                    )
                if verdict.fatal:
                    report.seconds += CRASH_SECONDS
                    report.losses.append((key, CRASH_SECONDS))
        entry = PASSED if report.verdicts.keys() - {"unsupported"} else Entry(Fate.LEFT_OUT, "refused")
        report.account.add(GENERATED, entry, count=report.cases)
        return report

    def result(self, environment=None):
        """How often each index was answered for."""
        tasks = (task for task, where in self.done if environment is None or where.id == environment.id)
        return Counter(i for task in tasks if isinstance(task, BatchTask) for i in task.indices)


class Driver:
    """A campaign on a scripted farm, and all that it tells its user."""

    def __init__(self, folder, farm, *, resume=False, **options):
        self.corpus = Corpus.open(str(folder), write=True)
        if resume:
            self.state = last_campaign(self.corpus, None)
            if options.get("seconds") is not None:
                extend_budget(self.state, None, None, options["seconds"])
        else:
            self.state = CampaignState(
                CampaignOptions("cudnn", "scripted", "", 0, **options), time_left=options.get("seconds")
            )
        self.campaign = Campaign(self.state, self.corpus, farm, self, clock=lambda: farm.now)
        self.notices, self.announced = [], []

    def run(self, verbose=False):
        """Returns the last line of JSON, with the exit status."""
        began = now()
        self.campaign.run()
        output, result = Output(), CampaignResult(self.campaign, self.corpus, began)
        records = []
        output.record = records.append
        Summary(result, result.settle(Account(), None, (), None), "", "", "").say(output, 0, verbose)
        return records[-1]

    def die_at_write(self, number):
        """That write of a file never happens, nor any later one."""
        folder, writes = self.corpus.files.folder, iter(range(number))
        publish = folder.publish

        def mortal(name, data):
            if next(writes, None) is None:
                raise Killed
            publish(name, data)

        folder.publish = mortal

    def tick(self, campaign):
        pass

    def testing(self, label):
        pass

    def notice(self, words):
        self.notices.append(words)

    def fault(self, fault, second):
        self.announced.append(fault.id)
