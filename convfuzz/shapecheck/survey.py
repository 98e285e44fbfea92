"""Puts questions about sizes to a target in its sandboxes, and confirms what it shouldn't have done."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from convfuzz.errors import UserError
from convfuzz.gpus import has_nvidia_gpu
from convfuzz.records.run import Verdict
from convfuzz.runner.messages import Ending
from convfuzz.runner.process import SandboxDied
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import KINDS, resolve
from convfuzz.targets.shapes import Answer, Answers, Question
from convfuzz.targets.spec import TargetSpec

BATCH = 512
# Finding the question behind a death takes about ten fresh processes.
_MOST_DEATHS = 5
_TICK_SECONDS = 1.0
# On a GPU each has a context of its own, of up to 1 GiB.
_MOST_PROCESSES = 6


class ShapeFinding(NamedTuple):
    interface: str
    verdict: Verdict
    question: Question
    """The smallest that showed it again alone in a fresh process."""
    detail: str
    hits: int = 1


@dataclass
class Survey:
    answers: dict[str, dict[Question, Answer]] = field(default_factory=dict)
    """By interface, such as "cudnn legacy". A question on which the target died has none."""
    findings: list[ShapeFinding] = field(default_factory=list)
    unasked: int = 0
    """Questions left out because the target died too often."""


def survey_targets(
    target: str | None,
    library: str | Path | None,
    questions: Sequence[Question],
    notice: Callable[[str], None],
    doing: Callable[[str], None],
) -> Iterator[tuple[TargetSpec, Survey]]:
    """Asks the target that is named, or else each that is installed and answers such questions."""
    chosen = target is not None or library is not None
    able = sorted((kind for kind in KINDS if kind.answers_shapes), key=lambda kind: not kind.on_gpu)
    kinds = [kind for kind in able if not kind.on_gpu or has_nvidia_gpu()]
    specs = [resolve(target, library)] if chosen else [TargetSpec(kind) for kind in kinds]
    if not specs[0].kind.answers_shapes:
        raise UserError(
            f"{specs[0].option} takes only valid cases. Ask {', '.join(kind.name for kind in able)}."
        )
    loaded, processes = 0, min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, -(-len(questions) // BATCH))
    total = f"{len(questions):,} distinct questions"
    for spec in specs:
        doing(f"loading {spec.label}")
        with contextlib.ExitStack() as stack:
            sandboxes = [stack.enter_context(Sandbox(spec)) for _ in range(processes)]
            try:
                version = sandboxes[0].environment.versions["version"]
            except UserError as error:
                if chosen:
                    raise
                notice(f"Leaving out {spec.label}: {error}")
                continue
            notice(f"Asking {spec.label} {version}.")
            result = survey(sandboxes, questions, lambda done: doing(f"{done:,} of {total}"))
        if result.unasked:
            notice(f"{spec.label} kept dying, so {result.unasked:,} questions have no answer.")
        loaded += 1
        yield spec, result
    if not loaded:
        raise UserError("No library is installed that could answer. Run: convfuzz doctor")


def survey(
    sandboxes: Sequence[Sandbox], questions: Sequence[Question], tick: Callable[[int], None] = lambda _: None
) -> Survey:
    """`questions` are distinct, and the smallest come first. Now and then `tick` hears how many are done."""
    result = Survey()
    waiting = [questions[start : start + BATCH] for start in reversed(range(0, len(questions), BATCH))]
    answered: list[tuple[Sequence[Question], Answers]] = []
    with ThreadPoolExecutor(len(sandboxes)) as pool:
        asking = [pool.submit(_work, each, waiting, answered, result.findings) for each in sandboxes]
        try:
            while wait(asking, _TICK_SECONDS).not_done:
                tick(sum(len(batch) for batch, _ in answered))
        finally:
            waiting.clear()  # After Ctrl-C, the threads end with the batches that they have.
    for each in asking:
        each.result()
    for batch, interfaces in sorted(answered, key=lambda pair: pair[0][0]):
        for interface, answers in interfaces.items():
            result.answers.setdefault(interface, {}).update(zip(batch, answers, strict=True))
    result.unasked = len(questions) - sum(len(batch) for batch, _ in answered) - len(result.findings)
    result.findings.sort(key=lambda finding: finding.question)
    result.findings += _accepted_invalid(sandboxes[0], result.answers)
    return result


def _work(
    sandbox: Sandbox,
    waiting: list[Sequence[Question]],
    answered: list[tuple[Sequence[Question], Answers]],
    deaths: list[ShapeFinding],
) -> None:
    """Takes batches from the end of `waiting`, and halves one that the target dies of."""
    while len(deaths) < _MOST_DEATHS:
        try:
            batch = waiting.pop()
        except IndexError:
            return
        try:
            answered.append((batch, _ask(sandbox, batch)))
        except SandboxDied:
            if len(batch) > 1:
                waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            elif death := _death_alone(sandbox, batch[0]):
                deaths.append(death)


def _ask(sandbox: Sandbox, questions: Sequence[Question]) -> Answers:
    answers: Answers = sandbox.ask("answer_shapes", questions)
    return {f"{sandbox.spec.label} {interface}".strip(): each for interface, each in answers.items()}


def _death_alone(sandbox: Sandbox, question: Question) -> ShapeFinding | None:
    try:
        _ask(sandbox, [question])
    except SandboxDied as death:
        if death.ending not in (Ending.KILLED, Ending.LIMITED):
            verdict = Verdict.HANG if death.ending is Ending.HANG else Verdict.CRASH
            return ShapeFinding(sandbox.spec.label, verdict, question, death.detail)
    return None


def _accepted_invalid(sandbox: Sandbox, answers: dict[str, dict[Question, Answer]]) -> Iterator[ShapeFinding]:
    """One finding for each interface and each way of being impossible."""
    for interface, answered in answers.items():
        accepted = [each for each, answer in answered.items() if answer.accepted and each.fit.impossible]
        for fit in dict.fromkeys(each.fit for each in accepted):
            alike = [each for each in accepted if each.fit is fit]
            for question in alike[:_MOST_DEATHS]:
                if _accepts_alone(sandbox, interface, question):
                    yield ShapeFinding(
                        interface, Verdict.ACCEPTED_INVALID, question, _words(question), len(alike)
                    )
                    break


def _accepts_alone(sandbox: Sandbox, interface: str, question: Question) -> bool:
    sandbox.restart()
    try:
        return _ask(sandbox, [question])[interface][0].accepted
    except SandboxDied:
        return False


def _words(question: Question) -> str:
    axis = question.axis
    needed = (question.output - 1) * axis.stride + axis.reach
    return f"the windows span {needed}, but the padded input only {axis.input + 2 * axis.pad}"
