"""Names for engines with their knobs, and samples from the knobs' advertised ranges."""

import re
from random import Random

from convfuzz.records.plan import Plan, Traits
from convfuzz.targets.cudnn.constants import DEPRECATED_KNOBS
from convfuzz.targets.cudnn.fusion import EngineSet
from convfuzz.targets.cudnn.variants import Variant

Knobs = dict[int, int]

_KNOB = r"k\d{1,3}=-?\d{1,18}"
_NAME = re.compile(
    rf"(?:{'|'.join(EngineSet)})(?P<index>\d{{1,6}})(?P<variant>{'|'.join(Variant)})"
    rf"(?:/(?P<knobs>default|{_KNOB}(?:,{_KNOB})*))?"
)
# Few callers set a deprecated knob that the heuristics don't, so it gets few samples.
_DEPRECATED_SHARE = 0.1
_SHORT_RANGE = 64


def plan_with(engine: str, knobs: Knobs, traits: Traits) -> Plan:
    return Plan.of(
        engine, *([f"k{knob}={knobs[knob]}" for knob in sorted(knobs)] or ["default"]), traits=traits
    )


def parse_name(plan: str) -> tuple[int, Knobs | None] | None:
    """The engine's index, and its knobs unless the engine stands alone. None if this is no backend plan."""
    found = _NAME.fullmatch(plan)
    if not found:
        return None
    knobs = {int(knob): int(value) for knob, value in re.findall(r"k(\d+)=(-?\d+)", found["knobs"] or "")}
    return int(found["index"]), knobs if found["knobs"] else None


def named_variant(plan: str | None) -> Variant:
    found = _NAME.fullmatch(plan or "")
    return Variant(found["variant"] if found else "")


def sample(random: Random, ranges: dict[int, range], offered: Knobs | None) -> Knobs:
    """A random setting. Most don't build, so half the samples change just one knob of the offered one."""
    if random.random() < 0.5:
        knobs = dict(offered or {})
        changed = [random.choice(list(ranges))]
    else:
        knobs = {knob: (offered or {}).get(knob, values[0]) for knob, values in ranges.items()}
        changed = list(ranges)
    for knob in changed:
        if knob not in DEPRECATED_KNOBS or random.random() < _DEPRECATED_SHARE:
            knobs[knob] = _value(random, ranges[knob])
    return knobs


def _value(random: Random, values: range) -> int:
    if len(values) <= _SHORT_RANGE:
        return random.choice(values)
    return values[min(int((len(values) + 1) ** random.random()), len(values)) - 1]
