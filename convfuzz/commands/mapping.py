"""Samples the region of a stored fault closely, and looks for published layers that meet it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from convfuzz.commands.inputs import hold_fault_tensors
from convfuzz.corpus.store import SHIPPED, Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.layer_run import LayerRun
from convfuzz.records.region import KNOB, Region
from convfuzz.runner.sandbox import Sandbox
from convfuzz.triage.confirm import recur
from convfuzz.triage.layers import with_layers
from convfuzz.triage.retest import Retester
from convfuzz.triage.sampling import kept_limit, map_region
from convfuzz.views.facts import environment_text

Notice = Callable[[str], None]


class Mapped(NamedTuple):
    finding: Finding
    seen_in: tuple[LayerRun, ...]
    """The fault's, with those that were found now."""


def map_fault(
    sandbox: Sandbox, location: str, fault: Fault, seconds: float, layer_seconds: float, notice: Notice
) -> Mapped:
    """The new region is stored if this is where the finding was found, and its layers in any event."""
    hold_fault_tensors(location, [fault])
    mapped = mapped_here(sandbox, fault, seconds, notice)
    stored = fault.finding(mapped.id)
    if sandbox.environment.id == stored.environment.id:
        stored = replace(
            mapped, region=replace(mapped.region, limit=kept_limit(stored.region, mapped.region))
        )
        store(location, [stored], "The region isn't stored.", notice)
    elif location != SHIPPED:
        notice(f"The region isn't stored: the fault was found on {environment_text(stored.environment)}.")
    met = with_layers(sandbox, fault.having([mapped]), layer_seconds)
    kept = [replace(fault.having([stored]).finding(each.id), seen_in=each.seen_in) for each in met]
    store(location, kept, "The layers aren't stored.", notice)
    return Mapped(mapped, fault.having(met).seen_in)


def mapped_here(sandbox: Sandbox, fault: Fault, seconds: float, notice: Notice) -> Finding:
    """A finding of the fault that fails here, with its region here."""
    environment = sandbox.environment
    # The smallest may need another device or version than the others.
    for finding in sorted(fault.findings, key=lambda each: each is not fault.smallest):
        if again := recur(sandbox, finding.run, finding.history):
            break
    else:
        raise UserError(f"{fault.id} doesn't fail on {environment.label}, so it has no region here.")
    if environment.id != finding.environment.id:
        # Samples from another environment say nothing of this one. Only `minimize` samples knobs.
        kept = tuple(each for each in finding.region.sweeps if each.parameter.startswith(KNOB))
        finding = replace(finding, region=Region(kept))
    return map_region(
        Retester(sandbox, again.run, again.history, again.tries),
        finding,
        seconds,
        lambda: notice("The time ended before all samples were taken. Give more with --seconds."),
    )


def store(location: str, findings: Sequence[Finding], otherwise: str, notice: Notice) -> None:
    """What a command has learned is still worth its output where the corpus is read-only."""
    if findings and location != SHIPPED:
        try:
            Corpus.open(location, write=True).add_findings(findings)
        except CorpusWriteError as error:
            notice(f"{otherwise} {error}")
