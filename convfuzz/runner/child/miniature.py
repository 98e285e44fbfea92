"""A small case like a giant. A plan's time on it says what the giant would take."""

from convfuzz.case.axes import GAPS, family, parameters, varied
from convfuzz.case.case import Case
from convfuzz.case.kinds import Op

# Its largest tensor is smaller by the first factor, but no smaller than it takes to fill a GPU.
_SCALE, _LEAST_ELEMENTS = 256, 2**22
# A count keeps its remainder, since libraries choose their kernels by it.
_ALIGNMENT = 8
_COUNTS = ("batch", "channels", "filters", "groups", "size")
_SUMMED = {Op.FWD: ("channels",), Op.DGRAD: ("filters",), Op.WGRAD: ("batch", "size")}
# Shorter sums save time on any kernel, and fewer sums only while the GPU stays full. So a count that a sum
# runs over is halved as if it were this many times as large.
_SUMMED_WEIGHT = 8


def miniature_of(giant: Case) -> Case:
    """The giant without its wide gaps, and with its largest count halved again and again."""
    gaps = {name: int(gap) for name, gap in parameters(giant).items() if family(name) in GAPS}
    case = varied(giant, {name: min(gap, _ALIGNMENT + gap % _ALIGNMENT) for name, gap in gaps.items()})
    assert case is not None
    most = max(_elements(case) // _SCALE, _LEAST_ELEMENTS)
    while _elements(case) > most and (smaller := _halved(case)):
        case = smaller
    return case


def _elements(case: Case) -> int:
    return max(each.size for each in case.placements.values())


def _halved(case: Case) -> Case | None:
    counts = {name: int(count) for name, count in parameters(case).items() if family(name) in _COUNTS}

    def weight(name: str) -> int:
        return counts[name] * (_SUMMED_WEIGHT if family(name) in _SUMMED[case.op] else 1)

    for name in sorted(counts, key=weight, reverse=True):
        blocks, rest = divmod(counts[name], _ALIGNMENT)
        if blocks > 1 and (smaller := varied(case, {name: blocks // 2 * _ALIGNMENT + rest})):
            return smaller
    return None
