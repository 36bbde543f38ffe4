// The size arithmetic of sliding windows, shared by shape functions, kernels and drivers.
#ifndef TF_OPS_CORE_BASE_WINDOW_H_
#define TF_OPS_CORE_BASE_WINDOW_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "tf_ops/core/base/memory.h"
#include "tf_ops/core/base/types.h"

namespace octet {

// An op's attributes for one image axis. `same` pads as TensorFlow's "SAME" does, and then `before`
// and `after` are unused.
struct AxisRule {
  int64_t stride = 1;
  int64_t dilation = 1;
  bool same = false;
  int64_t before = 0;
  int64_t after = 0;
};

// Slides `kernel` cells along `input` cells; nothing if they do not fit the padded input.
// All sizes are at most kMaxExtent, and kernel, stride and dilation at least 1.
inline std::optional<Axis> Slide(const AxisRule& rule, int64_t input, int64_t kernel) {
  Axis axis{input, 0, kernel, rule.stride, rule.dilation, rule.before};
  const int64_t span = (kernel - 1) * rule.dilation + 1;
  if (rule.same) {
    axis.output = DivideUp(input, rule.stride);
    axis.padding = std::max<int64_t>((axis.output - 1) * rule.stride + span - input, 0) / 2;
    return axis;
  }
  const int64_t room = input + rule.before + rule.after - span;
  if (room < 0) return std::nullopt;
  axis.output = room / rule.stride + 1;
  return axis;
}

// A matrix product is a 1 x 1 convolution over one long row of pixels.
inline Window MatrixWindow(int64_t rows, int64_t depth) { return {1, {}, {rows, rows}, depth}; }

// Whether output pixel i reads input pixel i and nothing else.
inline bool IsPointwise(const Window& w) {
  const auto pointwise = [](const Axis& a) {
    return a.kernel == 1 && a.stride == 1 && a.input == a.output;
  };
  return pointwise(w.y) && pointwise(w.x);
}

inline int64_t Depth(const FilterShape& shape) { return shape.height * shape.width * shape.inputs; }
inline int64_t OutputPixels(const Window& w) { return w.batch * w.y.output * w.x.output; }
inline int64_t ImageBytes(const Window& w) { return w.y.input * w.x.input * w.channels; }

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_WINDOW_H_
