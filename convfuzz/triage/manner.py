"""How a function's result is off. A function has no engines or kernels, so this tells its faults apart."""

import math
from itertools import islice

from convfuzz.case.axes import family, parameters
from convfuzz.case.case import number_text
from convfuzz.records.run import Evidence, Run, Verdict
from convfuzz.regions.parameters import fitted
from convfuzz.triage.retest import Retester

# Enough draws of small integers that no offset or factor comes out the same in all by chance.
_DRAWS, _LEAST_DRAWS, _MOST_SEEDS = 8, 5, 24
_GROWN = {"batch": 2, "channels": 2, "filters": 2, "size": 3}


def manner_of(retester: Retester, run: Run) -> str:
    """What is the same on all data, such as "off by 1 in every element" or "scaled by 0"; else nothing."""
    if run.verdict is not Verdict.WRONG or run.case.data != "ints":
        return ""
    # One wrong element can't be told from all of them in a result that has only one.
    case = run.pinned
    for name, value in parameters(case).items():
        larger = fitted(case, {name: _GROWN[family(name)]}) if family(name) in _GROWN and value == 1 else None
        if larger and retester.retest(larger).same:
            case = larger
    retests = (retester.retest(case.replace(seed=seed), seeds=1) for seed in range(_MOST_SEEDS))
    failing = (each.run.evidence for each in retests if each.same and each.run and each.run.evidence)
    draws = list(islice(failing, _DRAWS))
    firsts = [each.first for each in draws if each.first]
    if len(firsts) < _LEAST_DRAWS:
        return ""
    if not any(math.isfinite(each.got) for each in firsts):
        return "not finite"
    offsets = {each.got - each.expected for each in firsts}
    factors = {each.got / each.expected + 0.0 if each.expected else math.inf for each in firsts}
    if len(factors) == 1 and math.inf not in factors:
        return f"scaled by {number_text(factors.pop())}"
    return f"off by {number_text(offsets.pop())}{_extent(draws)}" if len(offsets) == 1 else ""


def _extent(draws: list[Evidence]) -> str:
    if all(each.wrong == 1 for each in draws):
        return " in one element"
    return " in every element" if all(each.wrong == math.prod(each.shape) for each in draws) else ""
