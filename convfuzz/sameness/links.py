"""The rules by which findings with different signatures are linked.

A rule stays only while `tools/score_grouping.py` shows it to join findings of a campaign that it wasn't
fitted to. Where in doubt, two findings stay apart.
"""

import math
import signal
from collections.abc import Iterator

from convfuzz.records.kind import Kind
from convfuzz.records.region import KNOB
from convfuzz.records.run import Verdict
from convfuzz.records.signature import LinkKey
from convfuzz.regions.parameters import AMOUNTS, LARGE
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import HISTORY, LIMIT, RARE, ROUTING, VIEW, distinctive, need_texts
from convfuzz.sameness.symptoms import could_share_a_cause, is_memory_error, message
from convfuzz.targets.registry import kind_of

RULES = {
    "limit": "both lie past one documented limit",
    "precision": "both lose precision in one kernel",
    "engine": "both fail in one engine, on one distinctive need",
    "view": "both need a view in one engine",
    "layout": "both fail in one engine, and pass with one other layout",
    "stop": "both stop in one way, on one distinctive need",
    "symptom": "both have one symptom and the same distinctive needs",
    "needs": "both give wrong values or a memory error, and have just the same needs",
    "function": "both have one symptom and just the same needs",
}
"""The reason that is shown for each rule's keys."""


def reason_of(key: LinkKey) -> str:
    return f"{RULES.get(key.rule, f'both have one {key.rule}')}: {', '.join(filter(None, key.values))}"


def link_keys(known: Known) -> tuple[LinkKey, ...]:
    return tuple(LinkKey(str(rule), tuple(map(str, values))) for rule, *values in _keys(known))


def _keys(known: Known) -> Iterator[tuple[object, ...]]:
    """Each rule that applies to a finding, with the values that another finding must share."""
    run, core = known.run, known.core
    if known.standing.kind is Kind.MISSING_REFUSAL:
        yield "limit", known.symptom * bool(message(run)), known.standing.promise
    elif not known.is_library:
        # A function has no engines or kernels to tell its faults apart, so symptoms must agree exactly.
        # The sizes of an overrun say only how long the result is, which each pass spells in its own way.
        sizes = (*AMOUNTS, LIMIT) if run.cause.strays else ()
        routing = {name: value for name, value in known.needs.items() if name in ROUTING}
        if core or known.finding.manner or not routing:
            needs = {name: value for name, value in (core | routing).items() if name not in sizes}
            yield "function", known.symptom, *need_texts(needs)
    elif run.verdict is Verdict.IMPRECISE:
        # The shape decides only whether lost precision shows.
        if kernel := kind_of(known.target).main_kernel(known.finding.kernels):
            yield "precision", f"{8 * run.case.dtype.itemsize} bits", kernel
    else:
        yield from _in_one_engine(known)
        yield from _across_engines(known)


def _in_one_engine(known: Known) -> Iterator[tuple[object, ...]]:
    run, rare = known.run, distinctive(known.core)
    # One bad address shows in many ways, and an engine's parameters trade off.
    how = "" if is_memory_error(run.verdict) else known.symptom
    # State that an earlier call leaves is rarer than any need of the case, whose shape then says little.
    names = (rare.keys() - set(AMOUNTS)) | (known.needs.keys() & {HISTORY})
    for engine in sorted(known.engines):
        for name in sorted(names):
            yield "engine", run.case.op, engine, how, rare[name] if name == LIMIT else name
    if not kind_of(known.target).engines_span_passes:
        return
    for engine in sorted(known.engines):
        # An engine that takes strides for granted goes wrong in any pass. With one image, batch-last
        # differs from a packed tensor only in the batch's stride, as a view does.
        if VIEW in known.needs or (known.needs.get("layout") == "chwn" and run.case.x[0] == 1):
            yield "view", engine
    if run.evidence and not rare:
        for layout in sorted(map(str, known.curing_settings.get("layout", ()))):
            yield "layout", known.family(run.engine), layout


def _across_engines(known: Known) -> Iterator[tuple[object, ...]]:
    """Engines and passes share code, so one symptom on one rare condition means one mistake."""
    run, core = known.run, known.core
    rare = {name: value for name, value in distinctive(core).items() if name != VIEW}
    if run.cause.signal or message(run):
        if run.verdict is Verdict.ERROR and HISTORY in core:
            yield "stop", known.symptom, HISTORY  # A library that keeps an error returns it for any case.
        # Any overrun ends in a segfault once its tensors are large, so a size says nothing of the cause.
        # A GPU's comes with a message in place of a signal.
        may_be_an_overrun = run.verdict is Verdict.CRASH and run.cause.signal in (0, signal.SIGSEGV)
        for name, value in sorted(rare.items()):
            if may_be_an_overrun and name in AMOUNTS:
                continue
            # A limit is seldom met exactly, and an advertised setting that kills does so at several values.
            if isinstance(value, int) and value >= LARGE:
                value = f"2^{round(math.log2(value))}"
            yield "stop", known.symptom, name if name.startswith(KNOB) or name in RARE else f"{name}={value}"
    elif not run.plan.traits.delegates:  # Such a plan also needs what makes it choose the engine.
        # Wrong values say less than a message does, so all of the needs must agree, or a knob.
        needs = {name: 1 if name in RARE else value for name, value in core.items()}
        if rare:
            knobs = {name: value for name, value in rare.items() if name.startswith(KNOB)}
            yield "symptom", known.symptom, *need_texts(knobs or needs)
        numbers = sum(isinstance(value, int) and value > 2 for value in core.values())
        if numbers > 1 or (len(core) == 1 and rare.keys() & set(RARE)):
            yield "needs", *need_texts(needs)


def spans_engines(known: Known) -> bool:
    """Whether a finding with the same symptom and needs on any other engine would be linked to this one."""
    is_defect = known.standing.kind is Kind.DEFECT and known.run.verdict is not Verdict.IMPRECISE
    return is_defect and any(_across_engines(known))


def contains(wide: Known, narrow: Known) -> bool:
    """Whether the second finding lies in the first one's region, on an engine that has the first."""
    if wide.finding.history or narrow.finding.history or wide.standing.kind is Kind.WITHDRAWN:
        return False
    # With no need but a setting, a region holds all that its engine runs, and so every other fault's cases.
    engines = narrow.engines if wide.core else narrow.own_engines
    return (
        not wide.engines.isdisjoint(engines)
        and _could_show_as(wide, narrow)
        and wide.covers(narrow.run.case, narrow.run.plan, narrow.values)
    )


def _could_show_as(wide: Known, narrow: Known) -> bool:
    ours, theirs = wide.run.verdict, narrow.run.verdict
    if wide.is_library and ours is Verdict.WRONG and theirs is Verdict.IMPRECISE:
        return wide.standing.kind is Kind.DEFECT  # A slight error looks like lost precision on other data.
    if wide.standing.kind is not narrow.standing.kind:
        return False
    if wide.is_library and wide.core and ours is not Verdict.ERROR:
        return could_share_a_cause(ours, theirs)
    return wide.symptom == narrow.symptom
