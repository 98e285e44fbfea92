"""Which pairs of findings the halfway experiment is tried on."""

from types import SimpleNamespace

import pytest
from campaign.scripted import gpu

from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.triage import experiments


def finding(settings):
    run = Run(Case.parse(f"fwd x=1x1x1 w=1x1x1 {settings}"), Plan("engine"), Verdict.WRONG)
    return Finding(run, run.pinned, gpu())


@pytest.mark.parametrize(("earlier", "is_linked"), [("pad=12", True), ("offset=0,1,0", False)])
def test_a_halfway_case_with_all_of_one_findings_needs_but_its_type_shows_nothing(
    monkeypatch, earlier, is_linked
):
    always_fails = SimpleNamespace(retest=lambda case: SimpleNamespace(same=True))
    monkeypatch.setattr(experiments, "Retester", lambda *_, **__: always_fails)
    links = experiments.links_of(None, finding("stride=9 dtype=bf16"), [finding(f"{earlier} dtype=f16")], 1)
    assert bool(links) == is_linked
