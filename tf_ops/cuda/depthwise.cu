#include "tf_ops/cuda/conv.cuh"

namespace octet::cuda {

// A thread takes four channels of kPixels neighbouring pixels, which share each load of weights.
Status Depthwise(const Queue& queue, const Window& window, const Operand& x, const uint8_t* weights,
                 const Output& output) {
  constexpr int kPixels = 4;
  const Image image(window);
  const Quads quads(window.channels);
  const uint32_t pixels = OutputPixels(window), padding = x.zero_point * kEachByte;
  const auto* const codes = static_cast<const uint8_t*>(x.data);
  return ForEach(queue, quads.Count(DivideUp(pixels, kPixels)), [=] __device__(uint32_t i) {
    const Place at = quads[i];
    const uint32_t first = at.row * kPixels;
    Cell corners[kPixels];
    Quad<int32_t> sums[kPixels], zero_point_sums = Splat(0);
#pragma unroll
    for (int p = 0; p < kPixels; ++p) {
      corners[p] = image.Corner(min(first + p, pixels - 1));
      sums[p] = Splat(0);
    }
    const uint8_t* tap_weights = weights + at.channel;
    for (uint32_t ky = 0; ky < image.y.kernel; ++ky) {
#pragma unroll 1
      for (uint32_t kx = 0; kx < image.x.kernel; ++kx, tap_weights += image.channels) {
        const uint32_t w = Load(tap_weights, at.count);
        // With three of its weights masked, dp4a multiplies one byte without unpacking any.
        const auto add = [w](uint32_t word, Quad<int32_t>& to) {
#pragma unroll
          for (int c = 0; c < 4; ++c) to.at[c] = Dot4(word, w & 255u << 8 * c, to.at[c]);
        };
        add(padding, zero_point_sums);
#pragma unroll
        for (int p = 0; p < kPixels; ++p) {
          const Cell cell = corners[p] + image.Tap(ky, kx, at.channel);
          add(image.Holds(cell) ? Load(codes + cell.offset, at.count) : padding, sums[p]);
        }
      }
    }
#pragma unroll
    for (int p = 0; p < kPixels; ++p) {
      const uint32_t row = first + p;
      if (row >= pixels) break;
#pragma unroll
      for (int c = 0; c < 4; ++c) sums[p].at[c] -= zero_point_sums.at[c];
      output.FinishSums(sums[p], {row, at.channel, row * image.channels + at.channel, at.count});
    }
  });
}

}  // namespace octet::cuda
