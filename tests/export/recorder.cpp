// Stands for cuDNN and CUDA, computes nothing, and prints the graph that a reproducer builds, as JSON.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

struct Descriptor {
    int kind;
    std::map<int, std::string> attributes;
};

std::string text(const Descriptor& d) {
    std::string listed = "{\"kind\": " + std::to_string(d.kind);
    for (auto& [name, values] : d.attributes) listed += ", \"" + std::to_string(name) + "\": [" + values + "]";
    return listed + "}";
}

std::string value(int type, const void* values, int64_t i) {
    if (type == 15) return text(*((Descriptor**)values)[i]);
    if (type == 0 || type == 6) return "0";
    if (type == 2) return std::to_string(((bool*)values)[i]);
    if (type == 3) return std::to_string(((int64_t*)values)[i]);
    if (type == 4) return std::to_string(((float*)values)[i]);
    return type == 5 ? std::to_string(((double*)values)[i]) : std::to_string(((int*)values)[i]);
}

// The status with which the filter's reordering returns, and the error that its kernel leaves to each later call.
int told(const char* variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }
int stuck;

#define NOTHING(name) int name() { return 0; }
extern "C" {
int cudnnBackendCreateDescriptor(int kind, Descriptor** made) { return *made = new Descriptor{kind, {}}, 0; }
int cudnnBackendSetAttribute(Descriptor* d, int name, int type, int64_t count, const void* values) {
    for (int64_t i = 0; i < count; i++) d->attributes[name] += (i ? ", " : "") + value(type, values, i);
    return 0;
}
int cudnnBackendGetAttribute(void*, int, int, int64_t, int64_t*, int64_t* bytes) { return *bytes = 64, 0; }
int cudnnBackendExecute(void*, Descriptor* plan, Descriptor* pack) {
    return printf("[%s, %s]\n", text(*plan).c_str(), text(*pack).c_str()), fflush(stdout);
}
int cudnnCreate(void** made) { return *made = made, 0; }
int cudnnReorderFilterAndBias() { return stuck = told("REORDER_LEAVES"), told("REORDER_RETURNS"); }
int cudaDeviceSynchronize() { return stuck; }
int cuCtxSynchronize() { return stuck; }
int cudaMalloc(void** made, size_t size) { return stuck ? stuck : !(*made = malloc(size)); }
int cudaMallocManaged(void** made, size_t size) { return cudaMalloc(made, size); }
int cudaMemset(void* to, int byte, size_t size) { return !memset(to, byte, size); }
int cudaMemcpy(void* to, const void* from, size_t size) { return !memcpy(to, from, size); }
int cuMemAlloc_v2(void** made, size_t size) { return cudaMalloc(made, size); }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) { return cudaMemcpy(to, from, size); }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) { return cudaMemcpy(to, from, size); }
const char* cudnnGetErrorString() { return ""; }
const char* cudaGetErrorString() { return ""; }
NOTHING(cudnnBackendFinalize) NOTHING(cudnnGetVersion) NOTHING(cudnnGetLastErrorString)
NOTHING(cudnnCreateFilterDescriptor) NOTHING(cudnnSetFilterNdDescriptor)
NOTHING(cuGetErrorString) NOTHING(cudaFree)
NOTHING(cuInit) NOTHING(cuDevicePrimaryCtxRetain) NOTHING(cuCtxSetCurrent)
NOTHING(cuMemFree_v2) NOTHING(cuMemsetD8_v2)
}
