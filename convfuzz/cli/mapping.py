"""`convfuzz map`: the region in which a fault fails."""

from typing import Annotated

import typer

from convfuzz.cli.corpus import opened
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    CorpusOption,
    JsonOption,
    LayerSecondsOption,
    LibraryOption,
    TargetOption,
)
from convfuzz.cli.output import Output, warn
from convfuzz.commands.inputs import spec_for
from convfuzz.commands.mapping import Mapped, map_fault
from convfuzz.corpus import catalog
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.records.region import SampleStatus
from convfuzz.regions.conditions import conditions, describe
from convfuzz.regions.rules import value_text
from convfuzz.runner.sandbox import Sandbox
from convfuzz.triage.layers import LAYER_SECONDS
from convfuzz.views.layers import layer_lines, layer_record

_MARKS = {SampleStatus.FAILS: "✗", SampleStatus.PASSES: "✓", SampleStatus.UNKNOWN: "?"}


def command(
    fault_id: Annotated[str, typer.Argument(metavar="ID", help="The id of a fault, or its start.")],
    target: TargetOption = None,
    library: LibraryOption = None,
    corpus: CorpusOption = DEFAULT_CORPUS,
    seconds: Annotated[float, typer.Option(min=1, help="Stop sampling after this long.")] = 120.0,
    layer_seconds: LayerSecondsOption = LAYER_SECONDS,
    as_json: JsonOption = False,
) -> None:
    """Vary a fault's smallest case to state where it fails, and find published layers that meet it."""
    out = Output(as_json)
    with opened(corpus) as stored:
        fault = catalog.find(stored, fault_id)
    with Sandbox(spec_for(fault.target, target, library)) as sandbox:
        out.say(f"Target: {sandbox.environment.label}", "dim")
        mapped = map_fault(sandbox, corpus, fault, seconds, layer_seconds, warn)
    _show(out, fault.id, mapped)


def _show(out: Output, fault_id: str, mapped: Mapped) -> None:
    finding, region = mapped.finding, mapped.finding.region
    out.record(
        {
            "id": fault_id,
            "case": str(finding.run.case),
            "plan": finding.run.plan,
            "region": describe(finding),
            "conditions": [each.words for each in conditions(finding)],
            "samples": {sweep.parameter: sweep.samples for sweep in region.sweeps},
            "passing": [str(case) for case in region.passing],
            "inside": dict(zip(("failed", "tried"), region.inside, strict=True)),
            "outside": dict(zip(("failed", "tried"), region.outside, strict=True)),
            "stated": dict(zip(("failed", "tried"), region.stated, strict=True)),
            "seen_in": list(map(layer_record, mapped.seen_in)),
        }
    )
    if mapped.seen_in:
        out.say(f"\n{layer_sentence(mapped.seen_in[0])}", "bold")
        for line in layer_lines(mapped.seen_in):
            out.say(f"  {line}")
    out.say(f"\n{finding.run.pinned}", "bold")
    out.say(f"{describe(finding)}\n")
    rows = [
        (sweep.parameter, " ".join(_MARKS[status] + value_text(value) for value, status in sweep.samples))
        for sweep in region.sweeps
    ]
    out.table([("parameter", "✗ fails  ✓ passes  ? unsupported or inconclusive"), *rows])
    if region.passing:
        out.say("\nThe nearest cases that pass:")
        for case in region.passing:
            out.say(f"  {case}")
