#include "tf_ops/core/families/vnni/interleaved.h"

#include "tf_ops/core/base/huge_buffer.h"
#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/own_epilogue.h"

namespace octet::interleaved {
namespace {

constexpr int kNarrowest = 16;

const Kernel& KernelOf(const ConvMethod& method) {
  return static_cast<const Kernel&>(*method.gemm);
}

int64_t Shifts(int64_t height) { return 4 * Groups(height) - height + 1; }
int64_t Together(const Axis& y) {
  return y.dilation > 1 ? 1 : DivideUp(Shifts(y.kernel), y.stride);
}

struct ChannelBlock {
  int64_t channel, lane;  // its first
  int bytes;
  int64_t skipped;  // The last block ends with the channels, and may overlap the one before.
};

std::vector<ChannelBlock> CutChannels(int64_t channels, int widest) {
  std::vector<ChannelBlock> blocks;
  for (int64_t done = 0; done < channels; done += blocks.back().bytes) {
    int bytes = widest;
    while (bytes > kNarrowest && (bytes > channels || bytes / 2 >= channels - done)) bytes /= 2;
    const int64_t channel = std::min(done, channels - bytes);
    blocks.push_back({.channel = channel, .lane = done, .bytes = bytes, .skipped = done - channel});
  }
  return blocks;
}

struct PackedColumns {
  PackedColumns(const Family& family, const Weights& weights, bool in_order)
      : blocks(CutChannels(weights.shape.outputs, 4 * family.lanes)),
        lane_bytes(4 * Shifts(weights.shape.height) * Groups(weights.shape.height) *
                   weights.shape.width),
        bytes((blocks.back().lane + blocks.back().bytes) * lane_bytes) {
    for (const ChannelBlock& block : blocks) {
      const int count = block.bytes / 4;
      for (int i = 0; i < block.bytes; ++i) {
        const int vector = i / count, lane = i % count;
        lanes.push_back(block.channel + (in_order ? i : lane / 4 * 16 + vector * 4 + lane % 4));
        Pack(weights, block, vector, lane);
      }
    }
  }

  // The weights of the latest of `lanes`.
  void Pack(const Weights& weights, const ChannelBlock& block, int vector, int lane) {
    const FilterShape& shape = weights.shape;
    int8_t* const to = bytes.data<int8_t>() + block.lane * lane_bytes + 4 * lane;
    for (int64_t shift = 0; shift < Shifts(shape.height); ++shift) {
      for (int64_t ky = 0; ky < shape.height; ++ky) {
        const int64_t group = shift * Groups(shape.height) + (shift + ky) / 4;
        for (int64_t kx = 0; kx < shape.width; ++kx) {
          to[((4 * group + vector) * shape.width + kx) * block.bytes + (shift + ky) % 4] =
              weights.Row(ky * shape.width + kx, 0)[lanes.back()];
        }
      }
    }
  }

  const std::vector<ChannelBlock> blocks;
  std::vector<int64_t> lanes;  // the channel of each
  const int64_t lane_bytes;
  const HugeBuffer bytes;
};

// A tile is a band of rows, for one block of channels or for two that overlap.
class InterleavedLayer : public Layer {
 public:
  InterleavedLayer(const ConvMethod& method, const ConvOp& op, int threads)
      : kernel_(KernelOf(method)),
        packed_(op.filter->Packed<PackedColumns>(method, op.filter->family(), op.filter->weights(),
                                                 !kernel_.makes_codes)),
        epilogue_(op.filter->family(), op, Type::kInt32, op.shape.outputs),
        w_(op.window),
        zero_point_(op.zero_point),
        together_(Together(w_.y)),
        parts_(packed_->blocks.size() - (packed_->blocks.back().skipped > 0)),
        starts_(packed_->lanes.size() * sizeof(int32_t)) {
    if (kernel_.makes_codes) codes_.emplace(op, packed_->lanes);
    std::transform(packed_->lanes.begin(), packed_->lanes.end(), starts_.data<int32_t>(),
                   [&](int64_t c) { return -op.zero_point * op.filter->weights().sums[c]; });

    // Blocks that share cache lines should find them still in the cache.
    constexpr int64_t kBandBytes = 128 << 10;
    const int64_t row_bytes = std::max<int64_t>(w_.y.stride * w_.x.input * w_.channels, 1);
    const double macs = 16.0 * OutputPixels(w_) * w_.channels * w_.x.kernel;
    const int64_t bands = std::max(DivideUp(w_.y.output * row_bytes, kBandBytes),
                                   DivideUp(WantedTiles(threads, macs), w_.batch * parts_));
    height_ = RoundUp(DivideUp(w_.y.output, std::max<int64_t>(bands, 1)), together_);
    bands_ = DivideUp(w_.y.output, height_);
    tiles_ = w_.batch * bands_ * parts_;

    const int64_t block_bytes = 4 * 4 * op.filter->family().lanes;  // A narrower one may fold.
    sums_at_ = Groups(w_.y.kernel) * (kStrip * w_.x.stride + w_.x.kernel) * block_bytes;
    // The epilogue reads whole vectors, from a skipped channel on.
    scratch_bytes_ = sums_at_ + together_ * kStrip * block_bytes + kCacheLine;
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    const int64_t part = tile % parts_, band = tile / parts_, image = band / bands_;
    const int64_t y0 = band % bands_ * height_, first_pixel = image * w_.y.output * w_.x.output;
    const int64_t end = part + 1 < parts_ ? part + 1 : packed_->blocks.size();
    const uint8_t* const x = operands.get<uint8_t>(kX);
    for (int64_t i = part; i < end; ++i) {
      const ChannelBlock& block = packed_->blocks[i];
      kernel_.run({.window = &w_,
                   .image = ImageBytes(w_) ? x + image * ImageBytes(w_) + block.channel : x,
                   .zero_point = zero_point_,
                   .y0 = y0,
                   .y1 = std::min(y0 + height_, w_.y.output),
                   .bytes = block.bytes,
                   .together = together_,
                   .weights = packed_->bytes.data() + block.lane * packed_->lane_bytes,
                   .start = starts_.data<int32_t>() + block.lane,
                   .staged = scratch.data,
                   .ahead = &scratch.ahead,
                   .codes = codes_ ? codes_->At(operands, first_pixel, block.channel, block.bytes,
                                                block.lane)
                                   : CodeBlock{},
                   .sums = reinterpret_cast<int32_t*>(scratch.data + sums_at_),
                   .destination = epilogue_.To(operands),
                   .first_pixel = first_pixel,
                   .channel = block.channel,
                   .skipped = block.skipped});
    }
    return true;
  }

 private:
  const Kernel& kernel_;
  const std::shared_ptr<const PackedColumns> packed_;
  const PreparedEpilogue epilogue_;
  std::optional<CodeEpilogue> codes_;
  const Window w_;
  const uint8_t zero_point_;
  const int64_t together_, parts_;
  const Buffer starts_;
  int64_t height_, bands_, sums_at_;
};

}  // namespace

bool Handles(const ConvMethod& method, const ConvOp& op) {
  const Axis& x = op.window.x;
  return !op.dynamic && op.shape.inputs == 1 && op.shape.outputs == op.shape.groups &&
         op.shape.outputs >= kNarrowest && Groups(op.shape.height) == Groups(x.kernel) &&
         x.stride <= 2 && x.dilation == 1 && (x.kernel == 3 || x.kernel == 5 || x.kernel == 7) &&
         (!KernelOf(method).makes_codes || (!op.has_residual && CodeEpilogue::Suits(op)));
}

Cost CostOf(const ConvMethod& method, const ConvOp& op) {
  constexpr double kStaging = 2;  // cycles for a vector of words
  const Family& family = op.filter->family();
  const Window& w = op.window;
  const int64_t groups = Groups(w.y.kernel), together = Together(w.y);
  const int64_t channels = RoundUp(w.channels, kNarrowest), dots = groups * w.x.kernel;
  const double per_vector = dots * 2 * family.lanes / family.word_gemm.macs_per_cycle +
                            kStaging * groups * w.x.stride / together;
  const double per_pixel = per_vector * channels / family.lanes +
                           (KernelOf(method).makes_codes ? CodeCycles(op, channels)
                                                         : FinishingCycles(family, op, channels));
  Cost cost = CostWithWeights(per_pixel * w.batch * w.y.output * RoundUp(w.x.output, kPixels),
                              4 * dots * together * channels);
  cost.row_multiple = together;
  return cost;
}

std::unique_ptr<Layer> Prepare(const ConvMethod& method, const ConvOp& op, int threads) {
  return std::make_unique<InterleavedLayer>(method, op, threads);
}

}  // namespace octet::interleaved
