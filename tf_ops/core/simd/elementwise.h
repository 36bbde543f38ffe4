// Elementwise steps that the epilogue does not cover.
#ifndef TF_OPS_CORE_SIMD_ELEMENTWISE_H_
#define TF_OPS_CORE_SIMD_ELEMENTWISE_H_

#include "tf_ops/core/simd/finish.h"

namespace octet {
namespace {

// `out` is padded to whole units.
template <class V>
void MultiplyElements(int64_t total, const Operand& left, const Operand& right, float* out) {
  const Operand x = left, y = right;
  ForEachUnit(total, [&](int64_t i, auto count) {
    typename V::Float a[V::kParts], b[V::kParts];
    LoadFloats<V>(Type::kUint8, x.data, i, x.zero_point, count, a);
    LoadFloats<V>(y.type, y.data, i, y.zero_point, count, b);
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) Store(out + i + p * V::kLanes, a[p] * b[p]);
  });
}

template <class V>
bool HasNan(int64_t count, const float* x) {
  int found = 0;
  for (int64_t i = 0; i < count; ++i) found |= x[i] != x[i];  // the compiler vectorizes this
  return found;
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_ELEMENTWISE_H_
