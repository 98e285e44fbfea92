"""Links that follow from what is stored with each finding, found in time linear in their number.

Each finding's samples are half of an experiment: they say what it can't do without, and which other engines
fail its case and pass its neighbour. Two findings whose halves agree get one key here.
"""

import math
import signal
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from convfuzz.records.kind import Kind
from convfuzz.records.link import LinkSource
from convfuzz.records.plan import plan_of
from convfuzz.records.region import KNOB
from convfuzz.records.run import Verdict
from convfuzz.regions.conditions import value_text
from convfuzz.regions.parameters import AMOUNTS
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import (
    HISTORY,
    LARGE,
    LIMIT,
    RARE,
    ROUTING,
    VIEW,
    Needs,
    distinctive,
    values_by_need,
)
from convfuzz.sameness.symptoms import could_share_a_cause, is_memory_error, message, symptom
from convfuzz.targets.registry import kind_of

# A finding's region is compared with those of this many others on each engine, which keeps reading linear.
_MOST_COMPARED = 32
_MEMORY_WORDS = "a memory error or wrong values"


class LinkIndex:
    """The findings so far, by what could link another to them."""

    def __init__(self) -> None:
        self._holders: dict[Hashable, list[Known]] = defaultdict(list)
        self._on_engine: dict[Hashable, list[Known]] = defaultdict(list)

    def shared_keys(self, known: Known) -> Iterator[tuple[list[Known], LinkSource, str]]:
        """For each key of a finding: the list of its holders, for the caller to extend, and its reason."""
        yield self._holders[known.signature, known.standing.kind], LinkSource.SIGNATURE, "the same signature"
        for reason in _shared(known):
            yield (
                self._holders[known.signature.target, known.standing.kind, reason],
                LinkSource.SAMPLES,
                reason,
            )

    def overlapping(self, known: Known, are_one: Callable[[str, str], bool]) -> Iterator[tuple[Known, str]]:
        """The findings that contain this one or lie within it, and aren't yet of its fault. Adds it."""
        places = [(known.run.case.op, engine) for engine in sorted(known.engines)]
        places += [(case.op, known.family(plan_of(case).engine)) for case in known.finding.history]
        buckets = [self._on_engine[known.signature.target, *place] for place in dict.fromkeys(places)]
        for other in dict.fromkeys(each for bucket in buckets for each in bucket):
            if are_one(known.finding.id, other.finding.id):
                continue
            if reason := _contains(other, known) or _contains(known, other):
                yield other, reason
        for bucket in buckets:
            if len(bucket) < _MOST_COMPARED and all(each.signature != known.signature for each in bucket):
                bucket.append(known)


def _shared(known: Known) -> Iterator[str]:
    """What two findings of one kind can have in common, in words that serve as the key too."""
    if known.standing.kind is Kind.WITHDRAWN:
        yield "both ask for what the library doesn't promise"
    elif known.standing.kind is Kind.MISSING_REFUSAL:
        how = f"give {symptom(known.run)}" if message(known.run) else "go wrong"
        yield f"both {how} past one documented limit: {known.standing.promise}"
    elif not known.is_library:
        yield from _shared_in_a_function(known)
    elif known.run.verdict is Verdict.IMPRECISE:
        yield from _shared_precision(known)
    else:
        yield from _shared_in_one_engine(known)
        yield from _shared_strides(known)
        if known.run.cause.signal or message(known.run):
            yield from _shared_stop(known)
        elif not known.run.plan.traits.delegates:  # Such a plan also needs what makes it choose the engine.
            yield from _shared_condition(known)


def _shared_in_a_function(known: Known) -> Iterator[str]:
    """A function has no engines or kernels to tell its faults apart, so their symptoms must agree exactly."""
    how = known.signature.symptom
    if known.core or known.finding.manner or not known.needs:
        routing = {name: value for name, value in known.needs.items() if name in ROUTING}
        yield f"both give {how}, and need just {_words(known.core | routing) or 'a case'}"
    if len(known.core) == 1 and known.core.keys() <= set(RARE):
        yield f"both give {how}, and need {_words(known.core)}"


def _shared_precision(known: Known) -> Iterator[str]:
    """The shape decides only whether lost precision shows."""
    bits = 8 * known.run.case.dtype.itemsize
    if kernel := kind_of(known.signature.target).main_kernel(known.finding.kernels):
        yield f"both lose precision on {bits}-bit tensors in {kernel}"
    for engine in sorted(known.engines):
        yield f"both lose precision on {bits}-bit tensors in {known.run.case.op} {engine}"


def _shared_in_one_engine(known: Known) -> Iterator[str]:
    """One bad address shows in many ways, and an engine's parameters trade off."""
    run = known.run
    how = _MEMORY_WORDS if is_memory_error(run.verdict) else symptom(run)
    needs = [name for name in known.core if name not in AMOUNTS and name != HISTORY]
    for engine in sorted(known.engines):
        for name in needs:
            if name in distinctive(known.core):
                yield f"both give {how} in {run.case.op} {engine}, and need {_subject(name, known.core)}"
            if run.verdict.fatal and name != "groups":
                yield f"both give {symptom(run)} in {run.case.op} {engine}, and need {_subject(name)}"


def _shared_strides(known: Known) -> Iterator[str]:
    """An engine that takes a tensor's strides for granted goes wrong on cases of any shape, in any pass."""
    run = known.run
    # With one image, batch-last differs from a packed tensor only in the batch's stride, as a view does.
    if VIEW in known.needs or (known.needs.get("layout") == "chwn" and run.case.x[0] == 1):
        yield from (f"both need a view in {engine}" for engine in sorted(known.engines))
    if run.evidence and not distinctive(known.core):
        for layout in sorted(map(str, known.curing_settings.get("layout", ()))):
            yield f"both fail in {known.family(run.engine)}, and pass with layout = {layout}"


def _shared_stop(known: Known) -> Iterator[str]:
    """Engines and passes share code, so the same words or signal on one rare condition mean one mistake."""
    run = known.run
    # Any overrun ends in a segfault once its tensors are large, so their size says nothing of the cause.
    common = {VIEW, *AMOUNTS} if run.cause.signal == signal.SIGSEGV else {VIEW}
    for name in sorted(distinctive(known.core).keys() - common):
        yield f"both give {symptom(run)}, and need {_roughly(name, known.core)}"
    largest = max(each.size for each in run.case.placements.values())
    if " " in message(run) and largest >= LARGE:  # A bare status is too common to tell.
        yield f"both give {symptom(run)} once a tensor has about 2^{round(math.log2(largest))} elements"


def _shared_condition(known: Known) -> Iterator[str]:
    """Wrong values say less than a message, so across engines all of the needs must agree, or a knob."""
    needs = known.core
    rare = distinctive(needs).keys() - {VIEW}
    settings = {name: needs[name] for name in rare if name.startswith(KNOB)}
    if rare:
        yield f"both give {symptom(known.run)}, and need {_words(settings or needs)}"
    numbers = sum(isinstance(value, int) and value > 2 for value in needs.values())
    if numbers > 1 or (len(needs) == 1 and rare & set(RARE)):
        yield f"both give {_MEMORY_WORDS}, and need just {_words(needs)}"


def _contains(wide: Known, narrow: Known) -> str:
    """Why the second finding lies in the first one's region; empty if it doesn't."""
    if wide.finding.history or wide.standing.kind is Kind.WITHDRAWN:
        return ""
    for case in narrow.finding.history:
        plan = plan_of(case)
        on_its_engine = case.op == wide.run.case.op and wide.family(plan.engine) in wide.engines
        if on_its_engine and wide.covers(case, plan, values_by_need(case)):
            return f"{narrow.finding.id} fails only after a case that lies in the region of {wide.finding.id}"
    if narrow.finding.history or not _could_show_as(wide, narrow):
        return ""
    shared = wide.engines & narrow.engines if wide.run.case.op == narrow.run.case.op else ()
    if shared and wide.covers(narrow.run.case, narrow.run.plan, narrow.values):
        return f"{min(shared)} fails both cases, and {narrow.finding.id} has all that {wide.finding.id} needs"
    return ""


def _could_show_as(wide: Known, narrow: Known) -> bool:
    if not wide.is_library:
        return wide.signature.symptom == narrow.signature.symptom
    ours, theirs = wide.run.verdict, narrow.run.verdict
    if ours is Verdict.WRONG and theirs is Verdict.IMPRECISE:
        return wide.standing.kind is Kind.DEFECT  # A slight error looks like lost precision on other data.
    if wide.standing.kind is not narrow.standing.kind:
        return False
    if wide.core and ours is not Verdict.ERROR:
        return could_share_a_cause(ours, theirs)
    return wide.signature.symptom == narrow.signature.symptom


def _roughly(name: str, needs: Needs) -> str:
    """A limit is seldom met exactly, and an advertised setting that kills does so at several values."""
    value = needs[name]
    if isinstance(value, int) and value >= LARGE:
        return f"{name} of about 2^{round(math.log2(value))}"
    return _subject(name) if name.startswith(KNOB) else _words({name: value})


def _subject(name: str, needs: Needs | None = None) -> str:
    if name == LIMIT and needs:
        return str(needs[name])
    words = {VIEW: "a view", "offset": "an offset", "skew": "unequal padding", LIMIT: "a large size"}
    return words.get(name) or (f"a large {name}" if needs and "." not in name else name.replace(".", " "))


def _words(needs: Needs) -> str:
    return ", ".join(
        _subject(name, needs) if name in (*RARE, LIMIT) else f"{_subject(name)} = {value_text(value)}"
        for name, value in sorted(needs.items())
    )
