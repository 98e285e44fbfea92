"""The maintainers' tool that fills the shipped corpus and its page. The results here are made up."""

import shutil
from dataclasses import replace
from pathlib import Path

import fault_page
import pytest
import ship
from fault_counts import Census, Class, Count, Version, class_of

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.history.history import History
from convfuzz.records.fault import Fault, Mark, MarkState
from convfuzz.records.layer_run import LayerRun
from convfuzz.records.replay import Outcome, Replay
from convfuzz.records.run import Verdict

ROOT = Path(__file__).parents[1]
LATER = Version("99.0", "")


@pytest.fixture(scope="module")
def findings():
    """Two findings of wrong values on one device, and one of an error status."""
    stored = {each.id: each for each in reversed(Corpus.open("shipped").sightings())}
    return [stored[id] for id in ("1125b8beb790", "e1f69a3eb528", "1077e1d425f3")]


def replay(finding, outcome, verdict=None, device=None, **versions):
    old = finding.environment
    new = replace(old, device=device or old.device, versions={"version": LATER.number, **versions})
    return Replay(finding.id, new, Outcome(outcome), verdict=verdict)


@pytest.mark.parametrize(
    ("results", "state", "count"),
    [
        ([{"outcome": "fails"}, {"outcome": "passes"}], "fails", Count(1, 0, 0, 0, 0)),
        ([{"outcome": "passes"}, {"outcome": "others pass"}], "passes", Count(0, 0, 0, 1, 0)),
        ([{"outcome": "passes"}], "passes in part", None),
        ([{"outcome": "others pass"}] * 2, "no plan", None),
        ([{"outcome": "unknown"}, {"outcome": "others pass"}], "–", None),
        ([{"outcome": "fails otherwise"}], "differs", None),
        ([{"outcome": "fails", "verdict": Verdict.ERROR}], "differs", None),
        ([{"outcome": "passes", "device": "another"}] * 2, "–", None),
        ([{"outcome": "passes", "isa": "sse41"}] * 2, "–", None),
    ],
)
def test_a_fault_is_present_or_fixed_only_where_results_show_it(findings, results, state, count):
    fault = Fault(tuple(findings[:2]))
    replays = [replay(finding, **each) for finding, each in zip(findings, results, strict=False)]
    census = Census("cudnn", [fault], History(fault.findings, replays))
    assert (census.state(fault, LATER), census.count(LATER)) == (state, count or Count(0, 0, 0, 0, 1))


def test_an_error_status_is_counted_apart_unless_its_fault_does_worse(findings):
    assert [class_of(Fault(tuple(each))) for each in (findings[2:], findings)] == [Class.ERROR, Class.SERIOUS]


@pytest.mark.parametrize(("build", "newest"), [({}, "99.0"), ({"build": "jit"}, "9.19.0")])
def test_the_headline_counts_on_the_newest_whole_build(findings, build, newest):
    history = History(findings, [replay(findings[0], "fails", **build)])
    assert str(Census("cudnn", [], history).newest) == newest


def test_shipping_adds_the_chosen_rows_without_folders_and_keeps_descriptions(findings, tmp_path, capsys):
    first, second, _ = findings
    source = Corpus.open(str(tmp_path / "source"), write=True)
    environment = replace(second.environment, libraries=("/home/ann/lib/libcudnn.so.9",), unit="gpu-of-ann")
    run = replace(second.run, detail="see /home/ann/log.txt")
    source.add_findings([first, replace(second, environment=environment, run=run)])
    source.add_replays(replace(replay(each, "fails"), detail="in /home/ann/a.py") for each in (first, second))
    source.add_mark(Mark(second.id, MarkState.IGNORED, covers=(second.id,)))
    checkout = tmp_path / "checkout"
    shipped = Corpus.open(str(checkout / "corpus"), write=True)
    shipped.add_findings([first])
    shutil.copytree(ROOT / fault_page.LIBRARY_PAGES, checkout / fault_page.LIBRARY_PAGES)
    for name in (fault_page.PAGE, fault_page.README):
        shutil.copy(ROOT / name, checkout / name)

    def run_tool(*arguments):
        ship.main([*arguments, "--checkout", str(checkout)])
        return capsys.readouterr().out

    assert "Added replays 1\n" in run_tool(source.location, "--replays")
    assert "1 in cuDNN 99.0." in (checkout / fault_page.README).read_text()
    assert f"{second.id} has a new row" in run_tool(source.location, second.id[:6])
    assert "2 in cuDNN 99.0." in (checkout / fault_page.README).read_text()
    assert run_tool(source.location, second.id, "--replays") == "Added nothing\n"
    assert fault_page.descriptions(checkout)[first.id] == fault_page.descriptions(ROOT)[first.id]
    assert catalog.find(shipped, second.id).smallest.run.detail == "see log.txt" and not shipped.marks()
    assert "ann" not in str([each.environment for each in shipped.findings()] + shipped.replays())


def test_a_closer_region_and_new_layers_are_shipped_once_and_without_folders(findings, tmp_path):
    first = findings[0]
    shipped, source = (Corpus.open(str(tmp_path / name), write=True) for name in ("shipped", "source"))
    shipped.add_findings([replace(first, region=replace(first.region, sweeps=first.region.sweeps[:1]))])
    environment = replace(first.environment, libraries=("/home/ann/libcudnn.so.9",))
    source.add_findings([replace(first, seen_in=(LayerRun("timm/a", "stem", first.run, environment),))])
    added = [ship.ship(source, [], False, shipped, mapped=True)["findings"] for _ in range(2)]
    (now,) = shipped.findings()
    assert (added, now.region) == ([1, 0], first.region)
    assert [each.environment.libraries for each in now.seen_in] == [("libcudnn.so.9",)]
