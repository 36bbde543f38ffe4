// The gates of a recurrent cell.
#ifndef TF_OPS_CORE_SIMD_CELL_H_
#define TF_OPS_CORE_SIMD_CELL_H_

#include "tf_ops/core/base/cell_math.h"
#include "tf_ops/core/simd/bundle.h"

namespace octet {
namespace {

template <class V>
void StepCells(const CellArgs& args) {
  using Float = typename V::Float;
  using Uint = typename V::Uint;
  const CellArgs a = args;
  const Recurrence layer = *a.recurrence;
  const float* const ahead = a.next_x ? a.next_x : a.x;
  // These two give a vector of a gate's products, from unit `u` on.
  const auto input = [&](int gate, int64_t u, int64_t bytes) __attribute__((always_inline)) {
    __builtin_prefetch(ahead + gate * layer.units + u, 0, 2);
    return LoadFirst<Float>(a.x + gate * layer.units + u, bytes);
  };
  const auto recurrent = [&](int gate, int64_t u, int64_t bytes) __attribute__((always_inline)) {
    const int64_t at = gate * layer.units + u;
    const auto parameter = [&](PerChannel values) __attribute__((always_inline)) {
      return values.stride ? LoadFirst<Float>(values.data + at, bytes) : Splat<Float>(*values.data);
    };
    const Uint sums =
        LoadFirst<Uint>(a.sums + at, bytes) -
        LoadFirst<Uint>(a.weight_sums + at, bytes) * static_cast<uint32_t>(a.encoding.zero_point);
    const Float t =
        __builtin_convertvector(BitCast<typename V::Int>(sums), Float) * a.encoding.step;
    return t * parameter(layer.scale) + parameter(layer.bias);
  };

  int64_t u = 0;
  for (; u + kBundled * V::kLanes <= layer.units; u += kBundled * V::kLanes) {
    const auto bundled = [&](auto load) __attribute__((always_inline)) {
      return [&, load ](int gate) __attribute__((always_inline)) {
        Bundle<Float> values;
        OCTET_UNROLL
        for (int i = 0; i < kBundled; ++i)
          values.part[i] = load(gate, u + i * V::kLanes, V::kBytes);
        return values;
      };
    };
    Bundle<Float> h, c;
    OCTET_UNROLL
    for (int i = 0; i < kBundled; ++i) {
      h.part[i] = Load<Float>(a.h + u + i * V::kLanes);
      c.part[i] = Load<Float>(a.c + u + i * V::kLanes);
    }
    StepCell<Bundle<Float>, Bundle<Uint>>(layer.cell, bundled(input), bundled(recurrent), h, c);
    OCTET_UNROLL
    for (int i = 0; i < kBundled; ++i) {
      Store(a.c + u + i * V::kLanes, c.part[i]);
      Store(a.h + u + i * V::kLanes, h.part[i]);
    }
  }
  for (; u < layer.units; u += V::kLanes) {
    const int64_t bytes = 4 * (layer.units - u);
    Float h = LoadFirst<Float>(a.h + u, bytes), c = LoadFirst<Float>(a.c + u, bytes);
    StepCell<Float, Uint>(
        layer.cell, [&](int gate) { return input(gate, u, bytes); },
        [&](int gate) { return recurrent(gate, u, bytes); }, h, c);
    StoreFirst(a.c + u, c, bytes);
    StoreFirst(a.h + u, h, bytes);
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_CELL_H_
