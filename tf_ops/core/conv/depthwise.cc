#include "tf_ops/core/conv/depthwise.h"

#include <numeric>

#include "tf_ops/core/base/prepared_epilogue.h"
#include "tf_ops/core/base/window.h"

namespace octet {
namespace {

// A tile's outputs, at most. Its staged rows then stay in the first-level cache.
constexpr int64_t kTileRows = 14, kTileColumns = 28;

// Splits `size` into the fewest equal parts of at most `most`, and gives their size.
int64_t EvenPart(int64_t size, int64_t most) { return DivideUp(size, DivideUp(size, most)); }

// Turns each thread's share of `count` items around.
int64_t Backwards(int64_t item, int64_t count, int64_t threads) {
  const int64_t share = DivideUp(count, threads), first = item / share * share;
  return std::min(first + share, count) - 1 - (item - first);
}

// For each block of channels: the weight sums, then the weights as DepthwiseArgs has them.
struct PackedTaps {
  PackedTaps(const Depthwise& kernel, const Weights& weights)
      : groups(DivideUp(weights.shape.width, kernel.taps)),
        block_words((1 + weights.shape.height * groups) * kernel.block),
        words(DivideUp(weights.shape.outputs, kernel.block) * block_words * sizeof(int32_t)) {
    const FilterShape& shape = weights.shape;
    const int bits = 32 / kernel.taps;
    for (int64_t c = 0; c < shape.outputs; ++c) {
      uint32_t* const column =
          words.data<uint32_t>() + c / kernel.block * block_words + c % kernel.block;
      column[0] = weights.sums[c];
      for (int64_t ky = 0; ky < shape.height; ++ky) {
        for (int64_t kx = 0; kx < shape.width; ++kx) {
          const uint32_t field = weights.Row(ky * shape.width + kx, 0)[c] & ((1 << bits) - 1);
          column[(1 + ky * groups + kx / kernel.taps) * kernel.block] |=
              field << (kx % kernel.taps * bits);
        }
      }
    }
  }

  const int64_t groups;  // of taps, in a kernel row
  const int64_t block_words;
  const Buffer words;
};

class DepthwiseLayer : public Layer {
 public:
  DepthwiseLayer(const ConvMethod& method, const ConvOp& op, int threads)
      : kernel_(op.filter->family().depthwise),
        taps_(op.filter->Packed<PackedTaps>(method, kernel_, op.filter->weights())),
        epilogue_(op.filter->family(), op, Type::kInt32, op.shape.outputs),
        w_(op.window),
        zero_point_(op.zero_point),
        threads_(threads),
        height_(EvenPart(w_.y.output, kTileRows)),
        width_(EvenPart(w_.x.output, kTileColumns)),
        bands_(DivideUp(w_.y.output, height_)),
        strips_(DivideUp(w_.x.output, width_)),
        blocks_(DivideUp(w_.channels, kernel_.block)),
        group_span_(kernel_.taps * w_.x.dilation),
        // Words are needed only where some output's group of taps starts.
        column_step_(taps_->groups > 1 ? std::gcd(w_.x.stride, group_span_) : w_.x.stride) {
    tiles_ = w_.batch * bands_ * strips_ * blocks_;
    scratch_bytes_ =
        (kDepthwisePixels + w_.y.kernel * Columns(width_)) * kernel_.block * sizeof(int32_t);
  }

  bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const override {
    // Going backwards, a thread first reads what the layer before wrote last, and last writes what
    // the next layer reads first. Both are then still in its cache.
    const int64_t area = Backwards(tile / blocks_, tiles_ / blocks_, threads_);
    const int64_t block = kernel_.block, channel = tile % blocks_ * block;
    const int64_t x0 = area % strips_ * width_, x1 = std::min(x0 + width_, w_.x.output);
    const int64_t y0 = area / strips_ % bands_ * height_, image = area / strips_ / bands_;
    const int32_t* const packed =
        taps_->words.data<int32_t>() + tile % blocks_ * taps_->block_words;
    auto* const sums = reinterpret_cast<int32_t*>(scratch.data);
    kernel_.run({.window = &w_,
                 .image = operands.get<uint8_t>(kX) + image * ImageBytes(w_),
                 .zero_point = zero_point_,
                 .first_pixel = image * w_.y.output * w_.x.output,
                 .y0 = y0,
                 .y1 = std::min(y0 + height_, w_.y.output),
                 .x0 = x0,
                 .x1 = x1,
                 .channel = channel,
                 .channels = std::min(block, w_.channels - channel),
                 .weights = packed + block,
                 .weight_sums = packed,
                 .columns = Columns(x1 - x0),
                 .column_step = column_step_,
                 .ring = sums + kDepthwisePixels * block,
                 .sums = sums,
                 .destination = epilogue_.To(operands)});
    return true;
  }

 private:
  int64_t Columns(int64_t pixels) const {
    return ((pixels - 1) * w_.x.stride + (taps_->groups - 1) * group_span_) / column_step_ + 1;
  }

  const Depthwise& kernel_;
  const std::shared_ptr<const PackedTaps> taps_;
  const PreparedEpilogue epilogue_;
  const Window w_;
  const uint8_t zero_point_;
  const int64_t threads_, height_, width_, bands_, strips_, blocks_, group_span_, column_step_;
};

bool Handles(const ConvMethod&, const ConvOp& op) {
  // Staged rows grow with the stride and the span; past these, gathering patches is leaner.
  constexpr int64_t kMaxStride = 8, kMaxSpan = 1024;
  const Window& w = op.window;
  return !op.dynamic && op.shape.inputs == 1 && op.shape.outputs == op.shape.groups &&
         w.x.stride <= kMaxStride && w.x.kernel * w.x.dilation <= kMaxSpan &&
         w.y.kernel <= kMaxSpan;
}

Cost CostOf(const ConvMethod&, const ConvOp& op) {
  const Family& family = op.filter->family();
  const int64_t dots = op.shape.height * DivideUp(op.shape.width, family.depthwise.taps);
  const double per_pixel =
      family.depthwise.cycles_per_dot * dots * DivideUp(op.shape.outputs, family.lanes) +
      FinishingCycles(family, op, op.shape.outputs);
  return CostWithWeights(OutputPixels(op.window) * per_pixel, 4 * dots * op.shape.outputs);
}

std::unique_ptr<Layer> PrepareLayer(const ConvMethod& method, const ConvOp& op, int threads) {
  return std::make_unique<DepthwiseLayer>(method, op, threads);
}

}  // namespace

const ConvMethod kDepthwise = {"depthwise", Handles, CostOf, PrepareLayer};

}  // namespace octet
