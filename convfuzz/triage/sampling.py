"""Maps a fault: varies each parameter around its smallest case, and tests the result on fresh cases."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from random import Random

from convfuzz.case.axes import CHOICES, Parameters, Value, parameters, plain, rarity
from convfuzz.case.case import Case
from convfuzz.case.keys import Rarity
from convfuzz.case.kinds import DataKind, DType
from convfuzz.errors import UserError
from convfuzz.records.finding import Finding
from convfuzz.records.region import KNOB, Region, SampleStatus, SizeLimit, Sweep
from convfuzz.records.run import Run, Verdict
from convfuzz.regions.conditions import Condition, sampled
from convfuzz.regions.fresh import cases_as_stated, cases_inside, cases_outside
from convfuzz.regions.measures import MEASURES, factors, fitting_limit, in_one_factor, is_scattered, reaching
from convfuzz.regions.parameters import choices, fitted, is_affordable, unusual
from convfuzz.regions.rules import MODULI
from convfuzz.sameness.standing import stays_inside
from convfuzz.targets.base import OFFERED
from convfuzz.triage.confirm import FREQUENT_TRIES, crash_is_costly
from convfuzz.triage.minimize import ladder
from convfuzz.triage.retest import Retester
from convfuzz.triage.tiles import BRIEF, THOROUGH, TileSampler

_FRESH_CASES = 24
_MOST_PASSING = 8
# A sample that passes by luck only narrows the region a little, so it gets fewer draws than the minimizer's.
_SEEDS = 2
# Smaller products are just the few elements that it takes to show a fault.
_LEAST_PRODUCT = 16
# Each halves what is left open of a limit, so these place it exactly within a gap of 256.
_MOST_HALVINGS = 8


class RegionSampler:
    def __init__(self, retester: Retester, run: Run) -> None:
        self._retester, self._case = retester, run.pinned
        self._samples = {name: {value: SampleStatus.FAILS} for name, value in parameters(self._case).items()}
        self._passing: dict[Case, None] = {}
        self._limit: SizeLimit | None = None

    def region(self, knob_sweeps: tuple[Sweep, ...] = ()) -> Region:
        sweeps = [_sweep(name, samples) for name, samples in self._samples.items() if len(samples) > 1]
        passing = list(self._passing)
        if any(sweep.samples[0][1] is SampleStatus.PASSES for sweep in knob_sweeps):
            whole_engine = self._retester.retest(self._case.replace(plan=self._retester.followed.engine))
            if whole_engine.sound:
                passing.insert(0, whole_engine.sound)
        passing = list(filter(self._always_passes, passing[:_MOST_PASSING]))
        return Region((*sweeps, *knob_sweeps), tuple(passing), limit=self._limit)

    def _always_passes(self, case: Case) -> bool:
        """A later build that fails such a case raises an alarm, so the pass mustn't be luck."""
        if case.is_heavy or self._retester.followed.plan.traits.compiled:
            return True
        runs = self._retester.sandbox.run(case, OFFERED, repeats=FREQUENT_TRIES)
        return not any(run.verdict.fails for run in runs)

    def survey(self) -> None:
        """What the smallest case needs, and as much else as is cheap."""
        run = self._retester.followed
        # On a plan that compiles, there may be time for only a few tries, and this one chooses the kernel.
        if run.plan.traits.compiled:
            self._sample("layout", "nchw" if self._case.layout == "nhwc" else "nhwc")
        self.needs()
        # On a GPU, each failing neighbour of a crash costs a restart, so `map` is left to look at those.
        costly = self._case.is_heavy or crash_is_costly(self._retester.sandbox, run)
        by_chance = run.verdict is Verdict.IMPRECISE
        if not by_chance:
            self.find_limit()
        if not (costly or by_chance):
            self.find_tiles(BRIEF)
        if not costly:
            self.glance()
        if not (costly or by_chance):
            self.find_remainders()

    def find_limit(self) -> None:
        """Trades the largest size for each of the others, to see if their product is what counts."""
        sizes = factors(self._case)
        source = max(sizes, key=sizes.__getitem__)
        if math.prod(sizes.values()) < _LEAST_PRODUCT or self._case.data_kind is DataKind.FILE:
            return
        half = -(-sizes[source] // 2)
        trades: list[Parameters] = [
            {source: half, sink: 2 * size} for sink, size in sizes.items() if sink != source
        ]
        halved = fitted(self._case, {source: half})
        if halved is None or self._retester.retest(halved, _SEEDS).status is not SampleStatus.PASSES:
            return
        statuses = self._statuses(trades)
        if SampleStatus.FAILS not in statuses.values():
            return
        # Each trade that fails is tried just short of the limit too. Another type tells bytes from elements.
        shorter = [{**trade, source: half - 1} for trade in trades if self._fails(trade, statuses)]
        narrow = self._case.dtype.itemsize < DType.F32.itemsize
        other_type: Parameters = {source: half, "dtype": "f32"} if narrow else {"dtype": "bf16"}
        neighbours: list[Parameters] = [{name: size - 1} for name, size in sizes.items() if size > 1]
        statuses |= self._statuses([*shorter[:2], other_type, *neighbours])
        failing = [case for case, status in statuses.items() if status is SampleStatus.FAILS]
        passing = [case for case, status in statuses.items() if status is SampleStatus.PASSES]
        limit = fitting_limit([self._case, *failing], passing, halved)
        self._limit = limit if limit and limit.fails >= _LEAST_PRODUCT else None

    def find_tiles(self, tries: int) -> None:
        """Looks for sizes above the smallest case's that pass, and then for what tells them from the rest."""
        if self._case.data_kind is DataKind.FILE or self._case.is_heavy:
            return
        tiles = TileSampler(self._retester, self._case)
        if tiles.look_nearby(whole_tile=tries == THOROUGH):
            self._limit = tiles.limit(tries) or self._limit
        self._samples[tiles.source].update(tiles.samples.items())

    def narrow_limit(self) -> None:
        """Bisects between the products that were seen to pass and to fail. A giant's tries take too long."""
        limit = self._limit
        if limit is None or limit.fails - limit.passes <= 1 or limit.spared or self._case.is_heavy:
            return
        if (found := in_one_factor(limit, self._case)) is None:
            return
        (rest, factor), measure = found, MEASURES[limit.measure]
        low = reaching(limit, rest, factor, limit.passes + 1) - 1
        high = count = reaching(limit, rest, factor, limit.fails)
        # The first try must fail. Otherwise the fault needs one of the factors that are now 1.
        for _ in range(1 + _MOST_HALVINGS if high - low > 1 else 0):
            case = fitted(rest, {factor: count})
            if case is None or not is_affordable(case, self._case):
                break
            retest = self._retester.retest(case, _SEEDS)
            if retest.same:
                high, limit = count, replace(limit, fails=min(limit.fails, measure(case)))
            elif retest.status is SampleStatus.PASSES and count < high:
                low, limit = count, replace(limit, passes=measure(case))
            else:
                break
            if (count := (low + high) // 2) == low:
                break
        self._limit = limit

    def find_remainders(self) -> None:
        """Where a count fails between two that pass, looks for the step at which it fails again."""
        for name, value in unusual(self._case).items():
            if name in CHOICES or name == "rank" or int(value) < 2 or self._limit:
                continue
            if self._samples[name].get(int(value) + 1) is SampleStatus.PASSES:
                for step in sorted({*MODULI, int(value)}):
                    if self._sample(name, int(value) + step) is SampleStatus.FAILS:
                        self._sample(name, int(value) + 2 * step)
                        break

    def _statuses(self, changes: list[Parameters]) -> dict[Case, SampleStatus]:
        """Another symptom says nothing of this limit, but in a giant, where a wrapped offset shows in any."""
        giant = self._case.is_heavy
        telling = (SampleStatus.PASSES, SampleStatus.FAILS) if giant else (SampleStatus.PASSES,)
        cases = filter(None, (fitted(self._case, each) for each in changes))
        retests = {case: self._retester.retest(case, _SEEDS) for case in cases}
        return {case: each.status for case, each in retests.items() if each.same or each.status in telling}

    def _fails(self, changes: Parameters, statuses: dict[Case, SampleStatus]) -> bool:
        case = fitted(self._case, changes)
        return case is not None and statuses.get(case) is SampleStatus.FAILS

    def needs(self) -> None:
        """Just below each parameter that isn't plain, and at its plain value. The largest go first."""
        found = unusual(self._case)
        for name in sorted(found, key=lambda name: 0 if name in CHOICES else -abs(int(found[name]))):
            if name not in CHOICES:
                self._sample(name, int(found[name]) + (1 if int(found[name]) < 0 else -1))
            self._sample(name, plain(self._case, name))

    def glance(self) -> None:
        """A few values of each common parameter."""
        values = {name: value for name, value in parameters(self._case).items() if rarity(name) < Rarity.RARE}
        for name in sorted(values, key=lambda name: name not in ("dtype", "layout")):
            if name in CHOICES:
                others = choices(self._case, name)[: None if name in ("dtype", "out", "layout") else 2]
            else:
                others = (int(values[name]) + 1,)
            for value in others:
                self._sample(name, value)

    def look_closely(self) -> None:
        """Every parameter: all choices, a ladder of counts, and the exact place of each single change."""
        for name, value in parameters(self._case).items():
            usual = choices(self._case, name) if name in CHOICES else ()
            for other in usual or _counts(name, int(value), int(plain(self._case, name))):
                self._sample(name, other)
            if name not in CHOICES:
                self._bisect(name)
                self._test_divisor(name)

    def _test_divisor(self, name: str) -> None:
        """Where the samples suggest that a number's multiples pass, tries two in a row.

        No larger number divides both. If one fails, the number that then fits is tried likewise.
        """
        tested = 0
        while True:
            sweep = _sweep(name, self._samples[name])
            failing, passing = sampled(sweep, SampleStatus.FAILS), sampled(sweep, SampleStatus.PASSES)
            divisor = Condition(name, failing, passing).rule.divisor if passing else 0
            if divisor <= tested:
                return
            tested, first = divisor, (int(failing[0]) // divisor + 1) * divisor
            if self._sample(name, first) is not SampleStatus.FAILS:
                self._sample(name, first + divisor)

    def _sample(self, name: str, value: Value) -> SampleStatus:
        samples, plan = self._samples[name], self._retester.followed.plan
        target = self._retester.sandbox.environment.target
        neighbour = fitted(self._case, {name: value})
        if (
            value not in samples
            and neighbour
            and neighbour != self._case
            and is_affordable(neighbour, self._case)
            and stays_inside(target, plan, self._case, neighbour)
            and (name != "compute" or neighbour.dtype == "f16")
        ):
            outcome = self._retester.retest(neighbour, _SEEDS)
            if outcome.run is not None:
                samples[value] = outcome.status
            if outcome.sound:
                self._passing[outcome.sound] = None
        return samples.get(value, SampleStatus.UNKNOWN)

    def _bisect(self, name: str) -> None:
        known = sorted(
            (int(value), s) for value, s in self._samples[name].items() if s is not SampleStatus.UNKNOWN
        )
        changes = [
            (low, high, status) for (low, status), (high, other) in pairwise(known) if status is not other
        ]
        for low, high, status in changes if len(changes) <= 2 else ():
            while high - low > 1:
                middle = (low + high) // 2
                found = self._sample(name, middle)
                if found is SampleStatus.UNKNOWN:
                    break
                low, high = (middle, high) if found is status else (low, middle)


def _counts(name: str, value: int, least: int) -> list[int]:
    if name == "rank":
        return [1, 2, 3]
    if rarity(name) is Rarity.RARE:
        return [least, value + 1, value + 2]
    above = {value + 1, value + 2, value + 3, 2 * value, 2 * value + 1, 4 * value, 8, 16, 33, 64}
    above.add(1 << value.bit_length())  # A fault in the tail of a tile spares a round count.
    return [*ladder(least, value)[-4:], least, *sorted(each for each in above if each > value)]


def _filled_in(fresh: Region, earlier: Region) -> Region:
    """`fresh` with the earlier samples that it lacks. Signatures rest on samples, so none may be lost."""
    samples = {sweep.parameter: dict(sweep.samples) for sweep in earlier.sweeps}
    for sweep in fresh.sweeps:
        samples.setdefault(sweep.parameter, {}).update(sweep.samples)
    passing = tuple(dict.fromkeys((*earlier.passing, *fresh.passing)))[:_MOST_PASSING]
    sweeps = tuple(_sweep(name, own) for name, own in samples.items())
    return Region(sweeps, passing, limit=kept_limit(earlier, fresh))


def kept_limit(earlier: Region, fresh: Region) -> SizeLimit | None:
    """Needs rest on a limit, so a more exact one doesn't replace it. One that knows of remainders does."""
    limits = [each for each in (earlier.limit, fresh.limit) if each]
    return max(limits, key=lambda each: len(each.spared), default=None)


def _sweep(name: str, samples: dict[Value, SampleStatus]) -> Sweep:
    is_count = name not in CHOICES and not name.startswith(KNOB)
    return Sweep(name, tuple(sorted(samples.items()) if is_count else samples.items()))


def map_region(
    retester: Retester, finding: Finding, seconds: float, out_of_time: Callable[[], None] = lambda: None
) -> Finding:
    """The finding with its region sampled closely, and its statement tested.

    If the time ends before the sampling does, the finding's own samples fill the gaps.
    """
    sampler = RegionSampler(retester, finding.run)
    retester.allow(0.7 * seconds)
    sampler.needs()
    sampler.find_limit()
    if finding.run.verdict is not Verdict.IMPRECISE:
        sampler.find_tiles(THOROUGH)
    sampler.glance()
    sampler.find_remainders()
    sampler.look_closely()
    knob_sweeps = tuple(each for each in finding.region.sweeps if each.parameter.startswith(KNOB))
    sampler.narrow_limit()
    is_whole, region = retester.has_time, sampler.region(knob_sweeps)
    if not is_whole:
        if not (retester.has_run_another or finding.region.sweeps):
            raise UserError("The time ended before any neighbour had run. Give more with --seconds.")
        out_of_time()
    mapped = replace(finding, region=region if is_whole else _filled_in(region, finding.region))
    inside, outside, stated = (
        _tally(retester, mapped, draw, 0.1 * seconds)
        for draw in (cases_inside, cases_outside, cases_as_stated)
    )
    return replace(mapped, region=replace(mapped.region, inside=inside, outside=outside, stated=stated))


def with_sentence_tested(retester: Retester, finding: Finding, seconds: float) -> Finding:
    """The finding with what a few more samples and fresh cases say of `condition_sentence`."""
    retester.allow(seconds / 2)
    sampler = RegionSampler(retester, finding.run)
    if finding.run.verdict is not Verdict.IMPRECISE and not is_scattered(finding.region.limit):
        sampler.find_tiles(BRIEF)
    filled = _filled_in(sampler.region(), finding.region)
    finding = replace(finding, region=replace(finding.region, sweeps=filled.sweeps, limit=filled.limit))
    stated = _tally(retester, finding, cases_as_stated, seconds / 2)
    return replace(finding, region=replace(finding.region, stated=stated))


def _tally(
    retester: Retester, finding: Finding, draw: Callable[[Finding, int], Iterator[Case]], seconds: float
) -> tuple[int, int]:
    """How many fresh cases fail, and how many have a verdict. Scattered failures have no region to test."""
    if is_scattered(finding.region.limit):
        return 0, 0
    retester.allow(seconds)
    target, run = retester.sandbox.environment.target, finding.run
    cases = islice(draw(finding, Random(finding.id).getrandbits(32)), 4 * _FRESH_CASES)
    supported = (case for case in cases if stays_inside(target, run.plan, run.case, case))
    statuses = (retester.retest(case).status for case in supported)
    known = list(islice((each for each in statuses if each is not SampleStatus.UNKNOWN), _FRESH_CASES))
    return known.count(SampleStatus.FAILS), len(known)
