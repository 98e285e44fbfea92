"""Remainders of the sizes that kernels tile, and a first sentence that claims no more than was seen."""

from dataclasses import replace
from pathlib import Path

import pytest
import splitting

from convfuzz import Case
from convfuzz.corpus import catalog
from convfuzz.records.finding import Finding
from convfuzz.records.region import SizeLimit
from convfuzz.regions.conditions import condition_sentence, needs, nonsense_in
from convfuzz.regions.measures import is_past, is_scattered, limit_words
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve
from convfuzz.triage.retest import Retester
from convfuzz.triage.sampling import RegionSampler, with_sentence_tested

FAULTY = Path(__file__).with_name("faulty.py")


def limit_of(fails, values):
    failing = tuple(value for value in values if fails(value))
    spared = tuple(value for value in values if value > failing[0] and not fails(value))
    return SizeLimit("terms in a sum", 0, failing[0], failing, spared)


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda terms: terms > 100 and terms % 32, "≥ 101 and no multiple of 32"),
        (lambda terms: terms > 100 and terms % 24 == 5, "≥ 101 and ≡ 5 mod 24"),
        (lambda terms: terms > 100 and 1 <= terms % 64 <= 15, "≥ 129 and ≡ 1 to 15 mod 64"),
        (lambda terms: terms % 320 == 8, "≥ 8 and no multiple of 16 (some such values)"),
    ],
)
def test_a_limit_states_the_remainders_that_fail(fails, words):
    assert limit_words(limit_of(fails, range(1000))) == f"terms in a sum {words}"


def test_failures_that_follow_a_librarys_splits_are_scattered_and_hold_other_shapes():
    limit = limit_of(lambda terms: splitting.summed_terms(8, 1, terms) < terms, range(8, 60_000, 8))
    assert is_scattered(limit)
    assert limit_words(limit) == "terms in a sum ≥ 11,528 and no multiple of 64 (some such values)"
    assert all(is_past(limit, Case.parse(line)) for line in splitting.LAYERS)
    assert not is_past(limit, Case.parse("wgrad x=2x256x96x96 w=32x256x1x1"))


def test_stored_remainders_that_contradict_their_limit_are_nonsense():
    finding = catalog.shipped_faults().fault_of["c2e3388c68e0"].smallest
    limit = SizeLimit("terms in a sum", 0, 9, (), (12,))
    assert nonsense_in(replace(finding, region=replace(finding.region, limit=limit)))


def test_an_untested_region_claims_nothing_of_other_cases():
    """With AVX-512, oneDNN fails at 1,281 channels and passes at 1,344."""
    finding = catalog.shipped_faults().fault_of["c2e3388c68e0"].smallest
    untested = replace(finding, region=replace(finding.region, stated=(0, 0)))
    assert condition_sentence(untested).startswith("Its smallest case needs channels per group ≥ 1281")


def sampled(function, line, sample):
    """A finding of a case that is the smallest already, and that finding once its sentence is tested."""
    with Sandbox(resolve(f"{FAULTY}:{function}")) as sandbox:
        (run,) = sandbox.run(Case.parse(line))
        retester = Retester(sandbox, run)
        retester.wary = False
        sampler = RegionSampler(retester, run)
        sample(sampler)
        finding = Finding(run, run.pinned, sandbox.environment, region=sampler.region())
        return finding, with_sentence_tested(retester, finding, 600)


def test_a_region_names_the_terms_in_a_sum_whichever_sizes_make_them_up():
    finding, tested = sampled("drops_a_partial_tile", "wgrad x=1x1x41 w=1x1x1", RegionSampler.survey)
    assert needs(finding) == needs(tested) == "terms in a sum ≥ 41 and no multiple of 16"
    limit = finding.region.limit
    assert is_past(limit, Case.parse("wgrad x=5x2x3x3 w=2x2x1x1"))
    assert not is_past(limit, Case.parse("wgrad x=4x2x3x4 w=2x2x1x1"))


def test_a_sentence_gains_the_exceptions_that_its_first_samples_missed():
    finding, tested = sampled("spares_round_channels", "fwd x=1x129x1 w=1x129x1", RegionSampler.needs)
    assert condition_sentence(finding) == "Its smallest case needs channels per group ≥ 129."
    assert condition_sentence(tested) == "Fails when channels per group ≥ 129 and no multiple of 64."


def test_a_sentence_that_fresh_cases_contradict_says_so():
    _, tested = sampled("many_channels_in_one_column", "fwd x=1x21x1 w=1x21x1", RegionSampler.needs)
    failed, tried = tested.region.stated
    assert 0 < failed < tried
    assert condition_sentence(tested) == (
        "Near its smallest case, it fails when channels per group ≥ 21; "
        f"of {tried} fresh cases elsewhere that meet this, {failed} failed."
    )
