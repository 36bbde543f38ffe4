// Turns the sums in a micro-kernel's registers into codes, as a CodeBlock says.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_CODES_H_
#define TF_OPS_CORE_FAMILIES_VNNI_CODES_H_

#include "tf_ops/core/families/vnni/instructions.h"

namespace octet {
namespace {

// The steps after rounding. After a ReLU the packs' saturation is all that is needed.
template <class I>
class CodePacker {
 public:
  using Words = typename I::Words;
  using Bytes = typename I::Bytes;

  explicit CodePacker(const CodeBlock& b)
      : shifts_(b.zero_point != 0),
        clamps_(b.lowest != 0 || b.highest != 255),
        zero_point_(Splat<Words>(int16_t{b.zero_point})),
        lowest_(Splat<Bytes>(b.lowest)),
        highest_(Splat<Bytes>(b.highest)) {}

  __attribute__((always_inline)) Bytes operator()(Words a, Words b) const {
    if (shifts_) {
      a = InOrder(I::Add(a, zero_point_));
      b = InOrder(I::Add(b, zero_point_));
    }
    const Bytes codes = I::Pack(a, b);
    return clamps_ ? InOrder(Min(Max(codes, lowest_), highest_)) : codes;
  }

 private:
  const bool shifts_, clamps_;
  const Words zero_point_;
  const Bytes lowest_, highest_;
};

// Rounds vector `v` of each row of a tile, in place. `channels` of its lanes are in use.
template <class V, bool kResidual, int kRows, int kVectors>
OCTET_INLINE void RoundColumn(const CodeBlock& b, int64_t row, int v, int64_t channels,
                              typename V::Int (&sums)[kRows][kVectors]) {
  using Float = typename V::Float;
  const int first = v * V::kLanes;
  const Float scale = Load<Float>(b.scale + first), bias = Load<Float>(b.bias + first);
  OCTET_UNROLL
  for (int r = 0; r < kRows; ++r) {
    Float value = __builtin_convertvector(sums[r][v], Float) * scale + bias;
    if constexpr (kResidual) {
      typename V::Int codes[V::kParts];
      const uint8_t* const from = b.residual + (row + r) * b.stride + first;
      V::Widen(LoadFirst<Unit>(from, Min<int64_t>(channels, V::kLanes)), codes);
      value += __builtin_convertvector(codes[0] - b.residual_zero_point, Float) *
               Load<Float>(b.residual_scale + first);
    }
    sums[r][v] = Instructions<V::kBytes>::Round(value);
  }
}

// Four vectors pack into one of codes, so a narrow tile packs several rows at once.
template <class V, int kRows, int kVectors>
OCTET_INLINE void FinishTile(const CodeBlock& b, int64_t row,
                             typename V::Int (&sums)[kRows][kVectors]) {
  using I = Instructions<V::kBytes>;
  constexpr int kTogether = 4 / kVectors, kSlots = 4 / kTogether;
  const int64_t channels = b.channels, stride = b.stride;
  const auto round = [&](auto residual, int64_t last) __attribute__((always_inline)) {
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      RoundColumn<V, residual>(b, row, v, v + 1 < kVectors ? V::kLanes : last, sums);
    }
  };
  if (!b.residual) {
    round(std::false_type(), 0);
  } else {
    round(std::true_type(), channels - (kVectors - 1) * V::kLanes);
  }

  const CodePacker<I> pack(b);
  uint8_t* const out = b.out + row * stride;
  OCTET_UNROLL
  for (int first = 0; first < kRows; first += kTogether) {
    const auto slot = [&](int i) __attribute__((always_inline)) {
      return sums[Min(first + i / kSlots, kRows - 1)][Min(i % kSlots, kVectors - 1)];
    };
    using Row = typename VectorOf<uint8_t, Max(kSlots * V::kLanes, kUnit)>::type;
    const auto codes = Reorder(pack(I::Pack(slot(0), slot(1)), I::Pack(slot(2), slot(3))));
    OCTET_UNROLL
    for (int r = 0; r < kTogether; ++r) {
      if (first + r >= kRows) break;
      Row part = {};
      memcpy(&part, reinterpret_cast<const uint8_t*>(&codes) + r * kSlots * V::kLanes,
             kSlots * V::kLanes);
      StoreFirst(out + (first + r) * stride, part, channels);
    }
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_VNNI_CODES_H_
