#include "tf_ops/core/reference.h"

#include <algorithm>
#include <cmath>

#include "tf_ops/core/activations.h"
#include "tf_ops/core/float_mode.h"

namespace octet::reference {
namespace {

float At(const PerChannel& values, int64_t c) {
  return values.data ? values.data[c * values.stride] : 0.0f;
}

int Centered(const Operand& x, int64_t i) {
  return static_cast<const uint8_t*>(x.data)[i] - x.zero_point;
}

float Value(const Operand& x, int64_t i) {
  return x.type == Type::kFloat ? static_cast<const float*>(x.data)[i] : Centered(x, i);
}

uint8_t Code(float v, int zero_point) {
  return static_cast<uint8_t>(std::clamp(std::nearbyint(v) + zero_point, 0.0f, 255.0f));
}

// Writes output `i`, of channel `c`, taking element `r` of the residual.
void Finish(const Epilogue& e, float t, int64_t c, int64_t r, int64_t i, void* out) {
  float v = t * At(e.scale, c) + At(e.bias, c);
  if (e.residual.data) v = v + Value(e.residual, r) * At(e.residual_scale, c);
  if (e.activation != Activation::kNone) {
    v = Activate<float, uint32_t>(e.activation, e.alpha, v) * At(e.activation_scale, c);
  }
  v = Clamp(v, e.min, e.max);
  if (e.type == Type::kFloat) {
    static_cast<float*>(out)[i] = v;
  } else {
    static_cast<uint8_t*>(out)[i] = Code(std::isnan(v) ? e.min : v, e.zero_point);
  }
}

// Calls visit(tap, index of the pixel's first channel) for each cell under output pixel `pixel`.
// The index is -1 in the padding.
template <class Visit>
void ForEachTap(const Window& w, int64_t pixel, Visit visit) {
  const int64_t ox = pixel % w.x.output, oy = pixel / w.x.output % w.y.output;
  const int64_t image = pixel / w.x.output / w.y.output;
  for (int64_t ky = 0; ky < w.y.kernel; ++ky) {
    for (int64_t kx = 0; kx < w.x.kernel; ++kx) {
      const int64_t y = oy * w.y.stride - w.y.padding + ky * w.y.dilation;
      const int64_t x = ox * w.x.stride - w.x.padding + kx * w.x.dilation;
      const bool inside = y >= 0 && y < w.y.input && x >= 0 && x < w.x.input;
      visit(ky * w.x.kernel + kx,
            inside ? ((image * w.y.input + y) * w.x.input + x) * w.channels : -1);
    }
  }
}

int64_t Pixels(const Window& w) { return w.batch * w.y.output * w.x.output; }

// Calls visit(output index, channel, index into x, index into y) for each output.
template <class Visit>
void ForEachPair(const Broadcast& shape, Visit visit) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count *= shape.dims[axis];
  for (int64_t i = 0; i < count; ++i) {
    int64_t rest = i, x = 0, y = 0;
    for (int axis = shape.rank - 1; axis >= 0; --axis) {
      x += rest % shape.dims[axis] * shape.x_strides[axis];
      y += rest % shape.dims[axis] * shape.y_strides[axis];
      rest /= shape.dims[axis];
    }
    visit(i, i % shape.dims[shape.rank - 1], x, y);
  }
}

}  // namespace

void Convolve(const Window& window, const Operand& x, const FilterShape& shape,
              const int8_t* weights, const Epilogue& epilogue, void* out) {
  const IeeeFloatMode mode;
  for (int64_t i = 0; i < Pixels(window) * shape.outputs; ++i) {
    const int64_t c = i % shape.outputs;
    const int64_t first_input = c / (shape.outputs / shape.groups) * shape.inputs;
    int32_t sum = 0;
    ForEachTap(window, i / shape.outputs, [&](int64_t tap, int64_t at) {
      for (int64_t k = 0; at >= 0 && k < shape.inputs; ++k) {
        sum += Centered(x, at + first_input + k) *
               weights[(tap * shape.inputs + k) * shape.outputs + c];
      }
    });
    if (epilogue.type == Type::kInt32) {
      static_cast<int32_t*>(out)[i] = sum;
    } else {
      Finish(epilogue, static_cast<float>(sum), c, i, i, out);
    }
  }
}

void MaxPool(const Window& window, const uint8_t* x, uint8_t padding_code, uint8_t* out) {
  for (int64_t i = 0; i < Pixels(window) * window.channels; ++i) {
    out[i] = 0;
    ForEachTap(window, i / window.channels, [&](int64_t, int64_t at) {
      out[i] = std::max(out[i], at < 0 ? padding_code : x[at + i % window.channels]);
    });
  }
}

void AveragePool(const Window& window, const Operand& x, bool count_padding,
                 const Epilogue& epilogue, void* out) {
  const IeeeFloatMode mode;
  for (int64_t i = 0; i < Pixels(window) * window.channels; ++i) {
    const int64_t c = i % window.channels;
    int32_t sum = 0, count = 0;
    ForEachTap(window, i / window.channels, [&](int64_t, int64_t at) {
      if (at >= 0) sum += Centered(x, at + c);
      if (at >= 0 || count_padding) ++count;
    });
    Finish(epilogue, static_cast<float>(sum) / static_cast<float>(std::max(count, 1)), c, i, i,
           out);
  }
}

void Add(const Broadcast& shape, const Operand& x, const Epilogue& epilogue, void* out) {
  const IeeeFloatMode mode;
  ForEachPair(shape, [&](int64_t i, int64_t c, int64_t at_x, int64_t at_y) {
    Finish(epilogue, Value(x, at_x), c, at_y, i, out);
  });
}

void Multiply(const Broadcast& shape, const Operand& x, const Operand& y, const Epilogue& epilogue,
              void* out) {
  const IeeeFloatMode mode;
  ForEachPair(shape, [&](int64_t i, int64_t c, int64_t at_x, int64_t at_y) {
    Finish(epilogue, Value(x, at_x) * Value(y, at_y), c, i, i, out);
  });
}

void Quantize(int64_t count, int64_t channels, const float* x, PerChannel step, int zero_point,
              uint8_t* out) {
  const IeeeFloatMode mode;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = std::isnan(x[i]) ? 0 : Code(x[i] * (1.0f / At(step, i % channels)), zero_point);
  }
}

void Dequantize(int64_t count, int64_t channels, const Operand& x, PerChannel step, float* out) {
  const IeeeFloatMode mode;
  for (int64_t i = 0; i < count; ++i) out[i] = Value(x, i) * At(step, i % channels);
}

void Lookup(int64_t count, const uint8_t* x, const uint8_t* table, uint8_t* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = table[x[i]];
}

}  // namespace octet::reference
