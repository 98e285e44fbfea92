"""Whom a report goes to: the library's maintainers, unless the evidence places the fault elsewhere."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from convfuzz.export.leading import Lead
from convfuzz.export.running import ProgramResult, ProgramRunner, ProgramStatus
from convfuzz.export.sources import ALONE, python_program
from convfuzz.export.subject import Subject
from convfuzz.records.fault import Fault
from convfuzz.records.kind import Kind
from convfuzz.targets.filing import Culprit, PublicReport
from convfuzz.targets.reproducer import Reproducer


class FailingStep(NamedTuple):
    """A program that runs one step of the call alone, and was seen to fail."""

    file: str
    source: str
    result: ProgramResult
    culprit: Culprit


class Recipient(NamedTuple):
    tracker: str
    """Empty if the target has none, as a user's function hasn't."""
    culprit: Culprit | None
    earlier: Sequence[PublicReport]


def recipient(fault: Fault, lead: Lead, library: Reproducer, step: FailingStep | None) -> Recipient:
    """A missing refusal or note is the library's own omission, whoever does its sums."""
    if fault.kind is not Kind.DEFECT:
        return Recipient(library.tracker, None, [])
    # The kernels of a lead are known only where it was run.
    finding = lead.stored if lead.stored.kernels and not lead.finding.kernels else lead.finding
    culprit = step.culprit if step else library.culprit(finding)
    tracker = culprit.tracker if culprit else library.tracker
    return Recipient(tracker, culprit, library.public_reports(finding, culprit))


def failing_step(
    subject: Subject, library: Reproducer, runner: ProgramRunner, variables: Mapping[str, str]
) -> FailingStep | None:
    """The library's step, if it fails alone on the fault's case and not on the control."""
    if not (step := library.step) or subject.history:
        return None
    source = python_program(subject, library, step)
    (runner.folder / step.file).write_text(source)
    fault, control = result = runner.run_both([sys.executable, step.file], bool(subject.control), variables)
    fails = fault.status is ProgramStatus.FAILED and ALONE in fault.output
    is_sound = control is None or control.status is not ProgramStatus.FAILED
    return FailingStep(step.file, source, result, step.culprit) if fails and is_sound else None
