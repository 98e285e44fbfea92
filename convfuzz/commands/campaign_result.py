"""What a finished campaign comes to: its faults, which of them are new or regressions, and its account."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice

from convfuzz.account import MOST_NAMES, Account, Ending, Entry, Fate
from convfuzz.campaign.accounting import GENERATED, LISTED
from convfuzz.campaign.driver import Campaign
from convfuzz.campaign.messages import WorkerSetup
from convfuzz.commands.faults import account_of
from convfuzz.commands.gate import REGRESSION, FailOn, Gate, enter_faults
from convfuzz.commands.replay import ReplayedFault, Replayer, build_names
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.history.change import Change, Trial, Upgrade, gravest
from convfuzz.history.history import History, met_again, sighted
from convfuzz.history.table import harm_in
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.finding import Finding
from convfuzz.records.replay import Replay
from convfuzz.records.run import Verdict
from convfuzz.records.stamps import now
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.shipped_faults import as_part_of
from convfuzz.targets.registry import kind_of
from convfuzz.words import counted

# No stored fault is begun after this long, so that the campaign still ends near its time.
_FIXES_SECONDS = 20.0


class CampaignResult:
    """Making one also stores that old findings were met again.

    `began` is when this process began its part of the campaign.
    """

    def __init__(self, campaign: Campaign, corpus: Corpus, began: datetime) -> None:
        self.campaign, self._state, self._corpus = campaign, campaign.state, corpus
        met, id = self._state.met.keys(), self._state.id
        stored = [fault for fault in catalog.faults(corpus) if fault.target == self._state.options.target]
        self._lost = met - {each for fault in stored for each in fault.ids}
        stored = [fault for fault in stored if not fault.withdrawn]
        own = [fault for fault in stored if not met.isdisjoint(fault.ids)]
        self.faults = [fault for fault in own if not fault.suspect_hardware]
        self.suspects = [fault for fault in own if fault.suspect_hardware]
        self._unmet = [fault for fault in stored if met.isdisjoint(fault.ids) and not fault.suspect_hardware]
        self._replayed: list[Trial] = []
        self._shipped_trials: list[ReplayedFault] = []
        self._why_shipped_untried = ""
        self._stored_as = {fault.known: fault.id for fault in (*self._unmet, *own) if fault.known}
        self.pending = campaign.tracker.count_pending()
        sightings, replays = corpus.sightings(), corpus.replays()
        self._seen_here = {each.id: each for each in sightings if each.environment.id in self._state.coverage}
        # What a campaign met before it was resumed is held against what was known when it started.
        resumed = {each for each in met if not campaign.tracker.met_in[each]}
        since = dict.fromkeys(resumed, corpus.checkpoints(id)[0].at if resumed else began)
        earlier = [
            each for each in replays if each.at < since.get(each.finding, began) and each.back_in != id
        ]
        self._before = History([each for each in sightings if each.campaign != id], earlier)
        again = list(self._met_again(own, began))
        self._history = History(sightings, [*replays, *again])
        with contextlib.suppress(CorpusWriteError):  # The next campaign then finds them back once more.
            corpus.add_replays(again)
        self._trials = {fault.id: self._trial(fault) for fault in own}

    def label(self, fault: Fault) -> str:
        """Whether it is "new", a "new variant" of an older fault, or "back" after it passed; else empty."""
        return self._history.news(fault, {self._state.id})

    def change(self, fault: Fault) -> Change | None:
        """From the baseline, if there is one."""
        return self._changes().get(fault.id) if self._state.options.has_baseline else None

    def harm(self, fault: Fault) -> Harm:
        """In the campaign's own environments."""
        here = harm_in(fault, [sighted(self._seen_here[id]) for id in fault.ids if id in self._seen_here])
        return fault.harm if here is None else here

    def look_for_fixes(self, replayer: Replayer, setup: WorkerSetup) -> None:
        """Tries the baseline's stored faults that the campaign didn't meet: a search alone shows no fix."""
        if setup.baseline is None or not self._unmet:
            return
        with Sandbox(setup.baseline) as sandbox:
            old = sandbox.environment
        if old.id in self._state.coverage:
            return  # Two builds that state one version: the stored results could be of either.
        before = self._history.results_in(old)
        had = [
            fault
            for fault in self._unmet
            if any(id in before and before[id].outcome.fails for id in fault.ids)
            and all(each.run.verdict is not Verdict.HANG for each in fault.findings)
        ]
        ends = time.monotonic() + _FIXES_SECONDS
        for replayed in replayer.on_build(setup.spec, had) if had else ():
            replayer.store(replayed.results.values())
            self._replayed.append(Trial(replayed.fault, replayed.results, [before]))
            if time.monotonic() > ends:
                return

    def try_shipped(self, replayer: Replayer, setup: WorkerSetup) -> None:
        """Tries the shipped faults on both builds. Only their regressions are stored."""
        faults = catalog.shipped_faults().of_target(self._state.options.target).faults
        if setup.baseline and faults:
            try:
                self._shipped_trials = replayer.beside_baseline(faults, setup.spec, setup.baseline)
            except UserError as error:
                self._why_shipped_untried = str(error)
        with contextlib.suppress(CorpusWriteError):  # The summary and the exit status still have them.
            for trial in self._shipped_trials:
                self._store_regressions(trial)

    def _store_regressions(self, trial: Trial) -> None:
        """Stores a shipped fault's findings that regress, lest `compare` call the upgrade safe."""
        for id in (id for id in trial.results if trial.change_of(id) is Change.REGRESSION):
            result, shipped = trial.results[id], trial.fault.finding(id)
            if id not in self._history.first:
                finding = _as_replayed(shipped, result) if result.smallest.fails else shipped
                self._corpus.add_findings([as_part_of(trial.fault, finding)])
            before = replace(trial.olds[0][id], baseline_for=result.environment.id, at=now())
            self._corpus.add_replays([before, replace(result, at=now())])

    @property
    def unmet_shipped(self) -> list[ReplayedFault]:
        """The shipped faults that were tried on both builds, and that the search didn't meet."""
        return [each for each in self._shipped_trials if self._id_of(each) not in self._trials]

    def _id_of(self, shipped: Trial) -> str:
        """The id under which the corpus has a shipped fault, or else its own."""
        return self._stored_as.get(shipped.fault.id, shipped.fault.id)

    def _changes(self) -> dict[str, Change]:
        """By each fault's id. A stored fault and the shipped one that it is count once."""
        changes = dict.fromkeys((fault.id for fault in self._unmet), Change.UNTRIED)
        own = [(each.fault.id, each) for each in (*self._trials.values(), *self._replayed)]
        for id, trial in (*own, *((self._id_of(each), each) for each in self._shipped_trials)):
            changes[id] = gravest(filter(None, (changes.get(id), trial.change, Change.UNTRIED)))
        return changes

    @property
    def upgrade(self) -> Upgrade | None:
        if not self._state.options.has_baseline:
            return None
        trials = [*(self._trials[fault.id] for fault in self.faults), *self._replayed, *self._shipped_trials]
        suspects = {fault.id for fault in self.suspects}
        changes = {id: each for id, each in self._changes().items() if id not in suspects}
        names = "the baseline", " and ".join(each.label for each in self._state.coverage.values())
        if len(self._state.coverage) == 1 and (both := [each for each in trials if each.olds[0]]):
            names = build_names(both[0].olds[0], both[0].results)
        return Upgrade(*names, changes)

    def settle(
        self, account: Account, fail_on: FailOn | None, listed: Sequence[str], min_cases: int | None
    ) -> Ending:
        """Enters the campaign's cases, failures and faults. `listed` are the cases that the user wrote."""
        state, self.account = self._state, account
        new = (self._history.new_findings(each.fault, {state.id}) for each in self._trials.values())
        gate = Gate(self._before, fail_on, new=set().union(*new))
        account.voids += account_of(self._corpus).voids
        account.ask("fault", len(self._trials))
        entries = [(id, gate.met(trial)) for id, trial in self._trials.items()]
        regressed = {self._id_of(each) for each in self._shipped_trials if each.change is Change.REGRESSION}
        enter_faults(account, [*entries, *((id, REGRESSION) for id in self._trials if id in regressed)])
        self._enter_unmet_shipped(account, fail_on)
        for each in self._replayed:
            if failing := {id: result for id, result in each.results.items() if result.outcome.fails}:
                account.add("fault", gate.met(Trial(each.fault, failing, each.olds)), each.fault.id)
        account.merge(state.account)
        self._enter_unreached(account, listed)
        self._enter_unconfirmed(account)
        if not state.cases and not self.campaign.tracker.settling:
            account.voids.append("no case ran, so nothing was checked")
        if min_cases and state.cases < min_cases:
            account.voids.append(
                f"only {counted(state.cases, 'case')} ran, and --min-cases asks for {min_cases:,}"
            )
        if self.campaign.interrupted:
            account.interrupted = "interrupted. What was found so far is stored"
        return account.ending(f"in {counted(state.cases, 'case')}, {gate.all_clear(account)}")

    def _enter_unmet_shipped(self, account: Account, fail_on: FailOn | None) -> None:
        """Only a regression counts: the user asked for no verdict on the others."""
        why = "it fails, and the older build gave no verdict"
        undecided = Entry(Fate.UNCHECKED if fail_on is FailOn.REGRESSION else Fate.LEFT_OUT, why)
        entries = {Change.REGRESSION: REGRESSION, Change.UNDECIDED: undecided}
        for change, entry in entries.items():
            ids = dict.fromkeys(each.fault.id for each in self.unmet_shipped if each.change is change)
            if ids:
                account.add("shipped fault", entry, *ids, count=len(ids))
        if self._why_shipped_untried:
            account.add("replay of the shipped faults", Entry(Fate.UNCHECKED, self._why_shipped_untried))

    def _enter_unreached(self, account: Account, listed: Sequence[str]) -> None:
        state, why, kinds = self._state, "the time ended first", len(self._state.coverage)
        skipped = round(state.tally.skipped.total())
        account.add("run", Entry(Fate.LEFT_OUT, "likely to be slow or to crash"), count=skipped)
        if self.campaign.tracker.settling:
            return
        missing = max(0, len(listed[: state.options.cases]) * kinds - state.account.asked[LISTED])
        places = {i for each in state.coverage.values() for i in islice(each.ranges.left(), MOST_NAMES)}
        first = (listed[i] for i in sorted(places) if i < len(listed))
        account.add(LISTED, Entry(Fate.UNCHECKED, why), *first, count=missing)
        left = (state.options.cases or 0) * kinds - state.cases - missing
        account.add(GENERATED, Entry(Fate.LEFT_OUT, why), count=max(0, left))

    def _enter_unconfirmed(self, account: Account) -> None:
        """A failure that no finding accounts for is a gap if it may be a listed case's, or a new fault."""
        queue, env_ids = self.campaign.tracker.queue, self.campaign.scheduler.env_ids
        fate = Fate.UNCHECKED if account.count(LISTED, Fate.REFERRED) else Fate.LEFT_OUT
        for reason, count in self._state.dismissed.items():
            account.add(
                "failing run", Entry(fate, reason if fate is Fate.UNCHECKED else "dismissed"), count=count
            )
        for id in self._lost:
            account.add("finding", Entry(Fate.UNCHECKED, "the corpus has lost it"), id)
        if not queue.unexamined:
            why = "pending, and like others that showed nothing new"
        elif any(map(queue.has_work, env_ids)):
            why = "they could not be confirmed in time. Settle them with --resume --time 0"
        elif any(each.environment.id in env_ids for each in queue.held()):
            why = "they could not be run again, for the causes above. If memory was short, settle them with"
            why += " --resume --time 0 --workers 1"
        else:
            why = (
                "they came from a version or device that this campaign doesn't have. Resume there, try one "
                "here with `convfuzz minimize ID`, or give it up with `convfuzz mark ID ignored`; "
                "`convfuzz list` has the ids"
            )
        account.add(
            "failing run", Entry(Fate.UNCHECKED if queue.unexamined else fate, why), count=self.pending
        )

    def _trial(self, fault: Fault) -> Trial:
        """The findings of the fault that the campaign met."""
        met = (each for each in fault.findings if each.id in self._state.met)
        results = {each.id: self._result_here(fault, each) for each in met}
        return Trial(fault, results, [self.campaign.tracker.on_baseline] * self._state.options.has_baseline)

    def _result_here(self, fault: Fault, finding: Finding) -> Replay:
        """In one of the environments that met it, and by preference in one where it had passed."""
        seen = self._seen_here.get(finding.id, finding)
        places = list(self.campaign.tracker.met_in[finding.id].values()) or [seen.environment]
        here = max(places, key=lambda each: self._before.had_passed(fault, finding.id, each))
        is_first = self._history.first_seen_in(finding.id, here)
        return replace(sighted(seen, is_first=is_first), environment=here)

    def _met_again(self, faults: Sequence[Fault], began: datetime) -> Iterator[Replay]:
        """A result for each finding that is back, and for each older one of a function.

        Hits have no date, so nothing else says that a pass is out of date, or which version ran last.
        """
        for fault in faults:
            for finding in fault.findings:
                for here in self.campaign.tracker.met_in[finding.id].values():
                    back_in = self._state.id * self._before.had_passed(fault, finding.id, here)
                    if back_in or (finding.found_at < began and not kind_of(fault.target).is_library):
                        yield met_again(self._seen_here.get(finding.id, finding), here, back_in)


def _as_replayed(shipped: Finding, result: Replay) -> Finding:
    """A shipped finding in the environment of a replay, without what was seen of another build's plans."""
    return Finding(
        replace(shipped.run, rank=result.rank),
        shipped.original,
        result.environment,
        shipped.recurred,
        shipped.attempts,
        shipped.history,
        replace(shipped.region, passing=()),
        best_rank=result.rank,
        signature=shipped.signature,
        keys=shipped.keys,
        beyond=shipped.beyond,
    )
