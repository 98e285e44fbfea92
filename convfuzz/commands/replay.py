"""Tries stored faults again: on their own targets, or on a build and its baseline."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from convfuzz.campaign.messages import Update, WorkerSetup
from convfuzz.campaign.replaying import replay_everywhere
from convfuzz.campaign.worker import packed_tensors
from convfuzz.commands.faults import damage
from convfuzz.commands.gate import Decision, Failing, Gate
from convfuzz.commands.inputs import hold_fault_tensors, spec_for
from convfuzz.corpus.store import SHIPPED, Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.farm.opening import open_farm
from convfuzz.history.change import Effect, Upgrade, finding_effects, recurs, worst
from convfuzz.history.table import Series, harm_in, last_passed, most_telling, version_table
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Replay, ReplayStatus
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.spec import TargetSpec
from convfuzz.triage.replay import replay_finding
from convfuzz.views.facts import counted, one_line


@dataclass(frozen=True)
class ReplayedFault:
    """One fault in one environment."""

    fault: Fault
    results: tuple[Replay, ...] = ()
    """One for each finding; none if the fault wasn't tried."""
    why_untried: str = ""
    on_baseline: tuple[Replay, ...] = ()

    @property
    def environment(self) -> Environment | None:
        return self.results[0].environment if self.results else None

    @cached_property
    def _telling(self) -> Replay:
        """The result that stands for the fault. Among equals: a regression, one unmarked, the smallest."""
        fault, effects = self.fault, self.effects

        def order(result: Replay) -> tuple[bool, ...]:
            return (
                effects.get(result.finding) is not Effect.REGRESSION,
                not Failing(fault, result.finding, unlike=result.unlike).is_open,
                result.finding != fault.smallest.id,
            )

        return most_telling(sorted(self.results, key=order))

    @property
    def finding(self) -> Finding:
        """The one that `status` and `detail` speak of."""
        id = self._telling.finding if self.results else self.fault.smallest.id
        return next(each for each in self.fault.findings if each.id == id)

    @property
    def status(self) -> ReplayStatus:
        return self._telling.status if self.results else ReplayStatus.NOT_APPLICABLE

    @property
    def detail(self) -> str:
        if not self.results:
            return self.why_untried
        failing, tried = sum(map(recurs, self.results)), len(self.results)
        share = f" ({failing} of its {tried} findings recur)" if 0 < failing < tried else ""
        return self._telling.detail + share

    @property
    def harm(self) -> Harm | None:
        return harm_in(self.fault, self.results)

    @property
    def effects(self) -> dict[str, Effect]:
        """Of the upgrade from the baseline, on each finding. Empty without a baseline."""
        old, new = ({each.finding: each for each in side} for side in (self.on_baseline, self.results))
        return finding_effects(self.fault, old, new) if old else {}

    @property
    def effect(self) -> Effect | None:
        return worst(self.effects.values()) if self.on_baseline else None

    @property
    def is_checked(self) -> bool:
        return self.status is not ReplayStatus.NOT_APPLICABLE or self.effect not in (None, Effect.UNTRIED)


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
            alike = [fault for fault in faults if fault.target == label]
            yield from _left_out(alike, chosen)
            own, begun = _to_try(alike, chosen), False
            if not own:
                continue
            hold_fault_tensors(self._corpus.location, own)
            try:
                for replayed in self.on_build(chosen or spec_for(label, None, None), own):
                    begun = True
                    self.store(replayed.results)
                    yield replayed
            except UserError as error:
                if chosen is not None or begun:  # A target that the user didn't name may be missing here.
                    raise
                yield from (ReplayedFault(fault, why_untried=one_line(str(error))) for fault in own)

    def beside_baseline(
        self, faults: Sequence[Fault], spec: TargetSpec, baseline: TargetSpec
    ) -> list[ReplayedFault]:
        """The regressions come first."""
        own = _to_try(faults, spec)
        if not own:
            raise UserError(
                f"There is no fault of {spec.label} to try in the corpus {self._corpus.location}."
            )
        old = defaultdict(list)
        for each in self.on_build(baseline, own):
            old[each.fault.id].append(each.results)
        paired = []
        for new in self.on_build(spec, own):
            here = new.results[0].environment
            before = tuple(
                dataclasses.replace(each, baseline_for=here.id) for each in _nearest(old[new.fault.id], here)
            )
            self.store((*before, *new.results))
            paired.append(dataclasses.replace(new, on_baseline=before))
        paired.sort(key=lambda each: list(Effect).index(each.effect or Effect.UNTRIED))
        return [*paired, *_left_out(faults, spec)]

    def on_build(self, spec: TargetSpec, faults: Sequence[Fault]) -> Iterator[ReplayedFault]:
        """Tries every finding, and stores nothing. Raises UserError if the build doesn't load."""
        by_finding = {id: fault for fault in faults for id in fault.ids}
        gathered: defaultdict[tuple[str, str], list[Replay]] = defaultdict(list)
        with contextlib.closing(
            self._on_cluster(spec, faults) if self._address else self._here(spec, faults)
        ) as results:
            for result in results:
                fault = by_finding[result.finding]
                (own := gathered[fault.id, result.environment.id]).append(result)
                if len(own) == len(fault.findings):
                    yield ReplayedFault(fault, tuple(own))

    def store(self, results: Iterable[Replay]) -> None:
        if self._store is not None:
            self._store.add_replays(results)

    def _here(self, spec: TargetSpec, faults: Sequence[Fault]) -> Generator[Replay, None, None]:
        hold_fault_tensors(self._corpus.location, faults)
        known = [each for each in self._findings if each.environment.target == spec.label]
        self._doing(f"loading {spec.published or spec.library or spec.option}")
        with Sandbox(spec) as sandbox:
            for number, fault in enumerate(faults, 1):
                self._doing(f"fault {number} of {len(faults)}, {fault.id}, on {sandbox.environment.label}")
                for finding in fault.findings:
                    yield replay_finding(sandbox, finding, known)

    def _on_cluster(self, spec: TargetSpec, faults: Sequence[Fault]) -> Generator[Replay, None, None]:
        tensors = packed_tensors(hold_fault_tensors(self._corpus.location, faults))
        known = tuple(each for each in self._findings if each.environment.target == spec.label)
        findings = [finding for fault in faults for finding in fault.findings]
        with open_farm(WorkerSetup(spec), self._address, per_node=1) as (farm, _):
            results = replay_everywhere(farm, findings, Update(known, tensors), self._notice)
            for number, result in enumerate(results, 1):
                self._doing(f"{counted(number, 'result')} so far, of {len(findings):,} for each kind of node")
                yield result


class ReplayJudge:
    """Applies a gate to replays. Make it before they are stored: `new` is judged by what was known then."""

    def __init__(self, gate: Gate, corpus: Corpus, faults: Sequence[Fault]) -> None:
        self._gate, self._corpus = gate, corpus
        self._before: list[Series] = version_table(faults, corpus.sightings(), corpus.replays())

    def fails(self, replayed: ReplayedFault) -> bool:
        return any(map(self._gate.counts, self._failing(replayed)))

    def decide(self, replayed: Sequence[ReplayedFault], *, named: bool) -> Decision:
        """With `named`, each fault must have been tried. Otherwise those of absent targets may stay out."""
        asked = [each for each in replayed if not each.fault.withdrawn]
        untried = [each for each in asked if not each.is_checked]
        gaps = []
        if untried and (named or len(untried) == len(asked)):
            which = untried[0].fault.id if named else "No fault"
            gaps.append(f"{which} could{' not' * named} be tried here: {untried[0].detail}")
        elif unrun := next((each for each in untried if any(own.is_unrun for own in each.results)), None):
            gaps.append(f"{unrun.fault.id} could not be tried here: {unrun.detail}")
        failing = [failing for each in asked for failing in self._failing(each)]
        status, reason = self._gate.decide(failing, gaps, damage(self._corpus))
        left = f"; {counted(len(untried), 'fault')} could not be tried here" if untried and not gaps else ""
        return Decision(status, reason + left)

    def _failing(self, replayed: ReplayedFault) -> Iterator[Failing]:
        effects = replayed.effects
        for result in filter(recurs, replayed.results):
            effect = effects.get(result.finding)
            new = effect is Effect.REGRESSION or last_passed(self._before, result.finding, result.environment)
            yield Failing(replayed.fault, result.finding, new, effect, result.unlike)


def upgrades_of(replayed: Sequence[ReplayedFault]) -> list[Upgrade]:
    """The verdict for each environment that has a baseline."""
    effects: defaultdict[tuple[str, str], dict[str, Effect]] = defaultdict(dict)
    for each in replayed:
        if each.effect:
            builds = build_names(each.on_baseline[0].environment, each.results[0].environment)
            effects[builds][each.fault.id] = each.effect
    return [Upgrade(old, new, each) for (old, new), each in effects.items()]


def build_names(old: Environment | None, new: Environment) -> tuple[str, str]:
    """The two ends of an upgrade, in words."""
    version = new.versions.get("version", "")
    if old is None or old.versions.get("version", "") == version:
        return "the baseline", new.label
    return f"{old.target} {old.versions.get('version', '')}", f"{version} on {new.device}"


def _nearest(candidates: Sequence[tuple[Replay, ...]], here: Environment) -> tuple[Replay, ...]:
    """A cluster gives results for each kind of node: those from this device, with the most versions alike."""
    alike = [each for each in candidates if each[0].environment.device == here.device]
    if not alike:
        raise UserError(f"No node with {here.device} was there to run the baseline. Try again.")
    return max(alike, key=lambda each: len(each[0].environment.versions.items() & here.versions.items()))


def _to_try(faults: Sequence[Fault], chosen: TargetSpec | None) -> list[Fault]:
    return [fault for fault in faults if not _why_left_out(fault, chosen)]


def _left_out(faults: Sequence[Fault], chosen: TargetSpec | None) -> list[ReplayedFault]:
    return [
        ReplayedFault(fault, why_untried=why) for fault in faults if (why := _why_left_out(fault, chosen))
    ]


def _why_left_out(fault: Fault, chosen: TargetSpec | None) -> str:
    if fault.withdrawn:
        return f"it is withdrawn: {fault.withdrawn}"
    if chosen is not None and chosen.label != fault.target:
        return f"it is a fault of {fault.target}, not of {chosen.label}"
    return ""
