"""deploy/nightly.yml, with its steps run as GitHub would run them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from cli.builds import Builds

from convfuzz.corpus.store import Corpus
from convfuzz.views.campaigns import campaign_rows

WORKFLOW = yaml.safe_load((Path(__file__).parents[2] / "deploy/nightly.yml").read_text())
ON_A_RED_NIGHT_TOO = "${{ !cancelled() && steps.restore.outcome == 'success' }}"


def night(home, name):
    """Each command's status by its step's name. The workspace is new, and only the cache is kept."""
    workspace, cache = home / name, home / "cache"
    (workspace / "results").mkdir(parents=True)
    variables = os.environ | {key: str(value) for key, value in WORKFLOW["env"].items()}
    variables |= {"TARGET": f"{home}/library/kernel.py:conv", "CASES": "60"}
    convfuzz = f'convfuzz() {{ "{sys.executable}" -m convfuzz "$@"; }}\n'
    statuses = {}
    for step in WORKFLOW["jobs"]["night"]["steps"]:
        assert step.get("if") in (None, ON_A_RED_NIGHT_TOO)
        action = step.get("uses", "").partition("@")[0]
        if step.get("name") == "Install" or (any(statuses.values()) and "if" not in step):
            continue
        if action == "actions/cache/restore" and cache.exists():
            shutil.copytree(cache, workspace / step["with"]["path"])
        elif action == "actions/cache/save":
            shutil.rmtree(cache, ignore_errors=True)
            shutil.copytree(workspace / step["with"]["path"], cache)
        elif "run" in step:
            done = subprocess.run(["bash", "-e", "-c", convfuzz + step["run"]], cwd=workspace, env=variables)
            statuses[step["name"]] = done.returncode
    assert {file.name for file in (workspace / "results").iterdir()} == {"replay.xml", "report.html"}
    return statuses


@pytest.mark.slow
def test_the_second_night_is_green_and_a_night_with_something_new_is_red(tmp_path):
    green = {"Search": 0, "Replay what is stored": 0, "Report": 0}
    Builds(tmp_path).plant("library", {1: "wrong"})
    assert night(tmp_path, "first") == green | {"Search": 1}
    assert night(tmp_path, "second") == green
    first, second = campaign_rows(Corpus.open(str(tmp_path / "cache")))
    assert first.campaign.last.verdicts == second.campaign.last.verdicts, "both nights ran the same cases"
    Builds(tmp_path).plant("library", {1: "wrong"}, rest="raises")
    assert night(tmp_path, "third") == green | {"Search": 1}
