// Stands in for tf_ops/cuda/hardware.cuh, so that a host compiler can build and run the kernels
// unchanged. Pass it with -include. emulation.cc says what it models.
#ifndef TF_OPS_CUDA_HARDWARE_CUH_
#define TF_OPS_CUDA_HARDWARE_CUH_

#include <math.h>

#include <algorithm>
#include <functional>

#include "tf_ops/cuda/api.h"

#define __device__
#define __global__
#define __launch_bounds__(...)
#define OCTET_DEVICE inline
#define OCTET_DEVICE_CALL

namespace octet::cuda {

using std::max;
using std::min;

struct Index {
  uint32_t x;
};
extern Index threadIdx, blockIdx;

constexpr bool kHasMma = true;

Status RunGrid(uint32_t blocks, int threads, int shared_bytes, const std::function<void()>& thread);

template <class Arguments>
Status Launch(const Queue&, void (*kernel)(Arguments), uint32_t blocks, int threads,
              int shared_bytes, Arguments arguments) {
  return RunGrid(blocks, threads, shared_bytes, [&] { kernel(arguments); });
}

uint8_t* SharedMemory();
void __syncthreads();
void __trap();
int32_t __shfl_xor_sync(uint32_t mask, int32_t value, int distance);
uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors);
uint32_t __vmaxu4(uint32_t a, uint32_t b);
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
inline void atomicAdd(int32_t* to, int32_t value) { *to += value; }
inline void atomicMax(unsigned long long* to, unsigned long long value) { *to = max(*to, value); }

inline int32_t Dot4(uint32_t codes, uint32_t weights, int32_t sum) {
  const auto product = [=](int bit) { return uint8_t(codes >> bit) * int8_t(weights >> bit); };
  return uint32_t(sum) + product(0) + product(8) + product(16) + product(24);  // it may wrap
}

void LoadMatrices(const void* row, uint32_t (&words)[4]);
void Mma(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int32_t (&sums)[4]);

void StartCopy(void* to, const void* from);
void CommitCopies();
void FinishCopies(size_t pending);

template <bool>
void CopyAsync(void* to, const void* from) {
  StartCopy(to, from);
}

template <int kPending>
void AwaitCopies() {
  FinishCopies(kPending);
}

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_HARDWARE_CUH_
