#include <cuda_runtime.h>

#include "tests/cuda/memory.h"

std::shared_ptr<void> octet::test::DeviceMemory(int64_t bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) return nullptr;
  return {memory, [](void* block) { cudaFree(block); }};
}
