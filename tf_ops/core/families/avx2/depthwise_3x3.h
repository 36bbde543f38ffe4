// The commonest depthwise layers, read straight from the image: 3 x 3 taps, one or two pixels
// apart. A column's upper two taps make one pair, which three outputs share, and the lowest row
// pairs up sideways. That takes five products for an output, where staged rows take six.
#ifndef TF_OPS_CORE_FAMILIES_AVX2_DEPTHWISE_3X3_H_
#define TF_OPS_CORE_FAMILIES_AVX2_DEPTHWISE_3X3_H_

#include "tf_ops/core/simd/depthwise.h"
#include "tf_ops/core/simd/x86.h"

namespace octet {
namespace {

template <class D>
class Depthwise3x3 {
 public:
  static bool Handles(const DepthwiseArgs& a) {
    const Window& w = *a.window;
    return w.y.kernel == 3 && w.x.kernel == 3 && w.x.dilation == 1 && w.x.stride <= 2 &&
           a.channels % kUnit == 0;
  }

  explicit Depthwise3x3(const DepthwiseArgs& a) : a_(a), padding_(Splat<Unit>(a.zero_point)) {
    for (int c = 0; c < kBlock; c += Ymm::kLanes) {
      // Each kernel row is packed as the words (first, second) and (third, 0).
      const auto word = [&](int i) { return Load<Ymm::Uint>(a.weights + i * kBlock + c); };
      Store(&weights_[kFirst][c], (word(0) & 0xffff) | word(2) << 16);
      Store(&weights_[kSecond][c], word(0) >> 16 | (word(2) & 0xffff0000));
      Store(&weights_[kThird][c], word(1) | word(3) << 16);
      Store(&weights_[kLowLeft][c], word(4));
      Store(&weights_[kLowRight][c], word(5) << 16);
      Store(&weights_[kStart][c], Load<Int>(a.weight_sums + c) * -a.zero_point);
    }
  }

  void operator()(int64_t oy, int32_t* sums) const {
    for (int64_t c = 0; c < a_.channels; c += kUnit) {
      a_.window->x.stride == 1 ? Row<1>(oy, c, sums + c) : Row<2>(oy, c, sums + c);
    }
  }

 private:
  using Int = Ymm::Int;
  static constexpr int kBlock = kDepthwiseBlock<D>;
  enum { kFirst, kSecond, kThird, kLowLeft, kLowRight, kStart, kKinds };

  // In an order that unpacking, which stays within halves, turns into channels 0 to 7 and 8 to 15.
  OCTET_INLINE __m256i Widen(const uint8_t* codes) {
    constexpr uint8_t o = 0x80;
    constexpr Ymm::Bytes kOrder = {0, o, 1, o, 2, o, 3, o, 8,  o, 9,  o, 10, o, 11, o,
                                   4, o, 5, o, 6, o, 7, o, 12, o, 13, o, 14, o, 15, o};
    return BitCast<__m256i>(Ymm::Shuffle(Ymm::Repeat(Load<Unit>(codes)), kOrder));
  }

  template <int kStride>
  __attribute__((noinline)) void Row(int64_t oy, int64_t c, int32_t* sums) const {
    const Window& w = *a_.window;
    const int64_t channels = w.channels, row_bytes = w.x.input * channels;
    const auto* const padding = reinterpret_cast<const uint8_t*>(&padding_);
    // Addresses as numbers, since they start and end outside the image.
    int64_t at = (a_.x0 * kStride - w.x.padding) * channels;
    uintptr_t rows[3], moves[3];
    OCTET_UNROLL
    for (int ky = 0; ky < 3; ++ky) {
      const int64_t y = oy * w.y.stride - w.y.padding + ky * w.y.dilation;
      const bool inside = y >= 0 && y < w.y.input;
      moves[ky] = inside ? channels : 0;
      rows[ky] = inside
                     ? reinterpret_cast<uintptr_t>(a_.image) + y * row_bytes + a_.channel + c + at
                     : reinterpret_cast<uintptr_t>(padding);
    }

    const __m256i outside = Widen(padding);
    const auto* weights = reinterpret_cast<const uint8_t*>(&weights_[0][c]);
    Int upper[2], lower[2], begun[2], half_done[2];
    __m256i lowest = outside;
    const auto next_column = [&]() __attribute__((always_inline)) {
      __m256i taps[3] = {outside, outside, outside};
      if (__builtin_expect(static_cast<uint64_t>(at) < static_cast<uint64_t>(row_bytes), 1)) {
        OCTET_UNROLL
        for (int ky = 0; ky < 3; ++ky) taps[ky] = Widen(reinterpret_cast<const uint8_t*>(rows[ky]));
      }
      OCTET_UNROLL
      for (int i = 1; i <= kStride; ++i) {
        __builtin_prefetch(reinterpret_cast<const void*>(rows[2] + i * row_bytes));
      }
      OCTET_UNROLL
      for (int ky = 0; ky < 3; ++ky) rows[ky] += moves[ky];
      at += channels;
      upper[0] = BitCast<Int>(_mm256_unpacklo_epi16(taps[0], taps[1]));
      upper[1] = BitCast<Int>(_mm256_unpackhi_epi16(taps[0], taps[1]));
      lower[0] = BitCast<Int>(_mm256_unpacklo_epi16(lowest, taps[2]));
      lower[1] = BitCast<Int>(_mm256_unpackhi_epi16(lowest, taps[2]));
      lowest = taps[2];
    };
    const auto of = [&](int kind, int v) __attribute__((always_inline)) {
      return weights + 4 * kind * kBlock + v * Ymm::kBytes;
    };
    const auto add = [&](Int sum, int v, int upper_kind, int lower_kind)
        __attribute__((always_inline)) {
      sum = D::DotWithMemory(sum, upper[v], of(upper_kind, v));
      return D::DotWithMemory(sum, lower[v], of(lower_kind, v));
    };
    const auto begin = [&]() __attribute__((always_inline)) {
      OCTET_UNROLL
      for (int v = 0; v < 2; ++v)
        begun[v] = D::DotWithMemory(Load<Int>(of(kStart, v)), upper[v], of(kFirst, v));
    };
    const auto go_on = [&]() __attribute__((always_inline)) {
      OCTET_UNROLL
      for (int v = 0; v < 2; ++v) half_done[v] = add(begun[v], v, kSecond, kLowLeft);
    };

    next_column();
    begin();
    if constexpr (kStride == 1) {
      next_column();
      go_on();
      begin();
    }
    for (int32_t* const end = sums + (a_.x1 - a_.x0) * kBlock; sums < end; sums += kBlock) {
      Forget(weights);
      if constexpr (kStride == 2) {
        next_column();
        go_on();
      }
      next_column();
      OCTET_UNROLL
      for (int v = 0; v < 2; ++v)
        Store(sums + v * Ymm::kLanes, add(half_done[v], v, kThird, kLowRight));
      if constexpr (kStride == 1) go_on();
      begin();
    }
  }

  const DepthwiseArgs& a_;
  const Unit padding_;
  alignas(Ymm::kBytes) int32_t weights_[kKinds][kBlock];
};

template <class D>
void RunDepthwiseOr3x3(const DepthwiseArgs& a) {
  if (!Depthwise3x3<D>::Handles(a)) return RunDepthwise<D>(a);
  ForEachOutputRow<D>(a, Depthwise3x3<D>(a));
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_AVX2_DEPTHWISE_3X3_H_
