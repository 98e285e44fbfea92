// Enough of CUDA for kernels.cu to run on a CPU, as one thread in a warp of one.
#include <math.h>
#include <string.h>

#define ON_HOST
#define __device__ static inline
#define __global__
#define __launch_bounds__(threads, blocks)
#define PROBLEM const Problem& p

struct Index {
  unsigned x, y;
};
extern "C" {
Index blockIdx;  // The caller sets the row.
}
const Index threadIdx = {0, 0}, blockDim = {1, 1}, gridDim = {1, 1};
const int warpSize = 1;

template <typename To, typename From>
To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename T>
T __shfl_down_sync(unsigned, T value, int) { return value; }
inline bool __any_sync(unsigned, bool value) { return value; }
template <typename T>
void atomicAdd(T* total, T value) { *total += value; }
template <typename T>
void atomicMax(T* most, T value) { *most = value > *most ? value : *most; }
template <typename T>
void atomicOr(T* bits, T value) { *bits |= value; }

inline double __dmul_rn(double a, double b) { return a * b; }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double from_f32(unsigned bits) { return same_bits<float>(bits); }
inline double from_f16(unsigned short bits) { return same_bits<_Float16>(bits); }
inline unsigned to_f32(double value) { return same_bits<unsigned>((float)value); }
inline unsigned short f32_to_f16(unsigned bits) { return same_bits<unsigned short>((_Float16)same_bits<float>(bits)); }
