// The gates of a recurrent cell.
#ifndef TF_OPS_CORE_SIMD_CELL_H_
#define TF_OPS_CORE_SIMD_CELL_H_

#include "tf_ops/core/base/cell_math.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

template <class V>
void StepCells(const CellArgs& args) {
  using Float = typename V::Float;
  using Uint = typename V::Uint;
  const CellArgs a = args;
  const Recurrence layer = *a.recurrence;
  const auto step = [&](int64_t u, int64_t bytes) __attribute__((always_inline)) {
    const auto x = [&](int gate) __attribute__((always_inline)) {
      return LoadFirst<Float>(a.x + gate * layer.units + u, bytes);
    };
    const auto r = [&](int gate) __attribute__((always_inline)) {
      const int64_t at = gate * layer.units + u;
      const auto parameter = [&](PerChannel values) __attribute__((always_inline)) {
        return values.stride ? LoadFirst<Float>(values.data + at, bytes)
                             : Splat<Float>(*values.data);
      };
      const Uint sums =
          LoadFirst<Uint>(a.sums + at, bytes) -
          LoadFirst<Uint>(a.weight_sums + at, bytes) * static_cast<uint32_t>(a.encoding.zero_point);
      const Float t =
          __builtin_convertvector(BitCast<typename V::Int>(sums), Float) * a.encoding.step;
      return t * parameter(layer.scale) + parameter(layer.bias);
    };
    Float h = LoadFirst<Float>(a.h + u, bytes), c = LoadFirst<Float>(a.c + u, bytes);
    StepCell<Float, Uint>(layer.cell, x, r, h, c);
    StoreFirst(a.c + u, c, bytes);
    StoreFirst(a.h + u, h, bytes);
  };
  int64_t u = 0;
  for (; u + V::kLanes <= layer.units; u += V::kLanes) step(u, V::kBytes);
  if (u < layer.units) step(u, 4 * (layer.units - u));
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_CELL_H_
