"""How rare a case is among the earlier ones, by pairs of features such as "stride from 8" and "mode=conv"."""

from collections import Counter
from collections.abc import Callable
from itertools import combinations

import numpy as np

from convfuzz.case.axes import CHOICES, family, parameters, plain
from convfuzz.case.case import Case

# Each power of two is a feature of its own up to the first of these. Then come two more: below and from the
# second, where 16-bit counts end.
_FINE_BITS, _WIDE_BITS = 9, 16
# Vector loads need counts, gaps and offsets in multiples of this.
_ALIGNMENT = 8
_SCALES = ("alpha", "beta")
_PLACEMENTS = ("xgap", "ygap", "offset")
_VECTORS = ("channels", "filters", "groups")
# A draw is ranked among those of so many cases.
_RECENT = 1024


class Novelty:
    """Loads the dice for work that only a few cases can have, in favour of those with rare pairs."""

    def __init__(self) -> None:
        self._cases = 0
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._recent = np.full(_RECENT, np.inf)

    def loaded(self, case: Case, draw: Callable[[], float]) -> Callable[[], float]:
        """Counts a case, and returns draws from 0 to 1 that are lower the rarer it is.

        Over all cases they are as even as `draw` is, so a chance of one in n still picks one case in n.
        """
        pairs = list(combinations(sorted(coarse_features(case)), 2))
        self._pairs.update(pairs)
        self._cases += 1
        # Each pair splits one unit among the cases that have it. The mean weight is about 1.
        weight = sum(1 / self._pairs[pair] for pair in pairs) * self._cases / len(self._pairs)
        self._recent[self._cases % _RECENT] = draw() / weight
        places = min(self._cases, _RECENT) + 1
        return lambda: (int(np.count_nonzero(self._recent < draw() / weight)) + draw()) / places


def coarse_features(case: Case) -> frozenset[str]:
    """Its rank, type and layout, and every other parameter that isn't plain. Axes aren't told apart."""
    found = {f"{name}={getattr(case, name)}" for name in ("rank", "dtype", "layout")}
    for name, value in parameters(case).items():
        kind = family(name)
        if value == plain(case, name) or kind == "rank":
            continue
        if kind in _SCALES:
            found.add(kind)
        elif kind in CHOICES:
            found.add(f"{kind}={str(value).partition(':')[0]}")
        elif kind in _PLACEMENTS:
            found.add(f"{name if kind == 'offset' else kind}{' unaligned' * bool(int(value) % _ALIGNMENT)}")
        elif kind == "skew":
            found.add("more padding after" if int(value) > 0 else "more padding before")
        else:
            found.add(f"{kind} from {_floor(int(value))}")
            if kind in _VECTORS and int(value) % _ALIGNMENT:
                found.add(f"{kind} unaligned")
    return frozenset(found)


def _floor(count: int) -> int:
    bits = count.bit_length()
    return 1 << (_WIDE_BITS if bits >= _WIDE_BITS else min(bits, _FINE_BITS + 1)) - 1
