"""One export from start to end: write the reproducers, try them, and report what was seen."""

import math
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from convfuzz.errors import UserError
from convfuzz.export import destination, framework, toolchain
from convfuzz.export.control import confirmed_control, stored_control
from convfuzz.export.leading import confirmed_lead, stored_lead
from convfuzz.export.machine import this_machine
from convfuzz.export.privacy import Anonymizer
from convfuzz.export.recipient import Recipient, failing_step, recipient
from convfuzz.export.report import REPORT, Observations, regression_name, regression_test, report
from convfuzz.export.running import ProgramResult, ProgramRunner, ProgramStatus
from convfuzz.export.sources import CPP, PYTHON, reproducers, stays_on_gpu
from convfuzz.export.subject import Subject
from convfuzz.history.table import Span
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.run import Run
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve
from convfuzz.targets.reproducer import Reproducer
from convfuzz.targets.spec import TargetSpec
from convfuzz.triage.layers import LAYER_SECONDS, with_layers

FRAMEWORK_SECONDS = 20
# Both programs with their controls, the log's run, and the framework's script with its control.
_MOST_AT_ONCE = 7
# A slow rate for a reproducer's passes over its tensors, and time for its reference and a cold disk.
_ELEMENTS_PER_SECOND = 1e6
_START_SECONDS = 180
# Each launch builds its plan anew.
_COMPILE_SECONDS = 2
# A library's collector of the environment may run pip, which would ask its index for a newer pip.
_OFFLINE = {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}


class Exported(NamedTuple):
    files: list[str]
    run: Run
    """The one that the report leads with, and that the reproducers repeat."""
    seen: Observations
    recipient: Recipient
    met: list[Finding]
    """The findings that published layers were now seen to meet, with those layers."""


def export(
    fault: Fault,
    spec: TargetSpec,
    folder: Path,
    *,
    spans: Sequence[Span] = (),
    run: bool = True,
    framework_seconds: float = FRAMEWORK_SECONDS,
    layer_seconds: float = LAYER_SECONDS,
    doing: Callable[[str], None] = lambda _: None,
) -> Exported:
    """Writes the folder. `spans` are the versions in which the fault is known to fail."""
    library, lead = _library(fault, spec), stored_lead(fault)
    subject = Subject(lead.finding, stored_control(lead.finding))
    files = reproducers(subject, library)
    extras = {each.name: each.text.encode() for each in library.attachments(fault)}
    scripts = [library.framework.file] if run and framework_seconds and library.framework else []
    steps = [library.step.file] if run and library.step else []
    destination.require_room(folder, [REPORT, regression_name(fault), *files, *extras, *scripts, *steps])
    met: list[Finding] = []
    with Sandbox(spec) as sandbox:
        here = _environment(sandbox) if run else "export was told not to run it"
        if isinstance(here, Environment):
            doing(f"looking for published layers that meet it with {here.label}")
            met = with_layers(sandbox, fault, layer_seconds)
            fault = fault.having(met)
            doing(f"choosing a case and its control with {here.label}")
            lead = confirmed_lead(fault, sandbox)
            subject = Subject(lead.finding, confirmed_control(lead.finding, sandbox))
            files = reproducers(subject, library)
            doing(f"trying the reproducers with {here.label}")
            seen = _try(fault, subject, library, files, sandbox, framework_seconds)
        else:
            seen = _untried(None, subject, files, here)
    files |= extras | {name: seen.script.source.encode() for name in scripts if seen.script}
    files |= {name: seen.step.source.encode() for name in steps if seen.step}
    files[regression_name(fault)] = regression_test(fault, subject, library).encode()
    to = recipient(fault, lead, library, seen.step)
    anonymous = Anonymizer(spec, lead.finding.environment, seen.environment)
    text = report(fault, lead.stored, subject, library, seen, spans, to, anonymous)
    files = {REPORT: text.encode(), **files}
    destination.publish(folder, files)
    return Exported(list(files), lead.finding.run, seen, to, met)


def _library(fault: Fault, spec: TargetSpec) -> Reproducer:
    """Raises UserError for a fault that can't be exported."""
    if fault.withdrawn:
        raise UserError(f"Fault {fault.id} is withdrawn, so there is nothing to report. {fault.withdrawn}")
    if not (library := spec.kind.reproducer(spec)):
        raise UserError(
            f"The target {spec.label} has no reproducer. `convfuzz show {fault.id}` has the facts."
        )
    return library


def _environment(sandbox: Sandbox) -> Environment | str:
    """The sandbox's environment, or why there is none: the files are written without the target too."""
    try:
        return sandbox.environment
    except UserError as error:
        if sandbox.spec.library or sandbox.spec.kind.is_users_code:
            raise
        return str(error).partition(". ")[0].rstrip(".")


def _untried(here: Environment | None, subject: Subject, files: dict[str, bytes], why: str) -> Observations:
    result = ProgramResult.not_run(why, subject.control is not None)
    return Observations(here, {name: result for name in (CPP, PYTHON) if name in files})


def _try(
    fault: Fault,
    subject: Subject,
    library: Reproducer,
    files: dict[str, bytes],
    sandbox: Sandbox,
    seconds: float,
) -> Observations:
    here, has_control, giant = sandbox.environment, subject.control is not None, stays_on_gpu(subject)
    # A library may copy each tensor to a layout of its own.
    needed, free = 0 if giant else 2 * subject.span_bytes, psutil.virtual_memory().available
    if needed > free:
        return _untried(here, subject, files, f"it needs about {math.ceil(needed / 2**30)} GiB of memory")
    passes = subject.elements * (subject.launches + len(subject.history))
    limit = _START_SECONDS + passes / _ELEMENTS_PER_SECOND + 2 * subject.hang_seconds
    limit += _COMPILE_SECONDS * subject.launches * subject.fault.traits.compiled
    variables, python = toolchain.variables(library, here), [sys.executable, PYTHON]
    together = not giant and needed * _MOST_AT_ONCE < free
    if giant:
        sandbox.restart()  # It holds the GPU's memory.
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="convfuzz-export-")))
        pool = stack.enter_context(ThreadPoolExecutor(3))
        runner = stack.enter_context(ProgramRunner(folder, limit, _MOST_AT_ONCE if together else 1))
        for name, contents in files.items():
            (folder / name).write_bytes(contents)

        def cpp() -> ProgramResult:
            try:
                build = toolchain.build_command(sandbox.spec, here) or []
                return runner.build_and_run(build, has_control, variables)
            except toolchain.Missing as missing:
                return ProgramResult.not_run(str(missing), has_control)

        tasks = {CPP: cpp, PYTHON: lambda: runner.run_both(python, has_control, variables)}
        running = {name: pool.submit(task) for name, task in tasks.items() if name in files}
        # A run of its own, since logging changes the timing.
        logged = library.log_variables and pool.submit(
            runner.run, python, variables | dict(library.log_variables)
        )
        collected = library.environment_module and pool.submit(
            runner.run, [sys.executable, "-Wignore", "-m", library.environment_module], _OFFLINE
        )
        script = None
        if seconds and library.framework and framework.can_show(fault, subject.finding):
            with Sandbox(resolve(library.framework.target)) as own:
                if isinstance(_environment(own), Environment):
                    script = framework.search(fault, library.framework, own, sandbox, runner, seconds)
        programs = {name: future.result() for name, future in running.items()}
        if script and library.framework:
            programs[library.framework.file] = script.result
        shows = programs[PYTHON].fault.status is ProgramStatus.FAILED
        if step := failing_step(subject, library, runner, variables) if shows else None:
            programs[step.file] = step.result
        return Observations(
            here,
            programs,
            library.log(logged.result().output) if logged else [],
            script,
            step,
            this_machine(library.toolchain, here.on_gpu),
            collected.result().output if collected else "",
        )
