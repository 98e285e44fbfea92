// The check: a reference in double.
#pragma once
#include <algorithm>
#include <cstdio>
#include <set>
#include <string>
#include <vector>

#include "bound.hpp"
#include "data.hpp"

struct Index {  // N, C, and always three spatial axes.
    int64_t at[5];
};

ANYWHERE inline int64_t volume(const Index& s) { return s.at[0] * s.at[1] * s.at[2] * s.at[3] * s.at[4]; }

ANYWHERE inline Index unravel(int64_t i, const Index& shape) {
    Index index = {};
    for (int axis = 4; axis >= 0; axis--)
        if (shape.at[axis] > 1) index.at[axis] = i % shape.at[axis], i /= shape.at[axis];
    return index;
}

// Puts `values` at the axes from `from` on, and `filler` at the others.
inline Index widened(const std::vector<int64_t>& values, int from, int64_t filler) {
    Index index = {{filler, filler, filler, filler, filler}};
    std::copy(values.begin(), values.end(), index.at + from);
    return index;
}

struct View {
    Index shape, strides;
    Format format;
    Source source;
    int64_t lanes;  // So many channels lie together as one vector, and the strides count those.
    char* first;

    ANYWHERE int64_t place(const Index& index) const {
        int64_t at = 0;
        for (int axis = 0; axis < 5; axis++) at += (axis == 1 && lanes > 1 ? index.at[1] / lanes : index.at[axis]) * strides.at[axis];
        return (lanes > 1 ? at * lanes + index.at[1] % lanes : at) * format.size;
    }
    ANYWHERE uint64_t bits(const Index& index) const {
        uint64_t bits = 0;
        memcpy(&bits, first + place(index), format.size);
        return bits;
    }
    ANYWHERE double value(const Index& index) const { return decode(bits(index), format); }
    ANYWHERE void put(int64_t i, uint64_t bits) const { memcpy(first + place(unravel(i, shape)), &bits, format.size); }
};

struct Tensor {
    Dims shape, strides;
    Code code;
    uint16_t guard;  // The word that its guards and its gaps repeat.
    Format format;
    Source source;
    int64_t offset = 0;  // Bytes from an aligned address to the first element.
    int64_t lanes = 1;
    char* address = nullptr;

    View view() const { return {widened(shape, 0, 1), widened(strides, 0, 0), format, source, lanes, address}; }
    uint64_t filler() const { return guard * 0x0001000100010001ull; }
};

inline int64_t size_of(const Tensor& tensor) {
    const View t = tensor.view();
    return t.place(unravel(volume(t.shape) - 1, t.shape)) + t.format.size;
}

// The bytes of a tensor that has gaps, else 0.
inline int64_t size_with_gaps(const Tensor& t) { return size_of(t) > volume(t.view().shape) * t.format.size ? size_of(t) : 0; }

inline void put(const Tensor& tensor) {
    const View t = tensor.view();
    const uint64_t filler = tensor.filler();
    tally(size_with_gaps(tensor), [=] ANYWHERE(int64_t at) { return t.first[at] = char(filler >> at % 2 * 8), 0; });
    tally(volume(t.shape), [=] ANYWHERE(int64_t i) { return t.put(i, generate(t.source, t.format, i)), 0; });
}

// Whether an input's elements have changed, or any tensor's gaps. It wipes the elements, so that only filler may be left.
inline bool is_disturbed(const Tensor& tensor, bool is_input) {
    const View t = tensor.view();
    const uint64_t filler = tensor.filler();
    const Tally changed = tally(volume(t.shape), [=] ANYWHERE(int64_t i) {
        const bool differs = is_input && t.bits(unravel(i, t.shape)) != generate(t.source, t.format, i);
        return t.put(i, filler), differs;
    });
    const Tally written = tally(size_with_gaps(tensor), [=] ANYWHERE(int64_t at) { return t.first[at] != char(filler >> at % 2 * 8); });
    return changed.sum || written.sum;
}

struct Problem {
    char written;  // x, w or y.
    int axes;
    View x, w, y, bias;
    Index stride, dilation, pad_before;
    int64_t groups;
    double alpha, beta;
    bool flip, relu;
    Bound bound;
    int64_t sample_start, sample_step;
    double xscale, wscale, yscale, xzero, wzero, yzero;
    const double* channel_scales;  // If w has several, one for each channel of the result in turn.
    int64_t scales;

    ANYWHERE const View& result() const { return written == 'x' ? x : written == 'w' ? w : y; }
    ANYWHERE Index summed() const {  // What each element sums over.
        Index shape = written == 'w' ? y.shape : w.shape;
        shape.at[written != 'y'] = 1;
        if (written == 'x') shape.at[0] /= groups;
        return shape;
    }
};

// One term of an element's sum, or 0 where it falls in the padding or between two strides.
ANYWHERE inline double product(const Problem& p, const Index& element, const Index& term) {
    const int64_t channels = p.w.shape.at[1], filters = p.w.shape.at[0] / p.groups;
    Index x = element, w = p.written == 'w' ? element : term, y = p.written == 'w' ? term : element;
    if (p.written == 'x') w.at[0] += x.at[1] / channels * filters, w.at[1] = x.at[1] % channels;
    if (p.written == 'y') w.at[0] = y.at[1];
    x.at[0] = y.at[0], x.at[1] = w.at[0] / filters * channels + w.at[1], y.at[1] = w.at[0];
    for (int a = 2; a < p.axes; a++) {
        const int64_t shift = (p.flip ? p.w.shape.at[a] - 1 - w.at[a] : w.at[a]) * p.dilation.at[a] - p.pad_before.at[a];
        if (p.written == 'x') y.at[a] = (x.at[a] - shift) / p.stride.at[a];
        else x.at[a] = y.at[a] * p.stride.at[a] + shift;
        if (x.at[a] != y.at[a] * p.stride.at[a] + shift) return 0;
        if (x.at[a] < 0 || x.at[a] >= p.x.shape.at[a] || y.at[a] < 0 || y.at[a] >= p.y.shape.at[a]) return 0;
    }
    return (p.written == 'x' ? p.y.value(y) - p.yzero : p.x.value(x) - p.xzero) * (p.written == 'w' ? p.y.value(y) : p.w.value(w) - p.wzero);
}

// Whether element i is wrong, given the parts of its sum, each followed by that of its |terms|.
ANYWHERE inline bool is_wrong(const Problem& p, int64_t i, const double* sums, int64_t parts, bool print) {
    const View& t = p.result();
    const Index index = unravel(i, t.shape);
    double sum = 0, terms = 0;
    for (int64_t part = 0; part < parts; part++) sum += sums[2 * part], terms += sums[2 * part + 1];
    const double before = p.written == 'x' ? p.yscale : p.xscale, after = p.written == 'x' ? p.xscale : p.yscale;
    const double gain = p.alpha * before * (p.scales > 1 ? p.channel_scales[index.at[1] % p.scales] : p.wscale) / after;
    const double old = p.beta ? p.beta / after * decode(generate(t.source, t.format, i), t.format) : 0;
    const double weight = p.bias.format.exponent_bits ? 1 / after : gain;  // An integer joins the sum.
    const double bias = p.bias.first ? weight * p.bias.value({{0, index.at[1]}}) : 0, got = t.value(index);
    const double shift = p.written == 'x' ? p.xzero : p.yzero;
    double expected = gain * sum + old + bias;
    expected = (p.relu && expected < 0 ? 0 : expected) + shift;
    if (fabs(expected) < INFINITY) expected = fmin(fmax(expected, t.format.least), t.format.most);
    const double size = fmin(fabs(gain * sum), t.format.most);
    const double allowed = allowance(p.bound, size, fabs(gain) * terms, fabs(old) + fabs(bias) + fabs(shift));
    for (int axis = 0; print && axis < p.axes; axis++) printf("%c%c%ld", axis ? ',' : p.written, axis ? ' ' : '[', index.at[axis]);
    if (print) printf("] is %.17g, expected %.17g +- %.3g\n", got, expected, allowed);
    return !is_right(p.bound, got, expected, allowed, t.format.most);
}

// Says what is wrong with the result. It checks one element in `sample_step`, from `sample_start` on.
inline std::string mistakes(const Problem& p) {
    const View t = p.result();
    const Index summed = p.summed();
    const int64_t size = volume(t.shape), samples = (size - 1) / p.sample_step + 1, terms = volume(summed);
    // A few long sums are split into parts, so that a GPU still has many threads.
    const int64_t chunk = std::min<int64_t>(samples, 1 << 20), parts = std::min((1 << 20) / chunk, terms / 1024 + 1);
    double* const sums = (double*)allocate(2 * chunk * parts * sizeof(double));
    uint64_t wrong = 0, unwritten = 0;
    for (int64_t done = 0; done < samples; done += chunk) {
        const int64_t count = std::min(chunk, samples - done), start = p.sample_start + done * p.sample_step;
        tally(count * parts, [=] ANYWHERE(int64_t j) {
            const Index element = unravel((start + j / parts * p.sample_step) % size, t.shape);
            double sum = 0, sizes = 0;
            for (int64_t term = j % parts; term < terms; term += parts) {
                const double value = product(p, element, unravel(term, summed));
                sum += value, sizes += fabs(value);
            }
            sums[2 * j] = sum, sums[2 * j + 1] = sizes;
            return 0;
        });
        const Tally found = tally(count, [=] ANYWHERE(int64_t j) {
            return is_wrong(p, (start + j * p.sample_step) % size, sums + 2 * j * parts, parts, false);
        });
        tally(found.sum && !wrong, [=] ANYWHERE(int64_t) {
            return is_wrong(p, (start + found.first * p.sample_step) % size, sums + 2 * found.first * parts, parts, true);
        });
        wrong += found.sum;
    }
    release(sums, 2 * chunk * parts * sizeof(double));
    if (t.source.kind == POISON && t.format.signalling)
        unwritten = tally(size, [=] ANYWHERE(int64_t i) { return t.bits(unravel(i, t.shape)) == t.format.poison; }).sum;
    if (!wrong && !unwritten) return "";
    using std::to_string;
    return to_string(wrong) + " of " + to_string(samples) + (samples < size ? " sampled" : "") + " elements of " + p.written +
           " are wrong" + (unwritten ? ", and " + to_string(unwritten) + " of all " + to_string(size) + " were never written" : "");
}

// A hash of the values, in which -0 is 0 and all NaNs are one.
inline uint64_t digest(const View t) {
    return tally(volume(t.shape), [=] ANYWHERE(int64_t i) {
        const double value = t.value(unravel(i, t.shape));
        return mix(mix(i) ^ (value == 0 ? 0 : value != value ? ~0ull : t.bits(unravel(i, t.shape))));
    }).sum;
}

template <class Case> Problem problem(const Case& c) {
    return {c.result[0], int(c.x.shape.size()), c.x.view(), c.w.view(), c.y.view(), c.bias.view(),
            widened(c.stride, 2, 1), widened(c.dilation, 2, 1), widened(c.pad_before, 2, 0),
            c.groups, c.alpha, c.beta, c.flip, c.relu, c.bound, c.sample_start, c.sample_step,
            c.xscale, c.wscale[0], c.yscale, double(c.xzero), c.wzero[0], double(c.yzero), c.wscale.data(), int64_t(c.wscale.size())};
}

template <class Case> std::string compare(const Case& c) { return mistakes(problem(c)); }

// For one of many launches: a result that was seen before is right.
template <class Case> std::string compare_if_new(const Case& c) {
    static std::set<uint64_t> results;
    const std::string wrong = results.insert(digest(problem(c).result())).second ? compare(c) : "";
    return wrong.empty() && c.same_bits && results.size() > 1 ? "it gave another result than at first, on the same inputs" : wrong;
}
