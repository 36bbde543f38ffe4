// The kernels that reduce a row of floats and then rewrite it. A team of lanes shares each row, and
// its later passes over the row find it in the cache.
#include "tf_ops/cuda/conv.cuh"

namespace octet::cuda {
namespace {

// A team past the last row repeats that row, since its warp needs it for shuffles. It is `idle`,
// and stores nothing.
struct Member {
  uint32_t row, lane;
  bool idle;
};

template <int kLanes, class Body>
__global__ void __launch_bounds__(kForEachThreads) ForEachRowKernel(const Loop<Body> loop) {
  const uint32_t row = blockIdx.x * (kForEachThreads / kLanes) + threadIdx.x / kLanes;
  loop.body(Member{min(row, loop.count - 1), threadIdx.x % kLanes, row >= loop.count});
}

template <int kLanes, class Body>
Status ForEachRow(const Queue& queue, int64_t rows, Body body) {
  return Launch(queue, ForEachRowKernel<kLanes, Body>, DivideUp(rows, kForEachThreads / kLanes),
                kForEachThreads, 0, Loop<Body>{static_cast<uint32_t>(rows), body});
}

// Each lane holds one partial sum. Addition commutes, so all end with JoinPartialSums's bits.
template <class Term>
OCTET_DEVICE float RowMean(uint32_t lane, uint32_t channels, Term term) {
  float sum = 0;
#pragma unroll 8
  for (uint32_t c = lane; c < channels; c += kPartialSums) sum += term(c);
  sum = AcrossLanes<kPartialSums>(sum, [](float a, float b) { return a + b; });
  return sum / static_cast<float>(channels);
}

}  // namespace

Status QuantizeRows(const Queue& queue, const FloatRows& x, uint32_t channels, uint32_t stride,
                    uint8_t* codes, RowEncoding* encodings) {
  return ForEachRow<kWarp>(queue, x.rows, [=] __device__(Member at) {
    if (at.idle) return;
    const auto read = [&](uint32_t c) {
      const int count = QuadCount(c, channels);
      Quad<float> y = Load(x.data + (at.row * channels + c), count) * Values(x.scale, c, count) +
                      Values(x.bias, c, count);
#pragma unroll
      for (int i = 0; i < 4; ++i) y.at[i] = i < count ? y.at[i] : 0.0f;
      return y;
    };
    float low = 0, high = 0;
    for (uint32_t c = 4 * at.lane; c < channels; c += 4 * kWarp) {
      const Quad<float> y = read(c);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        low = fminf(low, y.at[i]);
        high = fmaxf(high, isnan(y.at[i]) ? INFINITY : y.at[i]);  // EncodeRow treats both alike
      }
    }
    low = AcrossLanes<kWarp>(low, [](float a, float b) { return fminf(a, b); });
    high = AcrossLanes<kWarp>(high, [](float a, float b) { return fmaxf(a, b); });
    const RowEncoding encoding = EncodeRow(low, high, /*has_nan=*/false);
    if (at.lane == 0) encodings[at.row] = encoding;

    const Rounder round(encoding.zero_point);
    auto* const words = reinterpret_cast<uint32_t*>(codes + at.row * stride);
    for (uint32_t c = 4 * at.lane; c < stride; c += 4 * kWarp) {
      words[c / 4] = round(read(c) * Splat(encoding.inverse));
    }
  });
}

Status OctetCudaNormalize(const Queue& queue, const Normalization& norm, const float* x,
                          float* out) {
  OCTET_TRY(CheckCounts({norm.rows * norm.channels}));
  const uint32_t n = norm.channels;
  return ForEachRow<kPartialSums>(queue, norm.rows, [=] __device__(Member at) {
    const float* const row = x + at.row * n;
    const float mean = norm.centre ? RowMean(at.lane, n, [&](uint32_t c) { return row[c]; }) : 0.0f;
    const float variance =
        RowMean(at.lane, n, [&](uint32_t c) { return (row[c] - mean) * (row[c] - mean); });
    if (at.idle) return;
    const float inverse = 1.0f / sqrtf(variance + norm.epsilon);
    for (uint32_t c = 4 * at.lane; c < n; c += 4 * kPartialSums) {
      const int count = QuadCount(c, n);
      const Quad<float> unit = (Load(row + c, count) - Splat(mean)) * Splat(inverse);
      Store(unit * Values(norm.scale, c, count) + Values(norm.bias, c, count), count,
            out + (at.row * n + c));
    }
  });
}

}  // namespace octet::cuda
