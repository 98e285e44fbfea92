"""What follows from a runtime's answers, whichever framework gives them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from convfuzz import Case
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.modelcheck.calls import Call, Recording, Remedy, Runtime, Snapshot
from convfuzz.modelcheck.check import ModelCheck
from convfuzz.modelcheck.checker import Checker
from convfuzz.modelcheck.pytorch.runtime import TorchRuntime
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.modelcheck.sizes import Sweep
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.targets.registry import resolve

CASE = Case.parse("fwd x=1x1x3 w=1x1x1")


def setup_of(name):
    return TargetSetup(resolve(f"{Path(__file__).with_name('faulty.py')}:{name}"))


@dataclass(frozen=True)
class Framework(Runtime):
    """Its own plan is one function, and its autotuner may pick another."""

    tunable: TargetSetup | None = None
    benchmark: bool = False
    has_autotuner = property(lambda self: self.tunable is not None)
    autotunes = property(lambda self: self.benchmark)

    def own_runs(self, sandboxes, case, transposed):
        return sandboxes.runs(self.setup, case)

    def library_runs(self, sandboxes, run):
        return (self.tunable, sandboxes.runs(self.tunable, run.case)) if self.tunable else (self.setup, [])

    def remedies(self, failing, calls):
        (call,) = failing
        yield Remedy("nothing", {call: call})
        yield Remedy("benchmark off", {call: replace(call, runtime=replace(self, benchmark=False))})


def rows(recording, corpus=None):
    with Sandboxes() as sandboxes:
        return ModelCheck(recording, Checker(sandboxes), corpus=corpus).rows()


def test_a_plan_that_only_an_autotuner_picks_is_an_alarm_only_where_that_is_on():
    runtimes = (Framework(setup_of("halves"), setup_of("always"), on) for on in (False, True))
    off, on = rows(Recording(dict.fromkeys(Call("layer", CASE, each) for each in runtimes)))
    assert (off.status, off.verdict, off.remedy) == ("autotuner", "pass", None)
    assert (on.status, on.verdict, on.remedy) == ("autotuner", "wrong", "benchmark off")


def test_a_plan_that_the_autotuner_does_not_time_is_shown_and_is_no_alarm():
    class Impatient(Framework):
        def timed(self, runs):
            return []

    (row,) = rows(
        Recording({Call("layer", CASE, Impatient(setup_of("halves"), setup_of("always"), True)): None})
    )
    assert (row.status, row.verdict, row.fails) == ("autotuner", "pass", False)
    assert "only with a higher limit" in row.detail


@pytest.mark.parametrize(
    ("limit", "last"), [({}, 12), ({"benchmark_limit": 1}, 3), ({"benchmark_limit": 0}, 22)]
)
def test_pytorch_times_the_first_ten_plans_that_launch(limit, last):
    verdicts = [Verdict.ERROR, Verdict.UNSUPPORTED, Verdict.INCONCLUSIVE, *[Verdict.PASS] * 20]
    runs = [Run(CASE, Plan(f"engine{index}/default"), each) for index, each in enumerate(verdicts)]
    assert TorchRuntime(setup_of("halves"), **limit).timed(runs) == runs[1 : last + 1]


def test_a_size_at_which_a_layer_cannot_run_is_named():
    call = Call("wide", Case.parse("fwd x=1x1x8 w=1x1x5"), Framework(TargetSetup(resolve("example"))))
    recording = Recording({call: None})
    with Sandboxes() as sandboxes:
        ModelCheck(recording, Checker(sandboxes), Sweep(call, (), [(4,), (16,)])).rows()
    (note,) = recording.notes
    assert "2 other sizes" in note and "wide can't run at some of them, such as size 4," in note


def test_a_corpus_that_cannot_be_written_does_not_cost_the_answer():
    recording = Recording({Call("layer", CASE, Framework(setup_of("always"))): None})
    (row,) = rows(recording, "shipped")
    assert (row.verdict, row.fault) == ("wrong", None) and "got no id" in recording.notes[0]


def test_a_fault_that_only_the_models_own_tensors_show_is_stored_with_them(tmp_path):
    call = Call("layer", CASE, Framework(setup_of("sevens")))
    np.savez(tmp_path / "t.npz", a=[[[7.0, 1, 2]]], b=[[[2.0]]], c=[[[15.0, 2, 4]]])
    snapshot = Snapshot(call, 3, tmp_path / "t.npz", {"x": "a", "w": "b", "y": "c"})
    (row,) = rows(Recording({call: None}, snapshots=[snapshot]), str(tmp_path / "corpus"))
    assert row.verdict == "wrong" and row.step.startswith("In call 3, its own result is wrong")
    corpus = Corpus.open(str(tmp_path / "corpus"))
    assert catalog.find(corpus, row.fault).smallest.run.case.data == f"file:{corpus.tensor_digests()[0]}"
