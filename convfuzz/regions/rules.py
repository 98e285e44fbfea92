"""The simplest rule that tells the counts that fail from those that pass."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from convfuzz.case.axes import Value
from convfuzz.case.case import number_text

MODULI = (2, 3, 4, 8, 16, 32)
_DIVISORS = (*MODULI, 64, 128)
# A step of this length keeps the remainder in nearly every kernel's tile.
TILE = 64
# No kernel has a longer tile. A longer period comes from how a library splits its work, which sizes change.
LONGEST_TILE = 256
_TILES = tuple(2**exponent for exponent in range(1, LONGEST_TILE.bit_length()))
# Samples that follow no rule are listed, if no more than so many fail.
_MOST_LISTED = 6


class Rule(NamedTuple):
    words: str
    admits: Callable[[Any], bool]
    remainders: str = ""
    """The part of its words that isn't a lower end, such as "no multiple of 8"."""
    period: int = 0
    """If a remainder decides: the modulus."""
    divisor: int = 0
    """If the rule is that the multiples of a number pass: the least number that fits the samples."""
    is_erratic: bool = False
    """Whether it admits counts that were seen to pass, since no rule tells them from those that fail."""


def value_text(value: Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number_text(value) if isinstance(value, float) else str(value)


def one_of(values: tuple[Value, ...], but: str = "") -> Rule:
    return Rule(f"= {' or '.join(map(value_text, values))}{but}", values.__contains__)


@lru_cache(maxsize=4096)
def count_rule(failing: tuple[int, ...], passing: tuple[int, ...]) -> Rule:
    low, high = min(failing), max(failing)
    if not any(low < value < high for value in passing):
        if max(passing) < low:
            return Rule(f"≥ {low}", lambda value: value >= low)
        if low == high:
            return one_of(failing)
        if min(passing) > high:
            return Rule(f"≤ {high}", lambda value: value <= high)
        return Rule(f"from {low} to {high}", lambda value: low <= value <= high)
    above = tuple(value for value in passing if value > low)
    if periodic := _one_remainder(failing, above) or _no_multiple(failing, above) or _range(failing, above):
        return periodic
    if len(failing) > _MOST_LISTED:
        return _erratic(failing, above)
    return one_of(failing, f" (not {', '.join(map(str, above))})")


@lru_cache(maxsize=4096)
def tile_rule(failing: tuple[int, ...], above: tuple[int, ...]) -> Rule:
    """For a size that kernels tile. `above` are the values that pass, though a smaller one fails."""
    rule = count_rule(failing, above)
    return rule if 0 < rule.period <= LONGEST_TILE else _erratic(failing, above)


def _one_remainder(failing: tuple[int, ...], above: tuple[int, ...]) -> Rule | None:
    """The largest modulus that fits claims the fewest failing values. Two values fit one by chance."""
    low = min(failing)
    modulus = math.gcd(*(value - low for value in failing))
    rest = low % modulus
    if modulus == 1 or (len(failing) <= 2 and rest) or any(value % modulus == rest for value in above):
        return None
    words = f"≡ {rest} mod {modulus}" if rest else f"a multiple of {modulus}"
    stated = words if rest == low else f"≥ {low} and {words}"
    return Rule(stated, lambda value: value >= low and value % modulus == rest, words, modulus)


def _no_multiple(failing: tuple[int, ...], above: tuple[int, ...]) -> Rule | None:
    fitting = (each for each in _DIVISORS if _divides_none(each, failing))
    divisor = next((each for each in fitting if not any(value % each for value in above)), 0)
    if not divisor:
        return None
    low, words = min(failing), f"no multiple of {divisor}"
    stated = f"≥ {low} and {words}"
    return Rule(stated, lambda value: value >= low and value % divisor != 0, words, divisor, divisor)


def _range(failing: tuple[int, ...], above: tuple[int, ...]) -> Rule | None:
    """A range of remainders, which must have been seen in several periods."""
    low = min(failing)
    for tile in (each for each in _TILES if len({value // each for value in failing}) > 2):
        rests = range(min(value % tile for value in failing), max(value % tile for value in failing) + 1)
        if not any(value % tile in rests for value in above):
            words = f"≡ {rests[0]} to {rests[-1]} mod {tile}"
            return Rule(f"≥ {low} and {words}", partial(_has_remainder, low, tile, rests), words, tile)
    return None


def _has_remainder(low: int, tile: int, rests: range, value: int) -> bool:
    return value >= low and value % tile in rests


def _erratic(failing: tuple[int, ...], above: tuple[int, ...]) -> Rule:
    """What all the failing counts share. A tile is named only if several of its multiples were tried."""
    low = min(failing)
    tile = next((each for each in _TILES if _divides_none(each, failing)), 0)
    if not tile or len(failing) <= 2 or sum(value % tile == 0 for value in above) <= 2:
        return Rule(f"≥ {low}", lambda value: value >= low, is_erratic=True)
    words, admits = f"no multiple of {tile}", partial(_has_remainder, low, tile, range(1, tile))
    return Rule(f"≥ {low} and {words}", admits, words, is_erratic=True)


def _divides_none(divisor: int, values: tuple[int, ...]) -> bool:
    return all(value % divisor for value in values)
