// Data, the float64 reference and the comparison, on the GPU. They mirror case/data.py, reference.py and
// compare.py. Every field of every struct takes 8 bytes, and structs.py packs them in this order.
//
// Threads walk a tensor in the order of its memory, so that neighbours share loads in any layout. An element's
// `position` counts in that order; its `flat` index counts in N, C, spatial order, and decides its data.

typedef long long i64;
typedef unsigned long long u64;

enum { F16, BF16, F32, F64, I8, I32, U8, E4M3, E5M2 };
enum { INTEGER, UNIFORM, NORMAL, CONSTANT, GIVEN, NATURAL };
enum { KEPT, LOCAL, ANYWHERE };
enum { FWD, DGRAD, WGRAD };
enum { X, W, Y, BIAS };
enum { PICTURE_ROWS = 32, PICTURE_COLUMNS = 64 };

// Always N, C and three spatial axes; a case of lower rank has leading spatial axes of length 1.
struct Tensor {
  u64 address;
  i64 size, shape[5], strides[5];
  i64 order[5];  // The axes from innermost to outermost in memory.
  i64 dtype, has_gaps;
  i64 source;
  u64 key, keep;
  double value, peak;
  const double* given;
};

struct Problem {
  Tensor tensors[4];
  i64 op, inputs[3], result, groups, flip, stride[3], dilation[3], pad[3];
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

__device__ bool is_byte(i64 dtype) { return dtype == I8 || dtype >= U8; }

__device__ u64 load_bits(u64 address, i64 dtype, i64 at) {
  if (dtype == F32 || dtype == I32) return ((const unsigned*)address)[at];
  if (dtype == F64) return ((const u64*)address)[at];
  if (is_byte(dtype)) return ((const unsigned char*)address)[at];
  return ((const unsigned short*)address)[at];
}

__device__ void store_bits(u64 address, i64 dtype, i64 at, u64 bits) {
  if (dtype == F32 || dtype == I32) ((unsigned*)address)[at] = bits;
  else if (dtype == F64) ((u64*)address)[at] = bits;
  else if (is_byte(dtype)) ((unsigned char*)address)[at] = bits;
  else ((unsigned short*)address)[at] = bits;
}

__device__ double decode(u64 bits, i64 dtype) {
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

__device__ u64 encode(double value, i64 dtype) {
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
  int index[5];
  i64 flat, at;  // `at` is in elements from the tensor's address.
};

__device__ Place locate(const Tensor& t, i64 position) {
  Place place = {};
#pragma unroll
  for (int step = 0; step < 5; ++step) {
    const int along = t.order[step];
    i64 length = t.shape[along], rest = step < 4 ? quotient(position, length) : 0;
    // An array stays in registers only while all its subscripts are constants.
#pragma unroll
    for (int axis = 0; axis < 5; ++axis)
      place.index[axis] = axis == along ? position - rest * length : place.index[axis];
    position = rest;
  }
#pragma unroll
  for (int axis = 0; axis < 5; ++axis) {
    place.flat = place.flat * t.shape[axis] + place.index[axis];
    place.at += place.index[axis] * t.strides[axis];
  }
  return place;
}

__device__ i64 position_of(const Tensor& t, i64 flat) {
  i64 index[5], position = 0;
  for (int axis = 4; axis >= 0; --axis) index[axis] = flat % t.shape[axis], flat /= t.shape[axis];
  for (int step = 4; step >= 0; --step) position = position * t.shape[t.order[step]] + index[t.order[step]];
  return position;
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
  const Tensor& t = p.tensors[p.result];
  return p.beta != 0 ? encode(drawn(t, flat), t.dtype) : p.poison;
}

// One row of blocks for each input.
extern "C" __global__ void fill_inputs(const Problem* problem) {
  const Tensor& t = problem->tensors[problem->inputs[blockIdx.y]];
  double squares = 0;
  FOR_EACH(position, t.size) {
    Place place = locate(t, position);
    u64 bits = encode(drawn(t, place.flat), t.dtype);
    store_bits(t.address, t.dtype, place.at, bits);
    double share = decode(bits, t.dtype) / t.peak;
    squares += share * share;
  }
  add_up(problem->squares + blockIdx.y, squares);
}

// One row of blocks for each slot.
extern "C" __global__ void fill_results(const Problem* problem, const Slot* slots) {
  const Tensor& t = problem->tensors[problem->result];
  FOR_EACH(position, t.size) {
    Place place = locate(t, position);
    store_bits(slots[blockIdx.y].address, t.dtype, place.at, bits_before(*problem, place.flat));
  }
}

// ---- The reference

struct Sums {
  double value, magnitude;
};

// One factor's side of a run of terms.
struct Run {
  u64 address;
  i64 at, step;
};

template <int A, int B = A>
__device__ void add_products(Sums& sums, Run a, Run b, i64 count) {
#pragma unroll 2
  for (; count; --count, a.at += a.step, b.at += b.step) {
    double term = decode(load_bits(a.address, A, a.at), A) * decode(load_bits(b.address, B, b.at), B);
    sums.value += term, sums.magnitude += fabs(term);
  }
}

// Chooses the type once for many terms.
__device__ void add_run(Sums& sums, int dtype, Run a, Run b, i64 count) {
  if (dtype == F16) add_products<F16>(sums, a, b, count);
  else if (dtype == BF16) add_products<BF16>(sums, a, b, count);
  else if (dtype == F32) add_products<F32>(sums, a, b, count);
  else if (dtype == F64) add_products<F64>(sums, a, b, count);
  else if (dtype == I8) add_products<I8>(sums, a, b, count);
  else if (dtype == U8) add_products<U8, I8>(sums, a, b, count);
  else if (dtype == E4M3) add_products<E4M3>(sums, a, b, count);
  else add_products<E5M2>(sums, a, b, count);
}

// Terms `from` to `to` of one element. They are counted over channels (or the batch), then three spatial axes.
template <int OP>
__device__ Sums sum_terms(const Problem& p, const int* index, i64 from, i64 to) {
  const Tensor &x = p.tensors[X], &w = p.tensors[W], &y = p.tensors[Y];
  const Tensor &a = OP == DGRAD ? y : x, &b = OP == WGRAD ? y : w;
  const i64 channels = w.shape[1], filters = quotient(w.shape[0], p.groups);
  i64 a_start, b_start, a_step, b_step;
  if (OP == FWD) {
    a_start = index[0] * x.strides[0] + quotient(index[1], filters) * channels * x.strides[1], a_step = x.strides[1];
    b_start = index[1] * w.strides[0], b_step = w.strides[1];
  } else if (OP == DGRAD) {
    i64 group = quotient(index[1], channels), first = group * filters;
    a_start = index[0] * y.strides[0] + first * y.strides[1], a_step = y.strides[1];
    b_start = first * w.strides[0] + (index[1] - group * channels) * w.strides[1], b_step = w.strides[0];
  } else {
    a_start = (quotient(index[0], filters) * channels + index[1]) * x.strides[1], a_step = x.strides[0];
    b_start = index[0] * y.strides[1], b_step = y.strides[0];
  }
  // The innermost count is the channel, so that the positions are worked out once for many terms.
  const i64 planes = OP == FWD ? channels : OP == DGRAD ? filters : x.shape[0];
  Sums sums = {0, 0};
  i64 plane = 0;
  int at[3] = {0, 0, 0};
  if (from) {
    i64 spot = from / planes;
    plane = from % planes;
    at[2] = spot % b.shape[4], at[1] = spot / b.shape[4] % b.shape[3], at[0] = spot / b.shape[4] / b.shape[3];
  }
  while (from < to) {
    i64 count = planes - plane < to - from ? planes - plane : to - from;
    i64 a_at = a_start + plane * a_step, b_at = b_start + plane * b_step;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      i64 tap = OP == WGRAD ? index[axis + 2] : at[axis];
      i64 shift = (p.flip ? w.shape[axis + 2] - 1 - tap : tap) * p.dilation[axis] - p.pad[axis], place;
      if (OP == DGRAD) {
        i64 scaled = index[axis + 2] - shift;
        place = quotient((unsigned)scaled, p.stride[axis]);
        inside &= place * p.stride[axis] == scaled;
      } else {
        place = (OP == FWD ? index[axis + 2] : at[axis]) * p.stride[axis] + shift;
      }
      inside &= place >= 0 && place < a.shape[axis + 2];
      a_at += place * a.strides[axis + 2], b_at += at[axis] * b.strides[axis + 2];
    }
    if (inside) add_run(sums, a.dtype, Run{a.address, a_at, a_step}, Run{b.address, b_at, b_step}, count);
    from += count, plane = 0;
    if (++at[2] == b.shape[4]) {
      at[2] = 0;
      if (++at[1] == b.shape[3]) at[1] = 0, ++at[0];
    }
  }
  return sums;
}

// Positions `start` to `start + count` of the result. With more than one split, `sums` must hold zeros.
extern "C" __global__ void reference(const Problem* problem, Sums* sums, i64 start, i64 count, i64 terms, i64 splits) {
  const Problem p = *problem;
  const i64 share = (terms + splits - 1) / splits;
  FOR_EACH(job, count * splits) {
    i64 split = job < count ? 0 : quotient(job, count), element = job - split * count;
    i64 from = split * share, to = from + share < terms ? from + share : terms;
    const Place place = locate(problem->tensors[problem->result], start + element);
    const int* index = place.index;
    Sums mine = p.op == FWD     ? sum_terms<FWD>(p, index, from, to)
                : p.op == DGRAD ? sum_terms<DGRAD>(p, index, from, to)
                                : sum_terms<WGRAD>(p, index, from, to);
    if (splits == 1) {
      sums[element] = mine;
    } else if (mine.magnitude != 0) {
      atomicAdd(&sums[element].value, mine.value);
      atomicAdd(&sums[element].magnitude, mine.magnitude);
    }
  }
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

__device__ Element element_of(const Problem& p, u64 address, Sums sums, const Place& place) {
  const Tensor &t = p.tensors[p.result], &bias = p.tensors[BIAS];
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
    double addend = decode(load_bits(bias.address, bias.dtype, place.index[1] * bias.strides[1]), bias.dtype);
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
  double bound = (total <= t.sums_exact_below ? 0 : t.summation * total) + t.operands * e.scaled + t.absolute;
  if (t.norm_weight != 0) bound += t.norm_weight * fmin(sqrt(p.squares[0] * p.squares[1]), t.norm_cap);
  bool exact = total <= t.exact_below;
  Allowance a;
  a.bound = exact ? 0 : bound + t.output * (parts + bound);
  a.free = !exact && !(total + a.bound < t.sum_largest && parts + a.bound < t.output_largest);
  bool inside = fabs(e.got - e.expected) <= a.bound;
  if (!p.finite) {
    a.free = e.nonfinite ? rule != KEPT : a.free || rule == ANYWHERE;
    inside = (inside && !e.nonfinite) || !isfinite(e.got);
  } else if (p.saturates) {
    inside |= !isfinite(e.got) && fabs(e.expected) + a.bound >= p.high;
  }
  a.sharp = e.nonfinite ? rule != ANYWHERE && !isfinite(e.got)
                        : (e.touched || p.idle) && !a.free && a.bound < fmax(e.size, p.resolution);
  a.outside = !(inside || a.free) || (e.unchanged && p.beta == 0 && p.signalling);
  return a;
}

__device__ void draw_wrong(Tally& tally, const Tensor& t, const Place& place) {
  i64 columns = t.shape[4], rows = quotient(t.size, columns);
  i64 height = rows < PICTURE_ROWS ? rows : PICTURE_ROWS, width = columns < PICTURE_COLUMNS ? columns : PICTURE_COLUMNS;
  u64* row = &tally.picture[quotient(quotient(place.flat, columns) * height, rows)];
  u64 bit = 1ull << quotient(place.index[4] * width, columns);
  if (!(*(volatile u64*)row & bit)) atomicOr(row, bit);
}

// One row of blocks for each slot. Each thread counts for itself: where billions of elements are wrong, an
// atomic operation for each would take seconds.
extern "C" __global__ void compare(const Problem* problem, const Slot* slots, Tally* tallies, const Sums* sums,
                                   i64 start, i64 count) {
  const Problem& p = *problem;
  const Tensor& t = p.tensors[p.result];
  const Slot& slot = slots[blockIdx.y];
  Tally& tally = tallies[blockIdx.y];
  u64 wrong = 0, unchanged = 0, unexplained = 0, touched = 0, sharp = 0, leaked = 0, finite = 0, hash = 0;
  u64 nonfinite = 0, swallowed = 0, unbounded = 0;
  u64 min_error = 0, max_error = 0, max_bound = 0, max_ratio = 0, first = 0;
  unsigned low[5] = {}, high[5] = {};
  double error_sum = 0;
  FOR_EACH(element, count) {
    const Place place = locate(t, start + element);
    Element e = element_of(p, slot.address, sums[element], place);
    Allowance a = allowance(p, slot.strict, slot.nonfinite, e);
    double error = e.got == e.expected && isfinite(e.got) ? 0 : e.got - e.expected;  // Never -0.
    bool numeric = isfinite(error) && !e.nonfinite, judged = numeric && !a.free;
    touched += e.touched, sharp += a.sharp, leaked += !e.touched && error != 0;
    nonfinite += e.nonfinite, swallowed += e.nonfinite && isfinite(e.got);
    unbounded += !(judged || a.outside || e.nonfinite);
    u64 word = isnan(e.got) ? 0x7FF0000000000001ull : e.got == 0 ? 0 : __double_as_longlong(e.got);
    hash += mix(mix((place.flat + 1) * GOLDEN_GAMMA) ^ word);
    if (numeric) {
      ++finite, error_sum += fabs(error);
      min_error = larger(min_error, ~ordered(error)), max_error = larger(max_error, ordered(error));
    }
    if (judged) {
      max_bound = larger(max_bound, ordered(a.bound));
      if (a.bound > 0) max_ratio = larger(max_ratio, ordered(fabs(error) / a.bound));
    }
    if (a.outside) {
      ++wrong, unchanged += e.unchanged, unexplained += allowance(p, slot.loose, slot.nonfinite, e).outside;
      first = larger(first, ~(u64)place.flat);
#pragma unroll
      for (int axis = 0; axis < 5; ++axis) {
        unsigned at = place.index[axis];
        low[axis] = ~at > low[axis] ? ~at : low[axis], high[axis] = at > high[axis] ? at : high[axis];
      }
      draw_wrong(tally, t, place);
    }
  }
  add_up(&tally.touched, touched), add_up(&tally.sharp, sharp), add_up(&tally.leaked, leaked);
  add_up(&tally.finite, finite), add_up(&tally.hash, hash), add_up(&tally.error_sum, error_sum);
  raise_to(&tally.min_error, min_error), raise_to(&tally.max_error, max_error);
  raise_to(&tally.max_bound, max_bound), raise_to(&tally.max_ratio, max_ratio);
  if (__any_sync(~0u, nonfinite || unbounded))
    add_up(&tally.nonfinite, nonfinite), add_up(&tally.swallowed, swallowed), add_up(&tally.unbounded, unbounded);
  if (!__any_sync(~0u, wrong != 0)) return;
  add_up(&tally.wrong, wrong), add_up(p.signalling ? &tally.unwritten : &tally.alike, unchanged);
  add_up(&tally.unexplained, unexplained), raise_to(&tally.first, first);
#pragma unroll
  for (int axis = 0; axis < 5; ++axis) raise_to(&tally.low[axis], low[axis]), raise_to(&tally.high[axis], high[axis]);
}

// Notes the values at each slot's first wrong element, if that lies in this part of the result.
extern "C" __global__ void describe(const Problem* problem, const Slot* slots, Tally* tallies, const Sums* sums,
                                    i64 start, i64 count, i64 slot_count) {
  const Tensor& t = problem->tensors[problem->result];
  FOR_EACH(number, slot_count) {
    Tally& tally = tallies[number];
    const Slot& slot = slots[number];
    if (!tally.wrong) continue;
    i64 position = position_of(t, ~tally.first);
    if (position < start || position >= start + count) continue;
    Element e = element_of(*problem, slot.address, sums[position - start], locate(t, position));
    tally.got = e.got, tally.expected = e.expected;
    tally.bound = allowance(*problem, slot.strict, slot.nonfinite, e).bound;
  }
}

// ---- Inputs and guards. Elements of tensors with gaps are wiped, after which their whole span is a guard.

// One row of blocks for each input.
extern "C" __global__ void verify_inputs(const Problem* problem, u64* changed) {
  const Tensor& t = problem->tensors[problem->inputs[blockIdx.y]];
  FOR_EACH(position, t.size) {
    Place place = locate(t, position);
    if (load_bits(t.address, t.dtype, place.at) != encode(drawn(t, place.flat), t.dtype)) changed[blockIdx.y] = 1;
    if (t.has_gaps) store_bits(t.address, t.dtype, place.at, ~0ull);
  }
}

// One row of blocks for each slot.
extern "C" __global__ void wipe_results(const Problem* problem, const Slot* slots, u64 around) {
  const Tensor& t = problem->tensors[problem->result];
  FOR_EACH(position, t.size) store_bits(slots[blockIdx.y].address, t.dtype, locate(t, position).at, around);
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
