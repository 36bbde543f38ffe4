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
  const CellArgs a = args;
  const auto step = [&](int64_t u, int64_t bytes) __attribute__((always_inline)) {
    const auto x = [&](int g) { return LoadFirst<Float>(a.x + g * a.units + u, bytes); };
    const auto r = [&](int g) { return LoadFirst<Float>(a.recurrent + g * a.units + u, bytes); };
    Float h = LoadFirst<Float>(a.h + u, bytes), c = {};
    if (a.cell == CellKind::kLstm) c = LoadFirst<Float>(a.c + u, bytes);
    StepCell<Float, typename V::Uint>(a.cell, x, r, h, c);
    StoreFirst(a.h + u, h, bytes);
    if (a.cell == CellKind::kLstm) StoreFirst(a.c + u, c, bytes);
  };
  int64_t u = 0;
  for (; u + V::kLanes <= a.units; u += V::kLanes) step(u, V::kBytes);
  if (u < a.units) step(u, 4 * (a.units - u));
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_CELL_H_
