// Most kernels give a thread four neighbouring channels. These move them in one access where the
// address allows it, and one by one at ragged or unaligned places.
#ifndef TF_OPS_CUDA_QUAD_CUH_
#define TF_OPS_CUDA_QUAD_CUH_

#include "tf_ops/core/base/activations.h"
#include "tf_ops/cuda/indexing.cuh"

namespace octet::cuda {

template <class T>
struct alignas(4 * sizeof(T)) Quad {
  T at[4];
};

template <class T>
OCTET_DEVICE Quad<T> Splat(T value) {
  return {{value, value, value, value}};
}

// How many of the four elements from `first` on lie before `end`.
OCTET_DEVICE int QuadCount(uint32_t first, uint32_t end) {
  return first < end ? min(end - first, 4u) : 0;
}

template <class T>
OCTET_DEVICE bool IsWhole(const T* address, int count) {
  return count == 4 && reinterpret_cast<uintptr_t>(address) % sizeof(Quad<T>) == 0;
}

// Elements from `count` on are 0.
OCTET_DEVICE Quad<float> Load(const float* from, int count) {
  if (IsWhole(from, count)) return *reinterpret_cast<const Quad<float>*>(from);
  Quad<float> quad;
#pragma unroll
  for (int i = 0; i < 4; ++i) quad.at[i] = i < count ? from[i] : 0.0f;
  return quad;
}

// Four codes travel as one word, the first in its low byte.
OCTET_DEVICE uint32_t Load(const uint8_t* from, int count) {
  if (IsWhole(from, count)) return *reinterpret_cast<const uint32_t*>(from);
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) word |= i < count ? uint32_t{from[i]} << 8 * i : 0;
  return word;
}

template <class T>
OCTET_DEVICE void Store(Quad<T> quad, int count, T* to) {
  if (IsWhole(to, count)) {
    *reinterpret_cast<Quad<T>*>(to) = quad;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) to[i] = quad.at[i];
  }
}

OCTET_DEVICE void Store(uint32_t word, int count, uint8_t* to) {
  if (IsWhole(to, count)) {
    *reinterpret_cast<uint32_t*>(to) = word;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) to[i] = word >> 8 * i;
  }
}

constexpr uint32_t kEachByte = 0x01010101;
constexpr uint32_t kRoundingShiftBits = 0x4B400000;

OCTET_DEVICE uint32_t Byte(uint32_t word, int i) { return word >> 8 * i & 255; }

// float(code - zero_point), exactly, without the slow conversion unit.
OCTET_DEVICE Quad<float> Centered(uint32_t codes, int zero_point) {
  const float origin = BitCast<float>(kRoundingShiftBits + zero_point);
  Quad<float> values;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    values.at[i] = BitCast<float>(__byte_perm(codes, kRoundingShiftBits, 0x7650 + i)) - origin;
  }
  return values;
}

// The values of an operand from `index` on. With stride 0, that of `index` four times.
OCTET_DEVICE Quad<float> Values(const Operand& x, uint32_t index, int count, int stride = 1) {
  if (x.type == Type::kFloat) {
    const float* const from = static_cast<const float*>(x.data) + index;
    return stride ? Load(from, count) : Splat(*from);
  }
  const uint8_t* const from = static_cast<const uint8_t*>(x.data) + index;
  return Centered(stride ? Load(from, count) : *from * kEachByte, x.zero_point);
}

OCTET_DEVICE Quad<float> Values(PerChannel values, uint32_t channel, int count) {
  if (!values.data) return Splat(0.0f);
  return values.stride ? Load(values.data + channel, count) : Splat(*values.data);
}

// `count` channels of one row of a [rows, channels] array. The first has the flat `index`.
struct Place {
  uint32_t row, channel, index;
  int count;
};

// Numbers the quads of such an array.
class Quads {
 public:
  explicit Quads(int64_t channels) : channels_(channels), per_row_(DivideUp(channels, 4)) {}

  int64_t Count(int64_t rows) const { return rows * DivideUp(channels_, 4); }

  OCTET_DEVICE Place operator[](uint32_t quad) const {
    const Division at = per_row_.Divide(quad);
    const uint32_t channel = 4 * at.remainder;
    const int count = min(channels_ - channel, 4u);
    return {at.quotient, channel, at.quotient * channels_ + channel, count};
  }

 private:
  uint32_t channels_;
  Divisor per_row_;
};

}  // namespace octet::cuda

#endif  // TF_OPS_CUDA_QUAD_CUH_
