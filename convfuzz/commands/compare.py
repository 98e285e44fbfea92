"""Sets faults side by side across versions, after replaying them on any builds at hand."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from convfuzz.commands.faults import damage, named_faults
from convfuzz.commands.gate import Decision, Exit, Failing, FailOn, Gate
from convfuzz.commands.replay import Replayer
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.history.change import Effect, Upgrade, finding_effects, has_verdict, recurs, worst
from convfuzz.history.table import Column, Series, last_passed, version_table
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Replay
from convfuzz.targets.registry import resolve
from convfuzz.targets.spec import TargetSpec
from convfuzz.views.facts import some


class Comparison(NamedTuple):
    faults: list[Fault]
    table: list[Series]
    """The builds at hand come first."""
    upgrades: list[Upgrade]
    decision: Decision


class _Step(NamedTuple):
    """The build that is judged, and the older ones that it is held against."""

    series: Series
    new: Column
    olds: list[Column]


def compare(
    corpus: Corpus,
    ids: Sequence[str] | None,
    target: str | None,
    libraries: Sequence[Path],
    fail_on: FailOn | None,
    replayer: Replayer | None,
) -> Comparison:
    """With `libraries` and their `replayer`, judges the newest of them. Else the newest that are stored."""
    faults = [f for f in named_faults(corpus, ids) if not f.withdrawn and (ids or not f.suspect_hardware)]
    specs = list({each.resolve(): resolve(target, each) for each in libraries}.values())
    if specs or target:
        label = one_label(specs or [resolve(target)])
        faults = [fault for fault in faults if fault.target == label]
        if not faults:
            raise UserError(f"There is no fault of {label} to compare in the corpus {corpus.location}.")
    sightings, stored = corpus.sightings(), corpus.replays()
    table = before = version_table(faults, sightings, stored)
    if replayer is None:
        steps = [_step(series, [series.columns[-1]]) for series in table]
    else:
        fresh = _replay_on_builds(replayer, faults, specs)
        table, built = (
            version_table(faults, sightings, [*stored, *fresh]),
            {each.environment.id for each in fresh},
        )
        table.sort(key=lambda series: not any(each.environment.id in built for each in series.columns))
        steps = [_step(table[0], [each for each in table[0].columns if each.environment.id in built])]
    told = list(map(_looking_ahead, steps))
    upgrades = [step.series.upgrade(old, step.new) for step in told for old in step.olds]
    steps = told if fail_on is FailOn.REGRESSION else steps
    if replayer is None and fail_on is None:
        decision = Decision(Exit.CLEAN, "these are stored results, which only --fail-on judges")
    else:
        failing = [each for step in steps for each in _failing(step, before)]
        decision = Gate(fail_on or FailOn.ANY, has_baseline=True).decide(
            failing, _gaps(steps, fail_on, named=bool(ids)), damage(corpus)
        )
    return Comparison(faults, table, upgrades, decision)


def one_label(specs: Sequence[TargetSpec]) -> str:
    labels = sorted({spec.label for spec in specs})
    if len(labels) > 1:
        raise UserError(f"These are builds of {' and '.join(labels)}. Compare one target at a time.")
    return labels[0]


def _replay_on_builds(
    replayer: Replayer, faults: Sequence[Fault], specs: Sequence[TargetSpec]
) -> list[Replay]:
    builds = [[each for fault in replayer.on_build(spec, faults) for each in fault.results] for spec in specs]
    # Builds of two commits can state one version. They stay apart, numbered in the order given.
    alike = Counter(results[0].environment.id for results in builds)
    fresh = []
    for number, results in enumerate(builds, 1):
        environment = results[0].environment
        if alike[environment.id] > 1:
            build = f"{environment.versions.get('build', '')} {number}".lstrip()
            environment = dataclasses.replace(environment, versions=environment.versions | {"build": build})
        fresh += [dataclasses.replace(result, environment=environment) for result in results]
    replayer.store(fresh)
    return fresh


def _step(series: Series, at_hand: Sequence[Column]) -> _Step:
    *olds, new = at_hand
    return _Step(series, new, olds or list(filter(None, [series.baseline_of(new)])))


def _looking_ahead(step: _Step) -> _Step:
    """If the only build at hand is the oldest that is known, the upgrade is from it to the newest."""
    newest = step.series.columns[-1]
    return step if step.olds or step.new is newest else _Step(step.series, newest, [step.new])


def _failing(step: _Step, before: Sequence[Series]) -> Iterator[Failing]:
    for fault in (row.fault for row in step.series.rows):
        effects = [finding_effects(fault, old.results, step.new.results) for old in step.olds]
        for result in (step.new.results[id] for id in fault.ids if recurs(step.new.results.get(id))):
            effect = worst(each[result.finding] for each in effects) if effects else None
            new = effect is Effect.REGRESSION or last_passed(before, result.finding, result.environment)
            yield Failing(fault, result.finding, new, effect, result.unlike)


def _gaps(steps: Sequence[_Step], fail_on: FailOn | None, *, named: bool) -> Iterator[str]:
    for series, new, _ in steps:
        judged = {id for id, result in new.results.items() if has_verdict(result)}
        untried = [row.fault.id for row in series.rows if judged.isdisjoint(row.fault.ids)]
        if untried and (named or not judged):
            which = some(untried, 4, ", ") if named else "any of the faults"
            yield f"{series.target} {new.name} on {series.device} gave no verdict on {which}"
    if fail_on is FailOn.REGRESSION and not any(step.olds for step in steps):
        yield "no older version is known, so a regression can't show. Add one with --library"
