#include "tf_ops/core/conv/weights.h"

#include <cstdlib>

namespace octet {

Weights::Weights(const FilterShape& shape, const int8_t* data)
    : shape(shape), data(data), sums(shape.outputs), magnitudes(shape.outputs) {
  const int64_t outputs = shape.outputs;
  int32_t* __restrict const sum = sums.data();
  int32_t* __restrict const magnitude = magnitudes.data();
  for (int64_t k = 0; k < shape.height * shape.width * shape.inputs; ++k, data += outputs) {
    for (int64_t n = 0; n < outputs; ++n) {
      sum[n] += data[n];
      magnitude[n] += std::abs(data[n]);
    }
  }
}

}  // namespace octet
