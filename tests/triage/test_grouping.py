"""Signatures, links, kinds and marks on the findings of real campaigns."""

import re
import runpy
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from triage.signed import grouped

from convfuzz.case.case import Case
from convfuzz.commands.mark import split
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.error_size import is_slight
from convfuzz.records.fault import Mark, MarkState
from convfuzz.records.kind import Kind
from convfuzz.records.plan import Plan
from convfuzz.records.region import Region
from convfuzz.records.run import Cause
from convfuzz.records.stamps import now
from convfuzz.regions.conditions import condition_sentence
from convfuzz.sameness import links
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.matching import Known, Matcher
from convfuzz.sameness.signing import Signer

LABELLED = Path(__file__).with_name("labelled")
CORPORA = {"shipped": LABELLED.parents[1] / "release" / "shipped", "five-minutes": LABELLED / "five-minutes"}
SCORING = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "score_grouping.py"))


@pytest.fixture(scope="module")
def faults():
    return catalog.faults(Corpus.open(str(CORPORA["shipped"])))


@pytest.mark.parametrize(
    ("folders", "most_joins", "most_splits"),
    [
        ([CORPORA["shipped"]], 0, 9),
        ([CORPORA["five-minutes"]], 0, 3),
        (CORPORA.values(), 0, 12),
        ([LABELLED / "seventy-seconds"], 0, 1),
        ([LABELLED / "three-minutes"], 0, 2),
        ([LABELLED / "two-minutes"], 0, 5),
        ([LABELLED / "onednn"], 1, 0),
        ([LABELLED / "onednn-three-minutes"], 0, 0),
        ([LABELLED / "function"], 0, 0),
    ],
)
def test_no_signature_joins_two_causes_and_links_seldom_err(folders, most_joins, most_splits):
    labels = SCORING["read_labels"](LABELLED / "causes.txt")
    levels = SCORING["levels"](*folders)
    signatures, linked = (SCORING["score"](groups, labels) for groups in levels)
    assert signatures.false_joins == 0
    assert linked.false_joins <= most_joins and linked.false_splits <= most_splits


def test_each_rule_joins_findings_of_a_campaign_that_it_was_not_fitted_to_as_the_manual_says():
    labels = SCORING["read_labels"](LABELLED / "causes.txt")
    held_out = ("two-minutes", "three-minutes", "onednn-three-minutes", "function")
    columns = [SCORING["joins_by_rule"](LABELLED / name, labels) for name in held_out]
    manual = (LABELLED.parents[2] / "docs/internals/sameness.md").read_text()
    for rule in columns[0]:
        right, false = zip(*(column[rule] for column in columns), strict=True)
        assert any(right) and not any(false), rule
        assert re.search(rf"^\| {rule} \|.*\| {' [|] '.join(map(str, right))} \|$", manual, re.MULTILINE), (
            rule
        )


def test_an_engine_that_fails_a_case_for_another_cause_does_not_bridge_two_faults(faults):
    rounding = catalog.pick(faults, "6910c973ee7c", "").findings[0]
    compiled = next(
        each for each in catalog.pick(faults, "877897e6e4c1", "").findings if each.run.verdict == "wrong"
    )
    case = compiled.run.case.replace(fuse="bias", layout="nhwc")
    alone = replace(
        compiled, run=replace(compiled.run, case=case), siblings=(replace(rounding.run, case=case),)
    )
    on_its_engine = replace(alone, run=alone.siblings[0])
    assert [len(grouped([rounding, each])) for each in (alone, on_its_engine)] == [2, 1]


def test_what_a_mark_covers_and_what_is_joined_do_not_change_with_the_rules(tmp_path, monkeypatch):
    corpus = Corpus.open(str(shutil.copytree(CORPORA["shipped"], tmp_path / "copy")), write=True)
    first = catalog.find(corpus, "6910c973ee7c")
    corpus.add_mark(Mark(first.id, MarkState.KNOWN, covers=first.ids[-1:]))

    def read():
        return [(each.ids, set(each.marks)) for each in catalog.faults(Corpus.open(corpus.location))]

    before = read()
    monkeypatch.setattr(Signer, "sign", None)
    assert read() == before and sum(len(covered) for _, covered in before) == 2


def test_the_score_counts_false_joins_and_false_splits():
    labels = {"a": "one", "b": "one", "c": "one", "d": "two"}
    assert SCORING["score"]([["a", "b", "d"], ["c"]], labels) == (2, 2, 1, 1, 0.33, 0.33)


@pytest.mark.parametrize("name", CORPORA)
def test_a_mark_in_format_1_covers_what_it_covered_and_nothing_found_later(name, tmp_path):
    corpus = Corpus.open(str(shutil.copytree(CORPORA[name], tmp_path / "copy")), write=True)
    lines = (LABELLED / "released-groups.txt").read_text().splitlines()
    groups = [line.split()[1:] for line in lines if line.startswith(name)]
    newest = max(finding.found_at for finding in corpus.findings())
    for ids in groups:
        corpus.add_mark(Mark(ids[0], MarkState.KNOWN, note=ids[0], at=newest + timedelta(minutes=1)))
    first = catalog.find(corpus, "750cce97f2d5").findings[0]
    case = first.run.case.replace(groups=2, x=(1, 2, 3), w=(2, 1, 1))
    later = replace(
        first,
        run=replace(first.run, case=case),
        region=Region(),
        signature=None,
        links=(),
        found_at=newest + timedelta(minutes=2),
    )
    corpus.add_findings([later])
    marked = catalog.faults(corpus)
    covered = {id: mark.note for fault in marked for id, mark in fault.marks.items()}
    assert covered == {id: ids[0] for ids in groups for id in ids}
    assert catalog.pick(marked, later.id, "").id == "750cce97f2d5"


def test_a_mark_covers_a_later_finding_with_the_same_signature(tmp_path):
    first = catalog.find(Corpus.open(str(CORPORA["shipped"])), "7c41cc254456").smallest
    again = replace(first, run=replace(first.run, case=first.run.case.replace(seed=9)), found_at=now())
    corpus = Corpus.open(str(tmp_path), write=True)
    corpus.add_findings([first, again])
    corpus.add_mark(Mark(first.id, MarkState.KNOWN, covers=(first.id,)))
    assert [(fault.state, len(fault.ids)) for fault in catalog.faults(corpus)] == [("known", 2)]


def test_a_mark_does_not_cover_a_finding_with_its_signature_that_a_user_has_split_off(tmp_path):
    first = catalog.find(Corpus.open(str(CORPORA["shipped"])), "7c41cc254456").smallest
    again = replace(first, run=replace(first.run, case=first.run.case.replace(seed=9)), found_at=now())
    corpus = Corpus.open(str(tmp_path), write=True)
    corpus.add_findings([first, again])
    split(corpus, [again.id], "")
    corpus.add_mark(Mark(first.id, MarkState.KNOWN, covers=(first.id,)))
    assert {fault.id: fault.state for fault in catalog.faults(corpus)} == {
        first.id: "known",
        again.id: "open",
    }


def test_a_finding_explains_an_error_only_if_that_has_its_text(faults):
    finding = catalog.pick(faults, "d97df12c25a8", "").smallest
    other = replace(finding.run, cause=replace(finding.run.cause, message="no such kernel"))
    assert [Matcher([finding]).explaining(run) for run in (finding.run, other)] == [finding, None]


@pytest.mark.parametrize(
    ("id", "kind"),
    [
        ("a60b5ecdbdd7", Kind.DEFECT),
        ("6910c973ee7c", Kind.DEFECT),
        ("877897e6e4c1", Kind.DEFECT),
        ("124cbe4af190", Kind.MISSING_REFUSAL),
        ("1d21d04fa97e", Kind.MISSING_REFUSAL),
        ("1afba9ad3495", Kind.MISSING_NOTE),
        ("caae0beefc7f", Kind.WITHDRAWN),
    ],
)
def test_each_fault_has_its_kind_and_the_documented_limit(faults, id, kind):
    fault = catalog.pick(faults, id, "")
    assert (fault.kind, bool(fault.limit)) == (kind, kind is not Kind.DEFECT)


def test_lesser_kinds_rank_below_defects_and_a_withdrawn_fault_is_not_open(faults):
    kinds = [fault.kind for fault in faults]
    assert kinds == sorted(kinds, key=list(Kind).index)
    assert (faults[-1].state, "STRICT_NAN_PROP" in faults[-1].withdrawn) == (MarkState.WITHDRAWN, True)


def test_a_limit_does_not_bind_a_plan_that_takes_nothing_inside_it():
    assert catalog.find(Corpus.open(str(LABELLED / "seventy-seconds")), "a579b3ace2f5").kind is Kind.DEFECT


def test_a_missing_refusal_explains_no_failure_inside_the_support(faults):
    finding = catalog.pick(faults, "233bba615806", "").finding("233bba615806")
    inside = replace(finding.run, case=finding.run.case.replace(layout="nhwc"))
    assert Matcher([finding]).explaining(finding.run) == finding
    assert Matcher([finding]).explaining(inside) is None


def test_a_missing_refusal_is_first_cured_by_keeping_to_the_documented_limit(faults):
    known = Known(catalog.pick(faults, "124cbe4af190", "").finding("124cbe4af190"))
    case = Case.parse("wgrad x=1x256x16777217 w=8x256x1 plan=engine70/default")
    assert next(known.cured(case)) == case.replace(layout="nhwc")


def test_a_case_whose_plainer_neighbours_gave_no_answer_is_not_called_the_plainest(faults):
    findings = catalog.pick(faults, "8419d8b5977b", "").findings
    (finding,) = (each for each in findings if each.id == "8a3299f15fb6")
    assert finding.run.case.pad_before == (0, 121)
    assert condition_sentence(finding) == "No plainer case was seen to pass."


def test_a_condition_is_said_of_any_axis_if_a_listed_case_has_it_on_another(faults):
    finding = catalog.pick(faults, "7c41cc254456", "").smallest
    turned = finding.run.case.replace(pad_before=(20, 0), pad_after=(20, 0))
    assert condition_sentence(finding) == "Its smallest case needs pad ≥ 16 on the last axis."
    assert (
        condition_sentence(finding, [turned])
        == "The cases that were seen to fail have pad ≥ 16 on some axis."
    )
    assert "others differ" in condition_sentence(finding, [turned.replace(pad_before=1, pad_after=1)])


@pytest.mark.parametrize(
    ("cause", "count"), [(Cause(11), 2), (Cause(message="an illegal memory access"), 2), (Cause(8), 1)]
)
def test_a_large_size_joins_crashes_of_two_engines_unless_they_are_bad_addresses(faults, cause, count):
    first = next(each for fault in faults for each in fault.findings if each.id == "33ed6585750b")
    run = replace(first.run, cause=cause)
    other = replace(run, case=run.case.replace(op="dgrad"), plan=Plan("another"))
    assert len(grouped(replace(first, run=each, siblings=()) for each in (run, other))) == count


def test_adding_one_finding_at_a_time_gives_the_same_faults_and_tells_the_new_ones(faults):
    grouping = Grouping(shown_to_be=catalog.shipped_faults().shown_to_be)
    findings = Corpus.open(str(CORPORA["shipped"])).findings()
    new = {finding.id for finding in findings if grouping.add(finding)}
    assert {each[0].id for each in grouping.faults()} == {fault.id for fault in faults} <= new
    assert not any(map(grouping.add, findings[:5]))


def test_comparisons_grow_no_faster_than_the_findings(faults, monkeypatch):
    compared, real = [], links.contains
    monkeypatch.setattr(links, "contains", lambda *pair: compared.append(1) or real(*pair))
    first = catalog.pick(faults, "d97df12c25a8", "").smallest
    counts = []
    for count in (150, 300):
        # Each has an error of its own on one engine, so none can be skipped as already joined.
        causes = (
            replace(first.run.cause, message="x" * (1 + n % 150) + "y" * (n // 150)) for n in range(count)
        )
        runs = (
            replace(first.run, cause=cause, case=first.run.case.replace(seed=n))
            for n, cause in enumerate(causes)
        )
        compared.clear()
        assert len(grouped(replace(first, run=run) for run in runs)) == count
        counts.append(len(compared))
    assert counts[1] < 2.3 * counts[0]


def test_a_legacy_algo_that_passes_on_a_new_build_splits_no_fault():
    """It may only have handed its case to another engine."""
    shipped = Corpus.open("shipped")
    on_algo, on_engine = "4241359c9b4f", "6910c973ee7c"
    outcomes = {
        each.finding: each.outcome for each in shipped.replays() if each.environment.version == "9.29.0"
    }
    assert (outcomes[on_algo].fails, outcomes[on_engine].fails) == (False, True)
    assert catalog.grouping(shipped).are_one(on_algo, on_engine)


@pytest.mark.parametrize(("history", "count"), [(True, 1), (False, 2)])
def test_findings_of_one_engine_that_need_an_earlier_call_are_one_whatever_their_shapes(history, count):
    fault = catalog.find(Corpus.open("shipped"), "400077a711d0")
    pair = map(fault.finding, ("400077a711d0", "c480be59f056"))
    assert len(grouped(replace(each, links=(), history=each.history * history) for each in pair)) == count


def test_an_infinity_that_became_finite_is_no_slight_error(faults):
    assert not is_slight(catalog.pick(faults, "caae0beefc7f", "").smallest.run)


@pytest.mark.parametrize(("history", "count"), [(True, 1), (False, 2)])
def test_an_error_that_needs_an_earlier_call_is_one_fault_in_any_engine_and_pass(history, count):
    kept = catalog.find(Corpus.open("shipped"), "d97df12c25a8").finding("727a2b4db593")
    kept = replace(kept, links=(), region=Region(), history=kept.history * history)
    other = replace(kept.run, case=Case("fwd", (1, 1, 1), (1, 1, 1)), plan=Plan("another"))
    assert len(grouped([kept, replace(kept, run=other)])) == count
