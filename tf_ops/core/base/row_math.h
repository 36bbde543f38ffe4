// The steps of the transformer ops that happen once for each row, written once for the reference,
// the CPU families and CUDA. They are part of the arithmetic contract.
#ifndef TF_OPS_CORE_BASE_ROW_MATH_H_
#define TF_OPS_CORE_BASE_ROW_MATH_H_

#include <cfloat>

#include "tf_ops/core/base/activations.h"

namespace octet {

// Element c of a row goes to partial sum c % kPartialSums.
constexpr int kPartialSums = 16;

// Adds the upper half of the sums to the lower half until one is left.
OCTET_INLINE float JoinPartialSums(float (&sums)[kPartialSums]) {
  for (int half = kPartialSums / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) sums[i] = sums[i] + sums[i + half];
  }
  return sums[0];
}

struct RowEncoding {
  float step, inverse;
  int zero_point;
};

// For a row within [low, high], which holds 0. A row that holds NaN, or whose range is not finite,
// gets a NaN step: its codes are arbitrary, and its results NaN.
OCTET_INLINE RowEncoding EncodeRow(float low, float high, bool has_nan) {
  const float range = high - low;
  if (has_nan || range > FLT_MAX) return {BitCast<float>(0x7fc00000u), 0.0f, 0};
  const float exact = range * (1.0f / 255.0f), step = exact < 0x1p-100f ? 0x1p-100f : exact;
  const float inverse = 1.0f / step;
  return {step, inverse, static_cast<int>(kRoundingShift - low * inverse - kRoundingShift)};
}

// As in activations.h, F is float or a vector of floats, and U its unsigned twin.

// The larger of `peak` and the size of `v`. NaN is the largest.
template <class F, class U>
OCTET_INLINE F Peak(F peak, F v) {
  const U a = BitCast<U>(peak), b = BitCast<U>(v) & 0x7fffffffu;
  return BitCast<F>(a < b ? b : a);
}

// Codes with no zero point, for values up to `peak` in size. If that is not finite, the step is NaN
// and the codes are arbitrary.
template <class F>
struct PeakEncoding {
  F step, inverse;
};

template <int kLargest, class F>
OCTET_INLINE PeakEncoding<F> EncodePeak(F peak) {
  peak = AtLeast(peak, F{} + 0x1p-60f);
  return {peak * (1.0f / kLargest) + (peak - peak), float{kLargest} / peak};
}

// In two's complement.
template <class F, class U>
OCTET_INLINE U CodeOf(F v, F inverse) {
  return BitCast<U>(v * inverse + kRoundingShift) - BitCast<uint32_t>(kRoundingShift);
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_ROW_MATH_H_
