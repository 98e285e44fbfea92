// What program.cpp.j2 has defined before these files. Only their own compilation, in `make lint`, reads this.
#pragma once
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <vector>

using Dims = std::vector<int64_t>;
using Code = int;
char* allocate(int64_t size);
void release(void* memory, int64_t size);
void copy(void* to, const void* from, int64_t size);
