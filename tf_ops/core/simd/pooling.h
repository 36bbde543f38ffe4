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

// Adds kChannels channels of every cell to `sums`, by way of 16-bit sums, which fill half as many
// vectors.
template <class V, int kChannels>
OCTET_INLINE void AddCells(const Patch& patch, int64_t channel, typename V::Int* sums) {
  using Words = typename V::UnsignedWords;
  using Half = typename VectorOf<uint16_t, V::kBytes / 2>::type;
  constexpr int kWords = 2 * V::kLanes, kVectors = kChannels / kWords, kMostCells = 0xffff / 255;
  Words words[kVectors] = {};
  int room = kMostCells;
  const auto widen = [&]() __attribute__((always_inline)) {
    OCTET_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) {
      sums[i] += __builtin_convertvector(HalfOf<Half>(words[i / 2], i % 2), typename V::Int);
    }
    for (Words& each : words) each = Words{};
    room = kMostCells;
  };
  ForEachCell(
      patch, channel, [&](const uint8_t* cell) __attribute__((always_inline)) {
        OCTET_UNROLL
        for (int v = 0; v < kVectors; ++v)
          words[v] += BitCast<Words>(V::WidenToWords(cell + v * kWords));
        if (__builtin_expect(--room == 0, 0)) widen();
      });
  widen();
}

// `out` is padded to whole units.
template <class V>
void AveragePatch(const Patch& cells, int zero_point, float divisor, float* out) {
  using Int = typename V::Int;
  const Patch patch = cells;
  const Int start = Splat<Int>(static_cast<int32_t>(-zero_point * patch.rows * patch.columns));
  const auto average = [&](int64_t c, auto channels, auto add) __attribute__((always_inline)) {
    constexpr int kVectors = decltype(channels)::value / V::kLanes;
    Int sums[kVectors];
    OCTET_UNROLL
    for (Int& sum : sums) sum = start;
    add(sums);
    OCTET_UNROLL
    for (int p = 0; p < kVectors; ++p) {
      Store(out + c + p * V::kLanes, __builtin_convertvector(sums[p], typename V::Float) / divisor);
    }
  };
  int64_t done = 0;
  const auto in_groups = [&](auto channels) __attribute__((always_inline)) {
    for (; done + channels <= patch.channels; done += channels) {
      average(done, channels,
              [&](Int* sums) { AddCells<V, decltype(channels)::value>(patch, done, sums); });
    }
  };
  in_groups(Constant<64>());
  in_groups(Constant<32>());
  ForEachUnit(patch.channels - done, [&](int64_t unit, auto count) {
    average(done + unit, Constant<kUnit>(), [&](Int* sums) {
      ForEachCell(patch, done + unit, [&](const uint8_t* cell) {
        Int codes[V::kParts];
        V::Widen(LoadFirst<Unit>(cell, count), codes);
        OCTET_UNROLL
        for (int p = 0; p < V::kParts; ++p) sums[p] += codes[p];
      });
    });
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_POOLING_H_
