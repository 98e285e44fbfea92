"""What becomes of each failing run: a hit of a known finding, a new finding, or a dismissal."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from convfuzz.campaign.messages import BatchResult, InvestigateResult, ReplayTask, Update
from convfuzz.campaign.state import CampaignState
from convfuzz.campaign.triage_queue import QueuedFailure, TriageQueue
from convfuzz.campaign.write_buffer import WriteBuffer
from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.layer_run import distinct
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import best_rank, by_rank
from convfuzz.sameness.matching import Known, Matcher
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.sameness.signing import Signer
from convfuzz.sameness.widening import WiderRegions

# A finding's 1st, 8th, 64th... hit in a campaign is investigated, since another fault may hide in its region.
AUDIT_EVERY = 8
_AUDITED = frozenset(AUDIT_EVERY**power for power in range(16))
# So are this many first hits of a shipped fault's finding, since its region was sampled on another build.
_FIRST_AUDITED = 4
# Pending failures are read back from the corpus this many at a time.
_REFILL = 2_000
_MOST_REASONS = 32


class QueuedReplay(NamedTuple):
    """A replay for a worker of this kind of environment: any for a baseline, else one on another unit."""

    task: ReplayTask
    env_id: str
    unit: str = ""
    tries: int = 3


class FailureTracker:
    def __init__(self, corpus: Corpus, state: CampaignState, writes: WriteBuffer) -> None:
        self._corpus, self._state, self._writes = corpus, state, writes
        self.settling = state.time_left == 0
        """Whether the campaign only settles pending failures. It then takes on those of earlier ones too."""
        self.queue = TriageQueue()
        self.replays: list[QueuedReplay] = []
        self.on_baseline: dict[str, Replay] = {}
        """The replay of each finding that was tried on the baseline."""
        sightings = [each for each in corpus.sightings() if each.environment.target == state.options.target]
        self._sighted = {(each.id, each.environment.id) for each in sightings}
        self._earlier = {each.id for each in sightings if each.campaign != state.id}
        self._grouping = catalog.grouping(corpus, state.options.target)
        self._findings = self._grouping.findings
        self._signer = Signer(self._findings.values())
        self._regressing: set[str] = set()
        """The findings whose cases are right on the baseline. Only they explain a regressed failure."""
        self._matcher, self._wider = Matcher(self._findings.values()), WiderRegions()
        self.met_in: defaultdict[str, dict[str, Environment]] = defaultdict(dict)
        """For each finding, the environments in which this process met it, by their ids."""
        self._faults: list[Fault] | None = None
        self._hits: Counter[tuple[str, str]] = Counter()
        self._concluded: set[str] = set()
        """The failures that were settled since the refill under way listed what is pending."""
        shipped = catalog.shipped_faults() if state.options.with_shipped else ShippedFaults()
        self._shipped = shipped.of_target(state.options.target)
        self.updates = [Update(tuple(self._findings.values()))]
        """What workers must learn. It only grows, and each worker is sent what it hasn't had."""
        self.shipped_update = Update(shipped=self._shipped.faults)
        """It is large, so a worker gets it only with its first investigation."""
        self._tensors_sent: set[str] = set()
        self._send_tensors(case for each in self._findings.values() for case in each.cases)
        self._refill = self._pending() if state.cases or self.settling else None
        for finding in filter(None, map(self._findings.get, state.met)):
            self._try_on_baseline(finding, self._environment_that_met(finding))
            if not finding.suspect_hardware:
                self._try_on_another_unit(finding)

    @property
    def faults(self) -> list[Fault]:
        """The faults that this campaign met, without their hits and marks."""
        if self._faults is None:
            met = self._state.met.keys() & self._findings.keys()
            groups = {frozenset(self._grouping.with_finding(id)) for id in met}
            faults = [Fault(tuple(sorted(map(self._findings.__getitem__, ids), key=_age))) for ids in groups]
            self._faults = sorted(faults, key=lambda fault: _age(fault.findings[0]))
        return self._faults

    def described(self, fault: Fault) -> Fault:
        """One of `faults` with its kind, its links and its shipped id. It takes a pass over all findings."""
        fault = next(each for each in self._grouping.described() if fault.id in each.ids)
        return dataclasses.replace(fault, known=catalog.shipped_faults().name(fault))

    def is_new(self, fault: Fault) -> bool:
        """Whether the fault has a signature that the corpus lacked before this campaign."""
        older = {each.signature for each in fault.findings if each.id in self._earlier}
        return any(each.signature not in older for each in fault.findings)

    @property
    def refilling(self) -> bool:
        return self._refill is not None

    def add_batch(self, result: BatchResult, environment: Environment, second: float) -> None:
        for run, finding, history, regressed in result.failing:
            failure = Failure(run, environment, self._state.id, second, history, regressed)
            if finding is not None and not regressed:
                self._hit(failure, self._findings[finding])
            elif not self._explain(failure):
                self._writes.pending.append(failure)
                self._enqueue(failure)
                self._note_repeats([failure], self._matcher)

    def conclude(self, failure: Failure, result: InvestigateResult, now: float) -> None:
        finding = result.finding
        if finding is None:
            item = self.queue.close(failure, now)
            if item.suspect:
                self.queue.add(QueuedFailure(failure, cleared=True))
            elif not item.audit:
                self._dismiss(failure, result.reason)
            return
        self._concluded.add(failure.id)
        is_new_finding = finding.id not in self._findings
        finding, is_new_fault = self._keep(finding, failure, result)
        self._regressing.update([finding.id] * result.regressed)
        if not self._explaining(failure):
            self._wider.add(Known(finding), failure.run)
        is_shipped = self._shipped.shown_to_be(finding) is not None
        item = self.queue.close(failure, now, fruitful=is_new_fault and not is_shipped)
        if item.audit != finding.id:
            self._hit(failure, finding, investigated=True)
        for waiting in self.queue.remove_explained(self._explaining):
            self._explain(waiting)
        if is_new_finding:
            self._note_repeats(self.queue.held(), Matcher([finding]))

    def _enqueue(self, failure: Failure) -> None:
        target, run = failure.environment.target, failure.run
        suspect = next((each.finding.id for each in self._shipped.suspects(target, run)), "")
        familiar = self._shipped.is_familiar(target, run)
        self.queue.add(QueuedFailure(failure, suspect=suspect, familiar=familiar))

    def _dismiss(self, failure: Failure, reason: str) -> None:
        self._concluded.add(failure.id)
        self._writes.dismissed.append((failure.id, reason))
        reasons = self._state.dismissed
        reasons[reason if reason in reasons or len(reasons) < _MOST_REASONS else "other reasons"] += 1

    def _note_repeats(self, failures: Iterable[Failure], matcher: Matcher) -> None:
        """Puts off the failures that are just like a finding on another engine, since engines share code."""
        for failure in failures:
            if any(matcher.resembled(failure.run)):
                self.queue.note_repeat(failure)

    def _keep(self, finding: Finding, failure: Failure, result: InvestigateResult) -> tuple[Finding, bool]:
        """Stores what is new in a worker's finding. Returns it as held, and whether it is a new fault."""
        held = self._findings.get(finding.id)
        if held is None or (finding.id, finding.environment.id) not in self._sighted:
            finding = dataclasses.replace(finding, campaign=self._state.id, met_after=failure.met_after)
            self._try_on_another_unit(finding)
        else:
            # The worker's copy may be out of date, so only what it has added is taken.
            rank = best_rank([held.best_rank, finding.best_rank])
            finding = dataclasses.replace(
                held,
                picked=min(filter(None, (held.picked, finding.picked)), key=by_rank, default=None),
                delegates=tuple(dict.fromkeys(held.delegates + finding.delegates)),
                seen_in=distinct(held.seen_in + finding.seen_in),
                best_rank=rank,
            )
            if finding == held:
                return held, False
        self._writes.tensors.update(result.tensors)
        is_new_fault = self._store(finding)
        self.updates.append(Update((self._findings[finding.id],), result.tensors))
        return self._findings[finding.id], is_new_fault

    def abandon(self, failure: Failure, now: float) -> None:
        """Queues a failure again after an error of the farm. That counts as fruitless, so retries end."""
        item = self.queue.close(failure, now, ended=False)
        if not item.audit:
            self.queue.add(item)

    def add_replay(self, task: ReplayTask, replay: Replay, env_id: str) -> None:
        """Takes a replay from a worker of that kind of environment."""
        finding = self._findings[task.finding.id]
        if task.on_baseline:
            replay = self.on_baseline[finding.id] = dataclasses.replace(replay, baseline_for=env_id)
            self._writes.replays.append(replay)
            self._store(dataclasses.replace(finding, baseline=replay.status))
        elif replay.outcome is Outcome.PASSES:
            self._store(dataclasses.replace(finding, suspect_hardware=True))

    def refill(self) -> None:
        """Takes up a part of the failures that wait only in the corpus, if it is time for them."""
        if self._refill is None and self.queue.wants_refill():
            self._refill = self._pending()
        if self._refill is None:
            self._concluded.clear()
        else:
            self._writes.write()  # What is settled already must not come back.
            if (failures := next(self._refill, None)) is None:
                self._refill = None
            for failure in failures or ():
                if failure.id not in self._concluded and not self._explain(failure):
                    self._send_tensors([failure.run.case])
                    self._enqueue(failure)

    def store_again(self) -> bool:
        """Gathers for writing what the corpus has lost of the faults and failures in memory; whether any."""
        stored, pending = {finding.id for finding in self._corpus.findings()}, self._corpus.pending_keys()
        findings = [each for id, each in self._findings.items() if id in self._state.met and id not in stored]
        failures = [] if len(pending) else self.queue.held()
        self._writes.findings += findings
        self._writes.pending += failures
        if findings or failures:
            self._writes.tensors.update(pair for update in self.updates for pair in update.tensors)
        return bool(findings or failures)

    def count_pending(self) -> int:
        return sum(map(len, self._pending()))

    def _pending(self) -> Iterator[list[Failure]]:
        keys = self._corpus.pending_keys()
        for start in range(0, len(keys), _REFILL):
            failures = self._corpus.pending(keys[start : start + _REFILL])
            yield [failure for failure in failures if self._is_ours(failure)]

    def _is_ours(self, failure: Failure) -> bool:
        same_target = failure.environment.target == self._state.options.target
        return failure.campaign == self._state.id or (self.settling and same_target)

    def _send_tensors(self, cases: Iterable[Case]) -> None:
        """Gives the workers the stored tensors of these cases."""
        for digest in filter(None, set(map(tensors.digest_of, cases)) - self._tensors_sent):
            self._tensors_sent.add(digest)
            if packed := self._corpus.get_tensors(digest):
                self.updates.append(Update(tensors=((digest, packed),)))

    def _explaining(self, failure: Failure) -> Finding | None:
        found = chain(self._matcher.candidates(failure.run), self._wider.candidates(failure.run))
        ids = (each.finding.id for each in found)
        return next(
            (self._findings[id] for id in ids if not failure.regressed or id in self._regressing), None
        )

    def _explain(self, failure: Failure) -> bool:
        if finding := self._explaining(failure):
            self._hit(failure, finding)
        return finding is not None

    def _hit(self, failure: Failure, finding: Finding, investigated: bool = False) -> None:
        id, environment, met = finding.id, failure.environment, self._state.met
        self._writes.hits.append((failure, id))
        self.queue.note_repeat(failure)
        if id not in met:
            self._faults = None
            self._try_on_baseline(finding, environment.id)
        met[id] = min(met.get(id, failure.met_after), failure.met_after)
        self.met_in[id][environment.id] = environment
        key = (id, environment.id)
        self._hits[key] += 1
        is_early = self._hits[key] <= _FIRST_AUDITED and self._shipped.shown_to_be(finding)
        if (self._hits[key] in _AUDITED or is_early) and not investigated:
            self.queue.add(QueuedFailure(failure, audit=id))
        seen_on = finding.environment
        if finding.suspect_hardware and environment.id == seen_on.id and environment.unit != seen_on.unit:
            self._store(dataclasses.replace(finding, suspect_hardware=False))

    def _environment_that_met(self, finding: Finding) -> str:
        """The environment in which to replay it. An earlier campaign's may have no node in this one."""
        coverage = self._state.coverage
        if finding.environment.id in coverage:
            return finding.environment.id
        return max(coverage, key=lambda env_id: coverage[env_id].verdicts[finding.run.verdict])

    def _try_on_baseline(self, finding: Finding, env_id: str) -> None:
        if self._state.options.has_baseline:
            self.replays.append(QueuedReplay(ReplayTask(finding, on_baseline=True), env_id))

    def _try_on_another_unit(self, finding: Finding) -> None:
        if unit := finding.environment.unit:
            self.replays.append(QueuedReplay(ReplayTask(finding), finding.environment.id, unit))

    def _store(self, finding: Finding) -> bool:
        """Returns whether there is now one fault more."""
        is_new_fault = self._grouping.add(self._signer.sign(Known(finding)))
        finding = self._findings[finding.id]
        self._matcher.add(finding)
        self._sighted.add((finding.id, finding.environment.id))
        self._writes.findings.append(finding)
        self._faults = None
        return is_new_fault


def _age(finding: Finding) -> tuple[datetime, str]:
    return finding.found_at, finding.id
