"""Tries stored faults again: on their own targets, or on a build and its baseline."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial

from convfuzz.account import Entry, Fate
from convfuzz.campaign.messages import Update, WorkerSetup
from convfuzz.campaign.replaying import replay_everywhere
from convfuzz.campaign.worker import packed_tensors
from convfuzz.commands.gate import Gate
from convfuzz.commands.inputs import hold_fault_tensors, spec_for
from convfuzz.corpus.store import SHIPPED, Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.farm.opening import open_farm
from convfuzz.history.change import Change, Results, Trial, Upgrade
from convfuzz.history.table import harm_in, most_telling
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Replay
from convfuzz.runner.pool import SandboxPool
from convfuzz.targets.spec import TargetSpec
from convfuzz.triage.baseline import require_two_builds
from convfuzz.triage.replay import replay_finding
from convfuzz.words import counted, one_line

# More sandboxes than this on one GPU mostly wait for each other's contexts.
_MOST_SANDBOXES = 8


@dataclass(frozen=True)
class ReplayedFault(Trial):
    """One fault in one environment. It has a result for each finding, or none if it wasn't tried."""

    why_untried: str = ""
    is_wanted: bool = True
    """False if it is withdrawn, or of another target than the user named."""

    @cached_property
    def _telling(self) -> Replay | None:
        """The result that stands for the fault. Among equals: a regression, one unmarked, the smallest."""

        def order(result: Replay) -> tuple[bool, ...]:
            regressed = self.change_of(result.finding) is Change.REGRESSION
            return not regressed, self.is_covered(result), result.finding != self.fault.smallest.id

        return most_telling(sorted(self.results.values(), key=order)) if self.results else None

    @property
    def environment(self) -> Environment | None:
        return self._telling.environment if self._telling else None

    @property
    def finding(self) -> Finding:
        """The one that `status` and `detail` speak of."""
        return self.fault.finding(self._telling.finding) if self._telling else self.fault.smallest

    @property
    def status(self) -> str:
        return self._telling.status if self._telling else "not-applicable"

    @property
    def detail(self) -> str:
        if self._telling is None:
            return self.why_untried
        failing, tried = sum(each.outcome.fails for each in self.results.values()), len(self.results)
        return self._telling.detail + f" ({failing} of its {tried} findings recur)" * (0 < failing < tried)

    @property
    def harm(self) -> Harm | None:
        return harm_in(self.fault, self.results.values())

    def entry(self, gate: Gate) -> Entry:
        if self.fault.withdrawn or not (self.is_wanted or gate.named):
            return Entry(Fate.LEFT_OUT, "of another target")
        return gate.entry(self, self.why_untried)


class Replayer:
    """Replays faults of one corpus, here or on each kind of node at `address`, and stores the results."""

    def __init__(
        self,
        corpus: Corpus,
        notice: Callable[[str], None],
        doing: Callable[[str], None],
        address: str | None = None,
    ) -> None:
        self._corpus, self._notice, self._doing, self._address = corpus, notice, doing, address
        self._findings = corpus.findings()
        self._store: Corpus | None = None
        try:
            self._store = None if corpus.location == SHIPPED else Corpus.open(corpus.location, write=True)
        except CorpusWriteError as error:  # A corpus that can only be read can still be replayed.
            notice(f"The results won't be stored. {error}")

    def each_on_its_target(
        self, faults: Sequence[Fault], chosen: TargetSpec | None
    ) -> Iterator[ReplayedFault]:
        for label in dict.fromkeys(fault.target for fault in faults):
            own, others = _sorted_out([fault for fault in faults if fault.target == label], chosen)
            begun = False
            yield from others
            if not own:
                continue
            hold_fault_tensors(self._corpus.location, own)
            try:
                for replayed in self.on_build(chosen or spec_for(label, None, None), own):
                    begun = True
                    self.store(replayed.results.values())
                    yield replayed
            except UserError as error:
                if chosen is not None or begun:  # A target that the user didn't name may be missing here.
                    raise
                yield from (ReplayedFault(fault, {}, why_untried=one_line(str(error))) for fault in own)

    def beside_baseline(
        self, faults: Sequence[Fault], spec: TargetSpec, baseline: TargetSpec
    ) -> list[ReplayedFault]:
        """The regressions come first."""
        own, others = _sorted_out(list(faults), spec)
        if not own:
            raise UserError(
                f"There is no fault of {spec.label} to try in the corpus {self._corpus.location}."
            )
        old = defaultdict(list)
        for each in self.on_build(baseline, own):
            old[each.fault.id].append(each.results)
        paired = []
        for new in self.on_build(spec, own):
            here = _environment(new.results)
            before = _nearest(old[new.fault.id], here)
            require_two_builds(here, _environment(before))
            as_baseline = (dataclasses.replace(each, baseline_for=here.id) for each in before.values())
            self.store([*as_baseline, *new.results.values()])
            paired.append(dataclasses.replace(new, olds=[before]))
        return [*sorted(paired, key=lambda each: list(Change).index(each.change or Change.UNTRIED)), *others]

    def on_build(self, spec: TargetSpec, faults: Sequence[Fault]) -> Iterator[ReplayedFault]:
        """Tries every finding, and stores nothing. Raises UserError if the build doesn't load."""
        by_finding = {id: fault for fault in faults for id in fault.ids}
        gathered: defaultdict[tuple[str, str], dict[str, Replay]] = defaultdict(dict)
        with contextlib.closing((self._on_cluster if self._address else self._here)(spec, faults)) as results:
            for result in results:
                fault = by_finding[result.finding]
                (own := gathered[fault.id, result.environment.id])[result.finding] = result
                if len(own) == len(fault.findings):
                    yield ReplayedFault(fault, own)

    def store(self, results: Iterable[Replay]) -> None:
        if self._store is not None:
            self._store.add_replays(results)

    def _here(self, spec: TargetSpec, faults: Sequence[Fault]) -> Generator[Replay, None, None]:
        hold_fault_tensors(self._corpus.location, faults)
        known = [each for each in self._findings if each.environment.target == spec.label]
        self._doing(f"loading {spec.published or spec.library or spec.option}")
        # A user's function may keep files of its own, so it runs in one process at a time.
        size = 1 if spec.kind.is_users_code else min(len(os.sched_getaffinity(0)), _MOST_SANDBOXES)
        # Heavy findings take turns, so that each has nearly all of the memory.
        with SandboxPool(spec, size) as light, SandboxPool(spec, 1) as heavy:
            label = light.submit(lambda sandbox: sandbox.environment.label).result()

            def start(finding: Finding) -> Future[Replay]:
                pool = heavy if size > 1 and any(case.is_heavy for case in finding.cases) else light
                return pool.submit(partial(replay_finding, finding=finding, others=known))

            started = [[start(finding) for finding in fault.findings] for fault in faults]
            for number, (fault, replays) in enumerate(zip(faults, started, strict=True), 1):
                self._doing(f"fault {number} of {len(faults)}, {fault.id}, on {label}")
                yield from (each.result() for each in replays)

    def _on_cluster(self, spec: TargetSpec, faults: Sequence[Fault]) -> Generator[Replay, None, None]:
        tensors = packed_tensors(hold_fault_tensors(self._corpus.location, faults))
        known = tuple(each for each in self._findings if each.environment.target == spec.label)
        findings = [finding for fault in faults for finding in fault.findings]
        with open_farm(WorkerSetup(spec), self._address, per_node=1) as (farm, _):
            results = replay_everywhere(farm, findings, Update(known, tensors), self._notice)
            for number, result in enumerate(results, 1):
                self._doing(f"{counted(number, 'result')} so far, of {len(findings):,} for each kind of node")
                yield result


def upgrades_of(replayed: Sequence[ReplayedFault]) -> list[Upgrade]:
    """The verdict for each environment that has a baseline."""
    changes: defaultdict[tuple[str, str], dict[str, Change]] = defaultdict(dict)
    for each in replayed:
        if each.change:
            changes[build_names(each.olds[0], each.results)][each.fault.id] = each.change
    return [Upgrade(old, new, each) for (old, new), each in changes.items()]


def build_names(before: Results, after: Results) -> tuple[str, str]:
    """The two ends of an upgrade, in words."""
    old, new = _environment(before), _environment(after)
    if old.version == new.version:
        return "the baseline", new.label
    return f"{old.target} {old.version}", f"{new.version} on {new.device}"


def _environment(results: Results) -> Environment:
    return next(iter(results.values())).environment


def _nearest(candidates: Sequence[Results], here: Environment) -> Results:
    """A cluster gives results for each kind of node: those from this device, with the most versions alike."""
    alike = [each for each in candidates if _environment(each).device == here.device]
    if not alike:
        raise UserError(f"No node with {here.device} was there to run the baseline. Try again.")
    return max(alike, key=lambda each: len(_environment(each).versions.items() & here.versions.items()))


def _why_left_out(fault: Fault, chosen: TargetSpec | None) -> str:
    if fault.withdrawn:
        return f"it is withdrawn: {fault.withdrawn}"
    wanted = chosen.label if chosen else fault.target
    return "" if wanted == fault.target else f"it is a fault of {fault.target}, not of {wanted}"


def _sorted_out(faults: list[Fault], chosen: TargetSpec | None) -> tuple[list[Fault], list[ReplayedFault]]:
    """Those to try, and the others."""
    whys = [(fault, _why_left_out(fault, chosen)) for fault in faults]
    others = [ReplayedFault(fault, {}, why_untried=why, is_wanted=False) for fault, why in whys if why]
    return [fault for fault, why in whys if not why], others
