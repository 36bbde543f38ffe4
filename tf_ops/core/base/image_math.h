// The steps of group normalization and of resizing that do not happen for each element, written
// once for the reference, the CPU and CUDA. They are part of the arithmetic contract.
#ifndef TF_OPS_CORE_BASE_IMAGE_MATH_H_
#define TF_OPS_CORE_BASE_IMAGE_MATH_H_

#include <math.h>

#include "tf_ops/core/base/activations.h"

namespace octet {

// Of one channel's codes, less their zero point, over one sample.
struct CodeSums {
  int64_t values, squares;
};

// Gives each channel of one group the map `(code - zero point) * factor + offset` that normalizes
// it. The three arrays hold all channels of one sample.
OCTET_INLINE void NormalizeGroup(const GroupNorm& norm, int64_t group, const CodeSums* sums,
                                 float* factors, float* offsets) {
  const int64_t size = norm.channels / norm.groups, first = group * size;
  double total = 0, squares = 0;
  for (int64_t c = first; c < first + size; ++c) {
    const double step = norm.step.data[c * norm.step.stride];
    total = total + static_cast<double>(sums[c].values) * step;
    squares = squares + static_cast<double>(sums[c].squares) * (step * step);
  }
  const double count = static_cast<double>(norm.pixels * size), mean = total / count;
  const double variance = AtLeast(squares / count - mean * mean, 0.0);
  const double inverse = 1.0 / sqrt(variance + norm.epsilon);
  for (int64_t c = first; c < first + size; ++c) {
    factors[c] = static_cast<float>(norm.step.data[c * norm.step.stride] * inverse);
    offsets[c] = static_cast<float>(-mean * inverse);
  }
}

// The two inputs around an output, and the weight of the second.
struct Between {
  int32_t low, high;
  float weight;
};

OCTET_INLINE Between Locate(const Stretch& axis, int64_t output) {
  const int corner = axis.align_corners && axis.output > 1;
  const float ratio =
      static_cast<float>(axis.input - corner) / static_cast<float>(axis.output - corner);
  const float at = static_cast<float>(output);
  const float place = axis.half_pixel_centers ? (at + 0.5f) * ratio - 0.5f : at * ratio;
  const float last = static_cast<float>(axis.input - 1);
  return {static_cast<int32_t>(Clamp(floorf(place), 0.0f, last)),
          static_cast<int32_t>(Clamp(ceilf(place), 0.0f, last)), place - floorf(place)};
}

template <class F>
OCTET_INLINE F Blend(F low, F high, float weight) {
  return low + (high - low) * weight;
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_IMAGE_MATH_H_
