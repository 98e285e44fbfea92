// The data: each value is a function of its index in N, C, spatial order.
#pragma once
#include <cmath>
#include <fstream>
#include <vector>

#include "loops.hpp"

struct Format {
    int size, exponent_bits, fraction_bits;  // An integer has no exponent.
    bool has_infinity;
    double least, most;  // Results saturate at these.
    uint64_t poison;     // What a result holds before the call, unless beta needs old values.
    bool signalling;     // Whether that is a signalling NaN, which no arithmetic gives.

    ANYWHERE uint64_t sign() const { return 1ull << (8 * size - 1); }
    ANYWHERE uint64_t first_not_finite() const { return sign() - (1ull << fraction_bits * has_infinity); }
    ANYWHERE int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
};

enum Kind { INTEGER, NATURAL, UNIFORM, NORMAL, CONSTANT, GIVEN, POISON };
struct Source {
    Kind kind;
    uint64_t key = 0, keep = 1ull << 32;  // An element is non-zero if 32 random bits are below `keep`.
    double value = 0;                     // The constant, or the largest integer.
    const double* given = nullptr;
    double unit = 1, zero = 0;            // An integer is multiplied by the one, and added to the other.
};

inline const double* stored(const std::string& name, int64_t count) {  // An .npy file ends with its values.
    std::vector<char> bytes(8 * count);
    if (!std::ifstream(name, std::ios::binary).seekg(-8 * count, std::ios::end).read(bytes.data(), 8 * count))
        throw std::runtime_error("can't read " + name + " in the current folder");
    char* values = allocate(8 * count);
    copy(values, bytes.data(), 8 * count);
    return (const double*)values;
}

// Rounds to nearest even. Floats of under 32 bits go through f32.
ANYWHERE inline uint64_t encode(double value, const Format& f) {
    if (!f.exponent_bits) return int64_t(fmin(fmax(rint(value), f.least), f.most)) & (2 * f.sign() - 1);
    const uint64_t sign = copysign(1.0, value) < 0 ? f.sign() : 0, top = f.first_not_finite();
    const double size = f.size < 8 ? float(fabs(value)) : fabs(value);
    if (!(size < INFINITY)) return sign | top | uint64_t(size != size) << (f.fraction_bits - 1);
    const int exponent = ilogb(fmax(size, ldexp(1.0, f.least_exponent())));
    uint64_t bits = uint64_t(exponent - f.least_exponent()) << f.fraction_bits;
    bits += uint64_t(rint(ldexp(size, f.fraction_bits - exponent)));
    return sign | (bits < top ? bits : top);
}

ANYWHERE inline double decode(uint64_t bits, const Format& f) {
    if (!f.exponent_bits) return f.least && bits & f.sign() ? bits - 2.0 * f.sign() : bits;
    const uint64_t code = bits % f.sign(), binade = code >> f.fraction_bits ? (code >> f.fraction_bits) - 1 : 0;
    double size = ldexp(double(code - (binade << f.fraction_bits)), int(binade) + f.least_exponent() - f.fraction_bits);
    if (code >= f.first_not_finite()) size = code == f.first_not_finite() && f.has_infinity ? INFINITY : NAN;
    return bits & f.sign() ? -size : size;
}

ANYWHERE inline uint64_t mix(uint64_t z) {  // SplitMix64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

// The bits of element i.
ANYWHERE inline uint64_t generate(const Source& source, const Format& f, uint64_t i) {
    if (source.kind == POISON) return f.poison;
    const uint64_t first = mix((i + 1) * 0x9E3779B97F4A7C15 + source.key);
    uint64_t bits = mix(first), total = 6;
    if (first >> 32 >= source.keep) return encode(source.zero, f);
    if (source.kind == INTEGER) return encode((bits >> 63 ? -1.0 : 1.0) * (bits % uint64_t(source.value) + 1) * source.unit + source.zero, f);
    if (source.kind == NATURAL) return encode(bits % uint64_t(source.value) + 1, f);
    if (source.kind == UNIFORM) return encode((bits >> 11) * 0x1p-52 - 1, f);
    if (source.kind != NORMAL) return encode(source.kind == GIVEN ? source.given[i] : source.value, f);
    for (int word = 0; word < 3; word++, bits = mix(bits))
        for (int shift = 0; shift < 64; shift += 16) total += bits >> shift & 0xFFFF;
    return encode(total / 65536.0 - 6, f);
}
