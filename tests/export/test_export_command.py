import ast
import subprocess
import sys
from dataclasses import replace

import pytest
from export.exporting import assert_proves, claimed, exported, minimized, planted, store
from markdown_it import MarkdownIt

from convfuzz.cli.export import command
from convfuzz.errors import UserError
from convfuzz.export.destination import publish
from convfuzz.export.folder import export
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from convfuzz.targets.registry import resolve

LINE = "fwd x=2x3x5 w=2x3x2 pad=5"
HOSTILE = (
    'a"""\nraise SystemExit(7) # */ `x` ``` <script>b</script> [c](http://d) ![e](f) | **g** \x1b[31m ??/\\'
)


def test_a_planted_fault_goes_from_a_failing_run_to_a_report_and_a_regression_test(tmp_path):
    spec = planted("wrong")
    finding = minimized(spec, LINE)
    record = exported(tmp_path, finding, "--target", spec.option)
    assert_proves(record, "repro.py")
    report = (tmp_path / "out" / "report.md").read_text()
    assert report.startswith("# wrong(): f32 forward convolution gives wrong values\n")
    for wanted in (
        "pad ≥ 3",
        "pad `2` in place of `3` on the last axis",
        "| **fails**: 1 of ",
        "exact result",
        finding.id,
    ):
        assert wanted in report
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--disable-plugin-autoload"]
    done = subprocess.run(command, cwd=tmp_path / "out", capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout
    assert f"test_fault_{finding.id}_is_fixed" in done.stdout


def exported_claim(tmp_path, name, line, **fields):
    finding = claimed(line, target=f"function:{name}", **fields)
    seen = export(Fault((finding,)), planted(name), tmp_path, layer_seconds=0).seen
    return seen.programs["repro.py"], (tmp_path / "report.md").read_text()


@pytest.mark.slow
def test_a_control_is_found_where_the_stored_one_fails(tmp_path):
    stale = Region(passing=(claimed(LINE).run.case,))
    seen, report = exported_claim(tmp_path, "wrong", LINE, region=stale)
    assert seen.proves
    assert "pad `0` in place of `5`" in report


def test_the_report_says_so_when_the_fault_does_not_show(tmp_path):
    seen, report = exported_claim(tmp_path, "wrong", "fwd x=2x3x5 w=2x3x2")
    assert not seen.proves
    assert "did not show the fault" in report
    assert "**fails**" not in report


@pytest.mark.slow
def test_no_run_runs_nothing_and_claims_nothing(tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record = exported(
        tmp_path, claimed(LINE, target="function:f"), "--no-run", "--target", tmp_path / "trap.py:f"
    )
    assert record["reproducers"]["repro.py"]["fault"] == "not-run"
    assert "They were not run" in (tmp_path / "out" / "report.md").read_text()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("target", "given", "words"),
    [
        ("function:f", None, "--target FILE.py:f"),
        ("os.py:system", None, "--target"),
        ("cudnn", "torch", "not of torch"),
    ],
)
def test_a_target_comes_from_the_user_and_must_be_the_faults(tmp_path, target, given, words):
    id = store(tmp_path / "corpus", claimed(LINE, target=target))
    with pytest.raises(UserError, match=words):
        command(id, tmp_path / "out", target=given, location=str(tmp_path / "corpus"))
    assert not (tmp_path / "out").exists()


def test_text_from_a_corpus_stays_text(tmp_path):
    finding = claimed(
        f"{LINE} plan=engine1/default", agreeing=(Plan(HOSTILE),), kernels=(HOSTILE,), twins=(HOSTILE,)
    )
    environment = Environment(
        "cudnn", HOSTILE, {"version": HOSTILE, HOSTILE: HOSTILE}, (HOSTILE,), on_gpu=True
    )
    run = replace(finding.run, detail=HOSTILE)
    finding = replace(finding, environment=environment, run=run, siblings=(replace(run, plan=Plan(HOSTILE)),))
    names, *_ = export(Fault((finding,)), resolve("cudnn"), tmp_path, run=False)
    for name in (name for name in names if name.endswith(".py")):
        tree = ast.parse((tmp_path / name).read_text())
        assert "SystemExit(7)" in ast.get_docstring(tree)
        assert "SystemExit(7)" not in "".join(map(ast.unparse, tree.body[1:]))
    lines = [line for line in (tmp_path / "repro.cpp").read_text().splitlines() if "SystemExit" in line]
    assert lines and all(line.startswith("//") and "\\" not in line for line in lines)
    page = MarkdownIt("commonmark").enable("table").render((tmp_path / "report.md").read_text())
    assert "&lt;script&gt;" in page
    for markup in ("<script", "<a ", "<img", "<strong>g", "\x1b"):
        assert markup not in page
    assert page.count("<h1>") == 1


def test_an_export_replaces_its_own_files_and_leaves_the_users(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, {"report.md": b"old", "stale.py": b"old", "edited.py": b"old"})
    (tmp_path / "edited.py").write_text("mine")
    publish(tmp_path, {"report.md": b"new"})
    left = {file.name: file.read_text() for file in tmp_path.iterdir() if not file.name.startswith(".")}
    assert left == {"notes.txt": "mine", "edited.py": "mine", "report.md": "new"}


@pytest.mark.parametrize("how", ["own", "edited", "link"])
def test_a_users_file_in_the_way_stops_the_export_before_anything_is_written(tmp_path, how):
    if how == "edited":
        publish(tmp_path, {"repro.py": b"old"})
    if how == "link":
        (tmp_path / "repro.py").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "repro.py").write_text("mine")
    with pytest.raises(UserError, match=r"repro\.py exists"):
        export(Fault((claimed(LINE),)), resolve("onednn"), tmp_path, run=False)
    assert (tmp_path / "repro.py").read_text() == "mine"
    assert not (tmp_path / "report.md").exists()
