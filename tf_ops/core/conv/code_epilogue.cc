#include "tf_ops/core/conv/code_epilogue.h"

#include <cmath>
#include <numeric>

#include "tf_ops/core/base/activations.h"
#include "tf_ops/core/base/float_mode.h"

namespace octet {
namespace {

float Of(const PerChannel& values, int64_t channel) {
  return values.data ? values.data[channel * values.stride] : 0.0f;
}

std::vector<int64_t> InOrder(int64_t channels) {
  std::vector<int64_t> lanes(channels);
  std::iota(lanes.begin(), lanes.end(), 0);
  return lanes;
}

// Rounding keeps the order of values, so a bound may be rounded and applied to the codes.
uint8_t CodeOf(float bound, int zero_point) {
  const IeeeFloatMode mode;
  return std::lrint(Clamp<float>(bound, -zero_point, 255 - zero_point)) + zero_point;
}

}  // namespace

bool CodeEpilogue::Suits(const ConvOp& op) {
  const Epilogue& e = op.epilogue;
  if (op.dynamic || e.type != Type::kUint8 || e.activation != Activation::kNone) return false;
  if (op.has_residual && e.residual.type != Type::kUint8) return false;
  const std::vector<int32_t>& magnitudes = op.filter->weights().magnitudes;
  for (int64_t c = 0; c < op.shape.outputs; ++c) {
    const double residual = op.has_residual ? std::abs(Of(e.residual_scale, c)) : 0;
    const double largest =
        255 * (1.0 * magnitudes[c] * std::abs(Of(e.scale, c)) + residual) + std::abs(Of(e.bias, c));
    if (!(largest < 0x1p30)) return false;  // which a NaN fails too
  }
  return true;
}

CodeEpilogue::CodeEpilogue(const ConvOp& op) : CodeEpilogue(op, InOrder(op.shape.outputs)) {}

CodeEpilogue::CodeEpilogue(const ConvOp& op, const std::vector<int64_t>& lanes) {
  const Epilogue& e = op.epilogue;
  const int64_t padded = RoundUp(lanes.size(), kChunk) + kChunk;
  parameters_ = Buffer(3 * padded * sizeof(float));
  float* const scale = parameters_.data<float>();
  float *const bias = scale + padded, *const residual_scale = bias + padded;
  for (size_t i = 0; i < lanes.size(); ++i) {
    scale[i] = Of(e.scale, lanes[i]);
    bias[i] = Of(e.bias, lanes[i]);
    if (op.has_residual) residual_scale[i] = Of(e.residual_scale, lanes[i]);
  }
  block_ = {.scale = scale,
            .bias = bias,
            .residual_scale = residual_scale,
            .residual = nullptr,
            .out = nullptr,
            .stride = op.shape.outputs,
            .channels = 0,
            .zero_point = static_cast<uint8_t>(e.zero_point),
            .residual_zero_point = static_cast<uint8_t>(e.residual.zero_point),
            .lowest = CodeOf(e.min, e.zero_point),
            .highest = CodeOf(e.max, e.zero_point)};
}

double CodeCycles(const ConvOp& op, double count) {
  constexpr double kPlain = 2, kWithResidual = 4;  // for each vector
  return (op.has_residual ? kWithResidual : kPlain) * count / op.filter->family().lanes;
}

}  // namespace octet
