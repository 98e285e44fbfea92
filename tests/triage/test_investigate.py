import contextlib
from dataclasses import replace

import pytest
from driving import sandbox_for
from triage.signed import grouped
from varied_cases import varied_cases

from convfuzz import Case
from convfuzz.account import Account
from convfuzz.campaign.messages import InvestigateTask, TaskError, WorkerSetup
from convfuzz.campaign.worker import Worker
from convfuzz.commands.gate import Gate
from convfuzz.commands.minimize import minimize
from convfuzz.commands.replay import ReplayedFault
from convfuzz.corpus.settling import settle
from convfuzz.corpus.store import Corpus
from convfuzz.generate.config import parse_config
from convfuzz.history.history import History, sighted
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Verdict
from convfuzz.regions.conditions import describe
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import HISTORY, Sandbox
from convfuzz.sameness.matching import Matcher
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.sameness.standing import promises_of
from convfuzz.targets.registry import resolve
from convfuzz.triage.confirm import confirm, presume, second_check_agrees
from convfuzz.triage.investigate import Dismissed, investigate
from convfuzz.triage.recognize import Recognizer
from convfuzz.triage.replay import replay_finding
from convfuzz.triage.retest import Retester
from convfuzz.triage.sampling import map_region

OVERRUNS = """
import ctypes
from convfuzz.targets.example import convolve

def conv(case, x, w, y):
    convolve(case, x, w, y)
    result = {"fwd": y, "dgrad": x, "wgrad": w}[case.op]
    if result.size >= 24 and result.size % 8:
        ctypes.memset(result.ctypes.data + result.nbytes, 0, 4)
"""


def found(sandbox, line, history=()):
    (run,) = sandbox.run(Case.parse(line))
    return investigate(sandbox, Failure(run, sandbox.environment, history=history))


@pytest.fixture(scope="module")
def four():
    """Every tenth failure is investigated even if a finding explains it, as a campaign's audits are."""
    findings = []
    with sandbox_for("four_faults") as sandbox:
        jobs = map(Job, varied_cases(150, op="fwd", fuse="none"))
        runs = [run for each in sandbox.run_many(jobs) for run in each.runs if run.verdict.fails]
        for number, run in enumerate(runs):
            if number % 10 == 0 or not Matcher(findings).explaining(run):
                findings.append(investigate(sandbox, Failure(run, sandbox.environment), findings))
        assert len(runs) > 50 and all(isinstance(each, Finding) for each in findings)
        yield sandbox, [Fault(each) for each in grouped(findings)]


def test_four_faults_in_one_function_come_out_as_four(four):
    assert sorted((fault.verdict, str(fault.smallest.run.case)) for fault in four[1]) == [
        ("crash", "fwd x=3x2x1 w=2x1x1 groups=2"),
        ("unwritten", "fwd x=1x5x1 w=1x5x1 mode=conv"),
        ("wrong", "fwd x=1x1x1 w=1x1x1 pad=3"),
        ("wrong", "fwd x=1x1x1 w=1x1x1 stride=3 beta=1"),
    ]


def test_one_fault_in_all_three_passes_and_any_dtype_is_one_entry(four):
    lines = [
        "fwd x=2x3x6x5 w=4x3x3x3 pad=4",
        "dgrad x=1x2x9 w=3x2x2 pad=7 dtype=f16",
        "wgrad x=2x2x4x4x4 w=2x2x1x2x2 pad=0,3,0 layout=nhwc",
        "dgrad x=1x2x9 w=3x2x2 stride=3 beta=1",
    ]
    faults = grouped(found(four[0], line) for line in lines)
    assert [[each.run.case.op for each in fault] for fault in faults] == [
        ["fwd", "dgrad", "wgrad"],
        ["dgrad"],
    ]


def test_the_map_states_the_planted_condition_and_tests_it(four):
    sandbox, faults = four
    finding = next(fault.smallest for fault in faults if "pad=3" in str(fault.smallest.run.case))
    mapped = map_region(Retester(sandbox, finding.run), finding, 60)
    assert describe(mapped).startswith("Needs pad ≥ 3 on the last axis.")
    assert mapped.region.inside == (24, 24) and mapped.region.outside[0] <= 3 < mapped.region.outside[1]
    assert str(mapped.region.passing[0]) == "fwd x=1x1x1 w=1x1x1 pad=2 plan=function"


def test_replay_tells_reproduced_from_fixed_from_gone(four):
    sandbox, faults = four
    assert {replay_finding(sandbox, fault.smallest).status for fault in faults} == {"reproduced"}
    finding = faults[0].smallest
    with Sandbox(resolve("example")) as mended:
        assert replay_finding(mended, finding).status == "not-applicable"
        ours = replace(finding, environment=mended.environment)
        assert replay_finding(mended, ours).status == "fixed"
        gone = replace(
            ours, run=replace(ours.run, plan=Plan("engine9")), original=ours.original.replace(plan="engine9")
        )
        assert replay_finding(mended, gone).status == "not-applicable"
    renumbered = replace(gone, environment=sandbox.environment)
    assert replay_finding(sandbox, renumbered).status == "reproduced"


@pytest.mark.slow
def test_the_minimizer_is_not_stopped_by_data_that_happens_to_be_zero():
    with sandbox_for("drops_last_channel") as sandbox:
        finding = found(sandbox, "fwd x=3x900x9x9 w=4x900x3x3 dtype=bf16")
    assert str(finding.run.case) == "fwd x=1x6x1 w=1x6x1"


def test_the_minimizer_never_leaves_the_documented_support(monkeypatch):
    with sandbox_for("off_by_one") as sandbox:
        promises = type(promises_of(sandbox.spec.label))
        monkeypatch.setattr(
            promises, "limits_passed", lambda _, case, plan: ["a batch of 2"] * (case.x[0] < 2)
        )
        assert str(found(sandbox, "fwd x=5x3x4 w=2x3x2").run.case) == "fwd x=2x1x1 w=1x1x1"


def test_only_the_machine_that_met_a_failure_can_dismiss_it(tmp_path):
    corpus = Corpus.open(str(tmp_path), write=True)
    with Sandbox(resolve("example")) as sandbox:
        run = replace(sandbox.run(Case.parse("fwd x=1x1x2 w=1x1x1"))[0], verdict=Verdict.WRONG)
        ours = Failure(run, sandbox.environment)
        stored, unstored = (Failure(run, replace(ours.environment, device=each)) for each in ("one", "other"))
        corpus.add_pending([stored])
        assert all(
            isinstance(each, Dismissed) for each in settle(sandbox, corpus, [ours, stored, unstored], 5)
        )
    assert [each.id for each in corpus.pending()] == [stored.id]


def test_a_fault_that_needs_only_size_has_one_smallest_case():
    with sandbox_for("large_results") as sandbox:
        findings = [found(sandbox, line) for line in ("fwd x=30x1x1 w=1x1x1", "fwd x=1x1x5x5 w=7x1x1x1")]
    assert len(grouped(findings)) == 1


@pytest.mark.slow
def test_one_overrun_in_three_passes_is_one_fault(tmp_path):
    (file := tmp_path / "kernel.py").write_text(OVERRUNS)
    with Sandbox(resolve(f"{file}:conv")) as sandbox:
        findings = [found(sandbox, f"{op} x=3x3x5 w=3x3x3") for op in ("fwd", "dgrad", "wgrad")]
    assert [[each.run.verdict for each in fault] for fault in grouped(findings)] == [["out-of-bounds"] * 3]


def test_a_neighbour_with_an_unrelated_fault_is_outside_the_region_and_no_control():
    with sandbox_for("raises_or_is_off_by_one") as sandbox:
        refused, wrong = (found(sandbox, f"fwd x=2x2x3 w={filters}x2x1") for filters in (99, 9))
        mapped = map_region(Retester(sandbox, wrong.run), wrong, 20)
    assert describe(refused).startswith("Needs: filters in all groups ≥ 40.") and not refused.region.passing
    samples = dict(next(each.samples for each in mapped.region.sweeps if each.parameter == "filters"))
    assert (samples[33], samples[64]) == ("fails", "unknown")


@pytest.mark.slow
def test_where_a_process_is_dear_only_the_smallest_case_gets_a_fresh_one():
    with sandbox_for("four_faults") as sandbox:
        finding = found(sandbox, "fwd x=2x3x6x5 w=4x3x3x3 pad=4")
        assert (str(finding.run.case), finding.recurred) == ("fwd x=1x1x1 w=1x1x1 pad=3", 3)
        assert sandbox.restarts == {"asked": 1}


def test_a_crash_on_a_gpu_is_minimized_in_few_restarts(monkeypatch):
    on_host = Sandbox.environment.fget
    monkeypatch.setattr(Sandbox, "environment", property(lambda self: replace(on_host(self), on_gpu=True)))
    monkeypatch.setattr(Sandbox, "kernels", lambda *_: {})
    line = "fwd x=8x24x9x7 w=32x6x3x3 stride=2 groups=4 dtype=f16 layout=nhwc beta=2 offset=1,3,1 seed=110"
    with sandbox_for("four_faults") as sandbox:
        finding = found(sandbox, line)
        assert (str(finding.run.case), finding.recurred) == ("fwd x=3x2x1 w=2x1x1 groups=2", 2)
        assert sandbox.restarts.total() <= 9


@pytest.mark.slow
def test_a_hang_stays_a_hang(monkeypatch):
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.05")
    with sandbox_for("dies_by_seed") as sandbox:
        finding = found(sandbox, "fwd x=2x2x3 w=1x2x1 seed=2")
    assert (finding.run.verdict, str(finding.run.case)) == ("hang", "fwd x=1x1x1 w=1x1x1 seed=2")


@pytest.mark.slow
def test_a_slow_try_ends_with_the_time_and_is_no_hang(monkeypatch):
    monkeypatch.setattr("convfuzz.triage.retest._LEAST_LIMIT", 0.0)
    with sandbox_for("dies_by_seed") as sandbox:
        (crash,) = sandbox.run(Case.parse("fwd x=2x2x3 w=1x2x1 seed=1"))
        retest = Retester(sandbox, crash, seconds=0.5).retest(crash.pinned.replace(seed=2))
    assert (retest.status, retest.run.verdict) == ("unknown", "inconclusive")
    assert retest.run.detail.startswith("stalled")


def test_a_failure_that_does_not_recur_is_dismissed(tmp_path):
    with sandbox_for("fails_once_ever", variables={"PLANTED_FLAG": str(tmp_path / "flag")}) as sandbox:
        assert isinstance(found(sandbox, "fwd x=1x2x3 w=1x2x1"), Dismissed)


LARGE = "fwd x=1x2x100000 w=1x2x1"


@pytest.mark.slow
def test_a_failure_that_lacks_the_memory_to_run_again_stays_pending(tmp_path):
    with sandbox_for("off_by_one") as sandbox:
        (run,) = sandbox.run(Case.parse(LARGE))
        failure = Failure(run, sandbox.environment)
    corpus = Corpus.open(str(tmp_path), write=True)
    with sandbox_for("off_by_one", memory_gib=0.001) as sandbox:
        minimize(sandbox, corpus, [failure], 5, account := Account(), print, print)
    assert account.ending().status == 2 and "couldn't be run again" in account.ending().reason
    assert [each.id for each in corpus.pending()] == [failure.id]

    setup = WorkerSetup(sandbox.spec, parse_config("memory_gib = 0.001", "test"))
    with contextlib.closing(Worker(setup)) as worker:
        answer = worker.do(InvestigateTask(failure, 5))
    assert isinstance(answer, TaskError) and "out of memory" in answer.words


@pytest.mark.parametrize(
    ("memory_gib", "status", "change", "fate"),
    [(1, "fixed", "fixed", "passed"), (0.01, "not-applicable", "not tried", "unchecked")],
)
def test_a_fault_is_not_fixed_while_one_of_its_cases_cannot_run(memory_gib, status, change, fate):
    with sandbox_for("convolve", memory_gib=memory_gib) as sandbox:
        runs = [
            replace(sandbox.run(Case.parse(f"fwd x=1x2x{n} w=1x2x1"))[0], verdict=Verdict.WRONG)
            for n in (1, 2, 3)
        ]
        small, large, other = (
            Finding(run, original, sandbox.environment)
            for run, original in zip(runs, (runs[0].pinned, Case.parse(LARGE), runs[2].pinned), strict=True)
        )
        faults = [Fault((small, large)), Fault((other,))]
        replayed = [
            ReplayedFault(fault, {each.id: replay_finding(sandbox, each) for each in fault.findings})
            for fault in faults
        ]
    assert [each.status for each in replayed] == [status, "fixed"]
    assert replayed[0].entry(Gate(History([], []), shipped=True)).fate == fate
    assert replace(replayed[0], olds=[{each.id: sighted(each) for each in (small, large)}]).change == change


def test_a_failure_that_proves_wrong_on_integers_is_still_only_presumed():
    with sandbox_for("hides_on_integers") as sandbox:
        (run,) = sandbox.run(Case.parse("fwd x=1x4x9 w=1x4x2 data=wide"))
        presumed = presume(sandbox, run)
    assert (run.verdict, presumed.run.verdict, presumed.presumed) == ("imprecise", "wrong", True)


@pytest.mark.slow
def test_a_heavy_failure_is_confirmed_by_the_one_heavy_case_that_ran_long_before_it():
    gap = f"xgap=0,0,{2**26}"
    cause, other_type, other_pass, late = (
        Case.parse(line)
        for line in (
            f"fwd x=2x1x3 w=1x1x1 {gap}",
            f"fwd x=2x1x3 w=1x1x1 dtype=f64 xgap=0,0,{2**25}",
            f"wgrad x=2x1x3 w=1x1x1 {gap}",
            f"fwd x=2x1x1x3 w=1x1x1x1 xgap=0,0,0,{2**26}",
        )
    )
    between = [Case.parse("fwd x=1x1x3 w=1x1x1")] * HISTORY
    with Sandbox(resolve("triage.faulty:keeps_its_first_large_rank")) as sandbox:
        *_, last = sandbox.run_many(map(Job, (cause, other_type, other_pass, *between, late)))
        (run,) = last.runs
        history = sandbox.ran_before(run)
        assert history == (cause.replace(plan="function"),)
        assert confirm(sandbox, run, history).history == history

        def names_it(history):
            shipped = ShippedFaults(
                [Fault((Finding(run, run.pinned, sandbox.environment, history=history),))]
            )
            in_f64 = replace(run, case=late.replace(dtype="f64"))
            return Recognizer(sandbox, shipped).ask(in_f64).finding is not None

        assert names_it(history) and not names_it((between[0],))


@pytest.mark.slow
def test_a_failure_that_needs_an_earlier_case_keeps_the_shortest_history():
    first = Case.parse("fwd x=3x4x9 w=2x4x2")
    history = (
        *varied_cases(5, op="fwd", fuse="none"),
        first,
        *varied_cases(5, seed=1, op="fwd", fuse="none"),
    )
    with sandbox_for("caches_beta") as sandbox:
        list(sandbox.run_many(map(Job, history)))
        finding = found(sandbox, f"{first} beta=1", history)
        assert str(finding.run.case) == "fwd x=1x1x1 w=1x1x1 beta=1"
        assert [str(case) for case in finding.history] == ["fwd x=1x1x1 w=1x1x1 plan=function"]
        assert replay_finding(sandbox, finding).status == "reproduced"


@pytest.mark.slow
def test_what_fails_only_after_a_fault_does_not_stand_for_it():
    spoiling, sound = "fwd x=1x2x40 w=1x2x1 stride=12", "dgrad x=1x1x1 w=1x1x1"
    with sandbox_for("keeps_an_error_and_beta") as sandbox:
        cause = found(sandbox, spoiling)
        sandbox.restart()
        sandbox.run(Case.parse(spoiling))
        spoiled = found(sandbox, sound, (Case.parse(spoiling),))
    assert spoiled.history and Fault((spoiled, cause)).smallest == cause


@pytest.mark.slow
def test_what_a_failing_try_leaves_behind_does_not_mislead_the_minimizer():
    with sandbox_for("caches_a_bad_kernel") as sandbox:
        finding = found(sandbox, "fwd x=3x4x9x7 w=2x4x2x2 layout=nhwc")
    assert str(finding.run.case) == "fwd x=1x1x1 w=1x1x1 layout=nhwc"
    assert describe(finding).startswith("Needs layout = nhwc.")


def test_the_second_check_catches_a_wrong_reference(four):
    run = next(fault.smallest.run for fault in four[1] if fault.verdict == "wrong")
    first = run.evidence.first
    assert second_check_agrees(run)
    assert not second_check_agrees(
        replace(run, evidence=replace(run.evidence, first=replace(first, expected=99.0)))
    )
