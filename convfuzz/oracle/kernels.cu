// Data, the float64 reference and the comparison, on the GPU. They mirror case/data.py, reference.py and
// compare.py. Every field of every struct takes 8 bytes, and structs.py packs them in this order.
//
// Each thread takes one tile of a tensor at a time, as tiling.py lays them out. Tiles are numbered in the order of
// memory. An element's `flat` index counts in N, C, spatial order, and decides its data.

typedef long long i64;
typedef unsigned long long u64;

enum { F16, BF16, F32, F64, I8, I32, U8, E4M3, E5M2 };
enum { INTEGER, UNIFORM, NORMAL, CONSTANT, GIVEN, NATURAL };
enum { KEPT, LOCAL, ANYWHERE };
enum { A, B, BIAS, RESULT };
enum { PICTURE_ROWS = 32, PICTURE_COLUMNS = 64 };

// The rows or the columns of a tensor's tiles.
struct Side {
  i64 axis, length, span;
  i64 flat_step, step;  // From one of a tile's elements to the next.
};

// Always N, C and three spatial axes.
struct Tensor {
  u64 address;
  i64 size, shape[5], strides[5];
  i64 order[5];  // The axes from innermost to outermost in memory.
  i64 tiles, extents[5];
  Side rows, columns;
  i64 dtype, has_gaps;
  i64 source;
  u64 key, keep;
  double value, peak;
  const double* given;
};

struct TermAxis {
  i64 length, a_stride, b_stride, a_length, per_index, per_term, start, divisor, row_shift, splits, split_unit;
};

struct Summation {
  i64 a_per_group, a_per_outer, a_per_row, b_per_group, b_per_column, splits_first, splits, most_columns;
  TermAxis terms[4];
};

struct Problem {
  Tensor tensors[4];
  Summation summation;
  double alpha, beta;
  i64 biased, relu, finite, idle;
  double resolution;
  i64 saturates;
  double low, high;
  u64 poison, signalling;
  double* squares;  // Of the two factors, each divided by its peak.
};

struct Tolerance {
  double exact_below, sums_exact_below, summation, operands, norm_weight, norm_cap, absolute, output;
  double sum_largest, output_largest;
};

// One launch's copy of the result.
struct Slot {
  u64 address;
  Tolerance strict, loose;
  i64 nonfinite;
};

// All zeros at the start. A minimum is kept as the maximum of its complement, and a double as its `ordered` key.
struct Tally {
  u64 wrong, touched, sharp, nonfinite, unbounded, min_error, max_error;
  u64 unwritten, alike, unexplained, leaked, swallowed, finite, hash, max_bound, max_ratio, first;
  double error_sum, got, expected, bound;
  u64 low[5], high[5], picture[PICTURE_ROWS];
};

struct Guard {
  unsigned char* start;
  i64 length;
  u64 word;  // Two bytes, four times over. An address decides which of them lies there.
};

struct Damage {
  u64 written, first, last;
};

#define FOR_EACH(i, count) \
  for (i64 i = blockIdx.x * (i64)blockDim.x + threadIdx.x; i < (count); i += gridDim.x * (i64)blockDim.x)

#define FOR_EACH_IN(tile) \
  for (int row = 0; row < tile.rows; ++row) \
    for (int column = 0; column < tile.columns; ++column)

// Passed by value, the problem lies in constant memory, where reading a field costs nothing.
#ifndef ON_HOST
#define PROBLEM const __grid_constant__ Problem p
#endif

const u64 GOLDEN_GAMMA = 0x9E3779B97F4A7C15ull;

// ---- Numbers in memory

// Conversions are written in PTX, since CuPy compiles with -ftz=true and subnormals must survive.
// The tests that run this file on a CPU bring their own.
#ifndef ON_HOST
__device__ double from_f32(unsigned bits) {
  double value;
  asm("{.reg .f32 f; mov.b32 f, %1; cvt.f64.f32 %0, f;}" : "=d"(value) : "r"(bits));
  return value;
}

__device__ double from_f16(unsigned short bits) {
  double value;
  asm("cvt.f64.f16 %0, %1;" : "=d"(value) : "h"(bits));
  return value;
}

__device__ unsigned to_f32(double value) {
  unsigned bits;
  asm("{.reg .f32 f; cvt.rn.f32.f64 f, %1; mov.b32 %0, f;}" : "=r"(bits) : "d"(value));
  return bits;
}

__device__ unsigned short f32_to_f16(unsigned single) {
  unsigned short bits;
  asm("{.reg .f32 f; mov.b32 f, %1; cvt.rn.f16.f32 %0, f;}" : "=h"(bits) : "r"(single));
  return bits;
}
#endif

__device__ bool is_byte(int dtype) { return dtype == I8 || dtype >= U8; }

__device__ u64 load_bits(u64 address, int dtype, i64 at) {
  if (dtype == F32 || dtype == I32) return ((const unsigned*)address)[at];
  if (dtype == F64) return ((const u64*)address)[at];
  if (is_byte(dtype)) return ((const unsigned char*)address)[at];
  return ((const unsigned short*)address)[at];
}

__device__ void store_bits(u64 address, int dtype, i64 at, u64 bits) {
  if (dtype == F32 || dtype == I32) ((unsigned*)address)[at] = bits;
  else if (dtype == F64) ((u64*)address)[at] = bits;
  else if (is_byte(dtype)) ((unsigned char*)address)[at] = bits;
  else ((unsigned short*)address)[at] = bits;
}

__device__ double decode(u64 bits, int dtype) {
  if (dtype == F32) return from_f32(bits);
  if (dtype == F16) return from_f16(bits);
  if (dtype == BF16) return from_f32(bits << 16);
  if (dtype == F64) return __longlong_as_double(bits);
  // e5m2 is the upper byte of an f16. e4m3 fits one bit lower, with an exponent that is 8 too small.
  if (dtype == E5M2) return from_f16(bits << 8);
  if (dtype == E4M3) return 256 * from_f16((bits & 0x7F) == 0x7F ? 0x7E00 : (bits & 0x80) << 8 | (bits & 0x7F) << 7);
  return dtype == I8 ? (signed char)bits : (int)bits;
}

// Rounds to the nearest, ties to even. What is too large becomes `overflow`.
__device__ u64 f32_to_fp8(unsigned single, int fraction_bits, int least_exponent, unsigned overflow, unsigned nan) {
  unsigned sign = single >> 31 << 7, size = single & 0x7FFFFFFF;
  if (size > 0x7F800000) return sign | nan;
  int exponent = (int)(size >> 23) - 127, below = exponent < least_exponent ? least_exponent - exponent : 0;
  int dropped = 23 - fraction_bits + below;
  if (dropped > 24) return sign;
  unsigned significand = (size & 0x7FFFFF) | 0x800000;
  unsigned steps = (significand + (1u << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  unsigned bits = ((exponent + below - least_exponent) << fraction_bits) + steps;
  return sign | (bits < overflow ? bits : overflow);
}

__device__ u64 encode(double value, int dtype) {
  if (dtype == F64) return __double_as_longlong(value);
  if (dtype == I8) return (unsigned char)(int)fmin(fmax(value, -128.0), 127.0);
  if (dtype == U8) return (int)fmin(fmax(value, 0.0), 255.0);
  if (dtype == I32) return (unsigned)(int)value;
  unsigned bits = to_f32(value);
  if (dtype == F16) return f32_to_f16(bits);
  if (dtype == F32) return bits;
  if (dtype == E4M3) return f32_to_fp8(bits, 3, -6, 0x7F, 0x7F);
  if (dtype == E5M2) return f32_to_fp8(bits, 2, -14, 0x7C, 0x7E);
  return isnan(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// ---- Places

// Division in 32 bits is several times faster.
__device__ i64 quotient(i64 a, i64 b) { return b == 1 ? a : (a | b) >> 32 ? a / b : (unsigned)a / (unsigned)b; }

struct Place {
  i64 flat, at;  // `at` is in elements from the tensor's address.
};

struct Tile {
  int index[5];  // Of its first element, like `first`.
  Place first;
  int rows, columns, group, within;  // Its first column is so far within its group.
};

__device__ Tile locate(const Tensor& t, i64 number) {
  Tile tile = {};
  unsigned row = 0, column = 0;
#pragma unroll
  for (int step = 0; step < 5; ++step) {
    const int along = t.order[step];
    const i64 length = t.extents[along], rest = step < 4 ? quotient(number, length) : 0;
    const unsigned here = number - rest * length;
    row = along == (int)t.rows.axis ? here : row, column = along == (int)t.columns.axis ? here : column;
    // An array stays in registers only while all its subscripts are constants.
#pragma unroll
    for (int axis = 0; axis < 5; ++axis) tile.index[axis] += axis == along ? here : 0;
    number = rest;
  }
  tile.group = column / (unsigned)t.columns.span, tile.within = column % (unsigned)t.columns.span;
  tile.rows = (unsigned)(t.rows.length - 1 - row) / (unsigned)t.rows.span + 1;
  tile.columns = (unsigned)(t.columns.length - 1 - tile.within) / (unsigned)t.columns.span + 1;
#pragma unroll
  for (int axis = 0; axis < 5; ++axis) {
    tile.index[axis] += (axis == (int)t.columns.axis) * tile.group * (int)(t.columns.length - t.columns.span);
    tile.first.flat = tile.first.flat * t.shape[axis] + (unsigned)tile.index[axis];
    tile.first.at += (unsigned)tile.index[axis] * t.strides[axis];
  }
  return tile;
}

__device__ Place place_in(const Tensor& t, const Tile& tile, unsigned row, unsigned column) {
  return {tile.first.flat + row * t.rows.flat_step + column * t.columns.flat_step,
          tile.first.at + row * t.rows.step + column * t.columns.step};
}

__device__ unsigned index_in(const Tensor& t, const Tile& tile, int row, int column, int axis) {
  return tile.index[axis] + (axis == t.rows.axis ? row * t.rows.span : 0) +
         (axis == t.columns.axis ? column * t.columns.span : 0);
}

// ---- Sums and maxima over a whole launch. Every thread of a warp must call these.

template <typename T>
__device__ void add_up(T* total, T mine) {
  for (int step = warpSize / 2; step; step /= 2) mine += __shfl_down_sync(~0u, mine, step);
  if (threadIdx.x % warpSize == 0 && mine != 0) atomicAdd(total, mine);
}

__device__ u64 larger(u64 a, u64 b) { return a > b ? a : b; }

__device__ void raise_to(u64* most, u64 mine) {
  for (int step = warpSize / 2; step; step /= 2) mine = larger(mine, __shfl_down_sync(~0u, mine, step));
  if (threadIdx.x % warpSize == 0 && mine > *most) atomicMax(most, mine);
}

// A key that sorts as the double does, and is never 0.
__device__ u64 ordered(double value) {
  u64 bits = __double_as_longlong(value);
  return bits >> 63 ? ~bits : bits | 1ull << 63;
}

// ---- Data

__device__ u64 mix(u64 z) {
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

__device__ double drawn(const Tensor& t, i64 flat) {
  if (t.source == GIVEN) return t.given[flat];
  u64 first = mix((flat + 1) * GOLDEN_GAMMA + t.key);
  if (first >> 32 >= t.keep) return 0;
  if (t.source == CONSTANT) return t.value;
  u64 bits = mix(first);
  if (t.source == INTEGER || t.source == NATURAL)
    return (t.source == INTEGER && bits >> 63 ? -1.0 : 1.0) * (double)((bits & ((u64)t.value - 1)) + 1);
  if (t.source == UNIFORM) return (double)(bits >> 11) / (double)(1ull << 52) - 1;
  u64 total = 0;
  for (int round = 0; round < 3; ++round, bits = mix(bits))
    total += (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  return (total + 6) / 65536.0 - 6;
}

__device__ u64 bits_before(const Problem& p, i64 flat) {
  const Tensor& t = p.tensors[RESULT];
  return p.beta != 0 ? encode(drawn(t, flat), t.dtype) : p.poison;
}

// One row of blocks for each input.
extern "C" __global__ void fill_inputs(PROBLEM) {
  const Tensor t = p.tensors[blockIdx.y];
  const double scale = 1 / t.peak;
  double squares = 0;
  FOR_EACH(number, t.tiles) {
    const Tile tile = locate(p.tensors[blockIdx.y], number);
    for (int row = 0; row < tile.rows; ++row) {
      const Place place = place_in(t, tile, row, 0);
      u64 bits = encode(drawn(t, place.flat), t.dtype);
      store_bits(t.address, t.dtype, place.at, bits);
      double share = decode(bits, t.dtype) * scale;
      squares += share * share;
    }
  }
  add_up(p.squares + blockIdx.y, squares);
}

// One row of blocks for each slot.
extern "C" __global__ void fill_results(PROBLEM, const Slot* slots) {
  const Tensor& t = p.tensors[RESULT];
  const u64 address = slots[blockIdx.y].address;
  FOR_EACH(number, t.tiles) {
    const Tile tile = locate(t, number);
    FOR_EACH_IN(tile) {
      const Place place = place_in(t, tile, row, column);
      store_bits(address, t.dtype, place.at, bits_before(p, place.flat));
    }
  }
}

// ---- The reference

struct alignas(16) Sums {
  double value, magnitude;
};

// The sums of `count` tiles lie so that neighbouring tiles' are neighbours.
__device__ i64 sums_at(const Problem& p, i64 count, i64 number, int row, int column) {
  return (row * (int)p.summation.most_columns + column) * count + number;
}

// Where some terms of a tile's first element lie in the two factors. Each bit of `rows` is a row that has them too.
struct Terms {
  i64 a_at, b_at;
  unsigned rows;
};

// Those of `terms` that are at `term` on this axis, for the tile at `index`.
template <int ROWS>
__device__ Terms terms_at(Terms terms, const TermAxis& axis, unsigned index, unsigned term) {
  int place = index * (unsigned)axis.per_index + term * (unsigned)axis.per_term + (unsigned)axis.start;
  unsigned inside = 0;
  if ((int)axis.divisor > 1) {
    if (place % (int)axis.divisor) return {};
    place /= (int)axis.divisor;
  }
  if (axis.row_shift == 0) {
    inside = (unsigned)place < (unsigned)axis.a_length ? ~0u : 0;
  } else {
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      inside |= (place + row * (unsigned)axis.row_shift < (unsigned)axis.a_length) << row;
  }
  return {terms.a_at + place * axis.a_stride, terms.b_at + term * axis.b_stride, terms.rows & inside};
}

// Adds the terms at one spatial place, along the channels or the batch from `plane` on.
template <int A_TYPE, int B_TYPE = A_TYPE, int ROWS, int COLUMNS>
__device__ void add_products(Sums (&sums)[ROWS][COLUMNS], const Problem& p, Terms terms, int columns, unsigned plane) {
  const Summation& s = p.summation;
  const TermAxis& axis = s.terms[0];
  const i64 b_step = p.tensors[RESULT].columns.span * s.b_per_column;
#pragma unroll 1
  for (; plane < (unsigned)axis.length; plane += axis.splits) {
    const i64 a_at = terms.a_at + plane * axis.a_stride, b_at = terms.b_at + plane * axis.b_stride;
    u64 a_bits[ROWS], b_bits[COLUMNS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
      a_bits[row] = terms.rows >> row & 1 ? load_bits(p.tensors[A].address, A_TYPE, a_at + row * s.a_per_row) : 0;
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column)
      b_bits[column] = column < columns ? load_bits(p.tensors[B].address, B_TYPE, b_at + column * b_step) : 0;
    double b[COLUMNS];
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) b[column] = decode(b_bits[column], B_TYPE);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      if (!(terms.rows >> row & 1)) continue;  // Padding adds nothing, not even beside an infinity.
      const double a = decode(a_bits[row], A_TYPE);
#pragma unroll
      for (int column = 0; column < COLUMNS; ++column)
        sums[row][column].value += a * b[column], sums[row][column].magnitude += fabs(a) * fabs(b[column]);
    }
  }
}

template <int ROWS, int COLUMNS>
__device__ void add_terms(Sums (&sums)[ROWS][COLUMNS], const Problem& p, Terms terms, int columns, unsigned plane) {
  const int dtype = p.tensors[A].dtype;
  if (dtype == F16) add_products<F16>(sums, p, terms, columns, plane);
  else if (dtype == BF16) add_products<BF16>(sums, p, terms, columns, plane);
  else if (dtype == F32) add_products<F32>(sums, p, terms, columns, plane);
  else if (dtype == F64) add_products<F64>(sums, p, terms, columns, plane);
  else if (dtype == I8) add_products<I8>(sums, p, terms, columns, plane);
  else if (dtype == U8) add_products<U8, I8>(sums, p, terms, columns, plane);
  else if (dtype == E4M3) add_products<E4M3>(sums, p, terms, columns, plane);
  else add_products<E5M2>(sums, p, terms, columns, plane);
}

// One split's part of a tile's sums.
template <int ROWS, int COLUMNS>
__device__ void sum_tile(Sums (&sums)[ROWS][COLUMNS], const Problem& p, const Tile& tile, unsigned split) {
  const Summation& s = p.summation;
  const TermAxis* axes = s.terms;
  unsigned first[4] = {};
#pragma unroll
  for (int axis = 0; axis < 4; ++axis)
    if (split) first[axis] = split / (unsigned)axes[axis].split_unit % (unsigned)axes[axis].splits;
  const int outer = p.tensors[RESULT].columns.axis ? tile.index[0] : tile.index[1];
  const Terms all = {tile.group * s.a_per_group + outer * s.a_per_outer,
                     tile.group * s.b_per_group + tile.within * s.b_per_column, (1u << tile.rows) - 1};
#define FOR_TERMS(term, axis) \
  _Pragma("unroll 1") for (unsigned term = first[axis]; term < (unsigned)axes[axis].length; term += axes[axis].splits)
  FOR_TERMS(depth, 1) {
    const Terms slab = terms_at<ROWS>(all, axes[1], tile.index[2], depth);
    if (slab.rows) FOR_TERMS(height, 2) {
      const Terms line = terms_at<ROWS>(slab, axes[2], tile.index[3], height);
      if (line.rows) FOR_TERMS(width, 3) {
        const Terms spot = terms_at<ROWS>(line, axes[3], tile.index[4], width);
        if (spot.rows) add_terms(sums, p, spot, tile.columns, first[0]);
      }
    }
  }
}

// Tiles `start` to `start + count` of the result. With more than one split, `kept` must hold zeros.
template <int ROWS, int COLUMNS>
__device__ void reference(const Problem& p, Sums* kept, i64 start, i64 count) {
  const i64 splits = p.summation.splits;
  const bool splits_first = p.summation.splits_first || splits == 1;
  FOR_EACH(job, count * splits) {
    const i64 inner = splits_first ? splits : count, slow = quotient(job, inner), fast = job - slow * inner;
    const i64 number = splits_first ? slow : fast;
    const Tile tile = locate(p.tensors[RESULT], start + number);
    Sums sums[ROWS][COLUMNS] = {};
    sum_tile(sums, p, tile, splits_first ? fast : slow);
#pragma unroll
    for (int row = 0; row < ROWS; ++row)
#pragma unroll
      for (int column = 0; column < COLUMNS; ++column) {
        if (row >= tile.rows || column >= tile.columns) continue;
        Sums &mine = sums[row][column], &total = kept[sums_at(p, count, number, row, column)];
        if (splits == 1) total = mine;
        else if (mine.magnitude != 0) atomicAdd(&total.value, mine.value), atomicAdd(&total.magnitude, mine.magnitude);
      }
  }
}

// For the two shapes of tile in tiling.py. Here and in `compare`, more blocks at once gain more than spills cost.
extern "C" __global__ void __launch_bounds__(256, 2) reference_square(PROBLEM, Sums* sums, i64 start, i64 count) {
  reference<4, 4>(p, sums, start, count);
}

extern "C" __global__ void __launch_bounds__(256, 4) reference_narrow(PROBLEM, Sums* sums, i64 start, i64 count) {
  reference<8, 1>(p, sums, start, count);
}

// ---- The comparison

struct Element {
  double got, expected, size, scaled, added;
  bool touched, unchanged, nonfinite;
};

struct Allowance {
  double bound;
  bool free, sharp, outside;
};

__device__ Element element_of(const Problem& p, u64 address, Sums sums, const Tile& tile, int row, int column) {
  const Tensor &t = p.tensors[RESULT], &bias = p.tensors[BIAS];
  const Place place = place_in(t, tile, row, column);
  u64 bits = load_bits(address, t.dtype, place.at), before = bits_before(p, place.flat);
  Element e;
  e.got = decode(bits, t.dtype), e.unchanged = bits == before;
  e.expected = __dmul_rn(p.alpha, sums.value), e.size = fabs(e.expected);
  e.scaled = fabs(p.alpha) * sums.magnitude, e.touched = sums.magnitude != 0, e.added = 0;
  if (p.beta != 0) {
    double addend = __dmul_rn(p.beta, decode(before, t.dtype));
    e.expected += addend, e.added += fabs(addend);
  }
  if (p.biased) {
    const i64 at = index_in(t, tile, row, column, 1) * bias.strides[1];
    double addend = decode(load_bits(bias.address, bias.dtype, at), bias.dtype);
    e.expected += addend, e.added += fabs(addend);
  }
  e.nonfinite = !p.finite && !isfinite(e.expected);
  if (p.relu && e.expected < 0) e.expected = 0;
  if (p.saturates && isfinite(e.expected))
    e.expected = fmin(fmax(e.expected, p.low), p.high), e.size = fmin(e.size, p.high);
  return e;
}

__device__ Allowance allowance(const Problem& p, const Tolerance& t, i64 rule, const Element& e) {
  double total = e.scaled + e.added, parts = e.size + e.added;
  Allowance a = {};
  if (!(total <= t.exact_below)) {
    double bound = (total <= t.sums_exact_below ? 0 : t.summation * total) + t.operands * e.scaled + t.absolute;
    if (t.norm_weight != 0) bound += t.norm_weight * fmin(sqrt(p.squares[0] * p.squares[1]), t.norm_cap);
    a.bound = bound + t.output * (parts + bound);
    a.free = !(total + a.bound < t.sum_largest && parts + a.bound < t.output_largest);
  }
  bool inside = fabs(e.got - e.expected) <= a.bound;
  if (!p.finite) {
    a.free = e.nonfinite ? rule != KEPT : a.free || rule == ANYWHERE;
    inside = (inside && !e.nonfinite) || !isfinite(e.got);
  } else if (p.saturates) {
    inside |= !isfinite(e.got) && fabs(e.expected) + a.bound >= p.high;
  }
  a.sharp = e.nonfinite ? rule != ANYWHERE && !isfinite(e.got)
                        : (e.touched || p.idle) && !a.free && (a.bound < e.size || a.bound < p.resolution);
  a.outside = !(inside || a.free) || (e.unchanged && p.beta == 0 && p.signalling);
  return a;
}

__device__ void draw_wrong(Tally& tally, const Tensor& t, i64 flat, i64 last_index) {
  i64 columns = t.shape[4], rows = quotient(t.size, columns);
  i64 height = rows < PICTURE_ROWS ? rows : PICTURE_ROWS, width = columns < PICTURE_COLUMNS ? columns : PICTURE_COLUMNS;
  u64* row = &tally.picture[quotient(quotient(flat, columns) * height, rows)];
  u64 bit = 1ull << quotient(last_index * width, columns);
  if (!(*(volatile u64*)row & bit)) atomicOr(row, bit);
}

// Each element's share of a result's hash, which doesn't tell 0 from -0 or one NaN from another.
__device__ u64 hash_of(i64 flat, double value) {
  u64 word = isnan(value) ? 0x7FF0000000000001ull : value == 0 ? 0 : __double_as_longlong(value);
  return mix(mix((flat + 1) * GOLDEN_GAMMA) ^ word);
}

// One row of blocks for each slot. Each thread counts for itself: where billions of elements are wrong, an
// atomic operation for each would take seconds.
extern "C" __global__ void __launch_bounds__(256, 5)
    compare(PROBLEM, const Slot* __restrict__ slots, Tally* tallies, const Sums* __restrict__ sums, i64 start, i64 count) {
  const Tensor& t = p.tensors[RESULT];
  const Slot& slot = slots[blockIdx.y];
  const u64 address = slot.address;
  Tally& tally = tallies[blockIdx.y];
  unsigned wrong = 0, unchanged = 0, unexplained = 0, touched = 0, sharp = 0, leaked = 0, exact = 0, inexact = 0;
  unsigned nonfinite = 0, swallowed = 0, unbounded = 0, low[5] = {}, high[5] = {};
  u64 hash = 0, min_error = 0, max_error = 0, max_bound = 0, max_ratio = 0, first = 0;
  double error_sum = 0;
  FOR_EACH(number, count) {
    const Tile tile = locate(t, start + number);
    FOR_EACH_IN(tile) {
      const i64 flat = place_in(t, tile, row, column).flat;
      Element e = element_of(p, address, sums[sums_at(p, count, number, row, column)], tile, row, column);
      Allowance a = allowance(p, slot.strict, slot.nonfinite, e);
      const double error = e.got - e.expected;
      const bool numeric = isfinite(error) && !e.nonfinite, judged = numeric && !a.free;
      touched += e.touched, sharp += a.sharp, hash += hash_of(flat, e.got), exact += numeric && error == 0;
      if (judged && error == 0 && a.bound == 0) continue;  // Nearly every element, on exact data.
      leaked += !e.touched && error != 0;
      nonfinite += e.nonfinite, swallowed += e.nonfinite && isfinite(e.got);
      unbounded += !(judged || a.outside || e.nonfinite);
      if (numeric && error != 0) {
        ++inexact, error_sum += fabs(error);
        min_error = larger(min_error, ~ordered(error)), max_error = larger(max_error, ordered(error));
      }
      if (judged && a.bound > 0) {
        max_bound = larger(max_bound, ordered(a.bound));
        max_ratio = larger(max_ratio, ordered(fabs(error) / a.bound));
      }
      if (!a.outside) continue;
      ++wrong, unchanged += e.unchanged, unexplained += allowance(p, slot.loose, slot.nonfinite, e).outside;
      first = larger(first, ~(u64)flat);
#pragma unroll
      for (int axis = 0; axis < 5; ++axis) {
        unsigned at = index_in(t, tile, row, column, axis);
        low[axis] = ~at > low[axis] ? ~at : low[axis], high[axis] = at > high[axis] ? at : high[axis];
      }
      draw_wrong(tally, t, flat, index_in(t, tile, row, column, 4));
    }
  }
  if (exact) min_error = larger(min_error, ~ordered(0)), max_error = larger(max_error, ordered(0));
  add_up<u64>(&tally.touched, touched), add_up<u64>(&tally.sharp, sharp), add_up<u64>(&tally.leaked, leaked);
  add_up<u64>(&tally.finite, exact + inexact), add_up(&tally.hash, hash), add_up(&tally.error_sum, error_sum);
  raise_to(&tally.min_error, min_error), raise_to(&tally.max_error, max_error);
  raise_to(&tally.max_bound, max_bound), raise_to(&tally.max_ratio, max_ratio);
  if (__any_sync(~0u, nonfinite || unbounded)) {
    add_up<u64>(&tally.nonfinite, nonfinite), add_up<u64>(&tally.swallowed, swallowed);
    add_up<u64>(&tally.unbounded, unbounded);
  }
  if (!__any_sync(~0u, wrong != 0)) return;
  add_up<u64>(&tally.wrong, wrong), add_up<u64>(p.signalling ? &tally.unwritten : &tally.alike, unchanged);
  add_up<u64>(&tally.unexplained, unexplained), raise_to(&tally.first, first);
#pragma unroll
  for (int axis = 0; axis < 5; ++axis) raise_to(&tally.low[axis], low[axis]), raise_to(&tally.high[axis], high[axis]);
}

// Notes the values at each slot's first wrong element, if that lies in these tiles.
extern "C" __global__ void describe(PROBLEM, const Slot* slots, Tally* tallies, const Sums* sums, i64 start, i64 count,
                                    i64 slot_count) {
  const Tensor& t = p.tensors[RESULT];
  FOR_EACH(launch, slot_count) {
    Tally& tally = tallies[launch];
    const Slot& slot = slots[launch];
    if (!tally.wrong) continue;
    i64 flat = ~tally.first, index[5], number = 0;
    for (int axis = 4; axis >= 0; --axis) index[axis] = flat % t.shape[axis], flat /= t.shape[axis];
    i64 &down = index[t.rows.axis], &across = index[t.columns.axis];
    const i64 within = across % t.columns.length, row = down / t.rows.span, column = within / t.columns.span;
    down %= t.rows.span, across = across / t.columns.length * t.columns.span + within % t.columns.span;
    for (int step = 4; step >= 0; --step) number = number * t.extents[t.order[step]] + index[t.order[step]];
    if (number < start || number >= start + count) continue;
    const Sums mine = sums[sums_at(p, count, number - start, row, column)];
    Element e = element_of(p, slot.address, mine, locate(t, number), row, column);
    tally.got = e.got, tally.expected = e.expected;
    tally.bound = allowance(p, slot.strict, slot.nonfinite, e).bound;
  }
}

// ---- Inputs and guards. Elements of tensors with gaps are wiped, after which their whole span is a guard.

// One row of blocks for each input.
extern "C" __global__ void verify_inputs(PROBLEM, u64* changed) {
  const Tensor t = p.tensors[blockIdx.y];
  u64 differences = 0;
  FOR_EACH(number, t.tiles) {
    const Tile tile = locate(p.tensors[blockIdx.y], number);
    for (int row = 0; row < tile.rows; ++row) {
      const Place place = place_in(t, tile, row, 0);
      const u64 bits = load_bits(t.address, t.dtype, place.at);
      differences |= bits ^ encode(drawn(t, place.flat), t.dtype);
      if (t.has_gaps) store_bits(t.address, t.dtype, place.at, ~0ull);
    }
  }
  if (differences) changed[blockIdx.y] = 1;
}

// One row of blocks for each slot.
extern "C" __global__ void wipe_results(PROBLEM, const Slot* slots, u64 around) {
  const Tensor& t = p.tensors[RESULT];
  FOR_EACH(number, t.tiles) {
    const Tile tile = locate(t, number);
    FOR_EACH_IN(tile) store_bits(slots[blockIdx.y].address, t.dtype, place_in(t, tile, row, column).at, around);
  }
}

__device__ unsigned char guard_byte(const Guard& guard, i64 at) { return guard.word >> (u64)(guard.start + at) % 8 * 8; }

// One row of blocks for each guard. It skips those of all ones, which the memory holds already.
extern "C" __global__ void fill_guards(const Guard* guards) {
  const Guard guard = guards[blockIdx.y];
  const i64 skew = (u64)guard.start % 8;
  FOR_EACH(word, guard.word == ~0ull ? 0 : (skew + guard.length + 7) / 8) {
    const i64 first = 8 * word - skew;
    if (first >= 0 && first + 8 <= guard.length) *(u64*)(guard.start + first) = guard.word;
    else for (i64 at = first; at < first + 8; ++at)
      if (at >= 0 && at < guard.length) guard.start[at] = guard_byte(guard, at);
  }
}

// One row of blocks for each guard. It reads aligned words, since a view's gaps can span many gigabytes.
extern "C" __global__ void scan_guards(const Guard* guards, Damage* damage) {
  const Guard guard = guards[blockIdx.y];
  u64 written = 0, first = 0, last = 0;
  const i64 skew = (u64)guard.start % 8;
  FOR_EACH(word, (skew + guard.length + 7) / 8) {
    if (((const u64*)(guard.start - skew))[word] == guard.word) continue;
    for (i64 at = 8 * word - skew; at < 8 * word - skew + 8; ++at)
      if (at >= 0 && at < guard.length && guard.start[at] != guard_byte(guard, at))
        ++written, first = larger(first, ~(u64)at), last = at;
  }
  add_up(&damage[blockIdx.y].written, written);
  raise_to(&damage[blockIdx.y].first, first), raise_to(&damage[blockIdx.y].last, last);
}
