"""Looks for published layers that meet a fault on the library's first choice, and shows it by runs."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from convfuzz.case.case import Case
from convfuzz.generate.layers.table import layer_of
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.layer_run import LayerRun, distinct
from convfuzz.records.run import Run
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.candidates import layers_in_region
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import values_by_need
from convfuzz.sameness.standing import promises_of
from convfuzz.targets.base import FIRST_CHOICES
from convfuzz.triage.confirm import Confirmed, confirm
from convfuzz.triage.explain import fails_when_cured
from convfuzz.triage.retest import Retester
from convfuzz.triage.siblings import runs_kernels_of

MOST_LAYERS = 3
LAYER_SECONDS = 20
# A case that is under way as the time ends still gets this long for a step.
_LEAST_LIMIT = 5.0
# So many cases are sent at a time. On a GPU they run side by side.
_ON_GPU, _ON_HOST = 16, 2


def with_layers(sandbox: Sandbox, fault: Fault, seconds: float) -> list[Finding]:
    """The findings that published layers were shown to meet here, each with those first in its `seen_in`."""
    if seconds <= 0:
        return []
    start = time.monotonic()
    end, found = start + seconds, list[tuple[Finding, LayerRun]]()
    searches = [_Search(sandbox, Known(each)) for each in fault.findings if not each.history]
    while searches and len(found) < MOST_LAYERS and time.monotonic() < end:
        search = searches.pop(0)
        if (runs := search.next_failures(end)) is None:
            continue
        searches.append(search)
        for run in runs:
            layer = layer_of(run.case)
            is_another = layer and all(layer.model != each.model for _, each in found)
            if is_another and len(found) < MOST_LAYERS and (shown := search.shown(run)):
                found.append((search.known.finding, shown))
        # Unless failures are scattered, more layers come as soon as the first did, or not at all.
        if found and not search.known.is_scattered:
            end = min(end, 2 * time.monotonic() - start)
    found.sort(key=lambda each: -_wrong_share(each[1].run))
    met = {finding.id: finding for finding, _ in found}
    return [having_seen(each, [run for of, run in found if of is each]) for each in met.values()]


def _wrong_share(run: Run) -> float:
    return run.evidence.wrong / math.prod(run.evidence.shape) if run.evidence else 0.0


def having_seen(finding: Finding, runs: Sequence[LayerRun]) -> Finding:
    return replace(finding, seen_in=distinct([*runs, *finding.seen_in]))


def layer_run(sandbox: Sandbox, run: Run) -> LayerRun | None:
    """A failing run as that of a published layer, if it is one and its plan is the first choice."""
    layer = layer_of(run.case) if run.rank == 0 else None
    if layer is None or not sandbox.spec.kind.runs_as_published(run.pinned, run.case.op is layer.forward):
        return None
    return LayerRun(layer.model, layer.name, run, sandbox.environment)


class _Search:
    """The layers in one finding's region. Those that were seen to fail before come first."""

    def __init__(self, sandbox: Sandbox, known: Known) -> None:
        self._sandbox, self.known = sandbox, known
        finding = known.finding
        seen = [*(each.run.case for each in finding.seen_in), finding.original.replace(plan=None)]
        others = layers_in_region(known, sandbox.environment.on_gpu, sandbox.ask("takes"))
        self._cases: Iterator[Case] = chain(filter(layer_of, dict.fromkeys(seen)), others)
        self._fails_here = False

    def next_failures(self, end: float) -> list[Run] | None:
        """Runs a few more layers. None once there are no more, or if this build lacks the finding."""
        cases = list(islice(self._cases, _ON_GPU if self._sandbox.environment.on_gpu else _ON_HOST))
        if not cases or not (self._fails_here or self._recurs()):
            return None
        limit = max(end - time.monotonic(), _LEAST_LIMIT)
        results = list(self._sandbox.run_many(Job(case, FIRST_CHOICES, limit=limit) for case in cases))
        return [run for each in results for run in each.runs if run.rank == 0 and self._is_alike(run)]

    def shown(self, run: Run) -> LayerRun | None:
        """The layer's run, if it has the finding's kernels, its cure cures it, and it recurs on its own."""
        sandbox, known = self._sandbox, self.known
        if not runs_kernels_of(sandbox, known, run) or fails_when_cured(sandbox, known, run):
            return None
        confirmed = confirm(sandbox, run)
        if not (isinstance(confirmed, Confirmed) and self._is_alike(confirmed.run)):
            return None
        return layer_run(sandbox, confirmed.run)

    def _recurs(self) -> bool:
        finding = self.known.finding
        tries = Confirmed(finding.run, finding.recurred, finding.attempts).tries
        self._fails_here = Retester(self._sandbox, finding.run, tries=tries).rerun().same
        return self._fails_here

    def _is_alike(self, run: Run) -> bool:
        """Whether it has the finding's symptom and kind, and lies in its region."""
        known = self.known
        return (
            run.verdict.fails
            and known.explains(run, values_by_need(run.case))
            and promises_of(known.target).standing(run).kind is known.standing.kind
        )
