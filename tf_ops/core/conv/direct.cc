#include "tf_ops/core/conv/direct.h"

#include <cmath>
#include <utility>

#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/own_epilogue.h"

namespace octet {
namespace {

// A block has up to 9 register tiles of rows to share each panel, unless their patches would pass
// this size.
constexpr int64_t kBlockTiles = 9;
constexpr int64_t kMaxBlockRows = 256;
constexpr int64_t kMaxBlockBytes = 448 << 10;

// Without a buffer of sums, a shallow layer's block may grow until it has this much to multiply.
constexpr int64_t kWorthwhileMacs = 1 << 20, kMaxFinishedTiles = 64;

struct TileShape {
  int64_t rows, channels;
};

// A small layer is cut into about `wanted` tiles: by channels, which costs nothing, and then by
// rows if threads would still be idle. On AMX the weights arrive more slowly than they are
// multiplied, so where they outweigh the inputs, threads should not each read them all.
//
// Threads that share a block of floats each quantize it. So where `quantizers` threads would have
// one or two blocks each, they get one each, of equal rows. AMX pays for whole tiles of rows.
TileShape CutTiles(const Gemm& gemm, const Panels& panels, int64_t pixels, int64_t wanted,
                   bool finishes, int quantizers) {
  if (gemm.tile_steps && panels.channels() > pixels) wanted /= 4;
  const int64_t tile_bytes = panels.depth() * SizeOf(gemm.input) * gemm.tile_rows;
  const int64_t tiles = DivideUp(pixels, gemm.tile_rows);
  int64_t most = std::min(kBlockTiles, kMaxBlockRows / gemm.tile_rows);
  if (finishes) {
    const int64_t tile_macs = tile_bytes * std::min(panels.channels(), kChunk);
    most = std::clamp(kWorthwhileMacs / tile_macs, most, kMaxFinishedTiles);
  }
  int64_t blocks = DivideUp(tiles, std::clamp<int64_t>(kMaxBlockBytes / tile_bytes, 1, most));
  const int64_t share = DivideUp(pixels, quantizers);
  const bool by_thread = quantizers > 1 && !gemm.tile_steps && blocks >= quantizers &&
                         blocks <= 2 * quantizers && share <= kMaxBlockRows &&
                         DivideUp(share, gemm.tile_rows) * tile_bytes <= kMaxBlockBytes;
  if (by_thread) blocks = quantizers;
  int64_t chunk = kChunk;
  while (chunk > panels.width() && blocks * DivideUp(panels.channels(), chunk) < wanted) chunk /= 2;
  blocks = std::max(blocks, DivideUp(wanted / 2, DivideUp(panels.channels(), chunk)));
  return {by_thread ? DivideUp(pixels, blocks) : DivideUp(tiles, blocks) * gemm.tile_rows, chunk};
}

// What the layers on codes and on floats share. Their scratch holds the sums, the patches with
// room for the gather's overrun, and then what the product asks for.
class TiledProduct : public Layer {
 public:
  Ahead FirstWeights(int64_t tile) const override {
    const Part part = PartOf(tile);
    return product_->Panel(part.group, part.first);
  }

 protected:
  // One tile's outputs.
  struct Part {
    int64_t patches;  // the same for tiles that read the same inputs
    int64_t pixel, rows;
    int64_t group, first;  // the first channel within the group
    int64_t channel, channels;
  };

  TiledProduct(const ConvOp& op, std::shared_ptr<const Product> product, int threads)
      : product_(std::move(product)),
        gemm_(product_->gemm()),
        source_(op.dynamic ? Type::kFloat : Type::kInt32),
        epilogue_(op.filter->family(), op, source_, op.shape.outputs),
        pixels_(OutputPixels(op.window)),
        groups_(product_->groups()),
        outputs_(product_->panels().channels()),
        stride_(SpreadStride(product_->RowBytes())),
        starts_((op.shape.outputs + kChunk) * sizeof(int32_t)) {
    const Panels& panels = product_->panels();
    const int64_t wanted = WantedTiles(threads, 1.0 * pixels_ * groups_ * panels.size());
    if (gemm_.is_full && CodeEpilogue::Suits(op)) codes_.emplace(op);
    if (gemm_.is_full && !gemm_.tile_steps && FloatEpilogue::Suits(op)) floats_.emplace(op);
    cut_ = CutTiles(gemm_, panels, pixels_, DivideUp(wanted, groups_), codes_.has_value(),
                    op.dynamic ? threads : 1);
    chunks_ = DivideUp(outputs_, cut_.channels);
    tiles_ = DivideUp(pixels_, cut_.rows) * groups_ * chunks_;
    rows_at_ = codes_ || floats_ ? 0 : cut_.rows * kChunk * sizeof(int32_t);
    extra_at_ = rows_at_ + cut_.rows * stride_ + 2 * kCacheLine;
    scratch_bytes_ = RoundUp(extra_at_ + product_->ExtraBytes(cut_.rows), kCacheLine);

    const int offset = product_->centres() ? 0 : OffsetOf(gemm_.input) - op.zero_point;
    const std::vector<int32_t>& sums = op.filter->weights().sums;
    std::transform(sums.begin(), sums.end(), starts_.data<int32_t>(),
                   [&](int32_t sum) { return offset * sum; });
  }

  Part PartOf(int64_t tile) const {
    const int64_t patches = tile / chunks_, group = patches % groups_;
    const int64_t pixel = patches / groups_ * cut_.rows, first = tile % chunks_ * cut_.channels;
    return {.patches = patches,
            .pixel = pixel,
            .rows = std::min(cut_.rows, pixels_ - pixel),
            .group = group,
            .first = first,
            .channel = group * outputs_ + first,
            .channels = std::min(cut_.channels, outputs_ - first)};
  }

  Product::Rows RowsIn(uint8_t* scratch, const Part& part) const {
    return {scratch + rows_at_, stride_, part.rows, scratch + extra_at_};
  }

  // Without a block, the sums of `a`'s rows go to the start of the scratch.
  void Multiply(const Part& part, const uint8_t* a, int64_t stride, const Scratch& scratch,
                const CodeBlock* codes = nullptr, const FloatBlock* floats = nullptr) const {
    product_->Multiply({.a = a,
                        .stride = stride,
                        .rows = part.rows,
                        .extra = scratch.data + extra_at_,
                        .group = part.group,
                        .first = part.first,
                        .channels = part.channels,
                        .start = starts_.data<int32_t>() + part.channel,
                        .sums = reinterpret_cast<int32_t*>(scratch.data),
                        .codes = codes,
                        .floats = floats,
                        .ahead = scratch.ahead});
  }

  // The block that will finish those sums. With AVX2, prefetching it would cost a model 1 to 2%.
  Block Expect(const Part& part, const Destination& to, const uint8_t* scratch) const {
    const Block block =
        BlockAt(to, {scratch, source_}, kChunk, part.pixel, part.rows, part.channel, part.channels);
    if (gemm_.is_full) Prefetch(*to.epilogue, block);
    return block;
  }

  const std::shared_ptr<const Product> product_;
  const Gemm& gemm_;
  const Type source_;
  const PreparedEpilogue epilogue_;
  const int64_t pixels_, groups_, outputs_, stride_;
  std::optional<CodeEpilogue> codes_;  // One of these if the kernel finishes its own sums.
  std::optional<FloatEpilogue> floats_;
  TileShape cut_;

 private:
  const Buffer starts_;  // of each channel's sum: what the zero point adds
  int64_t chunks_, rows_at_, extra_at_;
};

class DirectLayer : public TiledProduct {
 public:
  DirectLayer(const ConvOp& op, std::shared_ptr<const Product> product, int threads)
      : TiledProduct(op, std::move(product), threads),
        pointwise_(IsPointwise(op.window)),
        window_(pointwise_ ? MatrixWindow(pixels_, op.window.channels) : op.window),
        in_place_(pointwise_ && gemm_.input == Input::kBytes && !product_->stages() &&
                  product_->inputs() == product_->panels().depth()),
        stages_from_input_(pointwise_ && product_->stages() && groups_ == 1) {
    std::fill_n(zero_points_, kMaxBlockRows, op.zero_point);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Part part = PartOf(tile);
    const uint8_t* a = operands.get<uint8_t>(kX);
    int64_t stride = window_.channels;
    if (in_place_) {
      a += part.pixel * stride + part.group * product_->inputs();
    } else {
      const Product::Rows rows = RowsIn(scratch.data, part);
      if (std::exchange(scratch.holds, part.patches) != part.patches) Gather(part, a, rows);
      a = rows.data;
      stride = rows.stride;
    }
    if (codes_) {
      const CodeBlock codes =
          codes_->At(operands, part.pixel, part.channel, part.channels, part.channel);
      Multiply(part, a, stride, scratch, &codes);
      return true;
    }
    const Destination to = epilogue_.To(operands);
    const Block block = Expect(part, to, scratch.data);
    Multiply(part, a, stride, scratch);
    to.finish(*to.epilogue, block);
    return true;
  }

 private:
  void Gather(const Part& part, const uint8_t* x, const Product::Rows& rows) const {
    const int64_t inputs = product_->inputs();
    // Staging copies the rows anyway, but reads past their ends.
    if (stages_from_input_ && (pixels_ - part.pixel - part.rows) * inputs >= 2 * kCacheLine) {
      return product_->Stage(x + part.pixel * inputs, inputs, zero_points_, rows);
    }
    gemm_.gather({.window = &window_,
                  .x = x,
                  .zero_point = zero_points_[0],
                  .first = part.pixel,
                  .count = part.rows,
                  .channel = part.group * inputs,
                  .channels = inputs,
                  .rows = rows.data,
                  .row_stride = rows.stride});
    product_->Stage(rows.data, rows.stride, zero_points_, rows);
  }

  const bool pointwise_;
  const Window window_;
  const bool in_place_, stages_from_input_;
  uint8_t zero_points_[kMaxBlockRows];
};

// Quantizes each row of floats by itself.
class DynamicLayer : public TiledProduct {
 public:
  DynamicLayer(const ConvOp& op, std::shared_ptr<const Product> product, int threads)
      : TiledProduct(op, std::move(product), threads),
        filter_(*op.filter),
        scaling_(*op.dynamic),
        depth_(op.shape.inputs),
        gathers_(gemm_.input != Input::kBytes),
        makes_codes_(op.epilogue.type == Type::kUint8) {
    // More scratch: one row of floats, the encodings, and codes that have yet to change their form.
    stage_at_ = scratch_bytes_;
    encodings_at_ = stage_at_ + RoundUp(depth_ * sizeof(float), kCacheLine);
    codes_at_ = encodings_at_ + cut_.rows * sizeof(RowEncoding);
    scratch_bytes_ = codes_at_ + (gathers_ ? cut_.rows * depth_ + kCacheLine : 0);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const Part part = PartOf(tile);
    const Product::Rows rows = RowsIn(scratch.data, part);
    auto* const encodings = reinterpret_cast<RowEncoding*>(scratch.data + encodings_at_);
    bool finite = true;
    if (std::exchange(scratch.holds, part.patches) != part.patches) {
      Quantize(operands.get<float>(kX) + part.pixel * depth_, rows, encodings, scratch.data);
      const auto is_nan = [](const RowEncoding& e) { return std::isnan(e.step); };
      finite = std::none_of(encodings, encodings + part.rows, is_nan);
    }
    if (floats_) {
      FloatBlock floats =
          floats_->At(operands, part.pixel, part.channel, part.channels, part.channel);
      floats.encodings = encodings;
      Multiply(part, rows.data, rows.stride, scratch, nullptr, &floats);
      return true;
    }
    const Destination to = epilogue_.To(operands);
    const Block block = Expect(part, to, scratch.data);
    Multiply(part, rows.data, rows.stride, scratch);
    filter_.family().scale_rows({.sums = reinterpret_cast<int32_t*>(scratch.data),
                                 .stride = kChunk,
                                 .rows = part.rows,
                                 .channels = part.channels,
                                 .weight_sums = &filter_.weights().sums[part.channel],
                                 .encodings = encodings});
    to.finish(*to.epilogue, block);
    return finite || !makes_codes_;  // A float output can say NaN.
  }

 private:
  void Quantize(const float* x, const Product::Rows& rows, RowEncoding* encodings,
                uint8_t* scratch) const {
    uint8_t* const codes = gathers_ ? scratch + codes_at_ : rows.data;
    filter_.family().quantize_rows({.x = {x, rows.count, scaling_.scale, scaling_.bias},
                                    .channels = depth_,
                                    .stage = reinterpret_cast<float*>(scratch + stage_at_),
                                    .codes = codes,
                                    .code_stride = gathers_ ? depth_ : rows.stride,
                                    .encodings = encodings});
    if (gathers_) {
      const Window window = MatrixWindow(rows.count, depth_);
      gemm_.gather({.window = &window,
                    .x = codes,
                    .zero_point = 0,
                    .first = 0,
                    .count = rows.count,
                    .channel = 0,
                    .channels = depth_,
                    .rows = rows.data,
                    .row_stride = rows.stride});
    }
    uint8_t zero_points[kMaxBlockRows];
    if (product_->centres()) {
      for (int64_t r = 0; r < rows.count; ++r) {
        zero_points[r] = std::exchange(encodings[r].zero_point, 0);
      }
    }
    product_->Stage(rows.data, rows.stride, zero_points, rows);
  }

  const Filter& filter_;
  const ConvOp::RowScaling scaling_;
  const int64_t depth_;
  const bool gathers_, makes_codes_;
  int64_t stage_at_, encodings_at_, codes_at_;
};

bool HandlesAll(const ConvMethod&, const ConvOp&) { return true; }

Cost PlainCost(const ConvMethod&, const ConvOp& op) {
  const Family& family = op.filter->family();
  const Matrices matrices(op.shape);
  const double macs = 1.0 * matrices.count * CostlyRun(family.gemm, matrices.depth) *
                      RoundUp(matrices.outputs, family.lanes);
  // Gathering is counted where there is a way to do without it.
  constexpr double kPerRun = 3, kPerByte = 0.04;
  const bool gathers = family.gemm.is_full && !IsPointwise(op.window);
  const double gathering = matrices.count * (kPerRun * op.shape.height + kPerByte * matrices.depth);
  return DirectCost(op, macs / family.gemm.macs_per_cycle + gathers * gathering);
}

std::unique_ptr<Layer> PreparePlain(const ConvMethod& method, const ConvOp& op, int threads) {
  const Filter& filter = *op.filter;
  const Family& family = filter.family();
  return PrepareDirect(
      op, filter.Packed<Product>(method, family.gemm, family.lanes, filter.weights()), threads);
}

}  // namespace

const ConvMethod kDirect = {"direct", HandlesAll, PlainCost, PreparePlain};

Cost DirectCost(const ConvOp& op, double cycles_per_pixel) {
  const double finishing = FinishingCycles(op.filter->family(), op, op.shape.outputs);
  const Cost cached{OutputPixels(op.window) * (cycles_per_pixel + finishing),
                    Depth(op.shape) * op.shape.outputs};
  return op.weights_stay_cached ? cached : CostWithWeights(cached.cycles, cached.weight_bytes);
}

std::unique_ptr<Layer> PrepareDirect(const ConvOp& op, std::shared_ptr<const Product> product,
                                     int threads) {
  if (op.dynamic) return std::make_unique<DynamicLayer>(op, std::move(product), threads);
  return std::make_unique<DirectLayer>(op, std::move(product), threads);
}

}  // namespace octet
