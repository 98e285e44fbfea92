"""What `replay` says of a fault whose findings come out differently."""

from xml.etree import ElementTree

import pytest
from corpus.samples import CRASH, PADDING, environment
from release.surface import command

from convfuzz.commands.replay import ReplayedFault
from convfuzz.records.fault import Fault, Mark, MarkState
from convfuzz.records.replay import Outcome, Replay

KERNEL = """
from convfuzz.targets.example import convolve

def conv(case, x, w, y):
    convolve(case, x, w, y)
    if {small} and max(case.stride) >= 3:
        y += 1
    if case.x[0] >= 5:
        y += 2
"""
SMALL, LARGE = "fwd x=1x1x1 w=1x1x1 stride=3", "fwd x=5x1x1 w=1x1x1"
TARGET = ["--target", "mine.py:conv"]


@pytest.mark.slow
def test_after_a_partial_fix_the_case_shown_is_the_one_that_still_fails(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL.format(small=True))
    ids = [each["id"] for each in command(["minimize", SMALL, LARGE, *TARGET, "--json"], tmp_path).records]
    assert command(["join", *ids], tmp_path).status == 0
    (tmp_path / "mine.py").write_text(KERNEL.format(small=False))
    done = command(["replay", *TARGET, "--json", "--junit", "out.xml"], tmp_path)
    assert [(each["status"], each["case"]) for each in done.records] == [("reproduced", LARGE)]
    assert LARGE in done.err and SMALL not in done.err
    assert ElementTree.parse(tmp_path / "out.xml").find(".//failure").text == f"{LARGE} plan=function"


def test_of_findings_that_all_recur_the_one_shown_is_the_one_that_fails_the_gate():
    findings = (PADDING, CRASH)

    def results(passing=None):
        return {
            f.id: Replay(f.id, environment(), Outcome("passes" if f is passing else "fails"), f.id)
            for f in findings
        }

    for one, other in (findings, findings[::-1]):
        regressed = ReplayedFault(Fault(findings), results(), [results(passing=one)])
        unmarked = ReplayedFault(
            Fault(findings, marks={other.id: Mark(other.id, MarkState.KNOWN)}), results()
        )
        assert [(each.finding, each.detail) for each in (regressed, unmarked)] == [(one, one.id)] * 2
