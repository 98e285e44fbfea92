"""Chooses what a reproducer must pass: the nearest thing to the fault that works."""

import itertools
from collections.abc import Iterator

from convfuzz.case.axes import CHOICES, Parameters, parameters, plain, varied
from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.case.quantization import UNQUANTIZED
from convfuzz.errors import InvalidCase
from convfuzz.export.subject import PinnedCase
from convfuzz.records.finding import Finding
from convfuzz.records.plan import plan_of
from convfuzz.records.run import Verdict
from convfuzz.regions.conditions import condition_sentence
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import OFFERED

# Each neighbour that crashes costs a restart.
_MOST_NEIGHBOURS = 40


def stored_control(finding: Finding) -> PinnedCase | None:
    """By the corpus alone, for a machine that can't run the target."""
    fault = PinnedCase.of(finding.run)
    known = [*_known(finding), *(case for case in _other_plans(finding) if _same_engine(case, finding))]
    known.sort(key=lambda case: not _same_engine(case, finding))
    return fault._replace(case=known[0]) if known else None


def confirmed_control(finding: Finding, sandbox: Sandbox) -> PinnedCase | None:
    """The first that passes here, else the stored one. The run tells its plan's traits, and so its bound."""
    stored = stored_control(finding)
    sandbox.restart()
    # What passes on a machine that lacks the fault's plan may not even run on one that has it.
    if stored and finding.environment.id != sandbox.environment.id:
        runs = sandbox.run(finding.run.pinned, OFFERED, patience=1.0)
        if all(run.verdict is Verdict.UNSUPPORTED for run in runs):
            return stored
        sandbox.restart()
    nearby = itertools.islice(_neighbours(finding.run.pinned), _MOST_NEIGHBOURS)
    for case in itertools.chain(_known(finding), nearby, _other_plans(finding)):
        runs = sandbox.run(case, OFFERED, patience=1.0, repeats=2)
        passing = [run for run in runs if run.verdict is Verdict.PASS]
        if passing and not any(run.verdict.fails for run in runs):
            found = PinnedCase.of(passing[0])
            return found if finding.run.plan else found._replace(case=case)
        sandbox.restart_if_spoiled(lambda _: True)
    return stored


def nearest_first(finding: Finding) -> list[Case]:
    """The passing neighbours, from those that break the condition which a report states.

    One step in a size says more than another rank or type does.
    """
    own, condition = parameters(finding.run.case), condition_sentence(finding)

    def distance(case: Case) -> tuple[bool, int, float]:
        pairs = [(name, own.get(name), value) for name, value in parameters(case).items()]
        steps = [
            abs(new - old) / max(new, old, 1)
            if type(old) is int and type(new) is int and name != "rank"
            else 2.0
            for name, old, new in pairs
            if old != new
        ]
        return condition_sentence(finding, [case]) == condition, len(steps), sum(steps)

    return sorted(finding.region.passing, key=distance)


def _known(finding: Finding) -> Iterator[Case]:
    if finding.history:
        yield finding.run.pinned
    plan = finding.run.plan or None
    yield from (case.replace(plan=plan and (case.plan or plan)) for case in nearest_first(finding))


def _neighbours(case: Case) -> Iterator[Case]:
    """A minimized case stops failing when a size shrinks, so smaller ones come first.

    A giant may lie far past its limit, and each try takes seconds, so its sizes are halved.
    """
    values, giant = parameters(case), case.is_heavy
    sizes = {name: int(value) for name, value in values.items() if name not in CHOICES and name != "rank"}
    changes: list[Parameters] = [
        {name: value // 2 if giant else value - 1} for name, value in sizes.items() if value > 0
    ]
    changes += [{name: 0 if name.startswith("pad") else 1} for name, value in sizes.items() if value > 2]
    names = ("alpha", "beta", "mode", "layout", "fuse", *UNQUANTIZED, "dtype")
    settings = [{name: plain(case, name)} for name in names if values[name] != plain(case, name)]
    grown: list[Parameters] = [{name: value + 1} for name, value in sizes.items() if "gap" not in name]
    for change in [*changes, *settings, *grown]:
        other = varied(case, change)
        # The user's own tensors fit no other shapes.
        if other and (case.data_kind is not DataKind.FILE or _shapes(other) == _shapes(case)):
            yield other


def _other_plans(finding: Finding) -> Iterator[Case]:
    """The same engine first, then the same API."""
    own = finding.run.plan
    for plan in sorted(finding.agreeing, key=lambda p: (p.engine != own.engine, p[:4] != own[:4])):
        try:
            yield finding.run.case.replace(plan=plan)
        except InvalidCase:
            continue


def _same_engine(case: Case, finding: Finding) -> bool:
    return plan_of(case).engine == finding.run.engine


def _shapes(case: Case) -> tuple[tuple[int, ...], ...]:
    return case.x, case.w, case.y
