// The micro-kernels of interleaved.h.
#ifndef TF_OPS_CORE_FAMILIES_VNNI_INTERLEAVED_TILES_H_
#define TF_OPS_CORE_FAMILIES_VNNI_INTERLEAVED_TILES_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/families/vnni/codes.h"
#include "tf_ops/core/families/vnni/interleaved.h"

namespace octet::interleaved {
namespace {

// Interleaves `columns` columns from `left` on, of the four kernel rows from `top` on. Only the
// first `rows` of them meet a weight.
template <class I, int kFolds, bool kInOrder>
__attribute__((noinline)) void Stage(const Args& a, int64_t top, int64_t rows, int64_t left,
                                     int64_t columns, uint8_t* to) {
  using Bytes = typename I::Bytes;
  const Window& w = *a.window;
  const Bytes padding = Splat<Bytes>(a.zero_point);
  const int64_t before = Min(Max<int64_t>(-left, 0), columns);
  const int64_t inner = Max<int64_t>(Min(w.x.input - left, columns) - before, 0);
  const uint8_t* from[4][kFolds];
  int64_t step[4][kFolds];
  OCTET_UNROLL
  for (int i = 0; i < 4 * kFolds; ++i) {
    const int r = i / kFolds, fold = i % kFolds;
    const int64_t y = top + r * w.y.dilation + fold * a.together * w.y.stride;
    const bool inside = inner && r < rows && y >= 0 && y < w.y.input;
    from[r][fold] = inside ? a.image + (y * w.x.input + left + before) * w.channels
                           : reinterpret_cast<const uint8_t*>(&padding);
    step[r][fold] = inside ? w.channels : 0;
  }
  const auto pad = [&](int64_t count) {
    for (; count > 0; --count, to += 4 * I::kBytes) {
      OCTET_UNROLL
      for (int v = 0; v < 4; ++v) Store(to + v * I::kBytes, InOrder(padding));
    }
  };
  const int64_t fetched = Min(a.ahead->bytes, inner * 2 * kCacheLine);
  for (int64_t at = 0; at < fetched; at += kCacheLine) __builtin_prefetch(a.ahead->data + at, 0, 2);
  *a.ahead = {a.ahead->data + fetched, a.ahead->bytes - fetched};
  pad(before);
  for (int64_t x = 0; x < inner; ++x, to += 4 * I::kBytes) {
    Bytes codes[4];
    OCTET_UNROLL
    for (int r = 0; r < 4; ++r) {
      codes[r] = InOrder(LoadJoined<Bytes>(from[r]));
      if constexpr (kInOrder) codes[r] = Reorder<true>(codes[r]);
      OCTET_UNROLL
      for (int fold = 0; fold < kFolds; ++fold) from[r][fold] += step[r][fold];
    }
    typename I::Int words[4];
    I::Unpack(codes, words);
    OCTET_UNROLL
    for (int v = 0; v < 4; ++v) Store(to + v * I::kBytes, words[v]);
  }
  pad(columns - before - inner);
}

// Of one group's staged words.
template <class I, int kWidth, int kStride>
constexpr int64_t kGroupBytes = (kStrip * kStride + kWidth) * 4 * I::kBytes;

// One row of a strip.
struct Row {
  const uint8_t* staged;
  const uint8_t* weights;
  int64_t pixels;
};

// The sums of vector `v` for kPixels outputs. Each staged word is loaded once for all its taps.
template <class I, int kFolds, int kWidth, int kStride>
OCTET_INLINE void Sum(const Args& a, const Row& row, int v, typename I::Int (&sums)[kPixels]) {
  using Int = typename I::Int;
  constexpr int kBytes = I::kBytes / kFolds;
  const Int start = LoadRepeated<Int, kFolds>(a.start + v * kBytes / 4);
  OCTET_UNROLL
  for (int p = 0; p < kPixels; ++p) sums[p] = start;
  const uint8_t* words = row.staged + v * I::kBytes;
  const uint8_t* weights = row.weights + v * kWidth * kBytes;
  constexpr int kGroups = Groups(kWidth);
  OCTET_UNROLL
  for (int group = 0; group < kGroups; ++group) {
    Int w[kWidth];
    OCTET_UNROLL
    for (int k = 0; k < kWidth; ++k) w[k] = LoadRepeated<Int, kFolds>(weights + k * kBytes);
    OCTET_UNROLL
    for (int column = 0; column < (kPixels - 1) * kStride + kWidth; ++column) {
      const Int x = Load<Int>(words + column * 4 * I::kBytes);
      OCTET_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        const int k = column - p * kStride;
        if (k >= 0 && k < kWidth) sums[p] = I::DotBytes(sums[p], x, w[k]);
      }
    }
    words += kGroupBytes<I, kWidth, kStride>;
    weights += 4 * kWidth * kBytes;
  }
}

template <class I, int kFolds, int kWidth, int kStride>
__attribute__((noinline)) void WriteCodes(const Args& a, Row row, uint8_t* out) {
  using Float = typename I::Float;
  const int64_t stride = a.codes.stride, fold_stride = a.together * a.window->x.output * stride;
  for (; row.pixels > 0; row.pixels -= kPixels, row.staged += kPixels * kStride * 4 * I::kBytes) {
    typename I::Int sums[2][kPixels];
    typename I::Words halves[2][kPixels];
    OCTET_UNROLL
    for (int v = 0; v < 4; ++v) {
      Sum<I, kFolds, kWidth, kStride>(a, row, v, sums[v % 2]);
      const Float scale = LoadRepeated<Float, kFolds>(a.codes.scale + v * I::kLanes / kFolds);
      const Float bias = LoadRepeated<Float, kFolds>(a.codes.bias + v * I::kLanes / kFolds);
      OCTET_UNROLL
      for (int p = 0; p < kPixels; ++p) {
        sums[v % 2][p] = I::Round(__builtin_convertvector(sums[v % 2][p], Float) * scale + bias);
        if (v % 2) halves[v / 2][p] = I::Pack(sums[0][p], sums[1][p]);
      }
    }
    typename I::Bytes codes[kPixels];
    PackCodes<I>(a.codes, halves, codes);
    OCTET_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      if (p >= row.pixels) break;
      OCTET_UNROLL
      for (int fold = 0; fold < kFolds; ++fold) {
        Store(out + p * stride + fold * fold_stride, Slice<I::kBytes / kFolds>(codes[p], fold));
      }
    }
    out += Min<int64_t>(kPixels, row.pixels) * stride;
  }
}

// It may write up to the end of a whole strip.
template <class I, int kWidth, int kStride>
__attribute__((noinline)) void WriteSums(const Args& a, Row row, int32_t* out) {
  for (; row.pixels > 0; row.pixels -= kPixels, row.staged += kPixels * kStride * 4 * I::kBytes) {
    for (int v = 0; v < 4; ++v) {
      typename I::Int sums[kPixels];
      Sum<I, 1, kWidth, kStride>(a, row, v, sums);
      OCTET_UNROLL
      for (int p = 0; p < kPixels; ++p) Store(out + p * I::kBytes + v * I::kLanes, sums[p]);
    }
    out += kPixels * I::kBytes;
  }
}

// Output rows [y0, y1), which with two folds are a multiple of 2 * together.
template <class I, int kFolds, bool kCodes, int kWidth, int kStride>
void RunBand(const Args& a, int64_t y0, int64_t y1) {
  const Window& w = *a.window;
  const int64_t width = w.x.output, shift_bytes = Groups(kWidth) * 4 * kWidth * I::kBytes / kFolds;
  const auto finish = [&](int64_t pixel, int64_t pixels) {
    a.destination.finish(
        *a.destination.epilogue,
        BlockAt(a.destination, {a.sums + a.skipped, Type::kInt32}, I::kBytes, a.first_pixel + pixel,
                pixels, a.channel + a.skipped, I::kBytes - a.skipped));
  };
  for (int64_t y = y0; y < y1; y += kFolds * a.together) {
    const int64_t rows = Min(a.together, y1 - y), span = (rows - 1) * w.y.stride + w.y.kernel;
    for (int64_t x = 0; x < width; x += kStrip) {
      const int64_t pixels = Min<int64_t>(kStrip, width - x);
      for (int64_t g = 0; g < Groups(kWidth); ++g) {
        Stage<I, kFolds, !kCodes>(a, y * w.y.stride - w.y.padding + 4 * g * w.y.dilation,
                                  span - 4 * g, x * kStride - w.x.padding,
                                  (pixels - 1) * kStride + kWidth,
                                  a.staged + g * kGroupBytes<I, kWidth, kStride>);
      }
      for (int64_t r = 0; r < rows; ++r) {
        const Row row{a.staged, a.weights + r * w.y.stride * shift_bytes, pixels};
        const int64_t pixel = (y + r) * width + x;
        if constexpr (kCodes) {
          WriteCodes<I, kFolds, kWidth, kStride>(a, row, a.codes.out + pixel * a.codes.stride);
        } else {
          WriteSums<I, kWidth, kStride>(a, row, a.sums + (pixels == width) * r * width * I::kBytes);
          if (pixels < width) finish(pixel, pixels);
        }
      }
      if (!kCodes && pixels == width) finish(y * width, rows * width);
    }
  }
}

template <int kWidest, bool kCodes, int kBytes = kWidest>
void Run(const Args& a) {
  if constexpr (kBytes > kUnit) {
    if (a.bytes < kBytes) return Run<kWidest, kCodes, kBytes / 2>(a);
  }
  WithConstant<3>(a.window->x.kernel / 2, [&](auto half) {
    WithConstant<2>(a.window->x.stride, [&](auto stride) {
      constexpr int kWidth = 2 * decltype(half)::value + 1;
      int64_t y = a.y0;
      if constexpr (kCodes && kBytes < kWidest && kWidth == 3) {
        y = a.y1 - (a.y1 - a.y0) % (2 * a.together);
        RunBand<Instructions<2 * kBytes>, 2, kCodes, kWidth, stride>(a, a.y0, y);
      }
      RunBand<Instructions<kBytes>, 1, kCodes, kWidth, stride>(a, y, a.y1);
    });
  });
}

template <int kWidest>
struct Methods {
  static constexpr Kernel kToCodes = {{}, Run<kWidest, true>, true};
  static constexpr Kernel kToSums = {{}, Run<kWidest, false>, false};
  static constexpr ConvMethod kRows[] = {{"interleaved codes", Handles, CostOf, Prepare, &kToCodes},
                                         {"interleaved", Handles, CostOf, Prepare, &kToSums}};
};

}  // namespace
}  // namespace octet::interleaved

#endif  // TF_OPS_CORE_FAMILIES_VNNI_INTERLEAVED_TILES_H_
