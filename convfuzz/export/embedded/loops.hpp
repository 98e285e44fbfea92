// Loops over a tensor, which run where it lies.
#pragma once
#include <cstdint>

#include "skeleton.hpp"

// The sum of a function over some indices, and the first and the last at which it isn't 0.
struct Tally {
    unsigned long long sum = 0, first = ~0ull, last = 0;
};

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
template <class F> __global__ void tally_kernel(uint64_t count, F function, Tally* total) {
    Tally own;
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        if (uint64_t value = function(i)) own = {own.sum + value, i < own.first ? i : own.first, i};
    if (own.sum) atomicAdd(&total->sum, own.sum), atomicMin(&total->first, own.first), atomicMax(&total->last, own.last);
}
template <class F> Tally tally(int64_t count, F function) {
    static Tally* const on_gpu = (Tally*)allocate(sizeof(Tally));
    Tally total;
    copy(on_gpu, &total, sizeof total);
    cudaGetLastError();  // The library may have left one of its own.
    tally_kernel<<<count < (1 << 20) ? count / 256 + 1 : 4096, 256>>>(count, function, on_gpu);
    cuda(cudaGetLastError());
    copy(&total, on_gpu, sizeof total);
    return total;
}
#else
#define ANYWHERE
template <class F> Tally tally(int64_t count, F function) {
    Tally total;
    for (unsigned long long i = 0; i < uint64_t(count); i++)
        if (uint64_t value = function(i)) total = {total.sum + value, i < total.first ? i : total.first, i};
    return total;
}
#endif
