// One step of a recurrent cell, written once for the reference, the CPU families and CUDA. It is
// part of the arithmetic contract. F and U are as in activations.h.
#ifndef TF_OPS_CORE_BASE_CELL_MATH_H_
#define TF_OPS_CORE_BASE_CELL_MATH_H_

#include "tf_ops/core/base/activations.h"

namespace octet {

// x(g) and r(g) give the products of the input and of `h` for gate g. A GRU has no `c`.
template <class F, class U, class Input, class Recurrent>
OCTET_INLINE void StepCell(CellKind cell, Input x, Recurrent r, F& h, F& c) {
  const F first = Sigmoid<F, U>(x(0) + r(0)), second = Sigmoid<F, U>(x(1) + r(1));
  if (cell == CellKind::kGru) {
    const F candidate = Activate<F, U>(Activation::kTanh, 0, x(2) + second * r(2));
    h = first * h + (1.0f - first) * candidate;
  } else {
    c = second * c + first * Activate<F, U>(Activation::kTanh, 0, x(2) + r(2));
    h = Sigmoid<F, U>(x(3) + r(3)) * Activate<F, U>(Activation::kTanh, 0, c);
  }
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_CELL_MATH_H_
