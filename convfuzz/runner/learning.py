"""Learns what a target takes from its refusals: it finds a case that runs, and varies one thing at a time."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from convfuzz.case.case import Case
from convfuzz.case.confining import confined, plain_cases
from convfuzz.case.features import lacking
from convfuzz.case.limits import (
    DEPTHWISE,
    ENDLESS,
    WORDS,
    Limit,
    Values,
    is_padded,
    limits_in,
    values_of,
    with_limits,
)
from convfuzz.records.run import Cause, Run, Verdict
from convfuzz.targets.base import FIRST_CHOICES, OFFERED, Scope

RunCase = Callable[[Case, Scope], list[Run]]

NO_GIANTS = "32-bit indices went untested: that takes a giant on a GPU, and none was checked."

# f64 is left out: a kernel that sums in f32 mostly takes it unasked, and its author never meant it to.
_CHOICES: dict[str, tuple[int | str, ...]] = {
    "rank": (1, 2, 3),
    "dtype": ("f32", "f16", "bf16"),
    "layout": WORDS["layout"],
    "fuse": WORDS["fuse"],
    "mode": WORDS["mode"],
    "op": WORDS["op"],
}
# A kernel that takes the first value of one of these takes any. Otherwise it gets only the second.
_SWITCHES = {"xgap": (1, 0), "ygap": (1, 0), "offset": (1, 0), "alpha": (2, 1), "beta": (1, 0)}
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 67, 96, 128, 256, 512)
# Each count's awkward values, and those that are tried too if it refuses one of them.
_COUNTS = {
    "groups": ((1, 2, 67), _SIZES),
    "channels": ((1, 67), _SIZES),
    "filters": ((1, 67), _SIZES),
    "filter": ((1, 2, 9), (3, 4, 5, 6, 7, 8, 11, 16)),
    "stride": ((1, 2, 5), (3, 4, 8)),
    "dilation": ((1, 2, 5), (3, 4, 8)),
    "batch": ((1, 7), (2, 3, 4, 8, 16, 32)),
    "size": ((1, 3, 67), _SIZES),
}
# A signature that names these says that the kernel takes them, so an accident there is a fault.
_ARGUMENTS = {"op", "fuse", "groups", "stride", "dilation", "pad"}
# No probe has more multiplications. Each of so many deaths has cost a restart, or a whole deadline.
_MOST_WORK, _MOST_DEATHS = 2**25, 3


@dataclass(frozen=True)
class Learned:
    takes: frozenset[str]
    reasons: dict[str, str] = field(default_factory=dict)
    """For each limit that was learned, by its word: what the target said beyond it."""
    refuses_all: str = ""
    """If it ran no case at all: what it said to the first."""

    def excusing(self, run: Run) -> Run:
        """The run as a refusal, if it is an exception on a case that the target doesn't take."""
        if run.cause.raised and (self.refuses_all or lacking(self.takes, run.case)):
            return replace(run, verdict=Verdict.UNSUPPORTED, cause=Cause(message=run.cause.message))
        return run

    def words(self) -> list[str]:
        """Sentences that say what it takes. All but the first are reasons."""
        if self.refuses_all:
            return [f"It took none of the plain cases. To the first it said: {self.refuses_all}"]
        limits = " ".join(map(str, limits_in(self.takes).values()))
        by_reason: dict[str, list[str]] = {}
        for word, reason in self.reasons.items():
            by_reason.setdefault(reason, []).append(word)
        return [
            f"It takes: {limits}",
            *(f"    Beyond {' '.join(words)}: {why}" for why, words in by_reason.items()),
        ]


def learn(takes: frozenset[str], unstated: Collection[str], run: RunCase, is_kernel: bool = True) -> Learned:
    """Narrows `takes` on the `unstated` keys. The same target always gives the same answer."""
    return _Learner(takes, unstated, run, is_kernel).learned() if unstated else Learned(takes)


class _Learner:
    def __init__(
        self, takes: frozenset[str], unstated: Collection[str], run: RunCase, is_kernel: bool
    ) -> None:
        self._takes, self._unstated, self._run, self._is_kernel = takes, unstated, run, is_kernel
        self._failures: dict[Case, Run | None] = {}
        self._limits = limits_in(takes)
        self._reasons: dict[str, str] = {}
        self._refusals: dict[Case, Run | None] = {}
        self._deaths = 0
        self._anchor: Case
        """A case that it takes."""
        self._held: dict[str, Limit] = {}
        """What keeps a probe like the anchor, where no limit is learned yet."""

    def learned(self) -> Learned:
        anchor = next((case for case in plain_cases(self._limits) if not self._refusal(case)), None)
        if anchor is None:
            said = [run.detail for run in self._refusals.values() if run]
            return Learned(self._takes, refuses_all=said[0] if said else "its limits contradict each other")
        anchor = self._learn_rank(anchor) if self._is_kernel else anchor
        self._anchor, values = anchor, values_of(anchor)
        style = next(each for each in ("valid", "causal", "half", "same", "any") if is_padded(values, each))
        self._held = {"pad": Limit.of("pad", [style])}
        for key, choices in _CHOICES.items():
            self._learn_choices(key, dict.fromkeys((*choices, values[key])))
        for key, (unusual, plain) in _SWITCHES.items():
            if refusal := self._refusal_of(Limit.of(key, [unusual])):
                self._note(Limit.of(key, [plain]), refusal)
        for key, (awkward, others) in _COUNTS.items():
            self._learn_count(key, awkward, others)
        self._learn_depthwise()
        self._learn_padding()
        self._learn_square()
        return Learned(with_limits(self._takes, self._limits.values()), self._reasons)

    def _refusal(self, case: Case) -> Run | None:
        """The run in which it refused the case or raised an exception; None if it ran it, right or wrong."""
        if case not in self._refusals and self._deaths < _MOST_DEATHS:
            runs = self._run(case, FIRST_CHOICES)
            if _is_refusal(runs[0]) and runs[0].plan.settings:
                runs = self._run(case, OFFERED)
            self._deaths += any(run.verdict.fatal for run in runs)
            self._refusals[case] = runs[0] if all(map(_is_refusal, runs)) else None
            self._failures[case] = next((run for run in runs if run.verdict.fails), None)
        return self._refusals.get(case)

    def _learn_rank(self, anchor: Case) -> Case:
        """Rules out the ranks on which a kernel is plainly wrong, if it is right on another.

        Each of PyTorch's convolutions has one rank, and few kernels think of checking for the others.
        Returns an anchor of a rank that is left.
        """
        ranks = {
            rank: confined(anchor, {**self._limits, "rank": Limit.of("rank", [rank])}) for rank in (1, 2, 3)
        }
        asked = [case for case in ranks.values() if case and not lacking(self._takes, case)]
        said = {case: self._refusal(case) or self._failures.get(case) for case in asked}
        right = [case for case in asked if not said[case]]
        if "rank" not in self._unstated or not right:
            return anchor
        if len(right) < len(asked):
            self._note(Limit.of("rank", [case.rank for case in right]), next(filter(None, said.values())))
        return anchor if anchor in right else right[0]

    def _probe(self, limit: Limit, changes: Values | None = None) -> Case | None:
        """The anchor with a value of this limit. None if it needs no asking, or is ruled out already."""
        case = confined(self._anchor, {**self._limits, **self._held, limit.key: limit}, changes)
        if case is None or limit.key not in self._unstated or case.work > _MOST_WORK:
            return None
        return None if lacking(with_limits(self._takes, self._limits.values()), case) else case

    def _refusal_of(self, limit: Limit, changes: Values | None = None) -> Run | None:
        refusal = self._refusal(case) if (case := self._probe(limit, changes)) else None
        return None if refusal is None or (limit.key in _ARGUMENTS and _is_accident(refusal)) else refusal

    def _note(self, limit: Limit, refusal: Run | None) -> None:
        self._limits[limit.key] = limit
        if refusal:
            self._reasons[str(limit)] = refusal.detail

    def _answers(self, key: str, values: Collection[int | str]) -> dict[int | str, Run | None]:
        """The refusal, if any, of each value that can be asked about."""
        limits = {value: Limit.of(key, [value]) for value in values}
        return {value: self._refusal_of(limit) for value, limit in limits.items() if self._probe(limit)}

    def _learn_choices(self, key: str, choices: Collection[int | str]) -> None:
        answers = self._answers(key, choices)
        refusal = next(filter(None, answers.values()), None)
        if answers and (refusal or key == "dtype"):
            self._note(Limit.of(key, [value for value, said in answers.items() if not said]), refusal)

    def _learn_count(self, key: str, awkward: Sequence[int], others: Sequence[int]) -> None:
        if not any(self._answers(key, awkward).values()):
            return
        own = [values for name, values in values_of(self._anchor).items() if name.partition(".")[0] == key]
        answers = self._answers(key, sorted({*awkward, *others, *own}))
        refused = {int(value): said for value, said in answers.items() if said}
        # An accident on a few values is a fault. On half of them or more, it is how the kernel refuses.
        if 2 * len(refused) < len(answers):
            refused = {value: said for value, said in refused.items() if not _is_accident(said)}
        taken = [int(value) for value in answers if value not in refused]
        if refused and taken:
            self._note(self._progression(key, taken, list(refused)), next(iter(refused.values())))

    def _progression(self, key: str, taken: list[int], refused: list[int]) -> Limit:
        """The counts in even steps that hold `taken` and none of `refused`, or else just `taken`."""
        low, high, step = taken[0], taken[-1], math.gcd(*(each - taken[0] for each in taken))
        in_step = [each for each in refused if step and (each - low) % step == 0]
        if not step or any(low < each < high for each in in_step):
            return Limit.of(key, taken)
        if below := [each for each in in_step if each < low]:
            low = self._edge(key, low, max(below), step)
        above = [each for each in in_step if each > high]
        return Limit(
            key, ranges=(range(low, self._edge(key, high, min(above), step) + 1 if above else ENDLESS, step),)
        )

    def _edge(self, key: str, taken: int, refused: int, step: int) -> int:
        """The last count that it takes on the way from one to the other."""
        while abs(refused - taken) > step:
            middle = taken + (refused - taken) // step // 2 * step
            limit = Limit.of(key, [middle])
            taken, refused = (
                (middle, refused) if self._probe(limit) and not self._refusal_of(limit) else (taken, middle)
            )
        return taken

    def _learn_depthwise(self) -> None:
        """Many kernels take either one group, or one for each channel."""
        groups = self._limits.get("groups")
        if groups and str(groups) in self._reasons and 8 not in groups and self._anchor.w[1] > 1:
            self._limits["groups"] = wider = replace(groups, words=(DEPTHWISE,))
            case = self._probe(wider, {"groups": 8, "channels": 1, "filters": 1})
            if case and case.groups > 1 and not self._refusal(case):
                self._reasons[str(wider)] = self._reasons.pop(str(groups))
            else:
                self._limits["groups"] = groups

    def _learn_padding(self) -> None:
        """Each style is tried with a filter on which it differs from all others, if the kernel takes one."""
        known = self._limits.get("pad", Limit.of("pad", ["any"]))
        filters = self._limits.get("filter")
        taps = next(
            (each for each in (4, 6, 2, 5, 3) if filters is None or each in filters), self._anchor.w[-1]
        )
        wide = {
            f"{key}.{axis}": value for axis in "dhw" for key, value in (("filter", taps), ("pad", taps + 1))
        }
        styles = [*WORDS["pad"]] if "any" in known else [*known.words]
        styles += ["valid", "half"] * ("symmetric" in known)
        answers = {}
        for style in dict.fromkeys(styles):
            limit, changes = Limit.of("pad", [style]), wide | {"skew.w": int(style == "any")}
            if self._probe(limit, changes):
                answers[style] = self._refusal_of(limit, changes)
        taken = {style for style, said in answers.items() if not said} | set(self._held["pad"].words)
        if refusal := next(filter(None, answers.values()), None):
            taken -= {"valid", "half"} if "symmetric" in taken else set()
            self._note(Limit.of("pad", [style for style in WORDS["pad"] if style in taken]), refusal)

    def _learn_square(self) -> None:
        """Whether it needs a parameter to be the same on all axes."""
        ranks = self._limits.get("rank")
        rank = next((each for each in (2, 3) if ranks is None or each in ranks), None)
        anchor = confined(self._anchor, {**self._limits, **self._held, "rank": Limit.of("rank", [rank or 1])})
        if not (rank and anchor and "square" in self._unstated):
            return
        values, answers = values_of(anchor), {}
        for key in WORDS["square"]:
            other, limit = values[f"{key}.h"] + (8 if key == "size" else 1), self._limits.get(key)
            if limit and limit.ranges:
                other = next(
                    (each for each in range(1, 129) if each in limit and each != values[f"{key}.h"]), other
                )
            held = {} if key == "pad" else self._held
            case = confined(anchor, {**self._limits, **held}, {f"{key}.h": other})
            if case and values_of(case)[f"{key}.h"] != values_of(case)[f"{key}.w"]:
                answers[key] = self._refusal(case)
        if refused := {key: said for key, said in answers.items() if said}:
            self._note(Limit.of("square", refused), next(iter(refused.values())))


def _is_refusal(run: Run) -> bool:
    return run.verdict is Verdict.UNSUPPORTED or run.cause.raised


def _is_accident(refusal: Run) -> bool:
    return refusal.cause.raised and not refusal.cause.on_purpose
