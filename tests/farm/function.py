"""The tests' side of kernel.py: putting it in a user's folder, and what a campaign on it must find."""

import shutil
from pathlib import Path

from farm.kernel_limits import LARGEST_GOOD_BATCH
from farm.rig import PLAIN

from convfuzz.corpus import catalog
from convfuzz.generate.config import load_config
from convfuzz.generate.source import Source
from convfuzz.targets.function.target import FunctionTarget

SEED = 5
CAMPAIGN = ["run", PLAIN, "--seed", SEED, "--workers", 1, "--target", "mine/kernel.py:conv"]


def write_function(folder):
    (folder / "mine").mkdir()
    for file in Path(__file__).parent.glob("kernel*.py"):
        shutil.copy(file, folder / "mine")


def assert_each_counted_once(summary, indices, log, corpus):
    """And that the function's one fault is all that was found. Returns the cases that fail."""
    source = Source(load_config(str(PLAIN)), SEED, False, FunctionTarget(lambda case, x, w, y: None).takes())
    cases = [source.case(i) for i in indices]
    failing = [case for case in cases if case.x[0] > LARGEST_GOOD_BATCH]
    assert set(map(str, cases)) <= set(log)
    assert summary["cases"] == summary["runs"] == len(cases)
    assert summary["verdicts"].pop("wrong") == len(failing)
    assert summary["verdicts"].keys() <= {"pass", "inconclusive"}
    assert [fault.verdict for fault in catalog.faults(corpus)] == ["wrong"]
    assert not summary["dismissed"]
    return failing
