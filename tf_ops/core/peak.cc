// Measures what one core can do, as the yardstick of the per-layer profile.
#include <algorithm>
#include <chrono>

#include "tf_ops/core/family.h"
#include "tf_ops/core/memory.h"

// Multiply-adds a second of the active family's fastest matrix kernel, on operands that stay in
// cache.
extern "C" __attribute__((visibility("default"))) double OctetPeakMacs() {
  using namespace octet;
  using Clock = std::chrono::steady_clock;
  constexpr int kDepth = 256, kRounds = 200, kCalls = 50;
  const Gemm& chains = ActiveFamily().screened[kChains];
  const Gemm& gemm = chains.multiply ? chains : ActiveFamily().gemm;
  const int rows = 8 * gemm.tile_rows, width = gemm.tile_vectors * ActiveFamily().lanes;
  const int64_t stride = SpreadStride(kDepth * SizeOf(gemm.input));
  const Buffer a(rows * stride), panel(kDepth * width), widened(2 * kDepth * width);
  const Buffer start(4 * width), sums(4 * rows * kChunk);
  const GemmArgs args{a.data(),
                      stride,
                      rows,
                      panel.data(),
                      kDepth / gemm.step,
                      gemm.tile_vectors,
                      start.data<int32_t>(),
                      sums.data<int32_t>(),
                      kChunk,
                      panel.data(),
                      0,
                      widened.data()};
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < kRounds; ++round) {
    const auto begin = Clock::now();
    for (int call = 0; call < kCalls; ++call) gemm.multiply(args);
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - begin);
  }
  return 1.0 * kCalls * rows * width * kDepth / best.count();
}
