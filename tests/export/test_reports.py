"""What a report says, and what the shipped faults' exports do."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from export.exporting import assert_proves, claimed, convfuzz, exported, minimized, planted, written

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.export import listed, toolchain
from convfuzz.export.control import stored_control
from convfuzz.export.folder import export
from convfuzz.export.leading import stored_lead
from convfuzz.export.sources import reproducers
from convfuzz.export.subject import Subject
from convfuzz.history.builds import Build
from convfuzz.history.change import Change
from convfuzz.history.table import Cell, Span
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Outcome, Replay
from convfuzz.targets.registry import resolve

LIBRARY = os.environ.get("CONVFUZZ_TEST_ONEDNN")
SHIPPED = catalog.faults(Corpus.open("shipped"))


def report_of(tmp_path, id):
    fault = catalog.pick(SHIPPED, id, "shipped")
    export(fault, resolve(fault.target), tmp_path, run=False)
    return (tmp_path / "report.md").read_text()


def test_a_report_leads_with_its_condition_and_a_case_on_which_the_library_picks_the_plan(tmp_path):
    report = report_of(tmp_path, "43da7c209262")
    assert re.fullmatch(
        r"\*\*(Its smallest case needs|The cases that were seen to fail have) .*pad ≥ 1[67] on .*\*\*",
        report.splitlines()[2],
    )
    assert "**first choice** for the call below" in report
    assert "doesn't offer" not in report
    assert "compiled with" in report and "`k2=1` blocks `k2=16`" in report


@pytest.mark.parametrize(
    ("id", "kind", "limit"),
    [
        ("124cbe4af190", "missing refusal", "only NHWC"),
        ("1afba9ad3495", "missing note", "REDUCED_PRECISION"),
    ],
)
def test_a_report_gives_the_kind_with_the_documented_limit(tmp_path, id, kind, limit):
    assert re.search(rf"This is a \*\*{kind}\*\*.*{limit}", report_of(tmp_path, id))


def test_a_withdrawn_fault_is_not_reported(tmp_path):
    with pytest.raises(UserError, match="is withdrawn"):
        report_of(tmp_path, "caae0beefc7f")


@pytest.mark.slow
def test_a_report_names_a_regression_with_its_good_and_bad_versions(tmp_path):
    finding = claimed("fwd x=1x1x4 w=1x1x2 plan=ref:any")
    older = replace(finding.environment, versions={"version": "9.14.0"})
    corpus = Corpus.open(str(tmp_path / "corpus"), write=True)
    corpus.add_replays([Replay(finding.id, older, Outcome.PASSES)])
    exported(tmp_path, finding, "--no-run")
    report = (tmp_path / "out" / "report.md").read_text()
    assert report.startswith("# Regression: oneDNN 9.19.0")
    assert "first bad 9.19.0 (after 9.14.0 passed)" in report


@pytest.mark.parametrize(("only", "is_regression"), [((), True), (("another",), False)])
def test_a_regression_of_another_finding_is_not_in_the_title(tmp_path, only, is_regression):
    finding = claimed("fwd x=1x1x4 w=1x1x2 plan=ref:any")
    build = Build(finding.environment, "9.19.0", {})
    span = Span(None, build, None, Cell(build, Change.REGRESSION, only=only))
    export(Fault((finding,)), resolve("onednn"), tmp_path, spans=[span], run=False)
    assert (tmp_path / "report.md").read_text().startswith("# Regression") is is_regression


def test_each_small_exact_shipped_fault_has_short_programs():
    lengths = {}
    for fault in SHIPPED:
        finding, spec = stored_lead(fault).finding, resolve(fault.target)
        if listed.can_list(subject := Subject(finding, stored_control(finding))):
            files = reproducers(subject, spec.kind.reproducer(spec))
            lengths |= {(fault.id, name): text.count(b"\n") for name, text in files.items()}
    assert len(lengths) > 30
    assert {name: count for name, count in lengths.items() if count > 210} == {}


@pytest.mark.slow
def test_a_crash_keeps_its_plans_traits_so_that_the_mended_function_passes(tmp_path):
    spec = planted("noisy_and_crashing")
    finding = minimized(spec, "fwd x=2x3x5 w=2x3x2 pad=4")
    export(Fault((finding,)), spec, tmp_path, layer_seconds=0)
    for variables, status in (({}, 1), ({"MENDED": "1"}, 0)):
        done = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, env=os.environ | variables)
        assert done.returncode == status


@pytest.mark.parametrize(("notes", "status"), [(("keeps-nan",), "failed"), ((), "passed")])
def test_a_lost_infinity_fails_only_where_the_plan_promises_to_keep_it(tmp_path, notes, status):
    finding = claimed("fwd x=1x1x3 w=1x1x1 pad=3 data=const:inf", notes=notes)
    with written(tmp_path, planted("loses_infinities"), finding) as runner:
        assert runner.run([sys.executable, "repro.py"], {}).status == status


@pytest.mark.skipif(not LIBRARY, reason="needs a second oneDNN in CONVFUZZ_TEST_ONEDNN")
@pytest.mark.slow
def test_the_printed_commands_load_the_build_whose_folders_they_are_given(tmp_path):
    finding = minimized(resolve("onednn", LIBRARY), "wgrad x=2x1x1 w=1x1x1 ygap=0,1,0")
    export(Fault((finding,)), resolve("onednn", LIBRARY), tmp_path, framework_seconds=0, layer_seconds=0)
    report = (tmp_path / "report.md").read_text()
    assert LIBRARY not in report and "reorder" not in report.splitlines()[0]
    folders = toolchain.folders_line(resolve("onednn", LIBRARY), finding.environment)
    commands = folders + re.search(r"```sh(\n.*?)```", report, re.DOTALL)[1]
    # The other build is on the path, and beside this Python.
    variables = {"LD_LIBRARY_PATH": f"{sys.prefix}/lib", "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", commands], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.stdout.count(f"oneDNN {finding.environment.versions['version']}\n") == 2, done
    assert done.stdout.count("FAIL: ") == 2


@pytest.mark.skipif(not LIBRARY, reason="needs oneDNN 3.13 in CONVFUZZ_TEST_ONEDNN")
@pytest.mark.slow
@pytest.mark.parametrize("id", ["356bc39da66a", "6ec839f7cff1"])
def test_a_shipped_fault_exports_programs_that_fail_and_pass_their_controls(tmp_path, id):
    options = ["--corpus", "shipped", "--library", LIBRARY, "--json"]
    if '"reproduced"' not in convfuzz("replay", id, *options).stdout:
        pytest.skip("this CPU doesn't have the fault")
    done = convfuzz("export", id, "-o", tmp_path, "--torch-seconds", 0, "--layer-seconds", 0, *options)
    for name in ("repro.py", "repro.cpp"):
        assert_proves(json.loads(done.stdout), name)
