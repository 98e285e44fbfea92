"""What a finished campaign comes to: its faults, which of them are new or regressions, and its status."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from convfuzz.campaign.driver import Campaign
from convfuzz.campaign.messages import WorkerSetup
from convfuzz.commands.gate import Decision, Exit, Failing, Gate
from convfuzz.commands.replay import Replayer, build_names
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus, CorpusWriteError
from convfuzz.generate.config import parse_config
from convfuzz.history.change import Effect, Upgrade, finding_effects, recurs, worst
from convfuzz.history.table import as_result, harm_in, last_passed, met_again, version_table
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Replay
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.signature import signature
from convfuzz.targets.registry import kind_of
from convfuzz.views.campaigns import Novelty, first_finders
from convfuzz.views.facts import counted

# No stored fault is begun after this long, so that the campaign still ends near its time.
_FIXES_SECONDS = 20.0


class CampaignResult:
    """Making one also stores that old findings were met again.

    `began` is when this process began its part of the campaign.
    """

    def __init__(self, campaign: Campaign, corpus: Corpus, began: datetime) -> None:
        self.campaign, self._state = campaign, campaign.state
        met, target = self._state.met.keys(), self._state.options.target
        stored = [fault for fault in catalog.faults(corpus) if fault.target == target]
        self._lost = met - {id for fault in stored for id in fault.ids}
        stored = [fault for fault in stored if not fault.withdrawn]
        own = [fault for fault in stored if not met.isdisjoint(fault.ids)]
        self.faults = [fault for fault in own if not fault.suspect_hardware]
        self.suspects = [fault for fault in own if fault.suspect_hardware]
        self._unmet = [fault for fault in stored if met.isdisjoint(fault.ids) and not fault.suspect_hardware]
        self._unmet_effects = dict.fromkeys((fault.id for fault in self._unmet), Effect.UNTRIED)
        self.pending = campaign.tracker.count_pending()
        sightings, replays = corpus.sightings(), corpus.replays()
        self._finders = first_finders(sightings)
        self._seen_here = {
            each.id: as_result(each) for each in sightings if each.environment.id in self._state.coverage
        }
        self._results = [*map(as_result, sightings), *replays]
        earlier = [each for each in sightings if each.campaign != self._state.id]
        self._before = version_table(own, earlier, [each for each in replays if each.at < began])
        again = list(self._met_again(own, began))
        self._novelty = Novelty(self._finders, {self._state.id}, [*replays, *again])
        with contextlib.suppress(CorpusWriteError):  # The next campaign then finds them back once more.
            corpus.add_replays(again)
        self._builds: tuple[Environment, Environment] | None = None

    def label(self, fault: Fault) -> str:
        """Whether it is "new", a "new variant" of an older fault, or "back" after it passed; else empty."""
        return self._novelty.label(fault)

    def effect(self, fault: Fault) -> Effect | None:
        """Of the upgrade from the baseline, if there is one."""
        effects = [each.effect for each in self._failing(fault) if each.effect]
        return worst(effects) if effects else None

    def harm(self, fault: Fault) -> Harm:
        """In the campaign's own environments."""
        here = harm_in(fault, [self._seen_here[id] for id in fault.ids if id in self._seen_here])
        return fault.harm if here is None else here

    def look_for_fixes(self, replayer: Replayer, setup: WorkerSetup) -> None:
        """Tries the baseline's stored faults that the campaign didn't meet: a search alone shows no fix."""
        if setup.baseline is None or not self._unmet:
            return
        with Sandbox(setup.baseline) as sandbox:
            old = sandbox.environment
        before = {
            each.finding: each
            for each in sorted(self._results, key=lambda each: each.at)
            if each.environment.id == old.id
        }
        had = [
            fault
            for fault in self._unmet
            if any(recurs(before.get(id)) for id in fault.ids)
            and all(each.run.verdict is not Verdict.HANG for each in fault.findings)
        ]
        ends = time.monotonic() + _FIXES_SECONDS
        for replayed in replayer.on_build(setup.spec, had) if had else ():
            self._builds = old, replayed.results[0].environment
            if self._builds[1].id == old.id:
                return  # Two builds that state one version: the stored results could be of either.
            replayer.store(replayed.results)
            after = {each.finding: each for each in replayed.results}
            effect = worst(finding_effects(replayed.fault, before, after).values())
            self._unmet_effects[replayed.fault.id] = effect
            if time.monotonic() > ends:
                return

    @property
    def upgrade(self) -> Upgrade | None:
        if not self._state.options.has_baseline:
            return None
        effects = {fault.id: effect for fault in self.faults if (effect := self.effect(fault))}
        tried = next(iter(self.campaign.tracker.on_baseline.values()), None)
        here = next((each.environment for each in self._seen_here.values()), None)
        builds = (tried.environment, here) if tried and here else self._builds
        labels = " and ".join(each.label for each in self._state.coverage.values())
        old, new = (
            build_names(*builds) if builds and len(self._state.coverage) == 1 else ("the baseline", labels)
        )
        return Upgrade(old, new, effects | self._unmet_effects)

    def decide(self, gate: Gate, min_cases: int | None = None) -> Decision:
        cases = self._state.cases
        failing = [each for fault in (*self.faults, *self.suspects) for each in self._failing(fault)]
        few = (
            f"only {counted(cases, 'case')} ran, and --min-cases asks for {min_cases:,}"
            if min_cases and cases < min_cases
            else ""
        )
        status, reason = gate.decide(failing, self._gaps(), few)
        asked = (self._state.options.cases or 0) * len(self._state.coverage)
        ran = f"{cases:,} of the {counted(asked, 'case')}" if cases < asked else counted(cases, "case")
        unproved = self._state.dismissed.total() + self.pending
        besides = f"; {counted(unproved, 'failing run')} couldn't be confirmed" * bool(unproved)
        return Decision(status, f"in {ran}, {reason}{besides}" if status is Exit.CLEAN else reason)

    def _gaps(self) -> Iterator[str]:
        state = self._state
        options = state.options
        # Nobody asked for one random case more than for another, so only a listed one leaves a gap.
        if state.stalled and (options.source or parse_config(options.config_text, options.config_name).total):
            yield f"{counted(state.stalls, 'case')} stalled and got no verdict, first {state.stalled[0]}"
        elif not any(name == Verdict.PASS or Verdict(name).fails for name in +state.verdicts):
            yield "No run passed or failed, so nothing was tested. `convfuzz check CASE` says why"
        if self._lost:
            yield f"the corpus has lost {counted(len(self._lost), 'finding')} that this campaign met"
        if self.pending and self.campaign.tracker.queue.unexamined:
            runs = counted(self.pending, "failing run")
            queue, env_ids = self.campaign.tracker.queue, self.campaign.scheduler.env_ids
            if any(map(queue.has_work, env_ids)):
                yield f"{runs} could not be confirmed in time. Settle them with --resume --time 0"
            elif any(each.environment.id in env_ids for each in queue.held()):
                yield (
                    f"{runs} could not be run again, for the causes above. If memory was short, settle them "
                    "with --resume --time 0 --workers 1"
                )
            else:
                yield (
                    f"{runs} came from a version or device that this campaign doesn't have. Resume there, "
                    "try one here with `convfuzz minimize ID`, or give it up with "
                    "`convfuzz mark ID ignored`; `convfuzz list` has the ids"
                )

    def _failing(self, fault: Fault) -> list[Failing]:
        """The findings of the fault that the campaign met."""
        met = [each for each in fault.findings if each.id in self._state.met]
        here: dict[str, Replay] = {each.id: self._seen_here.get(each.id) or as_result(each) for each in met}
        new, effects = self._novelty.new_findings(fault) | self._novelty.back, {}
        if self._state.options.has_baseline:
            effects = finding_effects(fault, self.campaign.tracker.on_baseline, here)
        return [Failing(fault, each.id, each.id in new, effects.get(each.id)) for each in met]

    def _met_again(self, faults: Sequence[Fault], began: datetime) -> Iterator[Replay]:
        """A result for each finding that is back, and for each older one of a function.

        Hits have no date, so nothing else says that a pass is out of date, or which version ran last.
        """
        state = self._state
        # A resumed campaign keeps its earlier environments, but not what it had learned in them.
        searched = {id for id, each in state.coverage.items() if each.learning.combinations}
        ran_now = searched.union(self.campaign.scheduler.env_ids)
        met = [(fault, each) for fault in faults for each in fault.findings if each.id in state.met]
        for fault, finding in met:
            if (seen := self._seen_here.get(finding.id)) and seen.environment.id in ran_now:
                back_in = state.id if self._is_back(fault, finding, seen.environment) else ""
                if back_in or (seen.at < began and not kind_of(fault.target).is_library):
                    yield met_again(seen, back_in)

    def _is_back(self, fault: Fault, finding: Finding, environment: Environment) -> bool:
        """Whether it had passed before this campaign or, if it is the campaign's own, all like it had."""
        alike = [finding]
        if self._finders[finding.id] == self._state.id:
            older = (each for each in fault.findings if self._finders[each.id] != self._state.id)
            alike = [each for each in older if signature(each) == signature(finding)]
        return bool(alike) and all(last_passed(self._before, each.id, environment) for each in alike)
