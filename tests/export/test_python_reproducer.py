import sys

import numpy as np
import pytest
from export.exporting import claimed, every_key, planted, written

from convfuzz import Case
from convfuzz.case import data
from convfuzz.export.running import ProgramStatus
from convfuzz.oracle.compare import bits_of
from convfuzz.targets.registry import resolve

PYTHON = [sys.executable, "repro.py"]
LINE = "fwd x=2x3x5 w=2x3x2 pad=3"


def seen(tmp_path, name, verdict, keys="", **fields):
    case = Case.parse(f"{LINE} {keys}")
    control = case if "history" in fields else case.replace(pad_before=2, pad_after=2)
    with written(tmp_path, planted(name), claimed(case, verdict, **fields), control) as runner:
        return runner.run_both(PYTHON, True, {})


@pytest.mark.parametrize(
    ("name", "verdict", "keys", "fields", "words"),
    [
        ("wrong", "wrong", "", {}, "1 of 40 elements of y are wrong"),
        ("wrong", "wrong", "ygap=0,1,1 dtype=bf16", {}, "1 of 54 elements of y are wrong"),
        ("wrong", "wrong", "data=normal", {}, "1 of 40 elements of y are wrong"),
        ("unwritten", "unwritten", "", {}, "4 of 40 elements"),
        ("unwritten", "unwritten", "data=normal", {}, "4 of all 40 were never written"),
        ("overrun", "wrong", "", {}, "outside y, at offsets 160 to 160, where its size is 160"),
        ("adds_past", "out-of-bounds", "data=normal", {}, "outside y, at offsets 160 to 163"),
        ("underrun", "out-of-bounds", "offset=1", {}, "outside y, at offsets -1 to -1"),
        ("guard_to_guard", "out-of-bounds", "", {}, "outside w, at offsets 48 to 50"),
        (
            "guard_to_guard",
            "out-of-bounds",
            "dtype=i8 out=i32 data=wide",
            {},
            "outside w, at offsets 12 to 15",
        ),
        ("leaps_the_guard", "crash", "", {}, "SIGSEGV"),
        ("in_a_gap", "out-of-bounds", "ygap=0,0,1", {}, "elements of y are wrong"),
        ("in_a_gap", "out-of-bounds", "ygap=0,0,1 data=normal", {}, "the gaps of y were written"),
        ("changes_x", "input-changed", "", {}, "the input x was changed"),
        ("changes_x", "input-changed", "data=normal", {}, "the input x was changed"),
        ("imprecise", "imprecise", "data=normal", {}, "are wrong"),
        ("nondeterministic", "nondeterministic", "data=normal", {}, "another result"),
        ("sometimes", "wrong", "", {"recurred": 3, "attempts": 21}, "are wrong"),
        ("second_time", "wrong", "", {"history": (Case.parse(f"{LINE} beta=1"),)}, "are wrong"),
        ("refuses", "error", "", {}, "raised ValueError: no"),
        ("segfault", "crash", "", {}, "SIGSEGV"),
        ("exits", "crash", "", {}, "exited with status 0"),
        ("hangs", "hang", "", {}, "hung for 1 s"),
    ],
)
def test_each_kind_of_fault_fails_and_its_control_passes(
    tmp_path, monkeypatch, name, verdict, keys, fields, words
):
    monkeypatch.setenv("CONVFUZZ_DEADLINE_SCALE", "0.09")
    found = seen(tmp_path, name, verdict, keys, **fields)
    assert found.proves, found
    assert words in found.fault.words


@pytest.mark.parametrize("name", ["killed", "unsupported", "no_such_function"])
def test_what_keeps_it_from_running_is_not_the_fault(tmp_path, name):
    fault = seen(tmp_path, name, "crash").fault
    assert fault.status is ProgramStatus.NOT_RUN
    assert "UNABLE: " in fault.output


@pytest.mark.parametrize(
    ("target", "plan"), [("cudnn", "engine1/k2=3"), ("cudnn", "algo1/fma"), ("onednn", "ref:any")]
)
def test_a_missing_library_is_not_the_fault(tmp_path, target, plan):
    with written(tmp_path, resolve(target), claimed(f"{LINE} plan={plan}", "crash", target)) as runner:
        execution = runner.run(
            PYTHON, dict.fromkeys(("CUDNN_LIBRARY", "DNNL_LIBRARY"), str(tmp_path / "gone.so"))
        )
    assert execution.status is ProgramStatus.NOT_RUN
    assert "gone.so" in execution.words


@pytest.mark.parametrize("case", every_key(), ids=str)
def test_it_makes_the_same_bits_in_the_same_places_and_passes_a_correct_function(tmp_path, case):
    with written(tmp_path, planted("recording"), claimed(case)) as runner:
        execution = runner.run(PYTHON, {})
    assert execution.status is ProgramStatus.PASSED, execution
    given, places = np.load(tmp_path / "given.npz"), np.load(tmp_path / "places.npz")
    for role in (*case.inputs, case.result):
        if role is not case.result or case.beta:
            np.testing.assert_array_equal(given[role], bits_of(data.tensor(case, role)))
        placement = case.placements[role]
        assert tuple(places[role]) == (placement.offset_bytes, *placement.byte_strides)
