"""Looks for a case on which a framework, with its default settings, meets the fault."""

import itertools
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from convfuzz.case import data
from convfuzz.case.axes import parameters, varied
from convfuzz.case.case import Case
from convfuzz.export.control import nearest_first
from convfuzz.export.running import ProgramResult, ProgramRunner
from convfuzz.export.subject import PinnedCase
from convfuzz.export.text import render_text
from convfuzz.oracle.bounds import limits
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Algorithm
from convfuzz.records.run import Run, Verdict
from convfuzz.regions.fresh import cases_inside
from convfuzz.regions.measures import is_scattered
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED
from convfuzz.targets.reproducer import Framework

# Each costs two starts of the framework.
_MOST_SCRIPTS = 3
_BATCH = 16
# A crash on the host depends on what lies where in the heap, so it gets many calls, within this much work.
_MOST_REPEATS, _REPEATED_WORK = 100, 2**27
_SHOWS_IN_VALUES = (Verdict.WRONG, Verdict.UNWRITTEN)
_STOPS = (Verdict.CRASH, Verdict.ERROR)


class Script(NamedTuple):
    """A script that was seen to fail, and to pass its control."""

    case: Case
    source: str
    result: ProgramResult
    switches: list[str]
    """Statements with which its case passes."""


def can_show(fault: Fault, finding: Finding) -> bool:
    """Whether one call on small integers, on a plan that the framework chooses, could show the fault."""
    subtle = finding.run.verdict in (Verdict.HANG, Verdict.IMPRECISE, Verdict.NONDETERMINISTIC)
    return not (subtle or finding.history or (fault.best_rank is None and finding.run.plan.knobs))


def search(
    fault: Fault, framework: Framework, own: Sandbox, library: Sandbox, runner: ProgramRunner, seconds: float
) -> Script | None:
    """`own` runs the framework. The fault's `library` must fail the case too, or it is something else."""
    end, scripts = time.monotonic() + seconds, 0
    batches = _batches(fault, framework, end)
    while scripts < _MOST_SCRIPTS and (batch := next(batches, None)):
        results = list(own.run_many(Job(case) for case in batch if time.monotonic() < end))
        for each in sorted(results, key=lambda each: each.case.work):
            run = framework.default(each.runs)
            shows = _is_direct(run, *_SHOWS_IN_VALUES, *_STOPS)
            if not (run and shows and _is_this_fault(fault, each.case, library)):
                continue
            control = _control(fault.smallest, each.case, framework, own)
            source = _source(run, control, framework, own.environment)
            (runner.folder / framework.file).write_text(source)
            if (result := runner.run_both([sys.executable, framework.file], True, {})).proves:
                passing = [run for run in each.runs if run.verdict is Verdict.PASS]
                return Script(each.case, source, result, framework.switches(passing))
            scripts += 1
            break
    return None


def _batches(fault: Fault, framework: Framework, end: float) -> Iterator[list[Case]]:
    """Each published layer alone, since it goes before any smaller case, and then the others."""
    layers = dict.fromkeys(framework.plain(each.run.case) for each in fault.seen_in)
    yield from ([case] for case in layers if case)
    others = _candidates(fault, framework, end)
    while batch := list(itertools.islice(others, _BATCH)):
        yield batch


def _candidates(fault: Fault, framework: Framework, end: float) -> Iterator[Case]:
    known = [case for each in (fault.smallest, *fault.findings) for case in (each.run.case, each.original)]
    tried: set[Case] = set()
    for case in itertools.chain(known, cases_inside(fault.smallest, 0)):
        if time.monotonic() >= end:
            return
        if (made := framework.plain(case)) and made not in tried:
            tried.add(made)
            yield made


def _is_direct(run: Run | None, *verdicts: Verdict) -> bool:
    """Whether it has one of the verdicts without a transform, whose rounding the exact check would blame."""
    return run is not None and run.verdict in verdicts and run.plan.traits.algorithm is Algorithm.DIRECT


def _is_this_fault(fault: Fault, case: Case, library: Sandbox) -> bool:
    return any(run.verdict.fails and run.engine in fault.engines for run in library.run(case, OFFERED))


def _control(finding: Finding, case: Case, framework: Framework, own: Sandbox) -> Case | None:
    """`case` with the change that makes the smallest case pass, if the framework then passes too."""
    smallest = parameters(finding.run.case)
    cures = [
        {name: value for name, value in parameters(passing).items() if smallest.get(name) != value}
        for passing in nearest_first(finding)
    ]
    # Beside one of a few scattered failures, the next batch size is the nearest case that is likely to pass.
    if is_scattered(finding.region.limit):
        cures.insert(0, {"batch": case.x[0] + 1})
    for changes in cures:
        other = varied(case, changes)
        if not other or framework.plain(other) != other or other == case:
            continue
        alike = all(
            getattr(other, key) == getattr(case, key) for key in ("dtype", "layout", "rank", "threads")
        )
        if alike and _is_direct(framework.default(own.run(other, OFFERED)), Verdict.PASS):
            return other
    return None


def _source(run: Run, control: Case | None, framework: Framework, environment: Environment) -> str:
    pinned = [PinnedCase(case, run.plan.traits) for case in (run.case, control) if case]
    exact = all(each.is_exact for each in pinned)
    return render_text(
        framework.template,
        case=run.case,
        control=control,
        seen_with=f"{framework.name} {environment.version} on {environment.device}",
        on_gpu=environment.on_gpu,
        density=min(data.density(each.case) for each in pinned),
        exact_below=None if exact else int(min(limits(*each).strict.exact_below for each in pinned)),
        stops=run.verdict in _STOPS,
        repeats=1 if environment.on_gpu else min(_MOST_REPEATS, _REPEATED_WORK // run.case.work),
    )
