// Seeded inputs for the self-checks of the CPU families and of a GPU.
#ifndef TF_OPS_CORE_REFERENCE_SAMPLES_H_
#define TF_OPS_CORE_REFERENCE_SAMPLES_H_

#include <algorithm>
#include <random>
#include <vector>

#include "tf_ops/core/base/blocks.h"
#include "tf_ops/core/base/window.h"

namespace octet {

class Samples {
 public:
  Samples(int64_t bytes, int64_t floats) : bytes_(bytes), floats_(floats) {
    std::mt19937 random(1);
    for (uint8_t& byte : bytes_) byte = random();
    for (float& value : floats_) value = 0.25f + (random() >> 8) * 0x1p-24f;
    for (int c = 0; c < 256; ++c) scales_.push_back(floats_[c] / 2000);
  }

  const uint8_t* bytes(int skip = 0) const { return &bytes_[skip]; }
  const int8_t* weights() const { return reinterpret_cast<const int8_t*>(bytes(1000)); }
  Operand codes(int zero_point) const { return {bytes(4 * zero_point), Type::kUint8, zero_point}; }
  const float* floats(int skip = 0) const { return &floats_[skip]; }

  // 4-bit weights for a matrix of this shape.
  std::vector<int8_t> Blocks(const FilterShape& shape) const {
    std::vector<int8_t> data(weights(), weights() + StoredBytes(shape));
    for (int8_t* block = data.data(); block != data.data() + data.size(); block += kBlockBytes) {
      const int multiplier = block[kMultiplierAt] = static_cast<uint8_t>(block[kMultiplierAt]) % 18;
      block[kOffsetAt] = std::min<int>(block[kOffsetAt], INT8_MAX - 15 * multiplier);
    }
    return data;
  }

  // A float output shows every bit, and so a fused multiply-add or an approximate division.
  Epilogue MakeEpilogue(Type type, bool residual, Activation activation = Activation::kNone) const {
    Epilogue e;
    e.scale = {scales_.data()};
    e.bias = {floats(300)};
    e.residual_scale = {floats(600)};
    e.activation_scale = {floats(900), 0};
    if (residual) e.residual = codes(120);
    e.activation = activation;
    e.alpha = 0.2f;
    e.min = -100.5f;
    e.type = type;
    e.zero_point = 113;
    return e;
  }

 private:
  std::vector<uint8_t> bytes_;
  std::vector<float> floats_, scales_;
};

// Two images under a window that pads as "SAME" does.
inline Window Square(int64_t side, int64_t kernel, int64_t stride, int64_t channels) {
  const Axis axis = *Slide({stride, 1, /*same=*/true}, side, kernel);
  return {2, axis, axis, channels};
}

}  // namespace octet

#endif  // TF_OPS_CORE_REFERENCE_SAMPLES_H_
