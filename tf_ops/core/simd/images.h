// The inner loops of group normalization and of resizing.
#ifndef TF_OPS_CORE_SIMD_IMAGES_H_
#define TF_OPS_CORE_SIMD_IMAGES_H_

#include "tf_ops/core/simd/finish.h"
#include "tf_ops/core/simd/pooling.h"

namespace octet {
namespace {

template <class V>
void SumPatch(const Patch& cells, int zero_point, CodeSums* sums) {
  using Int = typename V::Int;
  const Patch patch = cells;
  ForEachUnit(patch.channels, [&](int64_t c, auto count) {
    Int values[V::kParts] = {}, squares[V::kParts] = {};
    ForEachCell(patch, c, [&](const uint8_t* cell) {
      Int codes[V::kParts];
      V::Widen(LoadFirst<Unit>(cell, count), codes);
      OCTET_UNROLL
      for (int p = 0; p < V::kParts; ++p) {
        const Int value = codes[p] - zero_point;
        values[p] += value;
        squares[p] += value * value;
      }
    });
    int32_t lanes[2][kUnit];
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) {
      Store(lanes[0] + p * V::kLanes, values[p]);
      Store(lanes[1] + p * V::kLanes, squares[p]);
    }
    for (int i = 0; i < count; ++i) {
      sums[c + i].values += lanes[0][i];
      sums[c + i].squares += lanes[1][i];
    }
  });
}

template <class V>
void BlendRow(const BlendArgs& args) {
  using Float = typename V::Float;
  const BlendArgs a = args;
  const int64_t stride = RoundUp(a.channels, kUnit);
  ForEachUnit(a.channels, [&](int64_t c, auto count) {
    for (int64_t i = 0; i < a.pixels; ++i) {
      const Between at = a.columns[i];
      Float rows[2][V::kParts];
      OCTET_UNROLL
      for (int r = 0; r < 2; ++r) {
        const uint8_t* const row = (r ? a.bottom : a.top) + c;
        Float left[V::kParts], right[V::kParts];
        LoadFloats<V>(Type::kUint8, row, at.low * a.pixel_stride, a.zero_point, count, left);
        LoadFloats<V>(Type::kUint8, row, at.high * a.pixel_stride, a.zero_point, count, right);
        OCTET_UNROLL
        for (int p = 0; p < V::kParts; ++p) rows[r][p] = Blend(left[p], right[p], at.weight);
      }
      OCTET_UNROLL
      for (int p = 0; p < V::kParts; ++p) {
        Store(a.out + i * stride + c + p * V::kLanes, Blend(rows[0][p], rows[1][p], a.weight));
      }
    }
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_IMAGES_H_
