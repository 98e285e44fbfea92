"""convfuzz as pip installs it, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from driving import convfuzz, planted

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_an_installed_wheel_finds_and_exports_a_fault_and_has_the_shipped_ones(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, ROOT], check=True)

    def installed(program, *arguments):
        variables = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [program, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True
        )

    assert installed(sys.executable, "-c", "import convfuzz; print(convfuzz.__file__)").stdout.startswith(
        str(site)
    )
    script, target = site / "bin/convfuzz", ("--target", planted("off_by_one"))
    run = installed(script, "run", "--cases", "3", "--seed", "1", "--workers", "1", "--json", *target)
    assert run.returncode == 1, run.stderr
    fault = next(each for each in map(json.loads, run.stdout.splitlines()) if each["event"] == "fault")
    assert "repro.py: fails" in installed(script, "export", fault["id"], "-o", "report", *target).stdout
    listing = ("list", "--corpus", "shipped", "--json")
    assert installed(script, *listing).stdout == convfuzz(*listing, cwd=tmp_path).stdout != ""
