import json

import pytest
from export.small_target import Small
from typer.testing import CliRunner

from convfuzz.cli.main import build_app
from convfuzz.targets.registry import KINDS


@pytest.mark.slow
def test_one_module_and_one_registry_entry_make_a_target_whose_faults_export(tmp_path):
    def convfuzz(*arguments):
        arguments = [*arguments, "--corpus", str(tmp_path / "corpus"), "--json"]
        done = CliRunner().invoke(build_app(arguments[0]), arguments, catch_exceptions=False)
        return json.loads(done.stdout.splitlines()[0])

    KINDS.append(Small())
    try:
        found = convfuzz("minimize", "fwd x=2x3x20 w=4x3x7", "--target", "small")
        exported = convfuzz("export", found["id"], "-o", str(tmp_path / "out"), "--layer-seconds", "0")
    finally:
        KINDS.pop()
    assert exported["reproducers"]["repro.py"]["fault"] == "failed"
    assert exported["reproducers"]["repro.py"]["control"] == "passed"
    report = (tmp_path / "out" / "report.md").read_text()
    assert report.startswith("# Small 1.0: f32 forward convolution on loops gives wrong values\n")
    assert "filter size ≥ 5" in report
