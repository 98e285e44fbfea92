"""What a finding needs: the ways in which its smallest case isn't plain, whatever axis they lie on."""

from collections import defaultdict

from convfuzz.case.axes import CHOICES, GAPS, Value, family, parameters, plain
from convfuzz.case.case import Case
from convfuzz.records.finding import Finding
from convfuzz.records.region import KNOB, SampleStatus
from convfuzz.records.run import Verdict
from convfuzz.regions.conditions import sampled
from convfuzz.regions.measures import is_scattered, least_failing
from convfuzz.regions.parameters import AMOUNTS, LARGE, unusual
from convfuzz.regions.rules import value_text
from convfuzz.targets.registry import kind_of

Needs = dict[str, Value]
"""By family of parameters, as in {"pad": 16, "dtype": "f16", "view": 1, "knob.k2": "7"}."""

VIEW, LIMIT, HISTORY = "view", "limit", "earlier cases"
ROUTING = frozenset({"dtype", "out", "wtype", "btype", "compute", "layout", "fuse", "tf32", "data"})
"""These choose the engine or the kernel, so many faults that have nothing else in common need them."""
RARE = (VIEW, "offset", "skew")
"""Few cases have one of these, so code for them is often missing altogether."""
# Two findings don't need a stride or a padding this large by chance, as they may one of 2.
_DISTINCTIVE = 8
# Most faults need a second element to show, on whichever axis.
_SECOND_ELEMENT = 2
# Code that ignores one of these does so whatever its size, and in whichever tensor.
_ANY_SIZE = (VIEW, "offset", "threads")


def need_name(parameter: str) -> str:
    name = family(parameter)
    return VIEW if name in GAPS else name


def site_of(finding: Finding) -> str:
    """The family of the kernels that do its sums, or else that of its engine."""
    kind = kind_of(finding.environment.target)
    return kind.kernel_family(finding.kernels) or kind.engine_family(finding.run.engine)


def needs_of(finding: Finding) -> Needs:
    """All that the minimizer kept, but for what a sample showed to be needless."""
    case, region = finding.run.case, finding.region
    if region.limit and is_scattered(region.limit):
        # The minimizer kept the rest by chance. What such findings share is the kernel that tiles the size.
        earlier: Needs = {HISTORY: 1} if finding.history else {}
        return {LIMIT: f"some {region.limit.measure}, in {site_of(finding)}"} | earlier
    sweeps = {sweep.parameter: sweep for sweep in region.sweeps}
    values, needs = unusual(case), Needs()
    # Sizes decide only whether lost precision shows, and a limit on their product stands for them all.
    sizes_count = finding.run.verdict is not Verdict.IMPRECISE and region.limit is None
    for parameter, value in values.items():
        name = need_name(parameter)
        if parameter in sweeps and plain(case, parameter) in sampled(sweeps[parameter], SampleStatus.FAILS):
            continue
        if name in CHOICES:
            needs[name] = value
            continue
        count = abs(int(value))
        if name == "pad":  # What one end has more than the other is skew.
            count += min(0, int(values.get(parameter.replace("pad", "skew"), 0)))
        if name in _ANY_SIZE or (name == "skew" and count <= _SECOND_ELEMENT):
            count = 2 if name == "threads" else 1
        if count and name != "rank" and (name not in AMOUNTS or (sizes_count and count > _SECOND_ELEMENT)):
            needs[name] = max(count, int(needs.get(name, 0)))
    if finding.run.verdict in (Verdict.IMPRECISE, Verdict.NONDETERMINISTIC):
        needs.pop("data", None)  # Exact data can show neither.
    if finding.run.verdict is Verdict.IMPRECISE and kind_of(finding.environment.target).is_library:
        # A kernel sums in one way whatever the geometry, which the minimizer keeps only by chance.
        needs = {name: value for name, value in needs.items() if name in ROUTING - {"layout"}}
    for name, sweep in sweeps.items():
        if name.startswith(KNOB):
            needs[name] = str(sampled(sweep, SampleStatus.FAILS)[0])
    if region.limit:
        needs[LIMIT] = f"{region.limit.measure} ≥ {least_failing(region.limit)}"
        if "groups" in region.limit.measure and int(needs.get("groups", 0)) > _SECOND_ELEMENT:
            needs["groups"] = _SECOND_ELEMENT
    if finding.history:
        needs[HISTORY] = 1
    return needs


def core(needs: Needs) -> Needs:
    """The needs that another pass or engine would have too. Channels and filters swap roles among passes."""
    found = {name: value for name, value in needs.items() if name not in ROUTING}
    if "filters" in found:
        found["channels"] = max(int(found.pop("filters")), int(found.get("channels", 1)))
    return found


def distinctive(needs: Needs) -> Needs:
    """The needs that two unrelated faults seldom share."""
    return {
        name: value
        for name, value in needs.items()
        if name in (*RARE, LIMIT)
        or name.startswith(KNOB)
        or (isinstance(value, int) and value >= (LARGE if name in (*AMOUNTS, "groups") else _DISTINCTIVE))
    }


def need_texts(needs: Needs) -> tuple[str, ...]:
    return tuple(f"{name}={value_text(value)}" for name, value in sorted(needs.items()))


def values_by_need(case: Case) -> dict[str, list[Value]]:
    """A case in the terms of `Needs`: each family's values on all axes."""
    found: dict[str, list[Value]] = defaultdict(list)
    for parameter, value in parameters(case).items():
        found[need_name(parameter)].append(value if parameter in CHOICES else abs(int(value)))
    found["pad"] += case.pad_after
    return found
