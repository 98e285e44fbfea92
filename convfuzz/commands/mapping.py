"""Samples the region of a stored fault closely."""

from collections.abc import Callable
from dataclasses import replace

from convfuzz.commands.inputs import hold_fault_tensors
from convfuzz.corpus.store import SHIPPED, Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.region import KNOB, Region
from convfuzz.runner.sandbox import Sandbox
from convfuzz.triage.confirm import recur
from convfuzz.triage.retest import Retester
from convfuzz.triage.sampling import map_region
from convfuzz.views.facts import environment_text


def map_fault(
    sandbox: Sandbox, location: str, fault: Fault, seconds: float, notice: Callable[[str], None]
) -> Finding:
    """A finding that fails here with its new region, which is stored if this is where it was found."""
    environment = sandbox.environment
    hold_fault_tensors(location, [fault])
    # The smallest may need another device or version than the others.
    for finding in sorted(fault.findings, key=lambda each: each is not fault.smallest):
        if again := recur(sandbox, finding.run, finding.history):
            break
    else:
        raise UserError(f"{fault.id} doesn't fail on {environment.label}, so it has no region here.")
    if not (found_here := environment.id == finding.environment.id):
        # Samples from another environment say nothing of this one. Only `minimize` samples knobs.
        kept = tuple(each for each in finding.region.sweeps if each.parameter.startswith(KNOB))
        finding = replace(finding, region=Region(kept))
    mapped = map_region(
        Retester(sandbox, again.run, again.history, again.tries),
        finding,
        seconds,
        lambda: notice("The time ended before all samples were taken. Give more with --seconds."),
    )
    if location == SHIPPED:
        return mapped
    if not found_here:
        notice(f"The region isn't stored: the fault was found on {environment_text(finding.environment)}.")
        return mapped
    # The limit is part of the signature, on which marks rest, so a more exact one doesn't replace it.
    region = replace(mapped.region, limit=finding.region.limit or mapped.region.limit)
    try:
        Corpus.open(location, write=True).add_findings([replace(mapped, region=region)])
    except CorpusWriteError as error:
        notice(f"The region isn't stored. {error}")
    return mapped
