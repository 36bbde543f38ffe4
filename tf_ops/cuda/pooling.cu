#include "tf_ops/cuda/epilogue.cuh"

namespace octet::cuda {

Status OctetCudaMaxPool(const Queue& queue, const Window& window, const uint8_t* x,
                        uint8_t padding_code, uint8_t* out) {
  OCTET_TRY(CheckWindow(window, window.channels));
  const Image image(window);
  const Quads quads(window.channels);
  const uint32_t padding = padding_code * kEachByte;
  return ForEach(queue, quads.Count(OutputPixels(window)), [=] __device__(uint32_t i) {
    const Place at = quads[i];
    const Cell corner = image.Corner(at.row);
    uint32_t largest = 0;
    for (uint32_t ky = 0; ky < image.y.kernel; ++ky) {
      for (uint32_t kx = 0; kx < image.x.kernel; ++kx) {
        const Cell cell = corner + image.Tap(ky, kx, at.channel);
        largest = __vmaxu4(largest, image.Holds(cell) ? Load(x + cell.offset, at.count) : padding);
      }
    }
    Store(largest, at.count, out + at.index);
  });
}

Status OctetCudaAveragePool(const Queue& queue, const Window& window, const Operand& x,
                            bool count_padding, const Epilogue& epilogue, void* out) {
  OCTET_TRY(CheckWindow(window, window.channels));
  const Image image(window);
  const Quads quads(window.channels);
  const Output output(epilogue, out);
  const Divisor width(std::max<int64_t>(window.x.kernel, 1));
  const uint32_t taps = window.y.kernel * window.x.kernel;
  // A global pool has few outputs and long sums, so a whole warp shares each.
  const int64_t count = quads.Count(OutputPixels(window));
  const uint32_t team = taps >= kWarp && count < 1 << 16 ? kWarp : 1;
  const Divisor teams(team);
  return ForEach(queue, count * team, [=] __device__(uint32_t i) {
    const Division member = teams.Divide(i);
    const Place at = quads[member.quotient];
    const Cell corner = image.Corner(at.row);
    Quad<int32_t> sums = Splat(0);
    int32_t cells = 0;
    for (uint32_t tap = member.remainder; tap < taps; tap += team) {
      const Division k = width.Divide(tap);
      const Cell cell = corner + image.Tap(k.quotient, k.remainder, at.channel);
      if (!image.Holds(cell)) continue;
      const uint32_t codes = Load(static_cast<const uint8_t*>(x.data) + cell.offset, at.count);
#pragma unroll
      for (int c = 0; c < 4; ++c) sums.at[c] += Byte(codes, c);
      ++cells;
    }
    for (int distance = team / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int c = 0; c < 4; ++c) sums.at[c] += __shfl_xor_sync(~0u, sums.at[c], distance);
      cells += __shfl_xor_sync(~0u, cells, distance);
    }
    if (member.remainder != 0) return;
    const float divisor = static_cast<float>(max(count_padding ? taps : uint32_t(cells), 1u));
    Quad<float> mean;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      mean.at[c] = static_cast<float>(sums.at[c] - cells * x.zero_point) / divisor;
    }
    output.Finish(mean, at);
  });
}

}  // namespace octet::cuda
