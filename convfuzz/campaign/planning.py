"""Makes the job for each index of a campaign: its case, its plans, and the time that they may take."""

import hashlib
import random
import struct
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from convfuzz.campaign.budget import TimeBudget
from convfuzz.campaign.compiling import CompileTimes
from convfuzz.campaign.costs import EngineCosts
from convfuzz.campaign.messages import Advice, BatchTask, Lessons, WorkerSetup
from convfuzz.case.case import Case
from convfuzz.errors import UserError
from convfuzz.generate.chooser import Chooser
from convfuzz.generate.config import Config
from convfuzz.generate.giants import Room
from convfuzz.generate.layers.source import LayerSource
from convfuzz.generate.novelty import Novelty
from convfuzz.generate.signals import Proposal
from convfuzz.generate.steering import Steering
from convfuzz.generate.taken_giants import taken_giant, wraps_32_bits
from convfuzz.runner import deadline
from convfuzz.runner.messages import OWN_WORK, Job, JobResult, Pace
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import FIRST_CHOICES, OFFERED, Scope
from convfuzz.triage.checked import every_plan

if TYPE_CHECKING:
    from convfuzz.generate.source import Source

# A step stalls once it has taken a share of the campaign's time, or these seconds if they are more. A random
# case is one of many, and one that the user named is worth more.
STALL_SECONDS, _STALL_SHARE = 15.0, 0.1
_NAMED_STALL_SECONDS, _NAMED_STALL_SHARE = 60.0, 0.25
# What a crash costs on a GPU, in a new context and in kernels that must load again.
_CRASH_SECONDS = 2.0
# A giant runs on so many engines, and the least allowance of each is about what checking its result takes.
_GIANT_ENGINES, _GIANT_SECONDS = 4, 0.03
# A kernel has one engine, so its giant is wasted unless that runs.
_KERNEL_GIANT_SECONDS = 1.0
# Where a kernel's limits have changed, some cases come from the baseline's. They show what it has dropped.
_BASELINES_ONE_IN = 4
# Looking in vain for a giant that fits is charged as this many seconds.
_NO_GIANT_SECONDS = 5.0
# On the host, checking takes this many bytes for each element.
_HOST_BYTES_PER_ELEMENT = 128
# A target that has memory of its own may copy its inputs, and needs a result and a workspace there.
_OWN_MEMORY_FACTOR = 3
# Between turns, each engine that compiles gets this share of the time for all of them. Turns mostly go to the
# engines that take any case. An engine that takes one case in thirty would starve.
_EACH_ENGINES_SHARE = 2 / 3
# Many engines together would take more than the whole, so they pause at a debt of this many seconds.
_MOST_DEBT = 5.0
# A turn to compile waits for a rare case, which is one of this share.
_RARE_SHARE = 1 / 16
# The mean seconds of a case are taken over about this many.
_RECENT = 256
_DRAWS = struct.Struct("<3I")


class _Draws(NamedTuple):
    """Numbers from 0 to 1 that depend only on the seed and the index."""

    unlisted: float
    knobs: float
    allowance: float


def is_listed(config: Config, batch: BatchTask, i: int) -> bool:
    """Whether the user wrote this case down. It then runs as `check` runs it, and must get a verdict."""
    return batch.lines is not None or i < len(config.listing.lines)


class JobPlanner:
    """`crashing(case)` names the engines that are known to crash on a case."""

    def __init__(
        self,
        sandbox: Sandbox,
        setup: WorkerSetup,
        crashing: Callable[[Case], Iterable[str]],
        baseline: Sandbox | None = None,
    ) -> None:
        assert setup.config is not None
        self._sandbox, self._setup, self._config, self._crashing = sandbox, setup, setup.config, crashing
        self._costs, self._unsent_costs = EngineCosts(), EngineCosts()
        self._compile_times, self._unsent_compile_times = CompileTimes(), CompileTimes()
        self._case_seconds = 0.0
        self._novelty = Novelty()
        self._given = False
        """Whether the cases come with the batches."""
        self._budget = TimeBudget(self._config, sandbox.environment.on_gpu)
        self._room: Room | None = None
        self._is_kernel = bool(sandbox.ask("is_kernel"))
        self._takes: frozenset[str] = sandbox.learned().takes if self._is_kernel else sandbox.ask("takes")
        self.notes = sandbox.learned().words() if self._is_kernel else []
        """What the summary is to say of the target."""
        self._older_takes = baseline.learned().takes if baseline and self._is_kernel else self._takes

    def begin_batch(self) -> None:
        """Measures the room for giants if one may come. The sandbox can't say it once jobs are under way."""
        if self._room is None and self._giant_is_due:
            self._room = self._measure_room()

    def job(self, batch: BatchTask, i: int) -> Job:
        draws, scale = self._draws(i), max(deadline.scale(), 1)
        self._given = batch.lines is not None
        if batch.lines is not None or i < len(self._config.listing):
            line = batch.lines and batch.lines[i - batch.indices.start]
            case = Case.parse(line) if line else self._config.listing[i]
            limit = max(_NAMED_STALL_SECONDS * scale, _NAMED_STALL_SHARE * batch.campaign_seconds)
            if is_listed(self._config, batch, i):
                return Job(case, OFFERED if self._setup.offered else every_plan(case), limit=limit)
            return Job(case, self._scope(case, draws), batch.avoid, limit=limit)
        if self._is_kernel and self._sandbox.learned().refuses_all:
            raise UserError(f"{self.notes[0]}. If it takes others, state them with declare(takes=...).")
        limit = max(STALL_SECONDS * scale, _STALL_SHARE * batch.campaign_seconds)
        if self._older_takes != self._takes and i % _BASELINES_ONE_IN == 0:
            return Job(self._older_source.case(i), OFFERED, batch.avoid, limit=limit)
        if giant := self._giant(i):
            # Its deadline is minutes away, and all that time it would hold the GPU.
            limit = STALL_SECONDS * scale if self._sandbox.environment.on_gpu else limit
            crashing = dict.fromkeys(self._crashing(giant), _CRASH_SECONDS)
            pace = Pace(_GIANT_SECONDS / (1 - draws.allowance), crashing, giant_engines=_GIANT_ENGINES)
            if self._is_kernel:
                pace = pace._replace(allowance=_KERNEL_GIANT_SECONDS, compiles=True)
            return Job(giant, OFFERED, batch.avoid, limit=limit, pace=pace)
        if self._layer_is_due and self._budget.layers.take_turn():
            return Job(
                self._layers.draw(random.Random(f"layer {self._setup.seed} {i}")), FIRST_CHOICES, limit=limit
            )
        case, engine = self._steering.propose(i) if self._steering else Proposal(self._source.case(i))
        scope = OFFERED if self._setup.offered else self._random_scope(i, case, draws, engine)
        return Job(case, scope, batch.avoid, limit=limit, pace=self._pace(case, draws, engine))

    def observe(self, job: Job, result: JobResult | None) -> None:
        """Hears of each job that it made, with None if that was dropped."""
        seconds = result.seconds if result else 0.0
        if job.is_paced_as_giant:
            self._budget.giants.end_turn(seconds)
        elif job.scope.first:
            self._budget.layers.end_turn(seconds)
        elif job.scope.compiled:
            self._budget.compiling(job.case).end_turn(seconds)
        elif result is not None:
            self._budget.compiling(job.case).credit -= sum(each for _, each in result.cost.builds)
        if result is None or job.is_paced_as_giant or job.scope.first or job.done:
            return
        self._case_seconds += (seconds - self._case_seconds) / _RECENT
        for times in (self._compile_times, self._unsent_compile_times):
            times.observe(job.case, result.cost.builds)
        if job.pace is not None:
            launches = (each for each in result.cost.launches if each[0] not in OWN_WORK)
            self._costs.observe(job.case, launches, self._unsent_costs)
        if not self._given and self._steering:
            self._steering.observe(job.case, result.runs, seconds, result.cost.skipped)

    def searched_for(self, seconds: float) -> None:
        """Counts a batch's time, of which the dear kinds of work get their shares."""
        self._budget.earn(seconds)

    def exchange(self, advice: Advice) -> Lessons:
        """Takes what all workers have learned, and returns what this one has since the last exchange."""
        notes = self._steering.take_notes() if self._steering else []
        lessons = Lessons(self._unsent_costs, self._unsent_compile_times, notes)
        self._costs, self._unsent_costs = EngineCosts(), EngineCosts()
        self._compile_times, self._unsent_compile_times = CompileTimes(), CompileTimes()
        for learned in (advice, lessons):
            self._costs.add(learned.costs)
            self._compile_times.add(learned.compile_times)
        if self._steering:
            self._steering.adopt(advice.notes)
        return lessons

    def _draws(self, i: int) -> _Draws:
        digest = hashlib.shake_128(f"plans {self._setup.seed} {i}".encode()).digest(_DRAWS.size)
        return _Draws(*(draw / 2**32 for draw in _DRAWS.unpack(digest)))

    def _scope(self, case: Case, draws: _Draws, may_compile: bool = True) -> Scope:
        if self._setup.offered:
            return OFFERED
        plans = self._config.plans
        return Scope(
            unlisted=draws.unlisted < plans.unlisted_share,
            knobs=plans.knobs if draws.knobs < plans.knob_share else 0,
            compiled=may_compile and self._budget.compiling(case).take_turn(),
            find=plans.find,
        )

    def _random_scope(self, i: int, case: Case, draws: _Draws, aim: str | None) -> Scope:
        """With the engines that compile and are due, and the one that the case is meant for."""
        plans, engines = self._config.plans, set[str]()
        draw = self._novelty.loaded(case, random.Random(f"engines {self._setup.seed} {i}").random)
        scope = self._scope(case, draws, may_compile=plans.compiled_share == 1 or draw() < _RARE_SHARE)
        if self._budget.compiling(case).credit > -_MOST_DEBT:
            share = _EACH_ENGINES_SHARE * plans.compiled_share
            engines.update(self._compile_times.due(case, share * self._case_seconds, draw))
        if aim and plans.unlisted_share and not self._compile_times.knows(case, aim):
            engines.add(aim)
        return replace(scope, also=frozenset(engines))

    def _pace(self, case: Case, draws: _Draws, aim: str | None) -> Pace | None:
        """A plan predicted at n times `slow_seconds` runs on one case in n, so it costs no more on average.

        One draw serves all of a case's plans, since slow launches side by side cost little more than one.
        """
        if not self._config.plans.slow_seconds or self._sandbox.spec.kind.is_users_code:
            return None
        allowance = self._config.plans.slow_seconds / (1 - draws.allowance)
        predicted = self._costs.slower_than(case, allowance)
        if not self._sandbox.spec.kind.restarts_quickly:
            predicted |= dict.fromkeys(self._crashing(case), _CRASH_SECONDS)
        return Pace(allowance, predicted, aim=aim)

    def _giant(self, i: int) -> Case | None:
        if not self._giant_is_due:
            return None
        assert self._source.mix is not None and self._room is not None
        generator = random.Random(f"giant {self._setup.seed} {i}")
        # A kernel's summary takes any giant for a test of its 32-bit indices, which count elements.
        wanted = wraps_32_bits if self._is_kernel else bool
        giant = taken_giant(Chooser(generator.randrange), self._source.mix, self._room, wanted)
        if giant is None and self._config.giant_share == 1:
            raise UserError(
                f"No giant of this config fits in a worker's {self._room.bytes / 2**30:.1f} GiB. "
                "Use fewer --workers, or a device with more memory."
            )
        self._budget.giants.take_turn()
        if giant is None:
            self._budget.giants.end_turn(_NO_GIANT_SECONDS)
        return giant

    @property
    def _giant_is_due(self) -> bool:
        """Among other cases, only a library or a kernel on a GPU gets giants."""
        is_quick = self._is_kernel or not self._sandbox.spec.kind.is_users_code
        mixes = self._sandbox.environment.on_gpu and is_quick
        return self._config.giant_share == 1 or (mixes and self._budget.giants.is_due)

    @property
    def _layer_is_due(self) -> bool:
        """Among other cases, only a library gets published layers. A function may take minutes for one."""
        layers = self._budget.layers
        return layers.part == 1 or (layers.is_due and not self._sandbox.spec.kind.is_users_code)

    @cached_property
    def _layers(self) -> LayerSource:
        return LayerSource(self._config.layers(self._sandbox.environment.on_gpu), self._takes)

    def _measure_room(self) -> Room:
        budget = self._sandbox.memory_budget()
        if not self._sandbox.environment.on_gpu:
            return Room(budget, _HOST_BYTES_PER_ELEMENT)
        return Room(budget // _OWN_MEMORY_FACTOR if self._sandbox.spec.kind.allocates else budget)

    @cached_property
    def _source(self) -> "Source":
        return self._source_within(self._takes)

    @cached_property
    def _older_source(self) -> "Source":
        return self._source_within(self._older_takes)

    def _source_within(self, takes: frozenset[str]) -> "Source":
        from convfuzz.generate.source import Source  # Given cases are spared the import of Hypothesis.

        return Source(
            self._config, self._setup.seed, self._sandbox.environment.on_gpu, takes, self._is_kernel
        )

    @cached_property
    def _steering(self) -> Steering | None:
        return Steering(self._source) if self._config.steer else None
