// Turns the sums in a micro-kernel's registers into codes, as a CodeBlock says.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_CODES_H_
#define TF_OPS_CORE_FAMILIES_VNNI_CODES_H_

#include "tf_ops/core/families/vnni/instructions.h"

namespace octet {
namespace {

// The steps after rounding, for pairs of vectors of words. After a ReLU the packs' saturation is
// all that is needed.
template <class I, int kCount>
OCTET_INLINE void PackCodes(const CodeBlock& b, typename I::Words (&words)[2][kCount],
                            typename I::Bytes (&codes)[kCount]) {
  if (b.zero_point) {
    const auto zero_point = Splat<typename I::Words>(int16_t{b.zero_point});
    OCTET_UNROLL
    for (int i = 0; i < 2 * kCount; ++i) {
      words[i % 2][i / 2] = InOrder(I::Add(words[i % 2][i / 2], zero_point));
    }
  }
  OCTET_UNROLL
  for (int i = 0; i < kCount; ++i) codes[i] = I::Pack(words[0][i], words[1][i]);
  if (b.lowest != 0 || b.highest != 255) {
    const auto lowest = Splat<typename I::Bytes>(b.lowest);
    const auto highest = Splat<typename I::Bytes>(b.highest);
    OCTET_UNROLL
    for (int i = 0; i < kCount; ++i) codes[i] = InOrder(Min(Max(codes[i], lowest), highest));
  }
}

// Adds the residual's term to each value of a tile. `last` lanes of its last vectors are in use.
template <class V, int kRows, int kVectors>
OCTET_INLINE void AddResidual(CodeBlock& b, int64_t last,
                              typename V::Float (&values)[kRows][kVectors]) {
  using Float = typename V::Float;
  const uint8_t* const from = b.residual;
  OCTET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Float scale = Load<Float>(b.residual_scale + v * V::kLanes);
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const uint8_t* const at = from + r * b.stride + v * V::kLanes;
      typename V::Int codes[V::kParts];
      V::Widen(v + 1 < kVectors ? LoadFirst<Unit>(at, V::kLanes) : LoadSome<Unit>(at, last), codes);
      values[r][v] += __builtin_convertvector(codes[0] - b.residual_zero_point, Float) * scale;
    }
  }
  b.residual += kRows * b.stride;
}

// Moves the block on past the tile. Four vectors pack into one of codes, so a narrow tile packs
// several rows at once.
template <class V, int kRows, int kVectors>
OCTET_INLINE void FinishTile(CodeBlock& b, const typename V::Int (&sums)[kRows][kVectors]) {
  using I = Instructions<V::kBytes>;
  using Float = typename V::Float;
  constexpr int kTogether = 4 / kVectors, kSlots = 4 / kTogether;
  constexpr int kPacks = DivideUp(kRows, kTogether), kRowBytes = kSlots * V::kLanes;
  Float values[kRows][kVectors];
  OCTET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Float scale = Load<Float>(b.scale + v * V::kLanes);
    const Float bias = Load<Float>(b.bias + v * V::kLanes);
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      values[r][v] = InOrder(__builtin_convertvector(sums[r][v], Float) * scale + bias);
    }
  }
  if (b.residual) AddResidual<V>(b, b.channels - (kVectors - 1) * V::kLanes, values);

  typename I::Words words[2][kPacks];
  OCTET_UNROLL
  for (int i = 0; i < 2 * kPacks; ++i) {
    const auto slot = [&](int s) __attribute__((always_inline)) {
      return I::Round(values[Min(s / kSlots, kRows - 1)][Min(s % kSlots, kVectors - 1)]);
    };
    words[i % 2][i / 2] = I::Pack(slot(2 * i), slot(2 * i + 1));
  }
  typename I::Bytes codes[kPacks];
  PackCodes<I>(b, words, codes);
  OCTET_UNROLL
  for (int i = 0; i < kPacks; ++i) codes[i] = Reorder(codes[i]);

  const int64_t channels = b.channels, stride = b.stride;
  uint8_t* const out = b.out;
  b.out += kRows * stride;
  if (kTogether > 1 && stride == kRowBytes && channels == kRowBytes) {
    OCTET_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      StoreFirst(out + i * V::kBytes, codes[i], (kRows - i * kTogether) * kRowBytes);
    }
    return;
  }
  const auto store = [&](auto put) __attribute__((always_inline)) {
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      put(out + r * stride, Slice<kRowBytes>(codes[r / kTogether], r % kTogether));
    }
  };
  if (channels == kRowBytes) return store([](uint8_t* to, auto part) { Store(to, part); });
  store([&](uint8_t* to, auto part) { StorePart(to, part, channels); });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_VNNI_CODES_H_
