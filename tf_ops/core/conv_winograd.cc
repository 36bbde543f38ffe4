// Winograd's F(m, 3) gives m x m outputs as Y = A' [(G g G') * (B' d B)] A, with one product per
// position of the (m + 2) x (m + 2) input tile d. Summed over channels, each position is a matrix
// product. B and A hold small integers, and G is scaled until it does too:
//
//   F(2, 3)  2 G. The result is 4 Y.
//   F(4, 3)  24 G, but its last row only 6 G, which the last column of A' makes up for. The
//            transforms stay within int16: 100 * 255 for inputs, 144 * 128 for weights. The result
//            is 576 Y = 9 * 64 Y.
//
// The int32 sums may wrap, since only the result modulo 2^32 matters. The factor 9 has an inverse
// there, and the power of two is shifted out, which is exact while |Y| < 2^29, or 2^25.
#include "tf_ops/core/conv_winograd.h"

#include <array>
#include <cstdlib>

#include "tf_ops/core/task_count.h"

namespace octet {
namespace {

using FilterRow = std::array<int16_t, 3>;
constexpr FilterRow kFilterTransform2[] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
constexpr FilterRow kFilterTransform4[] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                           {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

// A block of tiles is sized so that its transformed inputs stay in the second-level cache, yet
// enough tiles share each pass over the weights.
constexpr int64_t kBlockBytes = 160 << 10;
constexpr int64_t kMinBlockTiles = 18, kMaxBlockTiles = 36;

// out = the sum of coefficients[i] * rows[i], for three rows `stride` apart.
template <class T>
void Combine(const FilterRow& coefficients, const T* rows, int64_t stride, int64_t count,
             int16_t* __restrict out) {
  const auto [a, b, c] = coefficients;
  for (int64_t n = 0; n < count; ++n) {
    out[n] = static_cast<int16_t>(a * rows[n] + b * rows[stride + n] + c * rows[2 * stride + n]);
  }
}

}  // namespace

bool WinogradConv::Handles(const Family& family, const Weights& weights, const Window& window,
                           int side) {
  const auto fits = [](const Axis& a) { return a.kernel == 3 && a.stride == 1 && a.dilation == 1; };
  if (!family.word_gemm.multiply || weights.shape.groups != 1 || !fits(window.y) ||
      !fits(window.x)) {
    return false;
  }
  // x - zero_point spans 255 and includes 0, so |Y| is at most 255 times the weights of one sign.
  int32_t twice_one_sign = 0;
  for (int64_t n = 0; n < weights.shape.outputs; ++n) {
    twice_one_sign = std::max(twice_one_sign, weights.magnitudes[n] + std::abs(weights.sums[n]));
  }
  return int64_t{255} * (twice_one_sign / 2) < int64_t{1} << (side == 2 ? 29 : 25);
}

WinogradConv::WinogradConv(const Family& family, const Weights& weights, int side)
    : family_(family),
      side_(side),
      positions_((side + 2) * (side + 2)),
      panels_(family.word_gemm, family.lanes, weights.shape.inputs, weights.shape.outputs),
      packed_(positions_ * panels_.size() * sizeof(int16_t)) {
  const FilterRow* const transform = side == 2 ? kFilterTransform2 : kFilterTransform4;
  const int64_t inputs = weights.shape.inputs, outputs = weights.shape.outputs;
  const int64_t width = panels_.width();
  std::vector<int16_t> half(3 * width), row(width);
  for (int64_t n = 0; n < outputs; n += width) {
    const int64_t count = std::min(width, outputs - n);
    for (int64_t k = 0; k < inputs; ++k) {
      int16_t* panel = packed_.data<int16_t>() + positions_ * n * panels_.depth();
      for (int y = 0; y < side + 2; ++y) {
        for (int kx = 0; kx < 3; ++kx) {
          Combine(transform[y], weights.Row(kx, k) + n, 3 * inputs * outputs, count,
                  &half[kx * width]);
        }
        for (int x = 0; x < side + 2; ++x, panel += panels_.size(n)) {
          Combine(transform[x], half.data(), width, count, row.data());
          panels_.PackRow(n, k, row.data(), panel);
        }
      }
    }
  }
}

void WinogradConv::Run(const Pool& pool, const Window& w, const Operand& x,
                       const Destination& to) const {
  const Gemm& gemm = family_.word_gemm;
  const WinogradTransforms& transforms = side_ == 2 ? family_.winograd2 : family_.winograd4;
  const int64_t rows = DivideUp(w.y.output, side_), columns = DivideUp(w.x.output, side_);
  const int64_t total = w.batch * rows * columns, width = panels_.width();

  const int64_t tile_stride = RoundUp(w.channels * sizeof(int16_t), kCacheLine);
  const int64_t most =
      std::clamp(kBlockBytes / (positions_ * tile_stride), kMinBlockTiles, kMaxBlockTiles);
  const int64_t panels = DivideUp(panels_.channels(), width);
  const int64_t wanted = WantedTasks(pool, 1.0 * total * positions_ * panels_.size());
  const int64_t fewest_blocks = std::max(DivideUp(total, most), DivideUp(wanted / 4, panels));
  const int64_t block = std::min(total, RoundUp(DivideUp(total, fewest_blocks), gemm.tile_rows));
  const int64_t blocks = DivideUp(total, block);

  // Scratch: the transformed inputs, one panel's products, and its outputs.
  const int64_t input_stride = SpreadStride(block * tile_stride);
  const int64_t product_stride = SpreadStride(block * width * sizeof(int32_t)) / sizeof(int32_t);
  const int64_t products_at = positions_ * input_stride;
  const int64_t sums_at = products_at + positions_ * product_stride * sizeof(int32_t);
  const int64_t scratch_bytes = sums_at + block * side_ * side_ * width * sizeof(int32_t);

  const std::vector<uint8_t> padding(w.channels, x.zero_point);
  const std::vector<int32_t> zeros(width);
  ParallelFor(pool, blocks * panels, scratch_bytes, [&](int64_t task, Scratch& scratch) {
    const int64_t first = task / panels * block, channel = task % panels * width;
    const Tiles tiles{&w, rows, columns, first, std::min(block, total - first)};
    if (scratch.holds != first) {
      transforms.input({tiles, static_cast<const uint8_t*>(x.data), padding.data(), scratch.data,
                        input_stride, tile_stride});
      scratch.holds = first;
    }
    auto* const products = reinterpret_cast<int32_t*>(scratch.data + products_at);
    const int64_t bytes = panels_.size(channel) * sizeof(int16_t);
    const uint8_t* panel =
        packed_.data() + positions_ * channel * panels_.depth() * sizeof(int16_t);
    for (int position = 0; position < positions_; ++position, panel += bytes) {
      gemm.multiply({scratch.data + position * input_stride, tile_stride, tiles.count, panel,
                     panels_.steps(), panels_.vectors(channel), zeros.data(),
                     products + position * product_stride, width, panel + bytes, bytes, nullptr});
    }
    transforms.output({tiles, products, product_stride, width, channel,
                       std::min(width, panels_.channels() - channel),
                       reinterpret_cast<int32_t*>(scratch.data + sums_at), to});
  });
}

}  // namespace octet
