// Depthwise convolution on dot-product instructions. Each input row is staged once, as words that
// hold D::kTaps neighbouring pixels of one channel, in a ring that the kernel's rows share.
//
// The dot struct adds to gemm.h's list:
//   Interleave(taps, words)   kTaps units of codes to one word per channel, in the form kInput
#ifndef TF_OPS_CORE_SIMD_DEPTHWISE_H_
#define TF_OPS_CORE_SIMD_DEPTHWISE_H_

#include "tf_ops/core/block.h"
#include "tf_ops/core/simd/finish.h"

namespace octet {
namespace {

template <class D>
constexpr int kDepthwiseBlock = 4 * D::Vec::kLanes;

// Dot products per pass over a row. Their weights stay in registers.
constexpr int kDotsPerPass = 6;

template <class D, class Count>
void StageUnit(const DepthwiseArgs& args, const uint8_t* row, int32_t* to, Count count) {
  using V = typename D::Vec;
  const Axis axis = args.window->x;
  const int64_t channels = args.window->channels, step = args.column_step;
  const int64_t last_inner = axis.input - 1 - (D::kTaps - 1) * axis.dilation;
  const Unit padding = Splat<Unit>(args.zero_point);
  int64_t x = args.x0 * axis.stride - axis.padding;
  for (int64_t left = args.columns; left > 0; --left, x += step, to += kDepthwiseBlock<D>) {
    Unit taps[D::kTaps];
    const bool inner = row && x >= 0 && x <= last_inner;
    OCTET_UNROLL
    for (int t = 0; t < D::kTaps; ++t) {
      const int64_t column = x + t * axis.dilation;
      const bool inside = __builtin_expect(inner, 1) || (row && column >= 0 && column < axis.input);
      taps[t] = inside ? LoadFirst<Unit>(row + column * channels, count) : padding;
    }
    typename V::Int words[V::kParts];
    D::Interleave(taps, words);
    OCTET_UNROLL
    for (int p = 0; p < V::kParts; ++p) Store(to + p * V::kLanes, words[p]);
  }
}

template <class D>
void StageRow(const DepthwiseArgs& a, int64_t y, int32_t* to) {
  const Window& w = *a.window;
  const bool inside = y >= 0 && y < w.y.input && w.x.input > 0;
  ForEachUnit(a.channels, [&](int64_t c, auto count) {
    const uint8_t* row = inside ? a.image + y * w.x.input * w.channels + a.channel + c : nullptr;
    StageUnit<D>(a, row, to + c, count);
  });
}

// Adds kDots dot products to the sums of one output row. `from` is the sums themselves, or with a
// stride of 0 their start values.
template <class D, int kDots>
void AccumulateRow(const DepthwiseArgs& a, const int32_t* const* words, int64_t word_stride,
                   const int32_t* weights, const int32_t* from, int64_t from_stride) {
  using Int = typename D::Vec::Int;
  constexpr int kBlock = kDepthwiseBlock<D>;
  const int64_t pixels = a.x1 - a.x0, channels = a.channels;
  int32_t* const sums = a.sums;
  const int32_t* rows[kDots];
  OCTET_UNROLL
  for (int d = 0; d < kDots; ++d) rows[d] = words[d];
  for (int64_t c = 0; c < channels; c += D::Vec::kLanes) {
    Int w[kDots];
    OCTET_UNROLL
    for (int d = 0; d < kDots; ++d) w[d] = Load<Int>(weights + d * kBlock + c);
    for (int64_t i = 0; i < pixels; ++i) {
      Int sum = Load<Int>(from + i * from_stride + c);
      OCTET_UNROLL
      for (int d = 0; d < kDots; ++d) {
        sum = D::Dot(sum, Load<Int>(rows[d] + i * word_stride + c), w[d]);
      }
      Store(sums + i * kBlock + c, sum);
    }
  }
}

template <class D>
void RunDepthwise(const DepthwiseArgs& a) {
  constexpr int kBlock = kDepthwiseBlock<D>;
  const Window& w = *a.window;
  const int64_t groups = DivideUp(w.x.kernel, D::kTaps), row_words = a.columns * kBlock;
  const int64_t group_stride = D::kTaps * w.x.dilation / a.column_step * kBlock;
  const int64_t word_stride = w.x.stride / a.column_step * kBlock;
  const int offset = OffsetOf(D::kInput) - a.zero_point;
  int32_t start[kBlock];
  for (int c = 0; c < kBlock; ++c) start[c] = offset * a.weight_sums[c];

  // Successive output rows overlap in all but `fresh` kernel rows, if they overlap at all.
  const int64_t fresh =
      w.y.stride % w.y.dilation ? w.y.kernel : Min(w.y.stride / w.y.dilation, w.y.kernel);
  int64_t top = 0;  // the ring slot of kernel row 0
  const auto slot = [&](int64_t ky) { return top + ky - (top + ky < w.y.kernel ? 0 : w.y.kernel); };
  for (int64_t oy = a.y0; oy < a.y1; ++oy, top = slot(fresh)) {
    for (int64_t ky = oy == a.y0 ? 0 : w.y.kernel - fresh; ky < w.y.kernel; ++ky) {
      StageRow<D>(a, oy * w.y.stride - w.y.padding + ky * w.y.dilation,
                  a.ring + slot(ky) * row_words);
    }
    const int32_t* words[kDotsPerPass];
    int64_t done = 0, count = 0;
    for (int64_t ky = 0; ky < w.y.kernel; ++ky) {
      for (int64_t g = 0; g < groups; ++g) {
        words[count++] = a.ring + slot(ky) * row_words + g * group_stride;
        if (count < kDotsPerPass && done + count < w.y.kernel * groups) continue;
        WithConstant<kDotsPerPass>(count, [&](auto dots) {
          AccumulateRow<D, dots>(a, words, word_stride, a.weights + done * kBlock,
                                 done ? a.sums : start, done ? kBlock : 0);
        });
        done += count;
        count = 0;
      }
    }
    Finish<typename D::Vec>(
        *a.destination.epilogue,
        BlockAt(a.destination, {a.sums, Type::kInt32}, kBlock,
                a.first_pixel + oy * w.x.output + a.x0, a.x1 - a.x0, a.channel, a.channels));
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_DEPTHWISE_H_
