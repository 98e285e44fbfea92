"""Describes the environment that a loaded target runs in."""

import importlib
import platform
from pathlib import Path

from convfuzz.records.environment import Environment
from convfuzz.targets.base import Target
from convfuzz.targets.spec import TargetSpec


def describe(spec: TargetSpec, target: Target) -> Environment:
    if not target.on_gpu:
        return Environment(spec.label, cpu_model(), target.versions(), target.libraries())
    model, unit, versions = importlib.import_module("convfuzz.runner.cuda.gpu").identify()
    return Environment(spec.label, model, {**target.versions(), **versions}, target.libraries(), True, unit)


def cpu_model() -> str:
    """The CPU's model with its widest vector instructions, since virtual machines hide the name."""
    try:
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    except OSError:
        lines = []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = " ".join(facts.get("model name", platform.machine()).split())
    flags = facts.get("flags", "").split()
    widest = next((flag for flag in ("amx_tile", "avx512_bf16", "avx512f", "avx2") if flag in flags), None)
    return f"{name} ({widest})" if widest else name
