// Depthwise convolution on dot-product instructions. Each input row is staged once, as words that
// hold D::kTaps neighbouring pixels of one channel, in a ring that the kernel's rows share.
//
// The dot struct adds to gemm.h's list:
//   Interleave(taps, words)   kTaps units of codes to one word per channel, in the form kInput
#ifndef TF_OPS_CORE_SIMD_DEPTHWISE_H_
#define TF_OPS_CORE_SIMD_DEPTHWISE_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

template <class D>
constexpr int kDepthwiseBlock = 4 * D::Vec::kLanes;

// Dot products per pass over a row. Their weights stay in registers.
constexpr int kDotsPerPass = 6;

// Stages the rows of one task.
template <class D>
class RowStager {
 public:
  explicit RowStager(const DepthwiseArgs& a)
      : a_(a), first_x_(a.x0 * a.window->x.stride - a.window->x.padding) {
    const Axis& axis = a.window->x;
    const auto columns_before = [&](int64_t x) {
      return x <= first_x_ ? 0 : Min(DivideUp(x - first_x_, a.column_step), a.columns);
    };
    inner_begin_ = columns_before(0);
    inner_end_ = Max(inner_begin_, columns_before(axis.input - (D::kTaps - 1) * axis.dilation));
  }

  __attribute__((noinline)) void Stage(int64_t y, int32_t* to) const {
    const Window& w = *a_.window;
    const int64_t width = y >= 0 && y < w.y.input ? w.x.input : 0;
    const int64_t row = y * w.x.input * w.channels + a_.channel;
    ForEachUnit(a_.channels,
                [&](int64_t c, auto count) { StageUnit(row + c, width, to + c, count); });
  }

 private:
  using V = typename D::Vec;

  // `width` is 0 for a row of padding.
  template <class Count>
  __attribute__((always_inline)) void StageUnit(int64_t row, int64_t width, int32_t* to,
                                                Count count) const {
    const uint8_t* const image = a_.image;
    const int64_t channels = a_.window->channels, dilation = a_.window->x.dilation;
    const int64_t step = a_.column_step;
    const Unit padding = Splat<Unit>(a_.zero_point);
    // What is staged for the next row of outputs. It may lie outside the image.
    const uintptr_t ahead =
        reinterpret_cast<uintptr_t>(image) + row + a_.window->y.stride * width * channels;
    int64_t x = first_x_;
    const auto stage = [&](int64_t columns, bool inner) __attribute__((always_inline)) {
      for (; columns > 0; --columns, x += step, to += kDepthwiseBlock<D>) {
        if (inner) __builtin_prefetch(reinterpret_cast<const void*>(ahead + x * channels));
        Unit taps[D::kTaps];
        OCTET_UNROLL
        for (int t = 0; t < D::kTaps; ++t) {
          const int64_t column = x + t * dilation;
          const bool inside = inner || (column >= 0 && column < width);
          taps[t] = inside ? LoadFirst<Unit>(image + (row + column * channels), count) : padding;
        }
        typename V::Int words[V::kParts];
        D::Interleave(taps, words);
        OCTET_UNROLL
        for (int p = 0; p < V::kParts; ++p) Store(to + p * V::kLanes, words[p]);
      }
    };
    const int64_t inner = width ? inner_end_ - inner_begin_ : 0;
    stage(inner_begin_, false);
    stage(inner, true);
    stage(a_.columns - inner_begin_ - inner, false);
  }

  const DepthwiseArgs& a_;
  const int64_t first_x_;
  int64_t inner_begin_, inner_end_;  // the columns whose taps all lie in the image
};

// Adds kDots dot products to the sums of one output row. `from` is the sums themselves, or with a
// stride of 0 their start values.
template <class D, int kDots>
__attribute__((noinline)) void AccumulateRow(const DepthwiseArgs& a, const int32_t* const* words,
                                             int64_t word_stride, const int32_t* weights,
                                             const int32_t* from, int64_t from_stride,
                                             int32_t* sums) {
  using Int = typename D::Vec::Int;
  constexpr int kBlock = kDepthwiseBlock<D>, kLanes = D::Vec::kLanes;
  constexpr int kVectors = kLanes < kUnit ? 2 : 1;
  const int64_t channels = a.channels;
  int32_t* const end = sums + (a.x1 - a.x0) * kBlock;
  const int32_t* rows[kDots];
  OCTET_UNROLL
  for (int d = 0; d < kDots; ++d) rows[d] = words[d];
  for (int64_t c = 0; c < channels; c += kVectors * kLanes) {
    Int w[kDots][kVectors];
    OCTET_UNROLL
    for (int d = 0; d < kDots; ++d) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) w[d][v] = Load<Int>(weights + d * kBlock + c + v * kLanes);
    }
    const int32_t* before = from + c;
    int64_t at = c;
    for (int32_t* to = sums + c; to < end; to += kBlock, before += from_stride, at += word_stride) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Int sum = Load<Int>(before + v * kLanes);
        OCTET_UNROLL
        for (int d = 0; d < kDots; ++d)
          sum = D::Dot(sum, Load<Int>(rows[d] + at + v * kLanes), w[d][v]);
        Store(to + v * kLanes, sum);
      }
    }
  }
}

// Calls fill(output row, its sums) for each row, and finishes them. Short rows wait for more.
template <class D, class Fill>
OCTET_INLINE void ForEachOutputRow(const DepthwiseArgs& a, const Fill& fill) {
  constexpr int kBlock = kDepthwiseBlock<D>;
  const int64_t width = a.x1 - a.x0, image_width = a.window->x.output;
  const int64_t together = width == image_width ? kDepthwisePixels / width : 1;
  for (int64_t first = a.y0; first < a.y1; first += together) {
    const int64_t rows = Min(together, a.y1 - first);
    const Block block =
        BlockAt(a.destination, {a.sums, Type::kInt32}, kBlock,
                a.first_pixel + first * image_width + a.x0, rows * width, a.channel, a.channels);
    if (a.channel % kCacheLine == 0) Prefetch(*a.destination.epilogue, block);
    for (int64_t r = 0; r < rows; ++r) fill(first + r, a.sums + r * width * kBlock);
    a.destination.finish(*a.destination.epilogue, block);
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
  const RowStager<D> stager(a);
  int64_t top = 0;  // the ring slot of kernel row 0
  const auto slot = [&](int64_t ky) { return top + ky - (top + ky < w.y.kernel ? 0 : w.y.kernel); };
  ForEachOutputRow<D>(a, [&](int64_t oy, int32_t* sums) {
    for (int64_t ky = oy == a.y0 ? 0 : w.y.kernel - fresh; ky < w.y.kernel; ++ky) {
      stager.Stage(oy * w.y.stride - w.y.padding + ky * w.y.dilation,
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
                                 done ? sums : start, done ? kBlock : 0, sums);
        });
        done += count;
        count = 0;
      }
    }
    top = slot(fresh);
  });
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_DEPTHWISE_H_
