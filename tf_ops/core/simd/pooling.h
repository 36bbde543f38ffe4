// Maximum and average of the cells under one output pixel.
#ifndef TF_OPS_CORE_SIMD_POOLING_H_
#define TF_OPS_CORE_SIMD_POOLING_H_

#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

template <class F>
OCTET_INLINE void ForEachCell(const Patch& patch, int64_t channel, F f) {
  for (int64_t y = 0; y < patch.rows; ++y) {
    const uint8_t* const row = patch.first + y * patch.row_stride + channel;
    for (int64_t x = 0; x < patch.columns; ++x) f(row + x * patch.pixel_stride);
  }
}

template <class V>
void MaxPatch(const Patch& cells, uint8_t at_least, uint8_t* out) {
  using Bytes = typename V::Bytes;
  const Patch patch = cells;
  int64_t c = 0;
  for (; c + 2 * V::kBytes <= patch.channels; c += 2 * V::kBytes) {
    Bytes low = Splat<Bytes>(at_least), high = low;
    ForEachCell(patch, c, [&](const uint8_t* cell) {
      low = Max(low, Load<Bytes>(cell));
      high = Max(high, Load<Bytes>(cell + V::kBytes));
    });
    Store(out + c, low);
    Store(out + c + V::kBytes, high);
  }
  if (c + V::kBytes <= patch.channels) {
    Bytes best = Splat<Bytes>(at_least);
    ForEachCell(patch, c, [&](const uint8_t* cell) { best = Max(best, Load<Bytes>(cell)); });
    Store(out + c, best);
    c += V::kBytes;
  }
  ForEachUnit(patch.channels - c, [&](int64_t unit, auto count) {
    Unit best = Splat<Unit>(at_least);
    ForEachCell(patch, c + unit,
                [&](const uint8_t* cell) { best = Max(best, LoadFirst<Unit>(cell, count)); });
    StoreFirst(out + c + unit, best, count);
  });
}

// `out` is padded to whole units.
template <class V>
void AveragePatch(const Patch& cells, int zero_point, float divisor, float* out) {
  using Int = typename V::Int;
  const Patch patch = cells;
  const Int start = Splat<Int>(static_cast<int32_t>(-zero_point * patch.rows * patch.columns));
  ForEachUnit(patch.channels, [&](int64_t c, auto count) {
    Int sums[V::kParts];
    for (Int& sum : sums) sum = start;
    ForEachCell(patch, c, [&](const uint8_t* cell) {
      Int codes[V::kParts];
      V::Widen(LoadFirst<Unit>(cell, count), codes);
      OCTET_UNROLL
      for (int p = 0; p < V::kParts; ++p) sums[p] += codes[p];
    });
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) {
      Store(out + c + p * V::kLanes, __builtin_convertvector(sums[p], typename V::Float) / divisor);
    }
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_POOLING_H_
