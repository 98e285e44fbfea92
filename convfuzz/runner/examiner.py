"""Inside the sandbox: turns a plan's launches into one run, and asks for second opinions where one helps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from convfuzz.case.kinds import DataKind, DType
from convfuzz.case.model import Case
from convfuzz.oracle import behaviour
from convfuzz.oracle.bounds import allowed, on_integers
from convfuzz.oracle.judge import Observation, judge, mismatch_words
from convfuzz.oracle.traits import Algorithm, Traits
from convfuzz.oracle.verdict import Evidence, Run, Verdict, engine_of
from convfuzz.runner.job import Behaviours
from convfuzz.runner.lane import REFUSALS, Lane, Launch, Outcome
from convfuzz.runner.notepad import Notepad, Phase
from convfuzz.targets.base import OFFERED, Overran, Plan, Refused, Target, Unsupported, selects

_WORKSPACE_WORDS = "it depends on the workspace's old contents"
_NUMERIC = (Verdict.WRONG, Verdict.IMPRECISE, Verdict.UNWRITTEN)


def refusal_run(case: Case, plan: Plan | None, refusal: BaseException) -> Run:
    name, rank = (plan.name, plan.rank) if plan else ("", None)
    if isinstance(refusal, MemoryError):
        return Run(case, name, Verdict.INCONCLUSIVE, f"out of memory: {refusal}".rstrip(": "), rank)
    failure = Verdict.OUT_OF_BOUNDS if isinstance(refusal, Overran) else Verdict.ERROR
    verdict = failure if isinstance(refusal, Refused) else Verdict.UNSUPPORTED
    return Run(case, name, verdict, str(refusal), rank, notes=plan.traits.notes if plan else ())


class Examiner:
    def __init__(self, target: Target, notepad: Notepad, behaviours: Behaviours) -> None:
        self._target = target
        self._notepad = notepad
        self._behaviours = behaviours
        self._news: Behaviours = {}

    def news(self) -> Behaviours | None:
        """What was learned about engines since the last call."""
        news, self._news = self._news, {}
        return news or None

    def launches(self, case: Case, plan: Plan, repeats: int = 1) -> list[Launch]:
        """Real-valued data runs twice on a plan that claims to be deterministic, to hold it to that."""
        traits = self._traits(case, plan)
        if case.data_kind not in (DataKind.INTS, DataKind.WIDE) and not traits.nondeterministic:
            repeats = max(repeats, 2)
        return [Launch(plan, traits, clean_workspace=turn % 2 == 1) for turn in range(repeats)]

    def run_alone(self, lane: Lane, case: Case, launches: list[Launch], careful: bool) -> Run:
        outcomes = self._observe(lane, case, launches, careful or len(launches) > 1)
        run = self._conclude(lane, case, launches, outcomes)
        plan = launches[0].plan
        if careful and plan.workspace_bytes and run.verdict in (*_NUMERIC, Verdict.NONDETERMINISTIC):
            return self._with_workspace_check(lane, plan, run)
        return run

    def conclude_all(
        self, lane: Lane, case: Case, groups: list[list[Launch]], outcomes: list[Outcome]
    ) -> list[Run]:
        """The runs of plans that were launched together on the same inputs."""
        seen = [outcome for outcome in outcomes if isinstance(outcome, Observation)]
        if len(groups) > 1 and any(each.changed or each.strays for each in seen):
            # One plan's stray writes may have spoiled what the others read or wrote.
            return [self.run_alone(lane, case, group, False) for group in groups]
        rest = iter(outcomes)
        return [self._conclude(lane, case, group, [next(rest) for _ in group]) for group in groups]

    def _traits(self, case: Case, plan: Plan) -> Traits:
        if self._behaviours and plan.traits.algorithm is Algorithm.DIRECT:
            algorithm = self._behaviours.get((case.op, engine_of(plan.name)), Algorithm.DIRECT)
            return plan.traits if algorithm is Algorithm.DIRECT else plan.traits._replace(algorithm=algorithm)
        return plan.traits

    def _observe(self, lane: Lane, case: Case, launches: list[Launch], detailed: bool) -> list[Outcome]:
        outcomes: list[Outcome] = []
        while rest := launches[len(outcomes) :]:
            room = lane.capacity(case, rest)
            if not room:
                return [MemoryError("the run needs more than the memory budget")]
            try:
                lane.submit(case, rest[:room], detailed)
            except MemoryError as error:
                return [error]
            self._notepad.enter(Phase.WAIT, rest[0].plan)
            outcomes += lane.collect()
            self._notepad.enter(Phase.OURS)
        return outcomes

    def _conclude(self, lane: Lane, case: Case, launches: list[Launch], outcomes: list[Outcome]) -> Run:
        plan, traits, _ = launches[0]
        run = _first_opinion(case, plan, traits, outcomes)
        if run.verdict.fails:
            plan.settle_rank()
            run = replace(run, rank=plan.rank)
        if run.verdict not in _NUMERIC:
            return run
        if traits.algorithm is Algorithm.DIRECT and self._is_transform(lane, case, plan):
            return self.run_alone(lane, case, self.launches(case, plan, len(launches)), True)
        assert run.evidence is not None
        # A wrong value can equal the old one by chance. Poison can't be mistaken.
        if (
            run.verdict is Verdict.UNWRITTEN
            and case.beta
            and self._verdict_on(lane, case.replace(beta=0.0), plan.name) is not Verdict.UNWRITTEN
        ):
            verdict = Verdict.WRONG if run.evidence.unexplained else Verdict.IMPRECISE
            run = replace(run, verdict=verdict, detail=mismatch_words(run.evidence))
        # Over a long sum, 16-bit arithmetic would explain any value; but it is exact on small integers.
        if (
            run.verdict is Verdict.IMPRECISE
            and self._verdict_on(lane, on_integers(case), plan.name) in _NUMERIC
        ):
            return replace(run, verdict=Verdict.WRONG)
        return run

    def _is_transform(self, lane: Lane, case: Case, plan: Plan) -> bool:
        key = (case.op, engine_of(plan.name))
        if key not in self._behaviours and case.dtype is not DType.I8:

            def evidence_on(probe: Case) -> Evidence | None:
                run = self._aside(lane, probe, key[1])
                labelled = run and (Algorithm.FFT in run.notes or Algorithm.WINOGRAD in run.notes)
                return run.evidence if run and not labelled else None

            self._behaviours[key] = self._news[key] = behaviour.classify(case.op, case.fuse, evidence_on)
        return self._behaviours.get(key, Algorithm.DIRECT) is not Algorithm.DIRECT

    def _verdict_on(self, lane: Lane, case: Case, plan: str) -> Verdict | None:
        run = self._aside(lane, case, plan)
        return run.verdict if run else None

    def _aside(self, lane: Lane, case: Case, wanted: str) -> Run | None:
        """Another case than the job's, on the first plan of that name that runs it."""
        with self._listing(lane, case, wanted) as plans:
            for plan in plans:
                self._notepad.enter(Phase.PREPARE, plan)
                try:
                    plan.prepare()
                except REFUSALS:
                    continue
                if allowed(case, plan.traits):
                    launch = Launch(plan, self._traits(case, plan))
                    run = _first_opinion(case, plan, launch.traits, self._observe(lane, case, [launch], True))
                    if run.evidence:
                        return run
        return None

    @contextmanager
    def _listing(self, lane: Lane, case: Case, wanted: str) -> Iterator[list[Plan]]:
        try:
            plans = self._target.plans(case.replace(plan=wanted), OFFERED, lane.stream)
        except (Unsupported, MemoryError):
            plans = []
        # Plans that the library offers come first: a sampled setting may be the very fault.
        chosen = sorted((plan for plan in plans if selects(wanted, plan.name)), key=lambda p: p.rank is None)
        self._notepad.probing = True
        yield chosen
        self._notepad.probing = False
        for plan in plans:
            plan.close()

    def _with_workspace_check(self, lane: Lane, plan: Plan, run: Run) -> Run:
        traits = self._traits(run.case, plan)
        launches = [Launch(plan, traits, clean) for clean in (False, False, True, True)]
        outcomes = self._observe(lane, run.case, launches, True)
        if len(outcomes) < len(launches):
            return run
        dirty, clean = (_first_opinion(run.case, plan, traits, pair) for pair in (outcomes[:2], outcomes[2:]))
        if clean.verdict.fails or not (dirty.evidence and clean.evidence):
            return run
        differs = dirty.verdict is Verdict.PASS and dirty.evidence.result_hash != clean.evidence.result_hash
        if dirty.verdict in _NUMERIC or (differs and not traits.nondeterministic):
            return replace(run, detail=f"{run.detail}; {_WORKSPACE_WORDS}")
        return run


def _first_opinion(case: Case, plan: Plan, traits: Traits, outcomes: list[Outcome]) -> Run:
    runs = []
    for outcome in outcomes:
        if not isinstance(outcome, Observation):
            return refusal_run(case, plan, outcome)
        verdict, detail = judge(outcome)
        runs.append(Run(case, plan.name, verdict, detail, plan.rank, outcome.evidence, traits.notes))
    if len(runs) == 1:
        return runs[0]
    if failing := [run for run in runs if run.verdict.fails]:
        share = f" (in {len(failing)} of {len(runs)} launches)" if len(failing) < len(runs) else ""
        return replace(failing[0], detail=failing[0].detail + share)
    results = {run.evidence.result_hash for run in runs if run.evidence}
    if len(results) > 1 and not traits.nondeterministic:
        detail = f"{len(runs)} launches on the same inputs gave {len(results)} different results"
        return replace(runs[0], verdict=Verdict.NONDETERMINISTIC, detail=detail)
    return runs[0]
