#include "tf_ops/core/conv/own_epilogue.h"

#include <cmath>
#include <numeric>
#include <utility>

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

int64_t Padded(int64_t lanes) { return RoundUp(lanes, kChunk) + kChunk; }

bool HasType(const ConvOp& op, Type type) {
  return op.epilogue.type == type && (!op.has_residual || op.epilogue.residual.type == type);
}

}  // namespace

template <class Block>
OwnEpilogue<Block>::OwnEpilogue(const ConvOp& op, const std::vector<int64_t>& lanes)
    : parameters_(4 * Padded(lanes.size()) * sizeof(float)) {
  const Epilogue& e = op.epilogue;
  float* next = parameters_.data<float>();
  const auto lay_out = [&](bool used, const PerChannel& values) {
    for (size_t i = 0; used && i < lanes.size(); ++i) next[i] = Of(values, lanes[i]);
    return std::exchange(next, next + Padded(lanes.size()));
  };
  block_.scale = lay_out(true, e.scale);
  block_.bias = lay_out(true, e.bias);
  block_.residual_scale = lay_out(op.has_residual, e.residual_scale);
  if constexpr (std::is_same_v<Block, FloatBlock>) {
    block_.activation_scale = lay_out(e.activation != Activation::kNone, e.activation_scale);
  }
  block_.stride = op.shape.outputs;
}

bool CodeEpilogue::Suits(const ConvOp& op) {
  const Epilogue& e = op.epilogue;
  if (op.dynamic || !HasType(op, Type::kUint8) || e.activation != Activation::kNone) return false;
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

CodeEpilogue::CodeEpilogue(const ConvOp& op, const std::vector<int64_t>& lanes)
    : OwnEpilogue(op, lanes) {
  const Epilogue& e = op.epilogue;
  block_.zero_point = e.zero_point;
  block_.residual_zero_point = e.residual.zero_point;
  block_.lowest = CodeOf(e.min, e.zero_point);
  block_.highest = CodeOf(e.max, e.zero_point);
}

bool FloatEpilogue::Suits(const ConvOp& op) {
  const std::vector<int32_t>& sums = op.filter->weights().sums;
  const auto has_offset = [](int32_t sum) {
    return std::abs(sum / FloatBlock::kHighUnit) <= INT16_MAX;
  };
  const Activation activation = op.epilogue.activation;
  return op.dynamic && HasType(op, Type::kFloat) &&
         (activation == Activation::kNone || IsFast(activation)) &&
         std::all_of(sums.begin(), sums.end(), has_offset);
}

FloatEpilogue::FloatEpilogue(const ConvOp& op)
    : OwnEpilogue(op, InOrder(op.shape.outputs)),
      offsets_(Padded(op.shape.outputs) * sizeof(uint32_t)) {
  const std::vector<int32_t>& sums = op.filter->weights().sums;
  std::transform(sums.begin(), sums.end(), offsets_.data<uint32_t>(), [](int32_t sum) {
    const uint16_t low = -sum % FloatBlock::kHighUnit, high = -sum / FloatBlock::kHighUnit;
    return low | uint32_t{high} << 16;
  });
  block_.offsets = offsets_.data<uint32_t>();
  block_.activation = op.epilogue.activation;
  block_.lowest = op.epilogue.min;
  block_.highest = op.epilogue.max;
  block_.clamps = block_.lowest != Epilogue{}.min || block_.highest != Epilogue{}.max;
}

double CodeCycles(const ConvOp& op, double count) {
  constexpr double kPlain = 2, kWithResidual = 4;  // for each vector
  return (op.has_residual ? kWithResidual : kPlain) * count / op.filter->family().lanes;
}

}  // namespace octet
