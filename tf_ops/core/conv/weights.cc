#include "tf_ops/core/conv/weights.h"

#include <cstdlib>

#include "tf_ops/core/base/blocks.h"

namespace octet {

Weights::Weights(const FilterShape& shape, const int8_t* data)
    : shape(shape), data(data), sums(shape.outputs), magnitudes(shape.outputs) {
  const int64_t outputs = shape.outputs;
  int32_t* __restrict const sum = sums.data();
  int32_t* __restrict const magnitude = magnitudes.data();
  if (shape.bits == 4) {
    for (int64_t n = 0; n < outputs; ++n) {
      for (int64_t k = 0; k < shape.inputs; k += kBlockInputs, data += kBlockBytes) {
        if (!(has_valid_blocks = IsValidBlock(data))) return;
        for (int i = 0; i < std::min<int64_t>(kBlockInputs, shape.inputs - k); ++i) {
          sum[n] += BlockWeight(data, i);
          magnitude[n] += std::abs(BlockWeight(data, i));
        }
      }
    }
    return;
  }
  for (int64_t k = 0; k < shape.height * shape.width * shape.inputs; ++k, data += outputs) {
    for (int64_t n = 0; n < outputs; ++n) {
      sum[n] += data[n];
      magnitude[n] += std::abs(data[n]);
    }
  }
}

}  // namespace octet
