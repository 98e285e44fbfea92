// The memory, and loops over it.
#pragma once
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#ifdef CUDART_VERSION
const int64_t GUARD = 4096;  // Bytes around each buffer.

inline void cuda(cudaError_t error) {
    if (error) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}
inline char* allocate(int64_t size) {
    void* memory;
#if defined(__CUDACC__)
    cuda(cudaMalloc(&memory, size));
#else  // Built as plain C++, so the loops below run on the host.
    cuda(cudaMallocManaged(&memory, size, cudaMemAttachGlobal));
#endif  // __CUDACC__
    return (char*)memory;
}
inline void release(void* memory) { cuda(cudaFree(memory)); }
inline void copy(void* to, const void* from, int64_t size) { cuda(cudaMemcpy(to, from, size, cudaMemcpyDefault)); }
inline void fill(void* memory, int byte, int64_t size) { cuda(cudaMemset(memory, byte, size)), cuda(cudaDeviceSynchronize()); }
inline std::string finish() {  // Waits for the GPU, and returns its error, if any.
    cudaError_t error = cudaDeviceSynchronize();
    return error ? std::string("on the GPU: ") + cudaGetErrorString(error) : "";
}
#else
const int64_t GUARD = 1 << 20;  // Bytes around each buffer, so many that an overrun spares this program's own memory.

inline char* allocate(int64_t size) {
    void* memory;
    if (posix_memalign(&memory, 4096, size)) throw std::bad_alloc();
    return (char*)memory;
}
inline void release(void* memory) { free(memory); }
inline void copy(void* to, const void* from, int64_t size) { memcpy(to, from, size); }
inline void fill(void* memory, int byte, int64_t size) { memset(memory, byte, size); }
inline std::string finish() { return ""; }
#endif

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
