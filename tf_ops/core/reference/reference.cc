#include "tf_ops/core/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tf_ops/core/base/activations.h"
#include "tf_ops/core/base/blocks.h"
#include "tf_ops/core/base/cell_math.h"
#include "tf_ops/core/base/float_mode.h"
#include "tf_ops/core/base/image_math.h"
#include "tf_ops/core/base/row_math.h"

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
    v = Activate<float, uint32_t>(e.activation, e.alpha, v);
    v = ScaleActivated(e.activation, v, At(e.activation_scale, c));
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

// The mean of term(c) over a row.
template <class Term>
float RowMean(int64_t channels, Term term) {
  float sums[kPartialSums] = {};
  for (int64_t c = 0; c < channels; ++c) sums[c % kPartialSums] += term(c);
  return JoinPartialSums(sums) / static_cast<float>(channels);
}

const float* Head(const Tokens& tokens, int64_t batch, int64_t token, int64_t head) {
  return tokens.data + batch * tokens.batch_stride + token * tokens.token_stride +
         head * tokens.size;
}

// Each key or value that a head of the queries reads.
std::vector<const float*> TokensFor(const Attention& a, const Tokens& tokens, const float* past,
                                    int64_t batch, int64_t head) {
  const int64_t shared = head / a.group_size;
  std::vector<const float*> all;
  for (int64_t j = 0; j < a.past.count; ++j) {
    all.push_back(past + batch * a.past.batch_stride +
                  (shared * a.past.capacity + j) * tokens.size);
  }
  for (int64_t j = 0; j < a.keys - a.past.count; ++j) all.push_back(Head(tokens, batch, j, shared));
  return all;
}

template <int kLargest>
struct Coded {
  Coded(const float* x, int64_t count) {
    float peak = 0;
    for (int64_t i = 0; i < count; ++i) peak = Peak<float, uint32_t>(peak, x[i]);
    const PeakEncoding<float> encoding = EncodePeak<kLargest>(peak);
    step = encoding.step;
    for (int64_t i = 0; i < count; ++i) {
      codes.push_back(std::isnan(step) ? 0 : CodeOf<float, uint32_t>(x[i], encoding.inverse));
    }
  }

  float step;
  std::vector<int32_t> codes;
};

float Score(const Attention& a, const float* query, const float* key) {
  if (a.quantized) {
    const Coded<127> q(query, a.key.size), k(key, a.key.size);
    const int32_t dot = std::inner_product(q.codes.begin(), q.codes.end(), k.codes.begin(), 0);
    return static_cast<float>(dot) * k.step * (q.step * a.scale);
  }
  float dot = 0;
  for (int64_t d = 0; d < a.key.size; ++d) dot = std::fma(query[d], key[d], dot);
  return dot * a.scale;
}

// These two add the weighted values of one head to `out`.
void MixFloats(const std::vector<float>& weights, const std::vector<const float*>& tokens,
               int64_t size, float* out) {
  for (size_t j = 0; j < weights.size(); ++j) {
    for (int64_t d = 0; d < size; ++d) {
      out[d] = std::fma(weights[j], tokens[j][d], out[d]);
    }
  }
}

void MixCodes(const std::vector<float>& weights, const std::vector<const float*>& tokens,
              int64_t size, float* out) {
  for (size_t first = 0; first < weights.size(); first += kKeyBlock) {
    std::vector<Coded<127>> values;
    std::vector<float> scaled;
    for (size_t j = first; j < std::min(first + kKeyBlock, weights.size()); ++j) {
      values.emplace_back(tokens[j], size);
      scaled.push_back(weights[j] * values.back().step);
    }
    const Coded<255> block(scaled.data(), scaled.size());
    for (int64_t d = 0; d < size; ++d) {
      int32_t sum = 0;
      for (size_t j = 0; j < values.size(); ++j) sum += block.codes[j] * values[j].codes[d];
      out[d] += static_cast<float>(sum) * block.step;
    }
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

void NormalizeGroups(const GroupNorm& norm, const Operand& x, const Epilogue& epilogue, void* out) {
  const IeeeFloatMode mode;
  const int64_t n = norm.channels, size = norm.pixels * n;
  for (int64_t first = 0; first < norm.batch * size; first += size) {
    std::vector<CodeSums> sums(n);
    for (int64_t i = first; i < first + size; ++i) {
      sums[i % n].values += Centered(x, i);
      sums[i % n].squares += Centered(x, i) * Centered(x, i);
    }
    std::vector<float> factors(n), offsets(n);
    for (int64_t group = 0; group < norm.groups; ++group) {
      NormalizeGroup(norm, group, sums.data(), factors.data(), offsets.data());
    }
    for (int64_t i = first; i < first + size; ++i) {
      Finish(epilogue, Value(x, i) * factors[i % n] + offsets[i % n], i % n, i, i, out);
    }
  }
}

void ResizeBilinear(const Resize& r, const Operand& x, const Epilogue& epilogue, void* out) {
  const IeeeFloatMode mode;
  for (int64_t i = 0; i < r.batch * r.y.output * r.x.output * r.channels; ++i) {
    const int64_t c = i % r.channels, pixel = i / r.channels, row = pixel / r.x.output;
    const Between across = Locate(r.x, pixel % r.x.output), down = Locate(r.y, row % r.y.output);
    const auto blended = [&](int64_t y) {
      const int64_t first = (row / r.y.output * r.y.input + y) * r.x.input * r.channels + c;
      return Blend(Value(x, first + across.low * r.channels),
                   Value(x, first + across.high * r.channels), across.weight);
    };
    Finish(epilogue, Blend(blended(down.low), blended(down.high), down.weight), c, i, i, out);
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

void DynamicMatMul(const FloatRows& x, const FilterShape& shape, const int8_t* weights,
                   const Epilogue& epilogue, void* out) {
  const IeeeFloatMode mode;
  std::vector<float> y(shape.inputs);
  std::vector<int> codes(shape.inputs);
  for (int64_t row = 0; row < x.rows; ++row) {
    float low = 0, high = 0;
    bool has_nan = false;
    for (int64_t k = 0; k < shape.inputs; ++k) {
      y[k] = x.data[row * shape.inputs + k] * At(x.scale, k) + At(x.bias, k);
      low = std::min(low, y[k]);
      high = std::max(high, y[k]);
      has_nan |= std::isnan(y[k]);
    }
    const RowEncoding e = EncodeRow(low, high, has_nan);
    for (int64_t k = 0; k < shape.inputs; ++k) {
      codes[k] = std::isnan(e.step) ? 0 : Code(y[k] * e.inverse, e.zero_point) - e.zero_point;
    }
    for (int64_t c = 0, i = row * shape.outputs; c < shape.outputs; ++c, ++i) {
      int32_t sum = 0;
      for (int64_t k = 0; k < shape.inputs; ++k)
        sum += codes[k] * MatrixWeight(shape, weights, k, c);
      Finish(epilogue, static_cast<float>(sum) * e.step, c, i, i, out);
    }
  }
}

void Normalize(const Normalization& norm, const float* x, float* out) {
  const IeeeFloatMode mode;
  const int64_t n = norm.channels;
  for (int64_t row = 0; row < norm.rows; ++row, x += n, out += n) {
    const float mean = norm.centre ? RowMean(n, [&](int64_t c) { return x[c]; }) : 0.0f;
    const float variance = RowMean(n, [&](int64_t c) { return (x[c] - mean) * (x[c] - mean); });
    const float inverse = 1.0f / std::sqrt(variance + norm.epsilon);
    for (int64_t c = 0; c < n; ++c) {
      out[c] = (x[c] - mean) * inverse * At(norm.scale, c) + At(norm.bias, c);
    }
  }
}

void Rotate(const Rotation& r, const float* x, const float* cosines, const float* sines,
            float* out) {
  const IeeeFloatMode mode;
  const int64_t half = r.size / 2;
  for (int64_t i = 0; i < r.rows * r.channels; ++i) {
    const int64_t c = i % r.channels, d = c % r.size, at = r.TableAt(i / r.channels) + d;
    out[i] = x[i];
    if (c < r.rotated)
      out[i] = x[i] * cosines[at] + (d < half ? -x[i + half] : x[i - half]) * sines[at];
  }
}

void MultiplyFloats(int64_t count, const float* x, const float* y, float* out) {
  const IeeeFloatMode mode;
  for (int64_t i = 0; i < count; ++i) out[i] = x[i] * y[i];
}

void Attend(const Attention& a, float* out) {
  const IeeeFloatMode mode;
  std::vector<float> weights(a.keys);
  for (int64_t row = 0; row < a.batch * a.queries * a.heads; ++row, out += a.value.size) {
    const int64_t h = row % a.heads, i = row / a.heads % a.queries, b = row / a.heads / a.queries;
    const std::vector<const float*> keys = TokensFor(a, a.key, a.past.keys, b, h);
    const std::vector<const float*> values = TokensFor(a, a.value, a.past.values, b, h);
    float top = -FLT_MAX, total = 0;
    for (int64_t j = 0; j < a.keys; ++j) {
      const float score = Score(a, Head(a.query, b, i, h), keys[j]);
      const int64_t* const s = a.bias_strides;
      const int64_t at = b * s[0] + h * s[1] + i * s[2] + j * s[3];
      weights[j] = (a.gate && a.gate[at] == 0 ? 0.0f : score) + (a.bias ? a.bias[at] : 0);
      top = std::max(top, weights[j]);
    }
    for (float& weight : weights) total += weight = SoftmaxWeight<float, uint32_t>(weight - top);
    std::fill_n(out, a.value.size, 0.0f);
    (a.quantized ? MixCodes : MixFloats)(weights, values, a.value.size, out);
    for (int64_t d = 0; d < a.value.size; ++d) out[d] *= total == 0 ? 0.0f : 1.0f / total;
  }
}

void Recur(const Recurrence& r, const RecurrentInputs& in, const int8_t* weights, float* out) {
  const IeeeFloatMode mode;
  std::vector<float> sums(r.shape().outputs);
  for (int64_t b = 0; b < r.batch; ++b) {
    std::vector<float> states[] = {std::vector<float>(r.units), std::vector<float>(r.units)};
    auto& [h, c] = states;
    const auto row = [&](int64_t t) { return out + (t * r.batch + b) * r.units; };
    for (int s = 0; s < r.states(); ++s) {
      std::copy_n(in.state[s] + b % r.state_batch[s] * r.units, r.units, states[s].begin());
    }
    for (int64_t t = 0; t < r.steps; ++t) {
      if (!in.mask || in.mask[t * r.mask_batch + b % r.mask_batch]) {
        DynamicMatMul({h.data(), 1, {kUnscaled, 0}, {kUnscaled + 1, 0}}, r.shape(), weights,
                      EpilogueOf(r), sums.data());
        const float* const x = in.x + (t * r.x_batch + b % r.x_batch) * sums.size();
        for (int64_t u = 0; u < r.units; ++u) {
          StepCell<float, uint32_t>(
              r.cell, [&](int g) { return x[g * r.units + u]; },
              [&](int g) { return sums[g * r.units + u]; }, h[u], c[u]);
        }
      }
      std::copy(h.begin(), h.end(), row(t));
    }
    for (int s = 0; s < r.states(); ++s) std::copy_n(states[s].begin(), r.units, row(r.steps + s));
  }
}

void Run(const Operation& operation, const int8_t* weights, const Operands& o) {
  const auto* const codes = o.get<uint8_t>(kX);
  auto* const out_codes = static_cast<uint8_t*>(o.out);
  auto* const out_floats = static_cast<float*>(o.out);
  const Overloaded run_rows{
      [&](const LookupOp& op) { Lookup(op.rows, codes, op.table, out_codes); },
      [&](const Normalization& op) { Normalize(op, o.get<float>(kX), out_floats); },
      [&](const Rotation& op) {
        Rotate(op, o.get<float>(kX), o.get<float>(kCosines), o.get<float>(kSines), out_floats);
      },
      [&](const FloatProductOp& op) {
        MultiplyFloats(op.rows, o.get<float>(kX), o.get<float>(kY), out_floats);
      }};
  const Overloaded run{
      [&](const ConvOp& op) {
        if (op.dynamic)
          return DynamicMatMul(op.Rows(o), op.shape, weights, op.EpilogueOf(o), o.out);
        Convolve(op.window, op.X(o), op.shape, weights, op.EpilogueOf(o), o.out);
      },
      [&](const MaxPoolOp& op) { MaxPool(op.window, codes, op.padding_code, out_codes); },
      [&](const AveragePoolOp& op) {
        AveragePool(op.window, op.X(o), op.count_padding, op.EpilogueOf(o), o.out);
      },
      [&](const GroupNormOp& op) { NormalizeGroups(op.norm, op.X(o), op.EpilogueOf(o), o.out); },
      [&](const ResizeOp& op) { ResizeBilinear(op.resize, op.X(o), op.EpilogueOf(o), o.out); },
      [&](const AddOp& op) { Add(op.shape, op.X(o), op.EpilogueOf(o), o.out); },
      [&](const MultiplyOp& op) { Multiply(op.shape, op.X(o), op.Y(o), op.EpilogueOf(o), o.out); },
      [&](const QuantizeOp& op) {
        Quantize(op.count, op.channels, o.get<float>(kX), op.step, op.zero_point, out_codes);
      },
      [&](const DequantizeOp& op) {
        Dequantize(op.count, op.channels, {codes, Type::kUint8, op.zero_point}, op.step,
                   out_floats);
      },
      [&](const RowOp& any) { std::visit(run_rows, any); },
      [&](const RecurrentOp& op) { Recur(op.recurrence, op.Inputs(o), weights, out_floats); },
      [&](const AttentionOp& op) { Attend(op.Of(o), out_floats); },
      [&](const ConcatOp& op) {
        uint8_t* to = out_codes;
        for (int64_t row = 0; row < op.rows; ++row) {
          for (size_t i = 0; i < op.row_bytes.size(); ++i) {
            for (int64_t b = 0; b < op.row_bytes[i]; ++b) {
              *to++ = o.get<uint8_t>(i)[row * op.row_bytes[i] + b];
            }
          }
        }
      },
      [&](const TransposeOp& op) {
        for (int64_t i = 0; i < op.rows * op.RowBytes(); ++i) {
          int64_t rest = i, at = 0;
          for (auto axis = op.axes.rbegin(); axis != op.axes.rend(); ++axis) {
            at += rest % axis->size * axis->step;
            rest /= axis->size;
          }
          out_codes[i] = codes[rest * op.RowBytes() + at];
        }
      }};
  std::visit(run, operation);
}

std::vector<RowCase> RowCases(const Samples& in) {
  const PerChannel scale{in.floats(100)}, bias{in.floats(200)};
  return {{"lookup", LookupOp{201, in.bytes(300)}, {{in.bytes()}}},
          {"layer norm", Normalization{5, 70, scale, bias, 1e-3f, true}, {{in.floats()}}},
          {"RMS norm", Normalization{5, 70, scale, bias, 1e-3f, false}, {{in.floats()}}},
          {"rotary positions",
           Rotation{4, 90, 76, 38, 2, 0, 38},
           {{in.floats(), in.floats(400), in.floats(500)}}},
          {"float product", FloatProductOp{201}, {{in.floats(), nullptr, in.floats(300)}}}};
}

}  // namespace octet::reference
