"""report.md and the regression test: what the corpus knows of a fault, and what the export saw."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from convfuzz.case.axes import parameters
from convfuzz.case.case import Case, number_text
from convfuzz.case.data import density
from convfuzz.case.kinds import DataKind, Role
from convfuzz.export import toolchain, wording
from convfuzz.export.framework import Script
from convfuzz.export.literals import comment
from convfuzz.export.recipient import FailingStep, Recipient
from convfuzz.export.running import ProgramResult, ProgramStatus
from convfuzz.export.sources import PYTHON, python_program
from convfuzz.export.subject import Subject
from convfuzz.export.text import code, render
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.history.table import Span
from convfuzz.oracle.explain import explain, symptom_words
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.layer_run import LayerRun
from convfuzz.regions.conditions import condition_sentence, parameter_words
from convfuzz.sameness.standing import promises_of
from convfuzz.targets.reproducer import Reproducer

REPORT = "report.md"
_MOST_LOG_LINES = 240
# A longer program is folded away.
_MOST_OPEN_LINES = 250
_CONTENTS = {
    DataKind.INTS: "±1 and ±2",
    DataKind.WIDE: "whole numbers",
    DataKind.UNIFORM: "uniform in [−1, 1)",
    DataKind.NORMAL: "standard normal",
    DataKind.FILE: "from an .npy file",
}


class Observations(NamedTuple):
    environment: Environment | None
    """Where the reproducers were tried."""
    programs: Mapping[str, ProgramResult]
    log: Sequence[str] = ()
    script: Script | None = None
    step: FailingStep | None = None
    machine: Mapping[str, str] = {}
    collected: str = ""
    """What the library's own collector says of the environment."""

    @property
    def shows_fault(self) -> bool:
        return any(each.fault.status is ProgramStatus.FAILED for each in self.programs.values())


def regression_name(fault: Fault) -> str:
    return f"test_fault_{fault.id}.py"


def regression_test(fault: Fault, subject: Subject, library: Reproducer) -> str:
    control = subject.control and subject.control.case
    title = wording.title(subject.finding, library)
    return render("regression.py.j2", id=fault.id, title=title, line=subject.fault.case, control=control)


def report(
    fault: Fault,
    stored: Finding,
    subject: Subject,
    library: Reproducer,
    seen: Observations,
    spans: Sequence[Span],
    recipient: Recipient,
    anonymous: Callable[[str], str],
) -> str:
    """The text of report.md. `stored` is the finding whose region it states.

    All that it quotes of a library or a program goes through `anonymous`.
    """
    finding, case = subject.finding, subject.fault.case
    listed = [case, *([seen.script.case] if seen.script else [])]
    switches = ", or with ".join(map(code, seen.script.switches)) if seen.script else ""
    promise = promises_of(fault.target).standing(finding.run).promise
    # What is known of this machine says nothing of a fault that was seen on another.
    is_here = seen.environment is not None and seen.environment.id == finding.environment.id
    environment = library.environment(finding.environment, seen.log if is_here else [])
    roles = [role for role in Role if role in (*case.inputs, case.result)]
    return render(
        "report.md.j2",
        fault=fault,
        finding=finding,
        case=case,
        subject=subject,
        library=library,
        seen=seen,
        title=wording.title(finding, library),
        recipient=recipient,
        anonymous=anonymous,
        program=_program(subject, library, seen),
        most_open_lines=_MOST_OPEN_LINES,
        layers=_layers(fault, library, seen),
        layer_sentence=layer_sentence,
        build_words=partial(wording.environment_words, library=library),
        condition=condition_sentence(stored, listed) if stored.region.sweeps else "",
        promise=promise and str(promise),
        spans=[span for span in spans if span.is_telling],
        regression=any(_has_regressed(stored, span) for span in spans),
        sizes=library.sizes(case),
        tensors={role: (library.tensor(case, role), _contents(case, role)) for role in roles},
        quantization=_quantization(case, library),
        actual=" ".join(explain(finding.run)[1:]) or f"It {symptom_words(finding.run.verdict)}.",
        other_engines=[engine for engine in fault.engines if engine != finding.run.engine],
        commands="\n".join(_commands(library, finding.environment)),
        difference=_difference(subject),
        tried={
            name: each
            for name, each in seen.programs.items()
            if each.fault.status is not ProgramStatus.NOT_RUN
        },
        tried_with=seen.environment and wording.environment_words(seen.environment, library),
        own_command=not (subject.history or seen.step) and library.own_command(case),
        workarounds=[f"The script above passes with {switches}."] * bool(switches)
        + [each.advice for each in library.attachments(fault)],
        environment={**environment, **seen.machine} if is_here else environment,
        is_here=is_here,
        log="\n".join(seen.log[:_MOST_LOG_LINES]),
        number=number_text,
    )


def _has_regressed(finding: Finding, span: Span) -> bool:
    """Whether this finding has. A fault that always failed may have gained only another one."""
    return span.regressed is not None and finding.id in (span.regressed.only or [finding.id])


def _layers(fault: Fault, library: Reproducer, seen: Observations) -> list[LayerRun]:
    """The published layers that meet the fault: first that of the framework's script, then this build's."""

    def order(layer: LayerRun) -> tuple[bool, bool]:
        scripted = (
            seen.script and library.framework and library.framework.plain(layer.run.case) == seen.script.case
        )
        return not scripted, not (seen.environment and seen.environment.id == layer.environment.id)

    return sorted(fault.seen_in, key=order)


def _program(subject: Subject, library: Reproducer, seen: Observations) -> tuple[str, str] | None:
    """The name and text of the program that the report holds. None if the framework's script will do."""
    if seen.step:
        return seen.step.file, seen.step.source
    return None if seen.script else (PYTHON, python_program(subject, library.without_folders()))


def _commands(library: Reproducer, about: Environment) -> list[str]:
    """A shell's lines that run both reproducers on the build that the report is `about`."""
    if not library.toolchain:
        return ["python repro.py"]
    version = comment(wording.library_words(about, library))
    return [
        f"# Set LIB and INCLUDE to the folders that hold the libraries and the headers of {version}.",
        *toolchain.shell_lines(library, about),
        "python repro.py",
    ]


def _quantization(case: Case, library: Reproducer) -> str:
    sentences = []
    for role in (*case.factors, case.result):
        scale, zero = (
            ", ".join(map(number_text, values)) + " (for the output's channels in turn)" * (len(values) > 1)
            for values in (case.scales(role), case.zero_points(role))
        )
        sentences.append(
            f"`{library.tensor(case, role).name}` has the scale {scale} and the zero point {zero}."
        )
    return " ".join(sentences)


def _contents(case: Case, role: Role) -> str:
    if role is case.result and not case.beta:
        return "result"
    words = _CONTENTS.get(case.data_kind) or f"all {case.data.partition(':')[2]}"
    if case.is_quantized and case.data_kind in (DataKind.INTS, DataKind.WIDE):
        words = "small numbers" if role is Role.BIAS else "integers around the zero point"
    thinned = role in case.factors and density(case) < 1
    return ("result; before the call " if role is case.result else "") + words + ", some zeroed" * thinned


def _difference(subject: Subject) -> str:
    """How the control differs from the fault, in words that are safe in Markdown."""
    if subject.control is None:
        return ""
    failing, passing = subject.fault.case, subject.control.case
    before, after = ({**parameters(case), "plan": case.plan} for case in (failing, passing))
    changed = [
        _change(name, before[name], new) for name, new in after.items() if before.get(name, new) != new
    ]
    if failing == passing:
        return "the same call, without the earlier ones"
    return f"the same call with {' and '.join(changed)}" if 0 < len(changed) < 3 else "a nearby case"


def _change(parameter: str, old: object, new: object) -> str:
    name, axis = parameter_words(parameter)
    return f"{name} {code(str(new))} in place of {code(str(old))}{axis}"
