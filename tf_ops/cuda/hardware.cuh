// Launches and inline PTX. With runtime.cu this is all that tests/cuda/emulation.h replaces.
#ifndef TF_OPS_CUDA_HARDWARE_CUH_
#define TF_OPS_CUDA_HARDWARE_CUH_

#include <cuda_runtime.h>

#include "tf_ops/cuda/api.h"

#define OCTET_DEVICE __device__ __forceinline__
#define OCTET_DEVICE_CALL __device__ __noinline__

namespace octet::cuda {

#if __CUDA_ARCH__ >= 800
constexpr bool kHasMma = true;
#else
constexpr bool kHasMma = false;
#endif

Status ToStatus(cudaError_t error);

template <class Arguments>
Status Launch(const Queue& queue, void (*kernel)(Arguments), uint32_t blocks, int threads,
              int shared_bytes, Arguments arguments) {
  const void* const entry = reinterpret_cast<const void*>(kernel);
  if (shared_bytes > 48 * 1024) {
    OCTET_TRY(ToStatus(
        cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes)));
  }
  void* pointers[] = {&arguments};
  return ToStatus(cudaLaunchKernel(entry, dim3(blocks), dim3(threads), pointers, shared_bytes,
                                   static_cast<cudaStream_t>(queue.stream)));
}

OCTET_DEVICE uint8_t* SharedMemory() {
  extern __shared__ __align__(128) uint8_t shared_memory[];
  return shared_memory;
}

OCTET_DEVICE uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// sum + the dot product of four uint8 with four int8.
OCTET_DEVICE int32_t Dot4(uint32_t codes, uint32_t weights, int32_t sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(weights));
  return sum;
}

// Starts a copy of 16 aligned bytes to shared memory. Before sm_80 it also finishes it.
template <bool kThroughL1>
OCTET_DEVICE void CopyAsync(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  const uint32_t shared = SharedAddress(to);
  const size_t global = __cvta_generic_to_global(from);
  if (kThroughL1) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(global) : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(global) : "memory");
  }
#else
  *static_cast<uint4*>(to) = *static_cast<const uint4*>(from);
#endif
}

// Makes a group of the copies that this thread has started since the last group.
OCTET_DEVICE void CommitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the newest kPending.
template <int kPending>
OCTET_DEVICE void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// The warp loads four matrices of 8 rows x 16 bytes. Lane l names row l % 8 of matrix l / 8, and
// receives from each matrix word l % 4 of row l / 4.
OCTET_DEVICE void LoadMatrices(const void* row, uint32_t (&words)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// The warp adds the product of 16 x 32 uint8 and 32 x 8 int8 to 16 x 8 sums.
OCTET_DEVICE void Mma(const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int32_t (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_HARDWARE_CUH_
