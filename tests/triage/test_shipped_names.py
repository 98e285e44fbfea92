"""Which shipped fault a stored one is, where no experiment has said."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from convfuzz import Case
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Failure
from convfuzz.records.link import Link, LinkSource
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.links import link_keys
from convfuzz.sameness.matching import Known, Matcher
from convfuzz.sameness.shipped_faults import ShippedFaults
from convfuzz.triage.recognize import Recognizer

LABELLED = Path(__file__).with_name("labelled")


def causes():
    lines = (LABELLED / "causes.txt").read_text().splitlines()
    pairs = (line.split(":") for line in lines if line and not line.startswith("#"))
    return {id: cause for cause, ids in pairs for id in ids.split()}


@pytest.mark.parametrize("campaign", ["five-minutes", "two-minutes", "onednn-three-minutes"])
def test_an_older_corpus_names_the_shipped_fault_with_the_same_cause(campaign):
    cause, shipped = causes(), catalog.shipped_faults()
    shipped_causes = {cause[id] for id in shipped.fault_of if id in cause}
    faults = catalog.faults(Corpus.open(str(LABELLED / campaign)))
    missed = [each for each in faults if not each.known and cause[each.id] in shipped_causes]
    assert len(missed) < len(faults) / 8
    for fault in (each for each in faults if each.known):
        theirs = {cause[id] for id in shipped.fault_of[fault.known].ids if id in cause}
        assert not theirs or theirs & {cause[id] for id in fault.ids}, fault.id


def test_a_shipped_giant_is_not_run_for_an_ordinary_failure():
    shipped = catalog.shipped_faults()
    giant = next(each for fault in shipped.faults for each in fault.findings if each.run.case.is_heavy)
    small = replace(giant, run=replace(giant.run, case=Case.parse("fwd x=1x1x1 w=1x1x1")), links=())
    cannot_run = SimpleNamespace(environment=giant.environment)
    only_the_giant = SimpleNamespace(shown_to_be=shipped.shown_to_be, alike=lambda _: [giant])
    linked = Recognizer(cannot_run, only_the_giant).linked(small)
    assert [link.joins for link in linked.links] == [False]


@pytest.mark.parametrize("version", ["9.19.0", "9.29.0"])
def test_of_a_faults_many_findings_those_of_this_version_are_tried(version):
    shipped = catalog.shipped_faults()
    known = shipped.fault_of["0d84d5f8b7fb"].finding("39ad4a3ec25c")
    here = replace(known.environment, versions={"version": version})
    run = replace(known.run, case=known.run.case.replace(seed=5))
    recognizer = Recognizer(SimpleNamespace(environment=here), shipped)
    recognizer._try = lambda other, _: SimpleNamespace(same=other.environment.version == version)
    linked = recognizer.linked(replace(known, run=run, environment=here, links=()))
    assert [(link.one, link.joins) for link in linked.links] == [("0d84d5f8b7fb", True)]


@pytest.mark.parametrize(
    ("offset", "status", "is_hit"),
    [
        ("8,3,2", "BAD_PARAM_MISALIGNED_POINTER", True),
        ("0", "BAD_PARAM_MISALIGNED_POINTER", False),
        ("8,3,2", "INTERNAL_ERROR", False),
    ],
)
def test_a_stored_error_is_a_hit_by_its_words_and_its_rare_need_alone(offset, status, is_hit, tmp_path):
    """The finding's 40 channels only choose a kernel."""
    finding = catalog.shipped_faults().fault_of["1ef7faa32076"].finding("9954ffc40030")
    case = Case.parse(f"fwd x=1x8x2 w=8x8x2 dtype=bf16 layout=nhwc fuse=bias-relu offset={offset}")
    run = replace(finding.run, case=case, detail=f"CUDNN_STATUS_{status}")
    corpus = Corpus.open(str(tmp_path), write=True)
    corpus.add_pending([Failure(run, finding.environment)])
    (stored,) = corpus.pending()
    assert bool(Matcher([finding]).explaining(stored.run)) == is_hit


def test_a_view_links_no_engines_of_cudnn_that_only_share_a_number():
    views = [
        Known(each)
        for id in ("881a5e87be51", "356bc39da66a")
        for each in catalog.shipped_faults().fault_of[id].findings
    ]
    assert {each.target for each in views if "view" in {key.rule for key in link_keys(each)}} == {"onednn"}


@pytest.mark.parametrize(
    ("line", "is_familiar"),
    [
        ("wgrad x=2x2x9 w=2x2x3 pad=0:1", True),
        ("wgrad x=2x2x9 w=2x2x3 pad=1", False),
        ("wgrad x=2x2x999999999 w=2x2x3 pad=0:1", False),
    ],
)
def test_only_a_failure_with_a_shipped_findings_rare_need_and_size_is_put_off_as_like_it(line, is_familiar):
    skewed = catalog.shipped_faults().fault_of["a60b5ecdbdd7"].finding("a60b5ecdbdd7")
    shipped = ShippedFaults([Fault((skewed,))])
    assert shipped.is_familiar("cudnn", replace(skewed.run, case=Case.parse(line))) == is_familiar


def test_no_rule_joins_two_shipped_faults_but_a_user_may(tmp_path):
    """Both need a view, and the second's deconvolution wraps the first's engine."""
    ids, shipped = ("356bc39da66a", "ae1d6dd7ae74"), catalog.shipped_faults()
    one, other = (shipped.fault_of[id].finding(id) for id in ids)
    corpus = Corpus.open(str(tmp_path), write=True)
    corpus.add_findings([one, replace(other, keys=one.keys)])
    assert len(Grouping(corpus.findings()).faults()) == 1
    assert sorted(each.known for each in catalog.faults(corpus)) == list(ids)
    corpus.add_links([Link(*ids, "one after all", LinkSource.USER)])
    assert len(catalog.faults(corpus)) == 1
