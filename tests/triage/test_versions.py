import random

import pytest
from corpus.samples import CRASH, PADDING, at, changed, environment

from convfuzz.history.builds import version_key
from convfuzz.history.change import Change, finding_change
from convfuzz.history.history import History
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Outcome, Replay

OUTCOMES = {"x": "fails", "~": "fails", ".": "passes", "-": "unknown", "o": "others pass"}
FAULT = Fault((PADDING,))


def replay(version, sign, minutes=10, id=PADDING.id, **where):
    return Replay(
        id, environment(version, **where), Outcome(OUTCOMES[sign]), at=at(minutes), flaky=sign == "~"
    )


def history_of(fault, sightings, replays):
    """Only the results that are given count: the fault's own findings are merely known."""
    elsewhere = [
        changed(each, environment=changed(each.environment, device="elsewhere")) for each in fault.findings
    ]
    return History(
        [*sightings, *(each for each in elsewhere if each.id not in {s.id for s in sightings})], replays
    )


def rows_of(faults, sightings, replays):
    (fault,) = faults
    return [
        row for row in history_of(fault, sightings, replays).rows(fault) if row.series.device != "elsewhere"
    ]


def words(row):
    return [[cell.words for cell in row.cells]]


def latest_upgrade(row):
    newest = row.series.builds[-1]
    return row.series.upgrade([row.fault], row.series.baseline_of(newest), newest)


def test_versions_are_in_natural_order():
    ordered = [
        "",
        "2.9.1",
        "2.13.0.dev5",
        "2.13.0a1",
        "2.13.0rc1",
        "2.13.0",
        "2.13.0+cpu",
        "2.13.0.1",
        "10.0",
    ]
    assert sorted(random.Random(0).sample(ordered, len(ordered)), key=version_key) == ordered


@pytest.mark.parametrize(
    ("signs", "expected", "ends"),
    [
        (".xx.", "passes, regression, still failing, fixed", ("9.8", "9.9", "9.11")),
        ("x..", "failing, fixed, fixed", (None, "9.8", "9.9")),
        ("x-", "failing, not applicable", (None, "9.8", None)),
        (".-~", "passes, not applicable, regression (flaky)", ("9.8", "9.10", None)),
        ("x.x", "failing, fixed, regression", (None, "9.8", None)),
        ("ox", "other plans pass, regression", ("9.8", "9.9", None)),
        ("oo", "other plans pass, other plans pass", None),
        ("xo", "failing, not applicable", (None, "9.8", None)),
        ("..", "passes, passes", None),
    ],
)
def test_each_version_is_judged_against_the_older_ones(signs, expected, ends):
    replays = [replay(f"9.{8 + index}", sign) for index, sign in enumerate(signs)]
    (row,) = rows_of([FAULT], [], replays[::-1])
    assert words(row) == [expected.split(", ")]
    span = row.span
    assert (span and tuple(c and c.name for c in (span.last_good, span.first_bad, span.first_good))) == ends


def test_another_device_never_makes_a_fault_look_fixed():
    table = rows_of([FAULT], [PADDING], [replay("9.20", ".", device="Other GPU")])
    assert {row.series.device: words(row) for row in table} == {
        "Sample GPU": [["failing"]],
        "Other GPU": [["passes"]],
    }


def test_the_latest_result_holds_but_not_applicable_replaces_none():
    replays = [replay("9.9.0", ".", 10), replay("9.9.0", "-", 20)]
    assert words(*rows_of([FAULT], [PADDING], replays)) == [["passes"]]
    assert words(*rows_of([FAULT], [changed(PADDING, found_at=at(30))], replays)) == [["failing"]]


def test_a_replay_of_any_of_its_findings_counts_for_a_fault():
    replays = [replay("9.10", ".", id=CRASH.id), replay("9.11", ".", id="0" * 12)]
    assert words(*rows_of([Fault((PADDING, CRASH))], [PADDING], replays)) == [["failing", "fixed"]]


def test_columns_of_one_version_are_named_by_what_differs():
    newer = changed(environment(), versions={"version": "9.9.0", "driver": "1000.2"})
    (row,) = rows_of([FAULT], [PADDING], [Replay(PADDING.id, newer, Outcome.PASSES)])
    assert [column.name for column in row.series.builds] == ["9.9.0 (driver 580.1)", "9.9.0 (driver 1000.2)"]


def test_a_baseline_that_states_the_same_version_is_an_older_column():
    on_baseline = changed(replay("9.9.0", "."), baseline_for=PADDING.environment.id)
    (row,) = rows_of([FAULT], [PADDING], [on_baseline])
    assert (words(row), latest_upgrade(row).verdict[:13]) == (
        [["passes", "regression"]],
        "1 regression,",
    )


def test_a_functions_versions_are_in_the_order_of_their_runs_with_a_baseline_first():
    found = changed(PADDING, environment=environment("555", target="function:f"))
    mended = replay("111", ".", 20, found.id, target="function:f")
    baseline = changed(
        replay("999", ".", 10, found.id, target="function:f"), baseline_for=found.environment.id
    )
    assert words(*rows_of([Fault((found,))], [found], [baseline, mended])) == [
        ["passes", "regression", "fixed"]
    ]


def test_the_last_word_is_that_of_this_version_or_else_of_an_older_one():
    history = History([PADDING], [replay("9.11", ".")])
    said = [
        history.had_passed(FAULT, PADDING.id, environment(each))
        for each in ("9.8", "9.9.0", "9.10", "9.11", "9.12")
    ]
    assert said == [False, False, False, True, True]


def test_a_partial_build_that_lacks_the_plan_makes_no_regression():
    partial = changed(environment(), versions={"version": "9.8", "build": "jit"})
    (row,) = rows_of([FAULT], [PADDING], [changed(replay("9.8", "o"), environment=partial)])
    assert (row.series.builds[0].name, words(row)) == ("9.8 (build jit)", [["not applicable", "failing"]])


def edited(version, sign, minutes, id=PADDING.id):
    return replay(version, sign, minutes, id, target="function:f")


def test_a_file_that_is_restored_is_a_functions_newest_version_for_every_fault():
    first = edited("555", "x", 0).environment
    one, other = (Fault((changed(each, environment=first, attempts=1),)) for each in (PADDING, CRASH))
    replays = [
        edited(*each, fault.id) for fault in (one, other) for each in (("555", "x", 0), ("111", ".", 1))
    ]
    assert words(*rows_of([one], [], replays)) == [["failing", "fixed"]]
    replays.append(edited("555", "x", 2, one.id))
    for fault, is_back in ((one, False), (other, True)):
        history = History([*one.findings, *other.findings], replays)
        assert (words(*history.rows(fault)), history.had_passed(fault, fault.id, first)) == (
            [["passes", "regression"]],
            is_back,
        )


def test_an_old_version_that_runs_as_a_baseline_stays_old():
    first = edited("555", "x", 0).environment
    fault = Fault((changed(PADDING, environment=first),))
    found, mended = edited("555", "x", 0, fault.id), edited("111", ".", 1, fault.id)
    again = changed(found, at=at(2), baseline_for=mended.environment.id)
    table = rows_of([fault], [], [found, mended, again])
    assert (
        words(*table),
        history_of(fault, [], [found, mended, again]).had_passed(fault, fault.id, first),
    ) == ([["failing", "fixed"]], True)


def test_a_named_baseline_holds_until_another_is_named():
    newest = environment("9.12").id
    replays = [changed(replay("9.8", ".", 1), baseline_for=newest), replay("9.12", "x", 2)]

    def upgrade():
        (row,) = rows_of([FAULT], [], replays)
        return latest_upgrade(row).old, latest_upgrade(row).counts["regressions"]

    replays += [replay("9.8", ".", 3), replay("9.10", "x", 4), replay("9.12", "x", 5)]
    assert upgrade() == ("cudnn 9.8", 1)
    replays.append(changed(replay("9.8", ".", 6), baseline_for=environment("9.10").id))
    assert upgrade() == ("cudnn 9.8", 1)
    replays.append(changed(replay("9.10", "x", 7), baseline_for=newest))
    assert upgrade() == ("cudnn 9.10", 0)


def test_a_regression_of_one_finding_names_it():
    replays = [replay("9.8", "x"), replay("9.9", "x")]
    replays += [replay("9.8", ".", id=CRASH.id), replay("9.9", "x", id=CRASH.id)]
    (row,) = rows_of([Fault((PADDING, CRASH))], [], replays)
    assert words(row) == [["failing", "regression in part"]]
    assert f"only of its finding {CRASH.id}; as a whole, first bad 9.8" in row.span.words


@pytest.mark.parametrize(
    ("flaky", "old_original", "expected"),
    [
        (False, Outcome.FAILS, Change.REGRESSION),
        (True, Outcome.FAILS, Change.STILL_FAILING),
        (True, Outcome.PASSES, Change.REGRESSION),
    ],
)
def test_a_lucky_pass_of_a_flaky_case_on_the_old_build_makes_no_regression(flaky, old_original, expected):
    old = Replay("id", None, Outcome.FAILS, smallest=Outcome.PASSES, original=old_original)
    new = Replay("id", None, Outcome.FAILS, flaky=flaky, smallest=Outcome.FAILS, original=Outcome.FAILS)
    assert finding_change(old, new) is expected
