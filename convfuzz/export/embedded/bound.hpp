// The bound: how far rounding can move an element, in any order of summation.
#pragma once
#include <cmath>

#include "loops.hpp"

struct Bound {  // The worst case for the types that the plan declares.
    double exact_below, sums_exact_below, summation, operands, absolute, output, sum_largest, output_largest;
    bool finite;       // Whether all inputs are.
    bool keeps_nan;    // Whether the plan promises that no NaN or infinity gets lost.
    bool spreads_nan;  // Whether one may spoil the elements that it doesn't reach.
};

// Of an element with |gain * sum| = size, and |gain| * the sum of |terms| = terms. `added` is the size of all else.
ANYWHERE inline double allowance(const Bound& b, double size, double terms, double added) {
    const double total = terms + added, parts = size + added;
    double error = (total <= b.sums_exact_below ? 0 : b.summation * total) + b.operands * terms + b.absolute;
    error += b.output * (parts + error);
    const bool may_overflow = !(total + error < b.sum_largest && parts + error < b.output_largest);
    return total <= b.exact_below ? 0 : may_overflow ? INFINITY : error;
}

ANYWHERE inline bool is_right(const Bound& b, double got, double expected, double allowed, double most) {
    const bool close = fabs(got - expected) <= allowed || allowed == INFINITY, finite = fabs(got) < INFINITY;
    // A conversion may overflow where it could saturate at `most`.
    if (b.finite) return close || (!finite && fabs(expected) + allowed >= most);
    // Padding times infinity may put a NaN anywhere.
    return !finite || (fabs(expected) < INFINITY ? close || b.spreads_nan : !b.keeps_nan);
}
