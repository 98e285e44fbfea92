"""`convfuzz run shapes`: what each target makes of sizes along one axis, inconsistent ones included."""

import itertools
import json
import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from convfuzz.account import PASSED, Account, Ending, Entry, Fate
from convfuzz.cli.output import Output, working
from convfuzz.generate.config import Config
from convfuzz.shapecheck.questions import DEPARTURES, Answered, Asked, departures_of, questions_of
from convfuzz.shapecheck.survey import ShapeFinding, survey_targets
from convfuzz.targets.shapes import REFUSED, Answer, Fit, Question
from convfuzz.targets.spec import TargetSpec

_MOST_ROWS = 24
_MARK = "!"


def run_shapes(config: Config, target: str | None, library: str | Path | None, as_json: bool) -> Ending:
    assert config.shapes is not None
    output, started = Output(as_json), time.monotonic()
    asked = questions_of(config.shapes)
    borders = {each.question: each.border for each in reversed(asked)}
    questions = sorted(borders)
    with working("Asking") as doing:
        surveys = dict(survey_targets(target, library, questions, output.say, doing))
    answered = {name: each for result in surveys.values() for name, each in result.answers.items()}
    findings = [(spec, finding) for spec, result in surveys.items() for finding in result.findings]
    if as_json:
        for each in asked:
            output.record(_record(each, answered))
    else:
        _show_totals(output, asked, answered)
        _show_axes(output, questions, answered)
    for spec, finding in findings:
        _say_finding(output, spec, finding, borders[finding.question])
    seconds = round(time.monotonic() - started, 3)
    output.say(f"Questions: {len(asked):,}. Findings: {len(findings)}. Seconds: {seconds:.1f}.")
    output.record(
        {"questions": len(asked), "interfaces": list(answered), "faults": len(findings), "seconds": seconds}
    )
    account = Account()
    account.ask("question", len(questions) * len(surveys))
    account.enter("question", Entry(Fate.FAILED, "each confirmed in a fresh process"), count=len(findings))
    for result in surveys.values():
        account.enter("question", Entry(Fate.UNCHECKED, "the target kept dying"), count=result.unasked)
        passed = len(questions) - result.unasked - len(result.findings)
        account.enter("question", PASSED, count=max(0, passed))
    return account.ending("nothing accepted an impossible shape, crashed or hung")


def _record(asked: Asked, answered: Answered) -> dict[str, object]:
    question = asked.question
    answers = {
        name: {**each[question]._asdict(), "departures": departures_of(question, each[question])}
        for name, each in answered.items()
        if question in each
    }
    return {
        **question.axis._asdict(),
        "border": asked.border,
        "output": question.output,
        "fit": question.fit,
        "forward": question.axis.forward or REFUSED,
        "answers": answers,
        "disagree": any(each["departures"] for each in answers.values()),
    }


def _show_totals(output: Output, asked: Sequence[Asked], answered: Answered) -> None:
    consistent = sum(each.question.fit is Fit.CONSISTENT for each in asked)
    output.say(f"{len(asked):,} questions, {consistent:,} consistent")
    rows = [["", "accepts", *DEPARTURES]]
    for name, answers in answered.items():
        given = [(each.question, answers[each.question]) for each in asked if each.question in answers]
        counts = Counter(word for pair in given for word in departures_of(*pair))
        accepted = sum(answer.accepted for _, answer in given)
        rows.append([name, f"{accepted:,}", *(f"{counts[word]:,}" for word in DEPARTURES)])
    output.table(rows, right=rows[0][1:])


def _show_axes(output: Output, questions: Sequence[Question], answered: Answered) -> None:
    """Every axis if they are few. Otherwise the first that show each kind of disagreement."""
    rows = []
    for axis, group in itertools.groupby(questions, lambda each: each.axis):
        alike = list(group)
        cells = [
            _cell({each: answers[each] for each in alike if each in answers}) for answers in answered.values()
        ]
        rows.append((axis, cells))
    marked = [row for row in rows if any(departures for _, departures in row[1])]
    shown = rows
    if len(rows) > _MOST_ROWS:
        seen: Counter[tuple[frozenset[str], ...]] = Counter()
        turns = []
        for row in marked:
            pattern = tuple(departures for _, departures in row[1])
            seen[pattern] += 1
            turns.append((seen[pattern], row[0], row))
        shown = sorted(row for *_, row in sorted(turns)[:_MOST_ROWS])
    table = [["x w s d p", "y", *answered]]
    for axis, cells in shown:
        texts = (f"{text} {_MARK}" if departures else text for text, departures in cells)
        table.append([" ".join(map(str, axis)), str(axis.forward or "–"), *texts])
    output.say(f"\nDisagreements on {len(marked):,} of {len(rows):,} axes; --json gives every answer.")
    if shown:
        output.table(table)
        output.say("x w s d p: input, filter, stride, dilation, pad. y: how many windows fit.", "dim")
        output.say("A cell: y=forward size [outputs that dgrad takes] x=input inferred from them.", "dim")


def _cell(answers: Mapping[Question, Answer]) -> tuple[str, frozenset[str]]:
    accepted = {question.output: answer for question, answer in answers.items() if answer.accepted}
    forward = {answer.forward for answer in answers.values()} - {None}
    inferred = [answer.inferred_input for answer in accepted.values() if answer.inferred_input is not None]
    words = [f"y={size or '–'}" for size in forward]
    words.append(f"[{_spans(sorted(accepted))}]")
    if inferred:
        words.append(f"x={inferred[-1] or '–'}")
    return " ".join(words), frozenset(word for pair in answers.items() for word in departures_of(*pair))


def _spans(numbers: Sequence[int]) -> str:
    runs = [list(run) for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)


def _say_finding(output: Output, spec: TargetSpec, finding: ShapeFinding, border: str) -> None:
    axis = finding.question.axis
    sizes = axis._asdict() | {"output": finding.question.output, "border": border}
    del sizes["pad"]  # The border gives it.
    config = f"shapes = {{ {', '.join(f'{key}s = {json.dumps([value])}' for key, value in sizes.items())} }}"
    command = ["convfuzz", "run", "one.toml", "--target", spec.option]
    command += ["--library", spec.library] if spec.library else []
    described = " ".join(f"{key}={value}" for key, value in sizes.items())
    more = f" ({finding.hits:,} like it)" if finding.hits > 1 else ""
    output.say(f"\n{finding.verdict}: {finding.interface}, dgrad {described}{more}", "bold red")
    output.say(f"  Confirmed in a fresh process: {finding.detail}. To repeat it:")
    output.say(f"  echo {shlex.quote(config)} > one.toml; {shlex.join(command)}")
    fields = {"verdict": finding.verdict, "interface": finding.interface, "detail": finding.detail}
    output.record({**fields, **sizes, "hits": finding.hits, "config": config})
