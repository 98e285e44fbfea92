import random

import pytest
from corpus.samples import CRASH, PADDING, at, changed, environment

from convfuzz.history.table import last_passed, natural, version_table
from convfuzz.records.fault import Fault
from convfuzz.records.replay import Replay, ReplayStatus

STATUS = {"x": "reproduced", "~": "flaky", ".": "fixed", "-": "not-applicable", "o": "not-applicable"}
FAULT = Fault((PADDING,))


def replay(version, sign, minutes=10, id=PADDING.id, **where):
    return Replay(
        id, environment(version, **where), ReplayStatus(STATUS[sign]), at=at(minutes), all_pass=sign == "o"
    )


def words(series):
    return [[cell.words for cell in row.cells] for row in series.rows]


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
    assert sorted(random.Random(0).sample(ordered, len(ordered)), key=natural) == ordered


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
    (series,) = version_table([FAULT], [], replays[::-1])
    assert words(series) == [expected.split(", ")]
    span = series.rows[0].span
    assert (span and tuple(c and c.name for c in (span.last_good, span.first_bad, span.first_good))) == ends


def test_another_device_never_makes_a_fault_look_fixed():
    table = version_table([FAULT], [PADDING], [replay("9.20", ".", device="Other GPU")])
    assert {series.device: words(series) for series in table} == {
        "Sample GPU": [["failing"]],
        "Other GPU": [["passes"]],
    }


def test_the_latest_result_holds_but_not_applicable_replaces_none():
    replays = [replay("9.9.0", ".", 10), replay("9.9.0", "-", 20)]
    assert words(*version_table([FAULT], [PADDING], replays)) == [["passes"]]
    assert words(*version_table([FAULT], [changed(PADDING, found_at=at(30))], replays)) == [["failing"]]


def test_a_replay_of_any_of_its_findings_counts_for_a_fault():
    replays = [replay("9.10", ".", id=CRASH.id), replay("9.11", ".", id="0" * 12)]
    assert words(*version_table([Fault((PADDING, CRASH))], [PADDING], replays)) == [["failing", "fixed"]]


def test_columns_of_one_version_are_named_by_what_differs():
    newer = changed(environment(), versions={"version": "9.9.0", "driver": "1000.2"})
    (series,) = version_table([FAULT], [PADDING], [Replay(PADDING.id, newer, ReplayStatus.FIXED)])
    assert [column.name for column in series.columns] == ["9.9.0 (driver 580.1)", "9.9.0 (driver 1000.2)"]


def test_a_baseline_that_states_the_same_version_is_an_older_column():
    on_baseline = changed(replay("9.9.0", "."), baseline_for=PADDING.environment.id)
    (series,) = version_table([FAULT], [PADDING], [on_baseline])
    assert (words(series), series.latest_upgrade.verdict[:13]) == (
        [["passes", "regression"]],
        "1 regression,",
    )


def test_a_functions_versions_are_in_the_order_of_their_runs_with_a_baseline_first():
    found = changed(PADDING, environment=environment("555", target="function:f"))
    mended = replay("111", ".", 20, found.id, target="function:f")
    baseline = changed(
        replay("999", ".", 10, found.id, target="function:f"), baseline_for=found.environment.id
    )
    assert words(*version_table([Fault((found,))], [found], [baseline, mended])) == [
        ["passes", "regression", "fixed"]
    ]


def test_the_last_word_is_that_of_this_version_or_else_of_an_older_one():
    table = version_table([FAULT], [PADDING], [replay("9.11", ".")])
    said = [
        last_passed(table, PADDING.id, environment(each)) for each in ("9.8", "9.9.0", "9.10", "9.11", "9.12")
    ]
    assert said == [False, False, False, True, True]


def test_a_partial_build_that_lacks_the_plan_makes_no_regression():
    partial = changed(environment(), versions={"version": "9.8", "build": "jit"})
    (series,) = version_table([FAULT], [PADDING], [changed(replay("9.8", "o"), environment=partial)])
    assert (series.columns[0].name, words(series)) == ("9.8 (build jit)", [["not applicable", "failing"]])


def edited(version, sign, minutes, id=PADDING.id):
    return replay(version, sign, minutes, id, target="function:f")


def test_a_file_that_is_restored_is_a_functions_newest_version_for_every_fault():
    first = edited("555", "x", 0).environment
    one, other = (Fault((changed(each, environment=first),)) for each in (PADDING, CRASH))
    replays = [
        edited(*each, fault.id) for fault in (one, other) for each in (("555", "x", 0), ("111", ".", 1))
    ]
    assert words(*version_table([one], [], replays)) == [["failing", "fixed"]]
    replays.append(edited("555", "x", 2, one.id))
    for fault, is_back in ((one, False), (other, True)):
        table = version_table([fault], [], replays)
        assert (words(*table), last_passed(table, fault.id, first)) == ([["passes", "regression"]], is_back)


def test_an_old_version_that_runs_as_a_baseline_stays_old():
    first = edited("555", "x", 0).environment
    fault = Fault((changed(PADDING, environment=first),))
    found, mended = edited("555", "x", 0, fault.id), edited("111", ".", 1, fault.id)
    again = changed(found, at=at(2), baseline_for=mended.environment.id)
    table = version_table([fault], [], [found, mended, again])
    assert (words(*table), last_passed(table, fault.id, first)) == ([["failing", "fixed"]], True)


def test_a_named_baseline_holds_until_another_is_named():
    newest = environment("9.12").id
    replays = [changed(replay("9.8", ".", 1), baseline_for=newest), replay("9.12", "x", 2)]

    def upgrade():
        (series,) = version_table([FAULT], [], replays)
        return series.latest_upgrade.old, series.latest_upgrade.counts["regressions"]

    replays += [replay("9.8", ".", 3), replay("9.10", "x", 4), replay("9.12", "x", 5)]
    assert upgrade() == ("cudnn 9.8", 1)
    replays.append(changed(replay("9.8", ".", 6), baseline_for=environment("9.10").id))
    assert upgrade() == ("cudnn 9.8", 1)
    replays.append(changed(replay("9.10", "x", 7), baseline_for=newest))
    assert upgrade() == ("cudnn 9.10", 0)


def test_a_regression_of_one_finding_names_it():
    replays = [replay("9.8", "x"), replay("9.9", "x")]
    replays += [replay("9.8", ".", id=CRASH.id), replay("9.9", "x", id=CRASH.id)]
    (series,) = version_table([Fault((PADDING, CRASH))], [], replays)
    assert words(series) == [["failing", "regression in part"]]
    assert f"only of its finding {CRASH.id}; as a whole, first bad 9.8" in series.rows[0].span.words
