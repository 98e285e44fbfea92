"""Upgrades between two real builds: the installed oneDNN 3.2, and 3.13 from CONVFUZZ_TEST_ONEDNN."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from corpus.samples import changed, convfuzz, fill
from release.surface import command

from convfuzz.case.case import Case
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import Mark, MarkState
from convfuzz.records.finding import Finding
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve
from convfuzz.words import counted

OLD = Path(sys.prefix) / "lib" / "libdnnl.so.3"
NEW = os.environ.get("CONVFUZZ_TEST_ONEDNN")

# The first needs AVX-512, and the second AVX2.
FAILS_IN_OLD = """fwd x=1x2x2x5 w=53383x2x1x2 dilation=3 dtype=i8 layout=nhwc seed=6 plan=x64:gemm_s8s8s32:jit
fwd x=1x8x8 w=8x1x8 groups=8 dtype=i8 plan=jit_uni_int8:avx2/blocked"""
FAILS_IN_NEW = "wgrad x=2x2x5x8 w=2x2x2x2 xgap=0,8,0,0 plan=x64:gemm:jit"
# 3.2 has no such plan for the first, which needs AVX-512.
REGRESSIONS = ["fwd x=1x1x6 w=2x1x1 dtype=i8", "dgrad x=1x1x1 w=3809x1x1 stride=3 pad=1"]
FAILS_IN_BOTH = "wgrad x=32x4x32x32 w=8x4x1x1 stride=2 layout=nhwc plan=jit_1x1:avx2"

pytestmark = pytest.mark.skipif(not OLD.exists(), reason="needs the installed oneDNN")
needs_new = pytest.mark.skipif(not NEW, reason="needs oneDNN 3.13 in CONVFUZZ_TEST_ONEDNN")


def found(corpus, lines, library):
    with Sandbox(resolve("onednn", library)) as sandbox:
        runs = (run for line in lines.splitlines() for run in sandbox.run(Case.parse(line)))
        run = next((run for run in runs if run.verdict.fails), None)
        if run is None:
            pytest.skip(f"{sandbox.environment.label} doesn't have this fault: {lines}")
        finding = Finding(run, run.pinned, sandbox.environment, best_rank=run.rank)
    corpus.add_findings([finding])
    return finding.id


def compare(corpus, *libraries):
    options = [f"--library={library}" for library in libraries]
    done = command(["compare", "--json", "--corpus", corpus.location, *options], corpus.location)
    assert done.status in (0, 1), done.err
    return done.status, {line["id"]: line for line in done.records}


def statuses(line):
    return [cell["status"] for cell in line["environments"]]


@needs_new
def test_a_case_that_the_newer_build_passes_has_a_first_good_version(tmp_path):
    corpus = Corpus.open(str(tmp_path), write=True)
    id = found(corpus, FAILS_IN_OLD, OLD)
    status, lines = compare(corpus, NEW, OLD)
    assert (status, statuses(lines[id])) == (0, ["failing", "fixed"])
    assert (lines[id]["first_bad"][:4], lines[id]["first_good"][:5]) == ("3.2.", "3.13.")
    assert compare(corpus) == (0, lines), "the results are stored"


@needs_new
def test_faults_of_the_newer_build_fail_the_command_unless_both_builds_have_them_and_they_are_known(tmp_path):
    corpus = fill(tmp_path)
    both, new = found(corpus, FAILS_IN_BOTH, OLD), found(corpus, FAILS_IN_NEW, NEW)
    status, lines = compare(corpus, OLD, NEW)
    assert (status, set(lines)) == (1, {both, new})
    assert statuses(lines[both]) == ["failing", "still failing"]
    assert (lines[new]["first_bad"][:5], lines[new]["first_good"]) == ("3.13.", None)
    ahead = command(["compare", both, "--library", OLD, "--fail-on", "regression", "--corpus", "."], tmp_path)
    assert (ahead.status, ahead.out.startswith("0 regressions, 0 fixed, 1 unchanged, from onednn 3.2")) == (
        0,
        True,
    )
    for id in (both, new):
        corpus.add_mark(Mark(id, MarkState.KNOWN))
    assert compare(corpus, NEW)[0] == 1, "no mark hides a regression from the stored version"
    assert command(["compare", both, "--library", NEW, "--corpus", "."], tmp_path).status == 0


def test_two_builds_that_state_one_version_stay_apart(tmp_path):
    corpus = Corpus.open(str(tmp_path / "corpus"), write=True)
    id = found(corpus, FAILS_IN_BOTH, OLD)
    _, lines = compare(corpus, OLD, shutil.copy(OLD, tmp_path))
    (tmp_path / OLD.name).unlink()
    assert [cell["version"].partition(" ")[2] for cell in lines[id]["environments"]][-2:] == [
        "(build 1)",
        "(build 2)",
    ]


def test_a_missing_build_or_one_without_faults_is_exit_2(tmp_path):
    fill(tmp_path)
    for library, words in ((tmp_path / "absent", "doesn't exist"), (OLD, "no fault of onednn")):
        done = convfuzz("compare", "--corpus", tmp_path, "--library", library)
        assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.slow
def test_compare_loads_the_tensors_of_an_original_case(tmp_path):
    corpus = Corpus.open(str(tmp_path), write=True)
    np.savez(tmp_path / "own.npz", x=np.ones((1, 1, 3)), w=np.ones((1, 1, 1)))
    checked = convfuzz(
        "check", "fwd x=1x1x3 w=1x1x1", "--tensors=own.npz", "--corpus=.", "--json", cwd=tmp_path
    )
    own = Case.parse(json.loads(checked.stdout.splitlines()[0])["case"])
    with Sandbox(resolve("onednn", OLD)) as sandbox:
        run = changed(sandbox.run(own.replace(data="ints"))[0], verdict=Verdict.WRONG)
        corpus.add_findings([Finding(run, own, sandbox.environment)])
    assert compare(corpus, OLD)[0] == 0


def fails_on(library, line):
    with Sandbox(resolve("onednn", library)) as sandbox:
        return any(run.verdict.fails for run in sandbox.run(Case.parse(line)))


@needs_new
@pytest.mark.slow
def test_the_upgrade_gets_one_verdict_in_all_four_places_and_it_is_stored(tmp_path):
    lines = [line for line in REGRESSIONS if fails_on(NEW, line)]
    if not lines:
        pytest.skip("this CPU shows no regression of 3.13")
    corpus = Corpus.open(str(tmp_path / "convfuzz-corpus"), write=True)
    fixed, both = found(corpus, FAILS_IN_OLD, OLD), found(corpus, FAILS_IN_BOTH, OLD)
    (tmp_path / "cases.txt").write_text("\n".join(lines))
    verdict = f"{counted(len(lines), 'regression')}, 1 fixed, 1 unchanged"
    builds = ["--library", NEW, "--baseline", OLD]

    search = ["run", "--from", "cases.txt", "--workers", "1", "--no-shipped"]
    done = convfuzz(*search, *builds, "--json", cwd=tmp_path)
    summary = json.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, summary["upgrade"]["verdict"]) == (1, verdict), done.stderr
    regressions = {each["id"] for each in summary["met"] if each["regression"]}

    command(["report"], tmp_path)
    assert verdict in (tmp_path / "convfuzz-report.html").read_text().partition("</h1>")[0]
    assert {
        each["id"] for each in command(["list", "--json"], tmp_path).records if each["regression"]
    } == regressions
    assert all("a regression: first bad 3.13" in command(["show", id], tmp_path).out for id in regressions)

    gates = (["replay", *builds], ["compare", "--library", NEW, "--library", OLD, "--fail-on", "regression"])
    for gate in gates:
        done = command(gate, tmp_path)
        assert (done.status, done.out.startswith(f"{verdict}, from onednn 3.2")) == (1, True), done
        assert command([*gate, fixed, both], tmp_path).status == 0
    assert command(["replay", both, *builds, "--fail-on", "any"], tmp_path).status == 1

    (broken := tmp_path / "broken" / OLD.name).parent.mkdir()
    broken.write_text("no library")
    for id, ends in ((min(regressions), ["3.2", "3.13", None]), (fixed, [None, "3.2", "3.13"])):
        done = command(["bisect", id, NEW, broken, OLD, "--json"], tmp_path)
        dated = [done.records[0][key] for key in ("last_good", "first_bad", "first_good")]
        assert [each and each.rpartition(".")[0] for each in dated] == ends
        assert (done.status, "Skipping" in done.err) == (0, True)
