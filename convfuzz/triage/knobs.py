"""A plan's settings, as in engine2/k2=7,k3=0: which of them a failure needs."""

from convfuzz.records.plan import Plan
from convfuzz.records.region import KNOB, SampleStatus, Sweep
from convfuzz.records.run import Run
from convfuzz.triage.retest import Retester

UNSET = "default"


def plainest_plan(retester: Retester, run: Run) -> tuple[Run, tuple[Sweep, ...]]:
    """The same failure on a plan that the library offers if there is one, else with the fewest settings.

    The sweeps name the settings that it can't do without.
    """
    settings, library_chooses = run.plan.knobs, not retester.sandbox.spec.kind.users_choose_settings
    if not settings or (library_chooses and run.rank is not None):
        return run, ()
    whole_engine = retester.retest(run.case.replace(plan=run.engine))
    if whole_engine.same and whole_engine.run:
        return whole_engine.run, ()
    if library_chooses and retester.followed.rank is not None:
        return run, ()  # The library chose these settings itself, for a larger case.
    sweeps = []
    for name, value in list(settings.items()):
        fewer = {other: setting for other, setting in settings.items() if other != name}
        outcome = retester.retest(run.case.replace(plan=_named(run.plan, fewer)))
        if outcome.same and outcome.run:
            run, settings = outcome.run, fewer
        else:
            sweeps.append(Sweep(KNOB + name, ((UNSET, outcome.status), (value, SampleStatus.FAILS))))
    return run, tuple(sweeps)


def _named(plan: Plan, settings: dict[str, str]) -> Plan:
    return Plan.of(plan.engine, *([f"{name}={value}" for name, value in settings.items()] or [UNSET]))
