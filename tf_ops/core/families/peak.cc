// Measures what one core can do, as the yardstick of the per-layer profile.
#include <algorithm>
#include <chrono>

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/conv/method.h"
#include "tf_ops/core/families/dispatch.h"

// Multiply-adds a second of the active family's fastest matrix kernel, on operands that stay in
// cache.
extern "C" __attribute__((visibility("default"))) double OctetPeakMacs() {
  using namespace octet;
  using Clock = std::chrono::steady_clock;
  constexpr int kDepth = 256, kRounds = 200, kCalls = 50;
  const OwnMethods& own = ActiveFamily().methods;
  Gemm gemm = ActiveFamily().gemm;
  for (int i = 0; i < own.count; ++i) {
    if (own.rows[i].gemm->macs_per_cycle > gemm.macs_per_cycle) gemm = *own.rows[i].gemm;
  }
  const int rows = 8 * gemm.tile_rows, width = gemm.tile_vectors * ActiveFamily().lanes;
  const int64_t stride = SpreadStride(kDepth * SizeOf(gemm.input));
  const Buffer a(rows * stride), panel(kDepth * width), widened(2 * kDepth * width);
  const Buffer start(4 * width), sums(4 * rows * kChunk);
  const GemmArgs args{.a = a.data(),
                      .a_stride = stride,
                      .rows = rows,
                      .panel = panel.data(),
                      .steps = kDepth / gemm.step,
                      .vectors = gemm.tile_vectors,
                      .start = start.data<int32_t>(),
                      .sums = sums.data<int32_t>(),
                      .sums_stride = kChunk,
                      .next = panel.data(),
                      .next_bytes = 0,
                      .scratch = widened.data()};
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < kRounds; ++round) {
    const auto begin = Clock::now();
    for (int call = 0; call < kCalls; ++call) gemm.multiply(args);
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - begin);
  }
  return 1.0 * kCalls * rows * width * kDepth / best.count();
}
