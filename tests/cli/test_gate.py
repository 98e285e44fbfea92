"""What an upgrade does to a fault, what a gate makes of that, and how the account ends."""

import pytest
from corpus.samples import CRASH, PADDING, changed, environment
from hypothesis import given, settings
from hypothesis import strategies as st

from convfuzz.account import PASSED, Account, Entry, Fate
from convfuzz.commands.gate import FailOn, Gate
from convfuzz.history.change import Change, Trial, Upgrade
from convfuzz.history.history import History
from convfuzz.records.fault import Fault, Mark, MarkState
from convfuzz.records.replay import Outcome, Replay

OUTCOMES = dict(zip("x!.o-", Outcome, strict=True))
BOTH = (PADDING, CRASH)
NOTHING_KNOWN = History([], [])


def results(signs, **more):
    return {f.id: Replay(f.id, environment(), OUTCOMES[s], **more) for f, s in zip(BOTH, signs, strict=False)}


def trial(old, new, marked=()):
    marks = {each.id: Mark(each.id, MarkState.KNOWN) for each in marked}
    return Trial(Fault(BOTH[: len(new)], marks=marks), results(new), [results(old)] if old else [])


def status(gate, judged):
    account = Account()
    account.add("fault", gate.entry(judged), judged.fault.id)
    account.add("fault", PASSED)
    return account.ending().status


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (".", "x", "regression"),
        ("o", "x", "regression"),
        ("-", "x", "undecided"),
        ("!", "x", "undecided"),
        ("x", "x", "still failing"),
        ("x", ".", "fixed"),
        ("x", "o", "plan gone"),
        ("x", "-", "not tried"),
        (".", ".", "passes"),
        ("x-", "xx", "undecided"),
        ("x.", "xx", "regression"),
        ("xx", ".x", "still failing"),
    ],
)
def test_a_fault_changes_as_its_gravest_finding_does(old, new, expected):
    assert trial(old, new).change == expected


@pytest.mark.parametrize("case", ["smallest", "original"])
def test_one_case_that_regresses_is_enough_though_the_other_fails_on_both_builds(case):
    old, new = results("x", **{case: Outcome.PASSES}), results("x", **{case: Outcome.FAILS})
    assert Trial(Fault((PADDING,)), new, [old]).change is Change.REGRESSION


def test_the_verdict_counts_each_fault_once():
    changes = ["regression"] * 2 + ["fixed"] + ["still failing"] * 4 + ["passes"]
    upgrade = Upgrade("a", "b", {str(id): Change(each) for id, each in enumerate(changes)})
    assert upgrade.verdict == "2 regressions, 1 fixed, 5 unchanged"
    assert Upgrade("a", "b", {"1": Change.UNTRIED}).verdict.endswith("0 unchanged, 1 not tried")


@pytest.mark.parametrize(
    ("old", "new", "is_new", "marked", "statuses"),
    [  # By default, and for any, new and regression.
        ("x", "x", False, (), [0, 1, 0, 0]),
        ("x", "x", True, (), [0, 1, 1, 0]),
        (".", "x", False, (), [1, 1, 1, 1]),
        (".", "x", False, BOTH, [1, 1, 1, 1]),
        ("-", "x", False, (), [1, 1, 0, 2]),
        ("-", "x", True, BOTH, [0, 0, 0, 0]),
        ("x", "!", False, BOTH, [1, 1, 1, 2]),
        (".", "-", False, BOTH, [2, 2, 2, 2]),
        ("x", "-", False, (), [2, 2, 2, 2]),
        ("x", "-", False, BOTH, [0, 0, 0, 0]),
        ("x", "o", False, (), [0, 0, 0, 0]),
    ],
)
def test_each_policy_fails_on_what_it_names(old, new, is_new, marked, statuses):
    gates = (Gate(NOTHING_KNOWN, each, new=[PADDING.id] * is_new) for each in (None, *FailOn))
    assert [status(gate, trial(old, new, marked)) for gate in gates] == statuses


def test_a_mark_covers_neither_a_linked_finding_nor_another_way_of_failing():
    assert [status(Gate(NOTHING_KNOWN), trial("", new, [PADDING])) for new in ("x.", ".x", "!.")] == [0, 1, 1]


def test_only_a_shipped_fault_that_nobody_named_may_go_untried():
    gates = [Gate(NOTHING_KNOWN, named=named, shipped=shipped) for named in (0, 1) for shipped in (0, 1)]
    assert [status(gate, trial("", "-")) for gate in gates] == [2, 0, 2, 2]
    unrun = changed(trial("", "-"), results=results("-", verdict=PADDING.run.verdict.INCONCLUSIVE))
    assert status(gates[1], unrun) == 2


SIGNS = st.text(list(OUTCOMES), min_size=2, max_size=2)


@settings(max_examples=600)
@given(st.just("") | SIGNS, SIGNS, st.sets(st.sampled_from([0, 1])), st.sampled_from([None, *FailOn]))
def test_a_gate_lets_a_finding_through_only_if_it_is_right_or_the_user_said_so(old, new, marked, fail_on):
    if status(Gate(NOTHING_KNOWN, fail_on), trial(old, new, [BOTH[each] for each in marked])) == 0:
        for place, (before, now) in enumerate(zip(old or "??", new, strict=True)):
            by_mark = place in marked and now != "!"
            by_baseline = before == now != "-" and fail_on is not FailOn.ANY
            by_option = fail_on is FailOn.NEW and now == "x"
            assert now in ".o" or (before not in ".o" and (by_mark or by_baseline or by_option))


def test_what_was_asked_and_never_entered_is_unchecked():
    account = Account()
    account.ask("case", 3)
    account.enter("case", PASSED, count=2)
    assert account.ending() == (2, "1 of 3 cases got no verdict: 1 never reached")
    account.add("fault", Entry(Fate.FAILED), "abc")
    assert account.ending() == (1, "1 of 1 fault fails: abc; 1 of 3 cases got no verdict: 1 never reached")
    account.voids.append("too few ran")
    assert account.ending().status == 2


def test_an_account_stays_small_and_survives_a_checkpoint():
    account = Account()
    for number in range(5000):
        account.add("case", Entry(Fate.UNCHECKED, f"reason {number % 500}"), number)
    again = Account.from_json(account.to_json())
    assert (again.ending(), again.count("case", Fate.UNCHECKED)) == (account.ending(), 5000)
    assert len(account.counts) < 250 and len(account.ending().reason) < 200
