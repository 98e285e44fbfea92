import importlib.util
import itertools
import json

import pytest

from convfuzz.cli.shapes import run_shapes
from convfuzz.errors import UserError
from convfuzz.generate.config import parse_config
from convfuzz.records.run import Verdict
from convfuzz.runner.process import SandboxDied
from convfuzz.shapecheck.survey import survey
from convfuzz.targets.registry import resolve
from convfuzz.targets.shapes import Answers, Axis, Fit, Question, answer_all

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the torch extra")

SMALL = """[shapes]
inputs = [1, 5]
filters = [2]
outputs = [1, 2, 3, 4, 5]
strides = [1, 2]
dilations = [1, 2]
borders = ["valid", "full"]
"""
QUESTIONS = [Question(Axis(size, 2, 2, 1, 0), output) for size in range(1, 9) for output in range(1, 6)]


def ask(capsys, text, target):
    status = run_shapes(parse_config(text, "small"), target, None, True).status
    *lines, summary = map(json.loads, capsys.readouterr().out.splitlines())
    findings = [line for line in lines if "verdict" in line]
    return status, [line for line in lines if "answers" in line], findings, summary


def test_the_fit_agrees_with_counting_windows():
    for sizes in itertools.product(range(1, 8), range(1, 5), range(1, 4), range(1, 4), range(3)):
        axis = Axis(*sizes)
        padded = range(-axis.pad, axis.input + axis.pad)
        windows = sum(start + (axis.filter - 1) * axis.dilation in padded for start in padded[:: axis.stride])
        for output in range(1, 9):
            fit = Question(axis, output).fit
            assert (fit.impossible, fit is Fit.CONSISTENT) == (output > windows, output == windows)


@pytest.mark.slow
def test_onednn_accepts_a_filter_longer_than_its_input_and_the_printed_config_repeats_it(capsys):
    status, questions, (finding,), summary = ask(capsys, SMALL, "onednn")
    assert status == 1 and len(questions) == summary["questions"] == 80
    assert (finding["verdict"], finding["input"], finding["stride"]) == ("accepted-invalid", 1, 2)
    for each in questions:
        if each["fit"] != "no-window":
            assert (
                each["answers"]["onednn"]["accepted"] == (each["fit"] == "consistent")
                and not each["disagree"]
            )
    status, questions, (again,), _ = ask(capsys, finding["config"], "onednn")
    assert status == 1 and len(questions) == 1 and again["config"] == finding["config"]


def test_the_table_marks_disagreements(capsys):
    run_shapes(parse_config(SMALL, "small"), "onednn", None, False)
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "1 2 2 1 0 – y=1 [1] !" in rows and "5 2 2 1 0 2 y=2 [2]" in rows


@needs_torch
def test_a_cropped_output_is_a_disagreement_but_no_finding(capsys):
    status, questions, findings, _ = ask(capsys, SMALL, "torch")
    assert status == 0 and not findings
    departures = {
        (name, word)
        for each in questions
        for name, answer in each["answers"].items()
        for word in answer["departures"]
    }
    assert departures == {("torch transposed", "accepts cropped")}
    assert any(each["answers"]["torch transposed"]["inferred_input"] for each in questions)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cudnn", pytest.param("torch-cuda", marks=needs_torch)])
def test_gpu_targets_take_every_consistent_shape(capsys, target):
    _, questions, _, summary = ask(capsys, SMALL, target)
    assert len(summary["interfaces"]) > 1
    for each in questions:
        if each["fit"] == "consistent":
            assert all(answer["accepted"] for answer in each["answers"].values())
            assert {answer["forward"] for answer in each["answers"].values()} == {None, each["forward"]}


def test_a_function_cannot_be_asked(capsys):
    with pytest.raises(UserError, match="only valid cases"):
        ask(capsys, SMALL, "example")


class Planted:
    """A sandbox whose target answers by a rule, which is given the question and whether it comes alone."""

    spec = resolve("example")

    def __init__(self, rule):
        self._rule = rule

    def restart(self):
        pass

    def ask(self, _, questions) -> Answers:
        return {"": answer_all(questions, lambda each: self._rule(each, len(questions) == 1))}


def test_a_crash_is_traced_to_its_question_and_the_rest_are_answered():
    def rule(question, _):
        if question == QUESTIONS[17]:
            raise SandboxDied("crash", "signal 11", None)
        return question.fit is Fit.CONSISTENT

    result = survey([Planted(rule)], QUESTIONS)
    assert [(each.verdict, each.question) for each in result.findings] == [(Verdict.CRASH, QUESTIONS[17])]
    assert len(result.answers["example"]) == len(QUESTIONS) - 1


def test_an_acceptance_that_does_not_recur_alone_is_no_finding():
    assert not survey([Planted(lambda _, alone: not alone)], QUESTIONS).findings
    assert len(survey([Planted(lambda *_: True)], QUESTIONS).findings) == 2


def test_a_target_that_always_dies_is_given_up():
    def rule(*_):
        raise SandboxDied("crash", "signal 11", None)

    result = survey([Planted(rule)], QUESTIONS)
    assert 0 < len(result.findings) == len(QUESTIONS) - result.unasked < len(QUESTIONS)


def test_several_sandboxes_give_the_answers_and_findings_of_one(monkeypatch):
    def rule(question, _):
        if question == QUESTIONS[17]:
            raise SandboxDied("crash", "signal 11", None)
        return question.fit is not Fit.TOO_LONG

    monkeypatch.setattr("convfuzz.shapecheck.survey.BATCH", 4)
    alone = survey([Planted(rule)], QUESTIONS)
    assert len(alone.findings) == 2
    assert survey([Planted(rule) for _ in range(3)], QUESTIONS) == alone
