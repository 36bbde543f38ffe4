// The input and output transforms of exact integer Winograd. conv/winograd.cc has the derivation.
#ifndef TF_OPS_CORE_SIMD_WINOGRAD_H_
#define TF_OPS_CORE_SIMD_WINOGRAD_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/simd/vector.h"

namespace octet {
namespace {

// F(kOut, 3) along one axis.
template <int kOut>
struct Transform;

template <>
struct Transform<2> {
  static constexpr int kConstantGain = 2;

  template <class T>
  OCTET_INLINE void In(const T (&d)[4], T (&v)[4]) {
    v[0] = d[0] - d[2];
    v[1] = d[1] + d[2];
    v[2] = d[2] - d[1];
    v[3] = d[1] - d[3];
  }

  template <class T>
  OCTET_INLINE void Out(const T (&m)[4], T (&y)[2]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] - m[3];
  }

  template <class Int, class Uint>
  OCTET_INLINE Int Unscale(Uint y) {
    return BitCast<Int>(y) >> 2;
  }
};

template <>
struct Transform<4> {
  static constexpr int kConstantGain = -6;

  template <class T>
  OCTET_INLINE void In(const T (&d)[6], T (&v)[6]) {
    const T even = d[4] - d[2], odd = d[3] - d[1];
    const T even4 = d[4] - d[2] * 4, odd4 = d[3] - d[1] * 4;
    v[0] = (d[0] - d[2]) * 4 + even;
    v[1] = even4 + odd4;
    v[2] = even4 - odd4;
    v[3] = even + (odd + odd);
    v[4] = even - (odd + odd);
    v[5] = d[5] - d[3] - odd * 4;
  }

  template <class T>
  OCTET_INLINE void Out(const T (&m)[6], T (&y)[4]) {
    const T sum1 = m[1] + m[2], difference1 = m[1] - m[2];
    const T sum2 = m[3] + m[4], difference2 = (m[3] - m[4]) * 2;
    y[0] = m[0] + sum1 + sum2;
    y[1] = difference1 + difference2;
    y[2] = sum1 + sum2 * 4;
    y[3] = difference1 + (difference2 + m[5]) * 4;
  }

  template <class Int, class Uint>
  OCTET_INLINE Int Unscale(Uint y) {
    constexpr uint32_t kInverseOf9 = 0x38e38e39;
    static_assert(kInverseOf9 * 9u == 1);
    return BitCast<Int>(y * kInverseOf9) >> 6;
  }
};

// Transforms one vector of channels of one tile. read(i) gives cell i, in row-major order.
template <class V, int kOut, class Read>
OCTET_INLINE void TransformInputVector(Read read, int zero_point, uint8_t* to, int64_t stride) {
  using Words = typename V::Words;
  using T = Transform<kOut>;
  constexpr int kIn = kOut + 2;
  Words half[kIn][kIn], in[kIn], out[kIn];
  OCTET_UNROLL
  for (int x = 0; x < kIn; ++x) {
    OCTET_UNROLL
    for (int y = 0; y < kIn; ++y) in[y] = read(y * kIn + x);
    T::In(in, out);
    OCTET_UNROLL
    for (int y = 0; y < kIn; ++y) half[y][x] = out[y];
  }
  OCTET_UNROLL
  for (int y = 0; y < kIn; ++y) {
    T::In(half[y], out);
    // A constant image reaches position (1, 1) alone, so the zero point is removed there.
    if (y == 1) out[1] -= static_cast<int16_t>(T::kConstantGain * T::kConstantGain * zero_point);
    OCTET_UNROLL
    for (int x = 0; x < kIn; ++x, to += stride) Store(to, out[x]);
  }
}

template <class V, int kOut>
void TransformInput(const WinogradInputArgs& args) {
  constexpr int kIn = kOut + 2, kWords = V::kBytes / 2;
  const WinogradInputArgs a = args;
  const Window w = *a.tiles.window;
  const int zero_point = a.padding[0];
  for (int64_t i = 0; i < a.tiles.count; ++i) {
    const int64_t tile = a.tiles.first + i, line = tile / a.tiles.columns;
    const int64_t image = line / a.tiles.rows;
    const int64_t top = line % a.tiles.rows * kOut - w.y.padding;
    const int64_t left = tile % a.tiles.columns * kOut - w.x.padding;
    const uint8_t* cells[kIn * kIn];
    for (int64_t y = top, cell = 0; y < top + kIn; ++y) {
      for (int64_t x = left; x < left + kIn; ++x) {
        const bool inside = y >= 0 && y < w.y.input && x >= 0 && x < w.x.input;
        cells[cell++] =
            inside ? a.x + ((image * w.y.input + y) * w.x.input + x) * w.channels : a.padding;
      }
    }
    uint8_t* const to = a.out + i * a.tile_stride;
    int64_t c = 0;
    for (; c + kWords <= w.channels; c += kWords) {
      const auto read = [&](int cell) { return V::WidenToWords(cells[cell] + c); };
      TransformInputVector<V, kOut>(read, zero_point, to + 2 * c, a.position_stride);
    }
    if (c < w.channels) {
      uint8_t rest[kIn * kIn][kWords] = {};
      for (int cell = 0; cell < kIn * kIn; ++cell) {
        memcpy(rest[cell], cells[cell] + c, w.channels - c);
      }
      const auto read = [&](int cell) { return V::WidenToWords(rest[cell]); };
      TransformInputVector<V, kOut>(read, zero_point, to + 2 * c, a.position_stride);
    }
  }
}

// Transforms one vector of channels of one tile into kOut x kOut sums.
template <class V, int kOut>
OCTET_INLINE void TransformOutputVector(const int32_t* from, int64_t position_stride, int32_t* to,
                                        int64_t row_stride, int64_t pixel_stride) {
  using Uint = typename V::Uint;
  using T = Transform<kOut>;
  constexpr int kIn = kOut + 2;
  Uint half[kOut][kIn], in[kIn], out[kOut];
  OCTET_UNROLL
  for (int y = 0; y < kIn; ++y) {
    OCTET_UNROLL
    for (int x = 0; x < kIn; ++x, from += position_stride) in[x] = Load<Uint>(from);
    T::Out(in, out);
    OCTET_UNROLL
    for (int x = 0; x < kOut; ++x) half[x][y] = out[x];
  }
  OCTET_UNROLL
  for (int x = 0; x < kOut; ++x) {
    T::Out(half[x], out);
    OCTET_UNROLL
    for (int y = 0; y < kOut; ++y) {
      Store(to + y * row_stride + x * pixel_stride, T::template Unscale<typename V::Int>(out[y]));
    }
  }
}

// Works through runs of tiles that lie side by side, so that the epilogue gets long rows.
template <class V, int kOut>
void TransformOutput(const WinogradOutputArgs& args) {
  const WinogradOutputArgs a = args;
  const Window& w = *a.tiles.window;
  for (int64_t i = 0, run; i < a.tiles.count; i += run) {
    const int64_t tile = a.tiles.first + i;
    const int64_t line = tile / a.tiles.columns, column = tile % a.tiles.columns;
    run = Min(a.tiles.columns - column, a.tiles.count - i);
    const int64_t row_stride = run * kOut * a.width;
    for (int64_t t = 0; t < run; ++t) {
      for (int64_t c = 0; c < a.channels; c += V::kLanes) {
        TransformOutputVector<V, kOut>(a.products + (i + t) * a.width + c, a.position_stride,
                                       a.sums + t * kOut * a.width + c, row_stride, a.width);
      }
    }
    const int64_t image = line / a.tiles.rows;
    const int64_t top = line % a.tiles.rows * kOut, left = column * kOut;
    for (int64_t y = 0; y < kOut && top + y < w.y.output; ++y) {
      a.destination.finish(*a.destination.epilogue,
                           BlockAt(a.destination, {a.sums + y * row_stride, Type::kInt32}, a.width,
                                   (image * w.y.output + top + y) * w.x.output + left,
                                   Min(run * kOut, w.x.output - left), a.channel, a.channels));
    }
  }
}

}  // namespace
}  // namespace octet

#endif  // TF_OPS_CORE_SIMD_WINOGRAD_H_
