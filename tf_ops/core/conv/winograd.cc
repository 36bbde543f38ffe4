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
#include "tf_ops/core/conv/winograd.h"

#include <array>
#include <cstdlib>
#include <utility>

#include "tf_ops/core/base/cache_size.h"
#include "tf_ops/core/base/huge_buffer.h"
#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"

namespace octet {
namespace {

using FilterRow = std::array<int16_t, 3>;
constexpr FilterRow kFilterTransform2[] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
constexpr FilterRow kFilterTransform4[] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                           {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

// A block of tiles is sized so that its transformed inputs stay in the second-level cache, yet
// enough tiles share each pass over the weights.
constexpr int64_t kCacheShares = 3;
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

constexpr int Positions(int side) { return (side + 2) * (side + 2); }

struct TransformedFilter {
  TransformedFilter(const Family& family, const Weights& weights, int side)
      : panels(family.word_gemm, family.lanes, weights.shape.inputs, weights.shape.outputs),
        packed(Positions(side) * panels.size() * sizeof(int16_t)) {
    const FilterRow* const transform = side == 2 ? kFilterTransform2 : kFilterTransform4;
    const int64_t inputs = weights.shape.inputs, outputs = weights.shape.outputs;
    const int64_t width = panels.width();
    std::vector<int16_t> half(3 * width), row(width);
    for (int64_t n = 0; n < outputs; n += width) {
      const int64_t count = std::min(width, outputs - n);
      for (int64_t k = 0; k < inputs; ++k) {
        int16_t* panel = packed.data<int16_t>() + Positions(side) * n * panels.depth();
        for (int y = 0; y < side + 2; ++y) {
          for (int kx = 0; kx < 3; ++kx) {
            Combine(transform[y], weights.Row(kx, k) + n, 3 * inputs * outputs, count,
                    &half[kx * width]);
          }
          for (int x = 0; x < side + 2; ++x, panel += panels.size(n)) {
            Combine(transform[x], half.data(), width, count, row.data());
            panels.PackRow(n, k, row.data(), panel);
          }
        }
      }
    }
  }

  const Panels panels;      // of one position
  const HugeBuffer packed;  // int16 [panel][position]
};

// One tile of the layer is a block of Winograd's tiles, for one panel of channels.
class WinogradLayer : public Layer {
 public:
  WinogradLayer(const ConvMethod& method, const ConvOp& op, int side, int threads)
      : family_(op.filter->family()),
        transforms_(side == 2 ? family_.winograd2 : family_.winograd4),
        filter_(op.filter->Packed<TransformedFilter>(method, family_, op.filter->weights(), side)),
        epilogue_(family_, op, Type::kInt32, op.shape.outputs),
        w_(op.window),
        positions_(Positions(side)),
        rows_(DivideUp(w_.y.output, side)),
        columns_(DivideUp(w_.x.output, side)),
        total_(w_.batch * rows_ * columns_),
        width_(filter_->panels.width()),
        panel_count_(DivideUp(op.shape.outputs, width_)),
        tile_stride_(RoundUp(w_.channels * sizeof(int16_t), kCacheLine)),
        padding_(w_.channels, op.zero_point),
        zeros_(width_) {
    const int64_t most = std::clamp(OwnCacheBytes() / kCacheShares / (positions_ * tile_stride_),
                                    kMinBlockTiles, kMaxBlockTiles);
    const int64_t wanted = WantedTiles(threads, 1.0 * total_ * positions_ * filter_->panels.size());
    int64_t blocks = std::max(DivideUp(total_, most), DivideUp(wanted / 4, panel_count_));
    // Threads that share a block both transform its inputs.
    if (blocks > threads) blocks = RoundUp(blocks, threads);
    block_ = DivideUp(total_, blocks);
    tiles_ = DivideUp(total_, block_) * panel_count_;

    // Scratch: the transformed inputs, one panel's products, and its outputs.
    input_stride_ = SpreadStride(block_ * tile_stride_);
    product_stride_ = SpreadStride(block_ * width_ * sizeof(int32_t)) / sizeof(int32_t);
    products_at_ = positions_ * input_stride_;
    sums_at_ = products_at_ + positions_ * product_stride_ * sizeof(int32_t);
    scratch_bytes_ = sums_at_ + block_ * side * side * width_ * sizeof(int32_t);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Panels& panels = filter_->panels;
    const int64_t first = tile / panel_count_ * block_, channel = tile % panel_count_ * width_;
    const Tiles tiles{.window = &w_,
                      .rows = rows_,
                      .columns = columns_,
                      .first = first,
                      .count = std::min(block_, total_ - first)};
    if (std::exchange(scratch.holds, first) != first) {
      transforms_.input({.tiles = tiles,
                         .x = operands.get<uint8_t>(kX),
                         .padding = padding_.data(),
                         .out = scratch.data,
                         .position_stride = input_stride_,
                         .tile_stride = tile_stride_});
    }
    auto* const products = reinterpret_cast<int32_t*>(scratch.data + products_at_);
    const int64_t bytes = panels.size(channel) * sizeof(int16_t);
    const uint8_t* panel =
        filter_->packed.data() + positions_ * channel * panels.depth() * sizeof(int16_t);
    for (int position = 0; position < positions_; ++position, panel += bytes) {
      family_.word_gemm.multiply({.a = scratch.data + position * input_stride_,
                                  .a_stride = tile_stride_,
                                  .rows = tiles.count,
                                  .panel = panel,
                                  .steps = panels.steps(),
                                  .vectors = panels.vectors(channel),
                                  .start = zeros_.data(),
                                  .sums = products + position * product_stride_,
                                  .sums_stride = width_,
                                  .next = panel + bytes,
                                  .next_bytes = bytes,
                                  .scratch = nullptr});
    }
    transforms_.output({.tiles = tiles,
                        .products = products,
                        .position_stride = product_stride_,
                        .width = width_,
                        .channel = channel,
                        .channels = std::min(width_, panels.channels() - channel),
                        .sums = reinterpret_cast<int32_t*>(scratch.data + sums_at_),
                        .destination = epilogue_.To(operands)});
    return true;
  }

 private:
  const Family& family_;
  const WinogradTransforms& transforms_;
  const std::shared_ptr<const TransformedFilter> filter_;
  const PreparedEpilogue epilogue_;
  const Window w_;
  const int64_t positions_, rows_, columns_, total_, width_, panel_count_, tile_stride_;
  const std::vector<uint8_t> padding_;
  const std::vector<int32_t> zeros_;
  int64_t block_, input_stride_, product_stride_, products_at_, sums_at_;
};

// Whether the shape fits and the result is exact.
template <int kSide>
bool Handles(const ConvMethod&, const ConvOp& op) {
  const auto fits = [](const Axis& a) { return a.kernel == 3 && a.stride == 1 && a.dilation == 1; };
  if (!op.filter->family().word_gemm.multiply || op.shape.groups != 1 || !fits(op.window.y) ||
      !fits(op.window.x)) {
    return false;
  }
  // x - zero_point spans 255 and includes 0, so |Y| is at most 255 times the weights of one sign.
  const Weights& weights = op.filter->weights();
  int32_t twice_one_sign = 0;
  for (int64_t n = 0; n < weights.shape.outputs; ++n) {
    twice_one_sign = std::max(twice_one_sign, weights.magnitudes[n] + std::abs(weights.sums[n]));
  }
  return int64_t{255} * (twice_one_sign / 2) < int64_t{1} << (kSide == 2 ? 29 : 25);
}

// The weights are 3.6 or 8 times as large as the plain ones, which decides against Winograd on
// small images.
template <int kSide>
Cost CostOf(const ConvMethod&, const ConvOp& op) {
  // Cycles per position of a tile to transform one vector of input or output channels.
  constexpr double kInputCycles = 3.5, kOutputCycles = 4;
  const Family& family = op.filter->family();
  const Window& w = op.window;
  const int64_t outputs = op.shape.outputs, weights = Positions(kSide) * w.channels * outputs;
  const double tiles = 1.0 * w.batch * DivideUp(w.y.output, kSide) * DivideUp(w.x.output, kSide);
  const double transforms =
      Positions(kSide) * (kInputCycles * DivideUp(w.channels, 2 * family.lanes) +
                          kOutputCycles * DivideUp(outputs, family.lanes));
  Cost cost = CostWithWeights(tiles * (weights / family.word_gemm.macs_per_cycle + transforms) +
                                  OutputPixels(w) * FinishingCycles(family, op, outputs),
                              2 * weights);
  cost.row_multiple = kSide;
  return cost;
}

template <int kSide>
std::unique_ptr<Layer> PrepareLayer(const ConvMethod& method, const ConvOp& op, int threads) {
  return std::make_unique<WinogradLayer>(method, op, kSide, threads);
}

}  // namespace

const ConvMethod kWinograd2 = {"winograd2", Handles<2>, CostOf<2>, PrepareLayer<2>};
const ConvMethod kWinograd4 = {"winograd4", Handles<4>, CostOf<4>, PrepareLayer<4>};

}  // namespace octet
