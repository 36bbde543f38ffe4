// A filter's weights in their stored layout, and the packing that the matrix kernels share.
#ifndef TF_OPS_CORE_CONV_WEIGHTS_H_
#define TF_OPS_CORE_CONV_WEIGHTS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tf_ops/core/base/family.h"
#include "tf_ops/core/base/memory.h"

namespace octet {

struct Weights {
  // Does not copy `data`.
  Weights(const FilterShape& shape, const int8_t* data);

  // The 8-bit weights of all output channels for one tap and input channel.
  const int8_t* Row(int64_t tap, int64_t input) const {
    return data + (tap * shape.inputs + input) * shape.outputs;
  }

  FilterShape shape;
  const int8_t* data;
  // For each output channel, the sum of its weights and of their magnitudes.
  std::vector<int32_t> sums, magnitudes;
  bool has_valid_blocks = true;
};

// The depth of a run of `inputs` inputs, once it is padded with zero weights: to whole steps, and
// until it has at most one piece more than it needs.
inline int64_t PaddedRun(const Gemm& gemm, int64_t inputs) {
  const int64_t steps = DivideUp(inputs, gemm.step);
  if (!gemm.tile_steps || !steps) return steps * gemm.step;
  const int64_t pieces = DivideUp(steps, gemm.tile_steps);
  return (steps % (pieces + 1) ? RoundUp(steps, pieces) : steps) * gemm.step;
}

// The depth that such a run takes as long as.
inline int64_t CostlyRun(const Gemm& gemm, int64_t inputs) {
  const int64_t padded = PaddedRun(gemm, inputs);
  if (!gemm.tile_steps || !padded) return padded;
  return PiecesOf(padded / gemm.step, gemm.tile_steps) * gemm.tile_steps * gemm.step;
}

// How the columns of a depth x channels matrix are cut into the panels that a Gemm multiplies.
// All are `width` wide but the last, which is padded to whole vectors.
class Panels {
 public:
  Panels(const Gemm& gemm, int lanes, int64_t depth, int64_t channels)
      : step_(gemm.step),
        lanes_(lanes),
        width_(gemm.tile_vectors * lanes),
        steps_(DivideUp(depth, gemm.step)),
        column_bytes_(steps_ * gemm.step_bytes),
        channels_(channels),
        padded_channels_(RoundUp(channels, lanes)),
        whole_vectors_(gemm.tile_vectors),
        last_vectors_(DivideUp(channels % width_, lanes)) {}

  int64_t width() const { return width_; }
  int64_t steps() const { return steps_; }
  int64_t depth() const { return steps_ * step_; }
  int64_t channels() const { return channels_; }
  int64_t column_bytes() const { return column_bytes_; }
  int64_t size() const { return column_bytes_ * padded_channels_; }
  // For the panel that starts at `channel`.
  int vectors(int64_t channel) const {
    return channel + width_ <= channels_ ? whole_vectors_ : last_vectors_;
  }
  int64_t size(int64_t channel) const { return column_bytes_ * vectors(channel) * lanes_; }

  // Writes row `k` of the panel that starts at `channel`. `values` starts at that channel too.
  template <class T>
  void PackRow(int64_t channel, int64_t k, const T* values, T* panel) const {
    const int64_t step = step_, count = std::min(width_, channels_ - channel);
    T* const to = panel + k / step * step * vectors(channel) * lanes_ + k % step;
    for (int64_t n = 0; n < count; ++n) to[n * step] = values[n];
  }

 private:
  int64_t step_, lanes_, width_, steps_, column_bytes_, channels_, padded_channels_;
  int whole_vectors_, last_vectors_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_WEIGHTS_H_
