"""Inside the sandbox: takes jobs through listing, preparing and launching, several at once on a GPU."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from convfuzz.case.model import Case
from convfuzz.oracle.bounds import allowed
from convfuzz.oracle.verdict import Run, engine_of
from convfuzz.runner.examiner import Examiner, refusal_run
from convfuzz.runner.job import Behaviours, Job, Reply, avoid_key
from convfuzz.runner.lane import REFUSALS, Lane, Launch
from convfuzz.runner.notepad import Notepad, Phase
from convfuzz.targets.base import Plan, Target, Unsupported, selects

# CUDA can't wait for the first of several streams. This is far shorter than a process's turn on a shared GPU.
_POLL_SECONDS = 1e-4


@dataclass
class _Flight:
    """A job whose last launches may still be running."""

    serial: int
    job: Job
    case: Case
    lane: Lane
    plans: list[Plan] = field(default_factory=list)
    waiting: deque[list[Launch]] = field(default_factory=deque)
    """The launches that the lane has had no room for yet, plan by plan."""
    groups: list[list[Launch]] = field(default_factory=list)
    """Those that are submitted. Without any, the flight is over and its lane is free."""
    runs: list[Run] = field(default_factory=list)
    seconds: float = 0.0


class Session:
    def __init__(
        self,
        target: Target,
        lanes: list[Lane],
        notepad: Notepad,
        behaviours: Behaviours,
        reply: Callable[[Reply], None],
    ) -> None:
        self._target = target
        self._idle = lanes
        self._notepad = notepad
        self._reply = reply
        self._examiner = Examiner(target, notepad, behaviours)
        self._flights: deque[_Flight] = deque()

    @property
    def busy(self) -> bool:
        return bool(self._flights)

    def start(self, serial: int, job: Job) -> None:
        if self._flights:
            self.advance(wait=False)
        while not self._idle:
            self.advance()
        started = time.perf_counter()
        self._notepad.begin(serial)
        case = job.case.replace(plan=None) if job.case.plan else job.case
        flight = _Flight(serial, job, case, self._idle.pop())
        self._flights.append(flight)
        if job.careful or not self._target.on_gpu:
            self._run_one_by_one(flight)
        else:
            flight.waiting.extend(self._prepared(flight))
        self._go_on(flight, started)

    def advance(self, wait: bool = True) -> None:
        """Judges the launches that are done, in any order: a slow case must not hold the other lanes."""
        self._notepad.begin(self._flights[0].serial)
        self._notepad.enter(Phase.WAIT)
        aloft = [flight for flight in self._flights if flight.groups]
        while not (done := [flight for flight in aloft if flight.lane.ready()]) and wait:
            time.sleep(_POLL_SECONDS)
        for flight in done:
            started = time.perf_counter()
            self._notepad.begin(flight.serial)
            self._collect(flight)
            self._go_on(flight, started)

    def _go_on(self, flight: _Flight, started: float) -> None:
        self._submit_more(flight)
        if not flight.groups:
            for plan in flight.plans:
                self._notepad.enter(Phase.PREPARE, plan)
                plan.close()
            self._notepad.enter(Phase.OURS)
            self._idle.append(flight.lane)
        flight.seconds += time.perf_counter() - started
        if not flight.groups and flight is not self._flights[0]:
            self._send(flight)
        # Jobs end in the order in which they came.
        while self._flights and not self._flights[0].groups:
            self._send(self._flights.popleft(), last=True)

    def _send(self, flight: _Flight, last: bool = False) -> None:
        """Runs that are sent outlive a crash."""
        self._reply(Reply(flight.serial, flight.runs, last, flight.seconds, self._examiner.news()))
        flight.runs = []

    def _run_one_by_one(self, flight: _Flight) -> None:
        for launches in self._prepared(flight):
            flight.runs.append(
                self._examiner.run_alone(flight.lane, flight.case, launches, flight.job.careful)
            )
            self._send(flight)

    def _submit_more(self, flight: _Flight) -> None:
        """As many of the waiting plans as the lane has memory for."""
        lane, case, waiting = flight.lane, flight.case, flight.waiting
        while waiting and not flight.groups:
            room = lane.capacity(case, [launch for group in waiting for launch in group])
            while waiting and len(waiting[0]) <= room:
                room -= len(waiting[0])
                flight.groups.append(waiting.popleft())
            if not flight.groups:
                flight.runs.append(self._examiner.run_alone(lane, case, waiting.popleft(), False))
                continue
            launches = [launch for group in flight.groups for launch in group]
            try:
                lane.submit(case, launches, len(launches) > len(flight.groups))
            except MemoryError as error:
                flight.runs += [refusal_run(case, group[0].plan, error) for group in flight.groups]
                flight.groups = []

    def _collect(self, flight: _Flight) -> None:
        self._notepad.enter(Phase.WAIT)
        outcomes = flight.lane.collect()
        flight.runs += self._examiner.conclude_all(flight.lane, flight.case, flight.groups, outcomes)
        flight.groups = []

    def _prepared(self, flight: _Flight) -> Iterator[list[Launch]]:
        """Each plan that builds, as its launches. The others become runs, if they are worth one."""
        job, case = flight.job, flight.case
        for plan in self._listed(flight):
            self._notepad.enter(Phase.PREPARE, plan)
            try:
                if job.careful:
                    plan.settle_rank()
                    self._notepad.enter(Phase.PREPARE, plan)
                plan.prepare()
                if not allowed(case, plan.traits):
                    raise Unsupported("it may round its inputs, and the case says tf32=no")
            except REFUSALS as refusal:
                # Most engines don't take most cases, which is news only to someone who named the plan.
                if not isinstance(refusal, Unsupported) or job.case.plan or len(flight.plans) == 1:
                    flight.runs.append(refusal_run(case, plan, refusal))
                continue
            self._notepad.enter(Phase.OURS)
            yield self._examiner.launches(case, plan, job.repeats)

    def _listed(self, flight: _Flight) -> list[Plan]:
        job = flight.job
        self._notepad.enter(Phase.LIST)
        try:
            flight.plans = self._target.plans(job.case, job.scope, flight.lane.stream)
        except REFUSALS as refusal:
            flight.runs.append(refusal_run(flight.case, None, refusal))
            return []
        plans = [plan for plan in flight.plans if selects(job.case.plan, plan.name)]
        if job.avoid:
            plans = [
                each for each in plans if avoid_key(job.case, each.name, each.rank) not in job.avoid
            ] or plans
        return [plan for plan in plans if plan.name not in job.done and engine_of(plan.name) not in job.dead]
