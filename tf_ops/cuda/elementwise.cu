#include <cmath>

#include "tf_ops/cuda/epilogue.cuh"

namespace octet::cuda {
namespace {

// Where the two operands of a Broadcast hold the first channel of a quad.
class Operands {
 public:
  struct Indices {
    uint32_t x, y;
  };

  explicit Operands(const Broadcast& shape) {
    const int last = shape.rank - 1;
    channel_strides_ = Strides(shape, last);
    for (int axis = last - 1; axis >= 0; --axis) {
      if (shape.dims[axis] == 1) continue;
      sizes_[axes_] = Divisor(shape.dims[axis]);
      strides_[axes_++] = Strides(shape, axis);
    }
  }

  OCTET_DEVICE int x_stride() const { return channel_strides_.x; }
  OCTET_DEVICE int y_stride() const { return channel_strides_.y; }

  OCTET_DEVICE Indices operator[](Place at) const {
    Indices indices{at.channel * channel_strides_.x, at.channel * channel_strides_.y};
    Division position{at.row, 0};
#pragma unroll
    for (int axis = 0; axis < kMaxRank - 1; ++axis) {
      if (axis == axes_) break;
      position = sizes_[axis].Divide(position.quotient);
      indices.x += position.remainder * strides_[axis].x;
      indices.y += position.remainder * strides_[axis].y;
    }
    return indices;
  }

 private:
  static Indices Strides(const Broadcast& shape, int axis) {
    return {static_cast<uint32_t>(shape.x_strides[axis]),
            static_cast<uint32_t>(shape.y_strides[axis])};
  }

  // The axes before the channels, innermost first.
  int axes_ = 0;
  Divisor sizes_[kMaxRank - 1];
  Indices strides_[kMaxRank - 1] = {}, channel_strides_;
};

template <class Body>
struct OnQuad {
  OCTET_DEVICE void operator()(uint32_t i) const { body(quads[i]); }

  Quads quads;
  Body body;
};

// Calls body(place) for each quad of `count` elements in rows of `channels`.
template <class Body>
Status ForEachQuad(const Queue& queue, int64_t count, int64_t channels, Body body) {
  const Quads quads(channels);
  return ForEach(queue, quads.Count(count / channels), OnQuad<Body>{quads, body});
}

}  // namespace

Status OctetCudaAdd(const Queue& queue, const Broadcast& shape, const Operand& x,
                    const Epilogue& epilogue, void* out) {
  OCTET_TRY(CheckCounts({Count(shape)}));
  const Operands operands(shape);
  const Output output(epilogue, out);
  return ForEachQuad(queue, Count(shape), Channels(shape), [=] __device__(Place at) {
    const Operands::Indices from = operands[at];
    output.Finish(Values(x, from.x, at.count, operands.x_stride()), at, from.y,
                  operands.y_stride());
  });
}

Status OctetCudaMultiply(const Queue& queue, const Broadcast& shape, const Operand& x,
                         const Operand& y, const Epilogue& epilogue, void* out) {
  OCTET_TRY(CheckCounts({Count(shape)}));
  const Operands operands(shape);
  const Output output(epilogue, out);
  return ForEachQuad(queue, Count(shape), Channels(shape), [=] __device__(Place at) {
    const Operands::Indices from = operands[at];
    output.Finish(Values(x, from.x, at.count, operands.x_stride()) *
                      Values(y, from.y, at.count, operands.y_stride()),
                  at);
  });
}

// With one step for all channels the tensor is one long row, so that even RGB fills its quads.
Status OctetCudaQuantize(const Queue& queue, int64_t count, int64_t channels, const float* x,
                         PerChannel step, int zero_point, uint8_t* out) {
  OCTET_TRY(CheckCounts({count}));
  const Rounder round(-INFINITY, INFINITY, zero_point);
  return ForEachQuad(queue, count, step.stride ? channels : count, [=] __device__(Place at) {
    Quad<float> inverse = Values(step, at.channel, at.count);
#pragma unroll
    for (int i = 0; i < 4; ++i) inverse.at[i] = i < at.count ? 1.0f / inverse.at[i] : 0.0f;
    Store(round(Load(x + at.index, at.count) * inverse), at.count, out + at.index);
  });
}

Status OctetCudaDequantize(const Queue& queue, int64_t count, int64_t channels, const Operand& x,
                           PerChannel step, float* out) {
  OCTET_TRY(CheckCounts({count}));
  return ForEachQuad(queue, count, step.stride ? channels : count, [=] __device__(Place at) {
    Store(Values(x, at.index, at.count) * Values(step, at.channel, at.count), at.count,
          out + at.index);
  });
}

Status OctetCudaLookup(const Queue& queue, int64_t count, const uint8_t* x, const uint8_t* table,
                       uint8_t* out) {
  OCTET_TRY(CheckCounts({count}));
  return ForEachQuad(queue, count, count, [=] __device__(Place at) {
    const uint32_t codes = Load(x + at.index, at.count);
    uint32_t found = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) found |= uint32_t{table[Byte(codes, i)]} << 8 * i;
    Store(found, at.count, out + at.index);
  });
}

Status OctetCudaRotate(const Queue& queue, const Rotation& rotation, const float* x,
                       const float* cosines, const float* sines, float* out) {
  const Rotation r = rotation;
  OCTET_TRY(CheckCounts({r.rows * r.channels}));
  const Divisor channels(r.channels), tokens(r.tokens), size(r.size);
  return ForEach(queue, r.rows * r.channels, [=] __device__(uint32_t i) {
    const Division channel = channels.Divide(i), token = tokens.Divide(channel.quotient);
    const uint32_t d = size.Divide(channel.remainder).remainder, half = r.size / 2;
    const uint32_t at = token.quotient * r.batch_stride + token.remainder * r.token_stride + d;
    out[i] = channel.remainder < r.rotated
                 ? x[i] * cosines[at] + (d < half ? -x[i + half] : x[i - half]) * sines[at]
                 : x[i];
  });
}

Status OctetCudaMultiplyFloats(const Queue& queue, int64_t count, const float* x, const float* y,
                               float* out) {
  OCTET_TRY(CheckCounts({count}));
  return ForEachQuad(queue, count, count, [=] __device__(Place at) {
    Store(Load(x + at.index, at.count) * Load(y + at.index, at.count), at.count, out + at.index);
  });
}

}  // namespace octet::cuda
