"""Compares a result on the host with the reference. `kernels.cu` does the same on the GPU."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convfuzz.case import data
from convfuzz.case.case import Case
from convfuzz.case.epilogue import along_channels
from convfuzz.case.formats import FORMATS, Array, numpy_type
from convfuzz.oracle.bounds import Limits, Nonfinite, Tolerance
from convfuzz.oracle.profile import profile
from convfuzz.oracle.reference import convolve
from convfuzz.records.run import PICTURE_COLUMNS, PICTURE_ROWS, Evidence, Mismatch, is_conclusive

# An 8-bit result that is wrong equals the poison by chance about once in 256.
_CHANCE_ONE_IN = 16


class _Allowance(NamedTuple):
    bound: Array
    free: Array
    """Elements that may overflow, so that any value stands."""
    sharp: int


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def beyond_chance(alike: int, wrong: int) -> int:
    """How many to call unwritten, of the wrong elements that equal a poison which a result could also be."""
    return alike if alike * _CHANCE_ONE_IN >= wrong else 0


def result_hash(values: Array) -> str:
    """Of float64 values. −0 counts as 0 and all NaNs as one, and it is a sum, so a GPU can form it."""
    flat = values.ravel()
    words = bits_of(np.where(np.isnan(flat), np.inf, flat + 0.0)) + np.isnan(flat)
    counter = np.arange(1, flat.size + 1, dtype=np.uint64) * np.uint64(data.GOLDEN_GAMMA)
    return f"{int(data.mix_array(data.mix_array(counter) ^ words).sum(dtype=np.uint64)):016x}"


class Expectation:
    """A case's tensors and its reference, which serve all its plans."""

    @np.errstate(all="ignore")
    def __init__(self, case: Case) -> None:
        self.case = case
        self.inputs = {role: data.tensor(case, role) for role in case.inputs}
        result = case.placements[case.result]
        epilogue = case.epilogue
        self._is_poisoned = case.result not in case.reads
        if not self._is_poisoned:
            self.before = data.tensor(case, case.result)
        else:
            poison = np.array(FORMATS[result.dtype].poison, f"u{result.dtype.itemsize}")
            self.before = np.broadcast_to(poison.view(numpy_type(result.dtype)), result.shape)
        self._profile = profile(case)
        self._convolved = convolve(case, *self._factors())
        self._gains = along_channels(epilogue.gains, result.shape)
        if epilogue.gains != (1,):
            self._convolved *= self._gains
        self._addends = [
            along_channels(weights, result.shape) * self.inputs.get(role, self.before).astype(np.float64)
            for role, weights in epilogue.addends.items()
        ]
        self._added = sum(map(np.abs, self._addends), float(abs(epilogue.shift)))
        self._unclipped: Array = sum(self._addends, self._convolved)
        self._nonfinite = np.False_ if self._profile.finite else ~np.isfinite(self._unclipped)
        self._low, self._high = FORMATS[case.out].saturates or (-math.inf, math.inf)
        self.expected = self._finished(self._unclipped)
        self._allowances: dict[tuple[Tolerance, Nonfinite], _Allowance] = {}

    def _finished(self, values: Array) -> Array:
        """After ReLU and the result's zero point, and within the result's range."""
        if self.case.epilogue.rectifies:
            values = np.maximum(values, 0.0)
        if self.case.epilogue.shift:
            values = values + self.case.epilogue.shift
        if self._high < math.inf:
            values = np.where(np.isfinite(values), np.clip(values, self._low, self._high), values)
        return values

    def _factors(self) -> list[Array]:
        return [data.centred(self.case, role, self.inputs[role]) for role in self.case.factors]

    @cached_property
    def _magnitude(self) -> Array:
        """Each element's sum of the sizes of its terms. Most exact results pass without it."""
        return convolve(self.case, *map(np.abs, self._factors()))

    @cached_property
    def _touched(self) -> Array:
        touched: Array = self._magnitude != 0
        return touched

    @cached_property
    def _norm(self) -> float:
        a, b = self._factors()
        return float(np.linalg.norm(a / self._profile.a.peak) * np.linalg.norm(b / self._profile.b.peak))

    @cached_property
    def _largest_total(self) -> float:
        """No element's terms and addends are larger in all."""
        largest_term = self.case.epilogue.gain * self._profile.a.peak * self._profile.b.peak
        return self.case.terms * largest_term + float(np.max(self._added))

    @cached_property
    def _has_terms(self) -> bool:
        """True only if some element has a term that isn't zero."""
        return bool(self._convolved.any())

    def _noticeable(self, size: Array) -> Array:
        """For each element, the change that a lost convolution or a lost term would make."""
        change: Array = np.maximum(size, self._profile.resolution)
        if not self.case.is_quantized:
            return change
        # Scales and zero points can push the whole result out of its range, where it shows nothing.
        without = self._finished(sum(self._addends, np.zeros(size.shape)))
        is_clipped = self.expected != self._unclipped + self.case.epilogue.shift
        return np.where(is_clipped, np.abs(self.expected - without), change)

    @np.errstate(all="ignore")
    def compare(self, result: Array, limits: Limits, detailed: bool = True) -> Evidence | None:
        """The evidence; but None if the result plainly passes, being exact, and `detailed` is off."""
        if not detailed and self._plainly_passes(result, limits):
            return None
        got = result.astype(np.float64)
        strict = self._allowance(limits.strict, limits.nonfinite)
        touched = int(np.count_nonzero(self._touched))
        error = got - self.expected
        unchanged = bits_of(result) == bits_of(self.before)
        signalling = FORMATS[self.case.out].signalling
        poisoned = unchanged & (self._is_poisoned and signalling)
        wrong = self._outside(got, error, strict) | poisoned
        places = np.argwhere(wrong)
        loose = self._allowance(limits.loose, limits.nonfinite) if len(places) else strict
        finite = np.isfinite(error) & ~self._nonfinite
        judged = finite & ~strict.free
        errors, bounds = error[finite], strict.bound[judged]
        nonfinite = int(np.count_nonzero(self._nonfinite))
        swallowed = int(np.count_nonzero(self._nonfinite & np.isfinite(got)))
        unwritten = int(np.count_nonzero(wrong & unchanged))
        first = tuple(map(int, places[0])) if len(places) else None
        values = (got, self.expected, strict.bound)
        return Evidence(
            shape=got.shape,
            wrong=len(places),
            unwritten=unwritten if signalling else beyond_chance(unwritten, len(places)),
            unexplained=int(np.count_nonzero(wrong & (self._outside(got, error, loose) | poisoned))),
            touched=touched,
            sharp=strict.sharp + (0 if limits.nonfinite is Nonfinite.ANYWHERE else nonfinite - swallowed),
            leaked=int(np.count_nonzero(~self._touched & (error != 0))),
            nonfinite=nonfinite,
            swallowed=swallowed,
            unbounded=int(np.count_nonzero(~(judged | wrong | self._nonfinite))),
            min_error=float(errors.min()) if errors.size else 0.0,
            max_error=float(errors.max()) if errors.size else 0.0,
            mean_error=float(np.abs(errors).mean()) if errors.size else 0.0,
            max_bound=float(bounds.max(initial=0.0)),
            max_ratio=float((np.abs(error[judged]) / bounds).max(initial=0.0, where=bounds > 0)),
            result_hash=result_hash(got),
            first=Mismatch(first, *(float(each[first]) for each in values)) if first else None,
            box=tuple(zip(places.min(0).tolist(), places.max(0).tolist(), strict=True)) if first else (),
            picture=_picture(wrong) if first else (),
        )

    def _plainly_passes(self, result: Array, limits: Limits) -> bool:
        if not (self._profile.finite and np.array_equal(result, self.expected)):
            return False
        # Where every bound is 0, every element that has a term is sharp.
        is_exact = self._largest_total <= limits.strict.exact_below
        if is_exact and self._profile.resolution and self._has_terms and not self.case.is_quantized:
            return True
        sharp = self._allowance(limits.strict, limits.nonfinite).sharp
        return is_conclusive(sharp, int(np.count_nonzero(self._touched)))

    def _allowance(self, tolerance: Tolerance, rule: Nonfinite) -> _Allowance:
        if (tolerance, rule) not in self._allowances:
            self._allowances[tolerance, rule] = self._derive(tolerance, rule)
        return self._allowances[tolerance, rule]

    def _derive(self, t: Tolerance, rule: Nonfinite) -> _Allowance:
        scaled = np.abs(self._gains) * self._magnitude
        size = np.minimum(np.abs(self._convolved), self._high)
        total = scaled + self._added
        bound = np.where(total <= t.sums_exact_below, 0.0, t.summation * total) + t.operands * scaled
        bound += t.absolute + (t.norm_weight * np.fmin(self._norm, t.norm_cap) if t.norm_weight else 0.0)
        parts = size + self._added
        exact = total <= t.exact_below
        bound = np.where(exact, 0.0, bound + t.output * (parts + bound))
        free = ~exact & ~((total + bound < t.sum_largest) & (parts + bound < t.output_largest))
        if not self._profile.finite:
            free = np.where(self._nonfinite, rule is not Nonfinite.KEPT, free | (rule is Nonfinite.ANYWHERE))
        counts = (self._touched | self._profile.idle) & ~self._nonfinite
        sharp = counts & ~free & (bound < self._noticeable(size))
        return _Allowance(bound, free, int(np.count_nonzero(sharp)))

    def _outside(self, got: Array, error: Array, allowance: _Allowance) -> Array:
        inside = np.abs(error) <= allowance.bound
        if not self._profile.finite:
            # A plan may multiply padding by an infinity, so a NaN may stand anywhere.
            inside = (inside & ~self._nonfinite) | ~np.isfinite(got)
        elif self._high < math.inf:
            # Some conversions to fp8 saturate, and others overflow.
            inside |= ~np.isfinite(got) & (np.abs(self.expected) + allowance.bound >= self._high)
        outside: Array = ~(inside | allowance.free)
        return outside


def _picture(wrong: Array) -> tuple[int, ...]:
    matrix = wrong.reshape(-1, wrong.shape[-1])
    rows, columns = matrix.shape
    height, width = min(rows, PICTURE_ROWS), min(columns, PICTURE_COLUMNS)
    row, column = np.nonzero(matrix)
    picture = np.zeros(height, np.uint64)
    np.bitwise_or.at(
        picture, row * height // rows, np.uint64(1) << (column * width // columns).astype(np.uint64)
    )
    return tuple(picture.tolist())
