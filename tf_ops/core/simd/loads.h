// Operands and per-channel parameters as vectors of floats.
#ifndef TF_OPS_CORE_SIMD_LOADS_H_
#define TF_OPS_CORE_SIMD_LOADS_H_

#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

// Loads one unit of channels as floats. (Returning a struct of vectors would send it through
// memory.)
template <class V, class Count>
OCTET_INLINE void LoadFloats(Type type, const void* data, int64_t at, int zero_point, Count count,
                             typename V::Float* parts) {
  using Float = typename V::Float;
  using Int = typename V::Int;
  Int codes[V::kParts] = {};
  if (type == Type::kUint8) {
    V::Widen(LoadFirst<Unit>(static_cast<const uint8_t*>(data) + at, count), codes);
  }
  OCTET_UNROLL
  for (int p = 0; p < V::kParts; ++p) {
    const int first = p * V::kLanes;
    if (first >= count) {
      parts[p] = Float{};
    } else if (type == Type::kUint8) {
      parts[p] = __builtin_convertvector(codes[p] - zero_point, Float);
    } else if (type == Type::kInt32) {  // sums are padded to whole vectors
      parts[p] =
          __builtin_convertvector(Load<Int>(static_cast<const int32_t*>(data) + at + first), Float);
    } else {
      parts[p] =
          LoadFirst<Float>(static_cast<const float*>(data) + at + first, 4 * (count - first));
    }
  }
}

template <class V, class Count>
OCTET_INLINE void LoadParameter(bool used, const PerChannel& values, int64_t channel, Count count,
                                typename V::Float* parts) {
  used = used && values.data;
  if (used && values.stride)
    return LoadFloats<V>(Type::kFloat, values.data, channel, 0, count, parts);
  OCTET_UNROLL
  for (int p = 0; p < V::kParts; ++p)
    parts[p] = Splat<typename V::Float>(used ? *values.data : 0.0f);
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_LOADS_H_
