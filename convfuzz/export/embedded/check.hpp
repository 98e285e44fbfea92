// The check: guarded buffers, and a reference in double.
#pragma once
#include <algorithm>
#include <cstdio>
#include <map>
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
    return (p.written == 'x' ? p.y.value(y) : p.x.value(x)) * (p.written == 'w' ? p.y.value(y) : p.w.value(w));
}

// Whether element i is wrong, given the parts of its sum, each followed by that of its |terms|.
ANYWHERE inline bool is_wrong(const Problem& p, int64_t i, const double* sums, int64_t parts, bool print) {
    const View& t = p.result();
    const Index index = unravel(i, t.shape);
    double sum = 0, terms = 0;
    for (int64_t part = 0; part < parts; part++) sum += sums[2 * part], terms += sums[2 * part + 1];
    const double old = p.beta ? p.beta * decode(generate(t.source, t.format, i), t.format) : 0;
    const double bias = p.bias.first ? p.bias.value({{0, index.at[1]}}) : 0, got = t.value(index);
    double expected = p.alpha * sum + old + bias;
    if (p.relu && expected < 0) expected = 0;
    if (fabs(expected) < INFINITY) expected = fmin(fmax(expected, t.format.least), t.format.most);
    const double size = fmin(fabs(p.alpha * sum), t.format.most);
    const double allowed = allowance(p.bound, size, fabs(p.alpha) * terms, fabs(old) + fabs(bias));
    for (int axis = 0; print && axis < p.axes; axis++) printf("%c%c%ld", axis ? ',' : p.written, axis ? ' ' : '[', index.at[axis]);
    if (print) printf("] is %.17g, expected %.17g +- %.3g\n", got, expected, allowed);
    return !is_right(p.bound, got, expected, allowed, t.format.most);
}

// Says what is wrong with the result. It checks one element in `sample_step`, from `sample_start` on.
inline std::string compare(const Problem& p) {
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
    release(sums);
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

struct Buffer {
    char* memory;
    int64_t start, size;
    uint8_t byte;  // What its guards hold. 0xFF is a NaN, so a stray read shows too.
    View tensor = {};  // Without a first element if it is the library's scratch memory.
};
inline std::map<std::string, Buffer> buffers;
inline int scratch_byte = 0xFF;
inline char result_name;

inline char* guarded(const std::string& name, int64_t size, int64_t offset) {
    const uint8_t byte = name.back() == result_name ? 0xA5 : 0xFF;  // A NaN would hide an overrun that adds to it.
    const Buffer& made = buffers[name] = {allocate(offset + size + 2 * GUARD), GUARD + offset, size, byte};
    fill(made.memory, byte, offset + size + 2 * GUARD);
    return made.memory + made.start;
}

inline char* scratch(const std::string& name, int64_t size) {
    char* first = guarded(name, size, 0);
    fill(first, scratch_byte, size);
    return first;
}

inline View filled(const std::string& name, View t, int64_t offset) {
    t.first = guarded(name, t.place(unravel(volume(t.shape) - 1, t.shape)) + t.format.size, offset);
    tally(volume(t.shape), [=] ANYWHERE(int64_t i) { return t.put(i, generate(t.source, t.format, i)), 0; });
    return buffers[name].tensor = t;
}

inline std::string changes(const std::string& name, const View t) {
    const Tally changed = tally(t.first ? volume(t.shape) : 0, [=] ANYWHERE(int64_t i) {
        return t.bits(unravel(i, t.shape)) != generate(t.source, t.format, i);
    });
    return changed.sum ? std::to_string(changed.sum) + " elements of the input " + name + " were changed" : "";
}

// Says where bytes outside a buffer's elements have changed. Once those are wiped, only the guards' byte may be left.
inline std::string strays(const std::string& name, const Buffer b) {
    if (b.tensor.first) tally(volume(b.tensor.shape), [=] ANYWHERE(int64_t i) { return b.tensor.put(i, ~0ull / 0xFF * b.byte), 0; });
    else fill(b.memory + b.start, b.byte, b.size);
    const Tally found = tally(b.start + b.size + GUARD, [=] ANYWHERE(int64_t at) { return b.memory[at] != char(b.byte); });
    using std::to_string;
    if (!found.sum) return "";
    return to_string(found.sum) + " bytes were written outside " + name + ", at offsets " + to_string(int64_t(found.first - b.start)) +
           " to " + to_string(int64_t(found.last - b.start)) + ", where its size is " + to_string(b.size);
}

// Makes the call once in fresh buffers, and says what went wrong. `judge` does so for the result.
template <class Case, class Judge> std::string launch(Case c, void (*call)(const Case&), Judge judge) {
    for (auto& [name, buffer] : buffers) release(buffer.memory);
    buffers.clear();
    auto view = [](const std::string& name, auto& t) {
        if (t.shape.empty()) return View{};
        View made = filled(name, {widened(t.shape, 0, 1), widened(t.strides, 0, 0), t.format, t.source, t.lanes, nullptr}, t.offset);
        return t.address = made.first, made;
    };
    result_name = c.op == "fwd" ? 'y' : c.op == "dgrad" ? 'x' : 'w';
    const Problem p = {result_name, int(c.x.shape.size()),
                       view("x", c.x), view("w", c.w), view("y", c.y), view("bias", c.bias),
                       widened(c.stride, 2, 1), widened(c.dilation, 2, 1), widened(c.pad_before, 2, 0),
                       c.groups, c.alpha, c.beta, c.flip, c.relu, c.bound, c.sample_start, c.sample_step};
    call(c);
    std::string wrong = finish();
    for (auto& [name, buffer] : buffers)
        if (wrong.empty() && name != std::string(1, p.written)) wrong = changes(name, buffer.tensor);
    if (!wrong.empty()) return wrong;
    wrong = judge(p);
    for (auto& [name, buffer] : buffers)
        if (std::string stray = strays(name, buffer); !stray.empty()) return stray;
    return wrong;
}

// Says what went wrong first in so many launches; nothing if all are right.
template <class Case> std::string check(const Case& c, void (*call)(const Case&), int launches) {
    std::set<uint64_t> results;
    std::string wrong;
    for (int turn = 0; turn < launches && wrong.empty(); turn++) {
        scratch_byte = turn % 2 ? 0 : 0xFF;  // The workspace's old contents must not matter.
        wrong = launch(c, call, [&](const Problem& p) { return results.insert(digest(p.result())).second ? compare(p) : ""; });
        if (wrong.empty() && c.same_bits && results.size() > 1) wrong = "it gave another result than at first, on the same inputs";
    }
    return wrong;
}
