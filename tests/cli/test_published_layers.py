"""From a published layer to a fault, and from a fault to the layers that meet it."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest import mock

import find_layers
import pytest
import splitting
from cli.builds import Builds

from convfuzz import Case
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.generate.layers.table import layer_of
from convfuzz.records.fault import Fault, Harm
from convfuzz.records.layer_run import LayerRun
from convfuzz.sameness.candidates import layers_in_region
from convfuzz.sameness.matching import Known

DILATED = ["--target", f"{Path(__file__).parents[1] / 'triage/faulty.py'}:dilated_groups"]


def shipped(id):
    """The finding alone, without any layer that it ships with."""
    return replace(catalog.shipped_faults().fault_of[id].finding(id), seen_in=())


def test_harm_counts_a_published_layer_and_the_size_of_the_error():
    gross, slight = shipped("a60b5ecdbdd7"), shipped("6910c973ee7c")

    def in_a_model(finding):
        return replace(finding, seen_in=(LayerRun("timm/a", "stem", finding.run, finding.environment),))

    faults = [Fault((each,)) for each in (in_a_model(gross), replace(gross, best_rank=0), in_a_model(slight))]
    assert [each.harm for each in faults] == [Harm.SILENT_IN_A_MODEL, Harm.SILENT_BY_DEFAULT, Harm.PRECISION]


def test_a_finding_that_is_stored_again_keeps_its_layers(tmp_path):
    corpus, finding = Corpus.open(str(tmp_path), write=True), shipped("a60b5ecdbdd7")
    layers = (LayerRun("timm/a", "stem", finding.run, finding.environment),)
    corpus.add_findings([replace(finding, seen_in=layers)])
    corpus.add_findings([finding])
    assert [each.seen_in for each in corpus.findings()] == [layers]


def test_only_layers_with_a_faults_needs_are_tried():
    assert not list(layers_in_region(Known(shipped("947f16ffb2d0")), on_gpu=True))  # It needs an offset.
    cases = [
        case
        for _, case in zip(range(8), layers_in_region(Known(shipped("4eb6318122d5")), False), strict=False)
    ]
    assert len(set(cases)) == 8 and all(map(layer_of, cases))
    assert all(case.groups > 1 and case.dilation[0] > 1 and case.dtype == "bf16" for case in cases)


def test_a_fault_that_needs_a_second_image_is_not_looked_for_at_a_batch_of_one():
    cases = list(islice(layers_in_region(Known(shipped("bfdb79f02762")), False), 12))
    assert cases and min(case.x[0] for case in cases) >= 2


@pytest.mark.slow
def test_export_finds_and_stores_a_layer_and_everything_leads_with_it(tmp_path):
    command = Builds(tmp_path)
    (fault,) = command("minimize", "fwd x=1x2x3 w=2x1x2 groups=2 dilation=2", *DILATED, "--json").records
    assert command("show", fault["id"], "--json").records[0]["seen_in"] == []
    command("export", fault["id"], *DILATED, "-o", "out", "--layer-seconds", "200")
    (shown,) = command("show", fault["id"], "--json").records
    first = shown["seen_in"][0]
    assert shown["harm"] == "silent, published layer" and first["relative_error"] > 0
    assert command("check", first["case"], *DILATED).status == 1
    command("report", "-o", "page.html")
    report = (tmp_path / "out/report.md").read_text().splitlines()
    lead = f"meets it in its layer {first['layer']}, at a batch of {Case.parse(first['case']).x[0]}"
    assert lead in report[2].replace("\\", "") and "of a typical value" in report[2]
    assert lead in command("show", fault["id"]).out.replace("\n", " ")
    assert lead in (tmp_path / "page.html").read_text()


@pytest.fixture
def library(tmp_path):
    with splitting.installed():
        yield Builds(tmp_path)
    catalog.shipped_faults.cache_clear()


@pytest.mark.slow
def test_run_models_finds_a_lost_tail_and_its_other_shapes_are_that_fault(library, tmp_path):
    config = "[models]\nnames = 'squeezenet1_1'\nop = 'wgrad'\n[models.cpu]\ndtype = 'f16'\nlayout = 'nhwc'\n"
    (tmp_path / "mine.toml").write_text(config + "threaded = 0\nwork = 3e7\nmax_work = 3e7\nelements = 2e6")
    done = library("run", "mine.toml", *splitting.ON, "--cases", "60", "--seed", "1", "--json")
    (fault,) = done.records[-1]["met"]
    assert done.status == 1 and fault["seen_in"][0]["model"] == "torchvision/squeezenet1_1"
    library("minimize", splitting.LAYERS[1], *splitting.ON)
    assert [each["id"] for each in library("list", "--json").records] == [fault["id"]]


@pytest.mark.slow
def test_a_shipped_fault_with_scattered_failures_is_named_by_its_kernels(library, tmp_path, capsys):
    (fault,) = library("minimize", splitting.SMALLEST, *splitting.ON, "--corpus", "corpus", "--json").records
    location = str(tmp_path / "corpus")
    lines = [f"{splitting.LAYERS[0]} plan={plan}" for plan in ("flat", "rival")]
    with mock.patch("convfuzz.corpus.store.shipped", tmp_path.joinpath):
        catalog.shipped_faults.cache_clear()
        runs = library("check", *lines, *splitting.ON, "--json").records
    assert [(each["verdict"], each["known"]) for each in runs] == [("wrong", fault["id"]), ("wrong", None)]

    with mock.patch("convfuzz.triage.layers.MOST_LAYERS", 1):
        find_layers.main([location, *splitting.ON, "--seconds", "500"])
    (layer,) = catalog.find(Corpus.open(location), fault["id"]).seen_in
    assert (layer.run.plan, layer.run.rank) == ("flat", 0) and layer.model in capsys.readouterr().out
