"""What an upgrade does to a fault, and what a gate makes of that."""

import pytest
from corpus.samples import CRASH, PADDING, changed, environment

from convfuzz.commands.gate import Failing, FailOn, Gate
from convfuzz.history.change import Effect, Upgrade, fault_effect
from convfuzz.records.fault import Fault, Mark, MarkState
from convfuzz.records.replay import Replay, ReplayStatus

RESULTS = {
    "x": {"status": ReplayStatus.REPRODUCED},
    "!": {"status": ReplayStatus.REPRODUCED, "unlike": True},
    ".": {"status": ReplayStatus.FIXED},
    "o": {"status": ReplayStatus.NOT_APPLICABLE, "all_pass": True},
    "-": {"status": ReplayStatus.NOT_APPLICABLE},
}
TWIN = changed(PADDING, run=changed(PADDING.run, case=PADDING.run.case.replace(seed=1)))


def effect(findings, old, new):
    def results(signs):
        return {f.id: Replay(f.id, environment(), **RESULTS[s]) for f, s in zip(findings, signs, strict=True)}

    return fault_effect(Fault(findings), results(old), results(new))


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
    ],
)
def test_a_case_that_was_right_on_every_plan_regresses_even_on_a_new_plan(old, new, expected):
    assert effect((PADDING,), old, new) == expected


def test_a_signature_speaks_for_another_finding_and_a_link_does_not():
    assert effect((PADDING, TWIN), "x-", "xx") == "still failing"
    assert effect((PADDING, CRASH), "x-", "xx") == "undecided"
    assert effect((PADDING, CRASH), "x.", "xx") == "regression"
    assert effect((PADDING, CRASH), "xx", ".x") == "still failing"


def test_the_verdict_counts_each_fault_once():
    effects = ["regression"] * 2 + ["fixed"] + ["still failing"] * 4 + ["passes"]
    upgrade = Upgrade("a", "b", {str(id): Effect(each) for id, each in enumerate(effects)})
    assert upgrade.verdict == "2 regressions, 1 fixed, 5 unchanged"
    assert Upgrade("a", "b", {"1": Effect.UNTRIED}).verdict.endswith("0 unchanged, 1 not tried")


@pytest.mark.parametrize(
    ("facts", "statuses"),
    [  # With a baseline: by default, and for any, new and regression.
        ({"effect": Effect.STILL_FAILING}, [0, 1, 0, 0]),
        ({"effect": Effect.STILL_FAILING, "new": True}, [0, 1, 1, 0]),
        ({"effect": Effect.REGRESSION}, [1, 1, 0, 1]),
        ({"effect": Effect.UNDECIDED}, [1, 1, 0, 2]),
    ],
)
def test_each_policy_fails_on_what_it_names(facts, statuses):
    failing = [Failing(Fault((PADDING,)), PADDING.id, **facts)]
    assert [Gate(each, True).decide(failing).status for each in (None, *FailOn)] == statuses


def test_a_mark_covers_neither_a_linked_finding_nor_another_way_of_failing():
    fault = Fault((PADDING, CRASH), marks={PADDING.id: Mark(PADDING.id, MarkState.KNOWN)})
    tries = (Failing(fault, PADDING.id), Failing(fault, CRASH.id), Failing(fault, PADDING.id, unlike=True))
    assert [Gate().decide([each]).status for each in tries] == [0, 1, 1]


def test_what_was_not_checked_is_never_exit_0():
    failing = [Failing(Fault((PADDING,)), PADDING.id)]
    assert Gate().decide([], ["a case stalled"]) == (2, "a case stalled")
    assert Gate().decide(failing, ["a case stalled"]).status == 1
    status, reason = Gate().decide(failing, void="too few ran")
    assert (status, "too few ran" in reason, PADDING.id in reason) == (2, True, True)
