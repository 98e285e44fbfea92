"""The published layers that meet a fault, as JSON and as lines."""

import math
from collections.abc import Sequence
from typing import Any

from convfuzz.records.error_size import relative_error
from convfuzz.records.layer_run import LayerRun


def layer_record(seen: LayerRun) -> dict[str, Any]:
    run, error = seen.run, relative_error(seen.run)
    return {
        "model": seen.model,
        "layer": seen.layer,
        "case": str(run.case),
        "plan": run.plan,
        "verdict": run.verdict,
        "wrong": run.evidence and run.evidence.wrong,
        "relative_error": error if math.isfinite(error) else None,
        "environment": seen.environment.label,
    }


def layer_lines(layers: Sequence[LayerRun]) -> list[str]:
    return [f"{each.model}, {each.layer}, on {each.environment.label}: {each.run.pinned}" for each in layers]
