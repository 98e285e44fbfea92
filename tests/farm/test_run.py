"""`convfuzz run` from end to end, on the Ray that it starts for itself."""

import os
import socket
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from driving import convfuzz, planted
from farm.rig import PLAIN, Running, finished

from convfuzz.corpus.store import Corpus

OTHER_BUILD = os.environ.get("CONVFUZZ_TEST_ONEDNN")
IMPATIENT = {"CONVFUZZ_DEADLINE_SCALE": "0.1"}


@pytest.mark.slow
def test_five_planted_symptoms_are_found_minimized_stored_and_replayed(tmp_path):
    target = ("--target", planted("five_symptoms"))
    run = finished("run", PLAIN, "--cases", 250, "--seed", 1, *target, cwd=tmp_path, variables=IMPATIENT)
    assert (run.status, run.summary["cases"], run.summary["faults"]) == (1, 250, 5)

    listed = convfuzz("list", "--json", cwd=tmp_path).records
    assert {each["verdict"]: each["case"] for each in listed} == {
        "wrong": "fwd x=1x1x1 w=1x1x1 pad=3",
        "unwritten": "fwd x=1x4x1 w=1x4x1",
        "out-of-bounds": "fwd x=1x1x1 w=1x1x1 stride=3",
        "crash": "fwd x=3x2x1 w=2x1x1 groups=2",
        "hang": "fwd x=1x1x1 w=1x1x1 dilation=3",
    }
    convfuzz("mark", listed[0]["id"], "known", cwd=tmp_path)
    replay = finished("replay", *target, "--junit", "gate.xml", cwd=tmp_path, variables=IMPATIENT)
    assert replay.status == 1
    assert [(each["id"], each["status"]) for each in replay.records] == [
        (each["id"], "reproduced") for each in listed
    ]
    gate = ElementTree.parse(tmp_path / "gate.xml")
    assert (len(gate.findall(".//testcase")), len(gate.findall(".//failure"))) == (5, 4)


@pytest.mark.slow
def test_the_example_has_no_fault(tmp_path):
    run = finished("run", "--cases", 300, "--seed", 2, "--target", "example", cwd=tmp_path)
    assert (run.status, run.summary["faults"], run.summary["pending"]) == (0, 0, 0)
    assert run.summary["verdicts"]["pass"] > 250


@pytest.mark.slow
def test_two_campaigns_share_a_corpus_and_the_number_of_workers_changes_no_case(tmp_path):
    arguments = ["run", PLAIN, "--cases", 60, "--seed", 3, "--target", planted("off_by_one"), "--workers"]
    with Running(*arguments, 1, cwd=tmp_path) as one, Running(*arguments, 2, cwd=tmp_path) as two:
        assert (one.wait(), two.wait()) == (1, 1)
    hits = pd.read_parquet(tmp_path / "convfuzz-corpus" / "hits").drop_duplicates("id")
    ours, theirs = (sorted(lines) for _, lines in hits.groupby("campaign").line)
    assert ours == theirs and len(ours) > 50
    assert not Corpus.open(one.corpus).pending()
    assert convfuzz("corpus", "verify", cwd=tmp_path).returncode == 0


@pytest.mark.skipif(not OTHER_BUILD, reason="CONVFUZZ_TEST_ONEDNN names no second build of oneDNN")
def test_only_a_fault_that_the_baseline_lacks_is_a_regression(tmp_path):
    newer, both = "layout=nhwc ygap=0,0,1", "layout=nhwc beta=1 offset=0,0,1"
    (tmp_path / "cases.txt").write_text(f"fwd x=2x1x1 w=1x1x1 {newer}\nfwd x=1x8x1 w=8x8x1 {both}\n")
    builds = ["--library", OTHER_BUILD, "--baseline", Path(sys.prefix, "lib")]
    run = finished("run", "--from", "cases.txt", "--target", "onednn", "--workers", 1, *builds, cwd=tmp_path)
    assert run.status == 1
    regressions = {each["verdict"]: each["regression"] for each in run.summary["met"]}
    assert regressions == {"out-of-bounds": True, "crash": False}


SPREADING = """from convfuzz.targets.example import convolve
def conv(case, x, w, y):
    convolve(case, x, w, y)
    y[(0,) * y.ndim] += case.stride[-1] >= 3 and x.shape[0] <= {}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("stored", "batches", "status"), [(True, 9, 1), (False, 9, 1), (True, 2, 0)])
def test_an_old_fault_that_spreads_to_more_cases_is_a_regression(tmp_path, stored, batches, status):
    (tmp_path / "old").mkdir()
    for folder in (tmp_path, tmp_path / "old"):
        (folder / "k.py").write_text(SPREADING.format(2))
    # Only the fifth is beyond the old fault, and it shrinks into that.
    lines = [f"fwd x={batch}x2x{9 + n} w=2x2x2 stride=3" for n, batch in enumerate([1, 2, 1, 2, 5, 1])]
    (tmp_path / "cases.txt").write_text("\n".join(lines))
    target = ("--target", "k.py:conv")
    if stored:
        assert convfuzz("minimize", lines[0], *target, cwd=tmp_path).returncode == 1
    (tmp_path / "k.py").write_text(SPREADING.format(batches) + "# The next version.")
    run = finished(
        "run", "--from", "cases.txt", *target, "--baseline", "old/k.py", "--workers", 1, cwd=tmp_path
    )
    assert (run.status, run.summary["upgrade"]["regressions"]) == (status, status)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--address", "127.0.0.1:{closed}"], "Can't reach a Ray cluster at 127.0.0.1:"),
        (["--address", "ray://127.0.0.1:{closed}"], "is not HOST:PORT or auto"),
        (["--corpus", "bad.toml/corpus"], "bad.toml"),
        (["--target", "onednn", "--library", "nowhere"], "nowhere"),
        (["--target", "cudn"], "Did you mean cudnn?"),
        (["bad.toml"], "Did you mean dtype?"),
        (["--from", "bad.txt"], "takes 3 channels"),
        (["--time", "soon"], "soon"),
        (["--resume"], "no corpus"),
    ],
)
def test_bad_input_ends_a_run_with_its_cause(tmp_path, arguments, words):
    (tmp_path / "bad.toml").write_text('[random]\ndtpye = "f16"\n')
    (tmp_path / "bad.txt").write_text("fwd x=1x4x9x9 w=8x3x3x3\n")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        done = convfuzz(
            "run", *(each.format(closed=unheard.getsockname()[1]) for each in arguments), cwd=tmp_path
        )
    assert done.returncode == 2 and words in " ".join(done.stderr.split())
