"""Sets faults side by side across versions, after replaying them on any builds at hand."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from convfuzz.account import Account, Ending
from convfuzz.commands.faults import account_of, named_faults
from convfuzz.commands.gate import FailOn, Gate, enter_faults
from convfuzz.commands.inputs import known_as
from convfuzz.commands.replay import Replayer
from convfuzz.corpus import catalog
from convfuzz.corpus.store import SHIPPED, Corpus
from convfuzz.errors import UserError
from convfuzz.history.builds import Build, Series
from convfuzz.history.change import Trial, Upgrade
from convfuzz.history.history import History
from convfuzz.history.table import Row
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Replay
from convfuzz.targets.registry import resolve
from convfuzz.targets.spec import TargetSpec


class Comparison(NamedTuple):
    faults: list[Fault]
    table: dict[Series, list[Row]]
    """The builds at hand come first."""
    upgrades: list[Upgrade]
    ending: Ending


class _Step(NamedTuple):
    """The build that is judged, and the older ones that it is held against."""

    series: Series
    new: Build
    olds: list[Build]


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
    specs = _builds(target, libraries)
    if specs or target:
        label = one_label(specs or [known_as({fault.target for fault in faults}, resolve(target))])
        faults = [fault for fault in faults if fault.target == label]
        if not faults:
            raise UserError(f"There is no fault of {label} to compare in the corpus {corpus.location}.")
    before = catalog.history(corpus)
    if replayer is None:
        table = before.table(faults)
        steps = [_step(series, series.builds[-1:]) for series in table]
    else:
        stored, fresh = corpus.replays(), _replay_on_builds(replayer, faults, specs)
        table = History(corpus.sightings(), [*stored, *fresh]).table(faults)
        built = {each.environment.id for each in fresh}
        at_hand = {key: [each for each in key.builds if each.environment.id in built] for key in table}
        steps = [_step(series, builds) for series, builds in at_hand.items() if builds]
        table = {step.series: table[step.series] for step in steps} | table
    told = list(map(_looking_ahead, steps))
    upgrades = [step.series.upgrade(faults, old, step.new) for step in told for old in step.olds]
    if replayer is None and fail_on is None:
        ending = Account().ending("these are stored results, which only --fail-on judges")
        return Comparison(faults, table, upgrades, ending)
    steps, account = told if fail_on is FailOn.REGRESSION else steps, account_of(corpus, faults)
    gate = Gate(before, fail_on or FailOn.ANY, bool(ids), corpus.location == SHIPPED)
    if fail_on is FailOn.REGRESSION and not any(step.olds for step in steps):
        account.voids.append("no older version is known, so a regression can't show. Add one with --library")
    entries = []
    for series, new, olds in steps:
        why = f"it wasn't tried on {series.target} {new.name} on {series.device}"
        trials = (Trial(row.fault, new.results, [old.results for old in olds]) for row in table[series])
        entries += [(trial.fault.id, gate.entry(trial, why)) for trial in trials]
    enter_faults(account, entries)
    return Comparison(faults, table, upgrades, account.ending(gate.all_clear(account)))


def _builds(target: str | None, libraries: Sequence[Path]) -> list[TargetSpec]:
    specs = [resolve(target, each) for each in libraries]
    distinct = {Path(spec.library or "").resolve(): spec for spec in specs}
    if len(distinct) == 1 < len(specs):
        raise UserError(f"{' and '.join(map(str, libraries))} are one build, so nothing would be compared.")
    return list(distinct.values())


def one_label(specs: Sequence[TargetSpec]) -> str:
    labels = sorted({spec.label for spec in specs})
    if len(labels) > 1:
        raise UserError(f"These are builds of {' and '.join(labels)}. Compare one target at a time.")
    return labels[0]


def _replay_on_builds(
    replayer: Replayer, faults: Sequence[Fault], specs: Sequence[TargetSpec]
) -> list[Replay]:
    replayed = (replayer.on_build(spec, faults) for spec in specs)
    builds = [[each for fault in build for each in fault.results.values()] for build in replayed]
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


def _step(series: Series, at_hand: Sequence[Build]) -> _Step:
    *olds, new = at_hand
    return _Step(series, new, olds or list(filter(None, [series.baseline_of(new)])))


def _looking_ahead(step: _Step) -> _Step:
    """If the only build at hand is the oldest that is known, the upgrade is from it to the newest."""
    newest = step.series.builds[-1]
    return step if step.olds or step.new is newest else _Step(step.series, newest, [step.new])
