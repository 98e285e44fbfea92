"""0 only if what was asked was checked, 1 only for the target's fault, and 2 with a cause for the rest."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from corpus.samples import fill
from driving import planted
from release.surface import command

from convfuzz import Case
from convfuzz.cli import check, output
from convfuzz.corpus.store import Corpus
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.run import Run, Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve

CASE = "fwd x=1x2x5 w=3x2x2"
EXAMPLE = ["--target", "example"]
TWO_BUGS = """
import os
from convfuzz.targets.example import convolve

def two_bugs(case, x, w, y):
    convolve(case, x, w, y)
    if case.dtype == "bf16" and case.op == "fwd" and not os.environ.get("MENDED"):
        y += 1
    if case.dtype == "bf16" and case.op == "wgrad":
        x[...] = 0
"""


def last_line(done):
    return (done.err if done.status > 1 else done.out).splitlines()[-1]


def started(*arguments, cwd, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "convfuzz", *arguments], cwd=cwd, **pipes | settings)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["check", CASE, "wgrad x=1x2x5 w=3x2x2", *EXAMPLE], 0, "2 of 2 cases pass"),
        (["check", *CASE.split(), "dgrad", "x=1x2x5", "w=3x2x2", *EXAMPLE], 0, "2 of 2 cases"),
        (["check", CASE, f"{CASE} plan=gone", *EXAMPLE], 2, f"got no verdict: {CASE} plan=gone"),
        (
            ["check", CASE, "fwd x=1x9000x1 w=1x9000x1 dtype=f16 compute=f16 data=normal", *EXAMPLE],
            2,
            "no verdict",
        ),
        (["check", CASE, "--target", planted("off_by_one")], 1, "1 of 1 case fails"),
        (["check", "fwd x=1x1x4000000 w=1x1x2000000", *EXAMPLE], 2, "past the limit of 3,600 s"),
        (["burn", CASE, "--time", "0", *EXAMPLE], 2, "no time"),
        (["burn", CASE, "--count", "2", *EXAMPLE], 0, "nothing failed in 2 repeats"),
        (["replay", "--fail-on", "regression"], 2, "--baseline"),
        (["run", "shapes", "--from", "cases.txt"], 2, "takes no --address, --from"),
        (["--version"], 0, "convfuzz 0."),
        (["run", "--cases", "5", "--min-cases", "6", *EXAMPLE], 2, "can't be met"),
    ],
)
def test_the_last_line_says_why_the_status_is_what_it_is(tmp_path, arguments, status, words):
    done = command(arguments, tmp_path)
    assert (done.status, words in last_line(done)) == (status, True), done


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ZeroDivisionError("division by zero"), "ZeroDivisionError: division by zero"),
        (RuntimeError("Traceback (most recent call last):\n  ...\nKeyError: 'k'"), "KeyError: 'k'"),
        (EOFError(), "EOFError"),
        (BrokenPipeError(32, "Broken pipe"), "Broken pipe"),
        (ModuleNotFoundError("No module named 'ray'"), "installation is broken"),
        (MemoryError(), "too little memory"),
    ],
)
def test_our_own_trouble_is_exit_2_with_one_line(tmp_path, monkeypatch, error, words):
    def broken(*_):
        raise error

    monkeypatch.setattr("convfuzz.cli.run.prepare", broken)
    done = command(["run"], tmp_path)
    assert (done.status, words in done.err, done.err.count("\n")) == (2, True, 1)
    assert "in broken" in command(["run"], tmp_path, CONVFUZZ_TRACEBACK="1").err


@pytest.mark.parametrize("arguments", [["check", CASE, *EXAMPLE], ["list", "--json", "--corpus", "shipped"]])
def test_a_closed_pipe_is_no_fault(tmp_path, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    process = started(*arguments, cwd=tmp_path, stdout=writing)
    os.close(writing)
    assert process.communicate()[1] == "convfuzz: The output was closed before the command had finished.\n"
    assert process.returncode == 2


def test_an_output_that_lacks_a_character_gets_an_escape(tmp_path):
    corpus = fill(tmp_path)
    arguments = ("show", corpus.findings()[0].id, "--verbose", "--corpus", ".")
    process = started(
        *arguments, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "latin-1"}, encoding="latin-1"
    )
    assert ("\\u2265 17" in process.communicate()[0], process.returncode) == (True, 0)


def test_sigterm_ends_any_command_with_130_however_often_it_comes(tmp_path):
    process = started("check", "fwd x=1x1x400000 w=1x1x200000", *EXAMPLE, cwd=tmp_path)
    assert "its reference alone takes about" in process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1].splitlines()[-1], process.returncode) == (
        "convfuzz: Exit 130: interrupted.",
        130,
    )


def test_a_silence_is_broken_by_the_innermost_task(monkeypatch):
    said = []
    monkeypatch.setattr(output, "_SILENCE_SECONDS", (0, 0))
    monkeypatch.setattr(output, "warn", said.append)
    with output.working(None), output.working("Replaying") as doing:
        doing("fault 2 of 3")
        ends = time.monotonic() + 30
        while not said and time.monotonic() < ends:
            time.sleep(0.01)
    assert said[0].endswith("s] Replaying: fault 2 of 3")


def test_check_names_a_missing_refusal_with_its_limit_below_a_defect(capsys):
    case, wrong = Case.parse(f"{CASE} dtype=f16"), Verdict.WRONG
    runs = [
        Run(case, Plan("engine71", Traits(compiled=True, tf32=True)), wrong, rank=0),
        Run(case, Plan("engine1"), wrong),
    ]
    check._say_case(output.Output(as_json=True), case, runs, {}, "cudnn", verbose=False)
    said = capsys.readouterr()
    lesser, defect = map(json.loads, said.out.splitlines())
    assert (lesser["kind"], defect["kind"], "NHWC" in lesser["limit"]) == ("missing-refusal", "defect", True)
    assert ("A bug" in lesser["explanation"], "A bug" in defect["explanation"]) == (False, True)
    assert said.err.index("engine1") < said.err.index("A missing refusal") < said.err.index(lesser["limit"])


def test_no_library_is_named_for_a_function_or_a_given_result(tmp_path):
    np.save(tmp_path / "zeros.npy", np.zeros((1, 3, 4), "f4"))
    for arguments in (["--result", "zeros.npy"], ["--target", planted("off_by_one")]):
        done = command(["check", f"{CASE} data=const:1", *arguments, "--verbose"], tmp_path)
        assert (done.status, "library" in done.out, "choice" in done.out) == (1, False, False), done.out


def test_hashes_are_for_verbose(tmp_path):
    brief, full = (command(["check", CASE, *EXAMPLE, *more], tmp_path).out for more in ([], ["--verbose"]))
    assert ("inputs:" in brief, "inputs:" in full) == (False, True)


def store(folder, op):
    with Sandbox(resolve(f"{folder / 'mine.py'}:two_bugs")) as sandbox:
        (run,) = sandbox.run(Case.parse(f"{op} x=1x1x1 w=1x1x1 dtype=bf16"))
        finding = Finding(run, run.pinned, sandbox.environment, best_rank=0)
    Corpus.open(str(folder / "convfuzz-corpus"), write=True).add_findings([finding])
    return finding.id


@pytest.fixture
def bugs(tmp_path):
    """Runs a command on a function whose first fault is stored and marked as known."""
    (tmp_path / "mine.py").write_text(TWO_BUGS)
    command(["mark", store(tmp_path, "fwd"), "known"], tmp_path)
    return lambda *words, **variables: command(
        [*words, "--target", "mine.py:two_bugs"], tmp_path, **variables
    )


def test_a_mark_hides_no_other_fault(bugs, tmp_path):
    assert "excused: 1 fault (marked known)" in last_line(bugs("replay"))
    second = store(tmp_path, "wgrad")
    done = bugs("replay", MENDED="1")
    assert (done.status, last_line(done)) == (1, f"Exit 1: 1 of 2 faults fails: {second}.")
    assert bugs("replay", "--fail-on", "new").status == 0, "one is old, and the other is marked"
    assert "first choice" not in command(["list"], tmp_path).out + command(["show", second], tmp_path).out


@pytest.mark.parametrize("table", ["findings", "marks"])
def test_no_gate_rests_on_a_damaged_corpus(bugs, tmp_path, table):
    for file in (tmp_path / "convfuzz-corpus" / table).iterdir():
        file.write_bytes(file.read_bytes()[:200])
    done = bugs("replay", "--junit", "j.xml")
    assert (done.status, f"damaged ({table}/" in last_line(done)) == (2, True)
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("errors") == "1"


def test_a_withdrawn_fault_opens_says_why_and_fails_no_gate(tmp_path):
    def shipped(*arguments):
        return command([*arguments, "--corpus", "shipped"], tmp_path)

    assert "Withdrawn" in shipped("show", "caae0beefc7f").out
    assert shipped("replay", "caae0beefc7f").status == 0
    listed = shipped("list", "--json").records
    assert "caae0beefc7f" in shipped("list", "--kind", "withdrawn", "--json").records[0]["ids"]
    kinds = [each["kind"] for each in listed]
    assert kinds == sorted(kinds, key=["defect", "missing-refusal", "missing-note"].index)
    assert all(bool(each["limit"]) == (each["kind"] != "defect") for each in listed)
    lesser = listed[-1]
    assert lesser["limit"] in shipped("show", lesser["id"]).out
    assert lesser["limit"] in shipped("list").out
