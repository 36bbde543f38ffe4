#include "tf_ops/core/conv_depthwise.h"

#include <numeric>

#include "tf_ops/core/window.h"

namespace octet {
namespace {

// A task's outputs, at most. Its staged rows then stay in the first-level cache.
constexpr int64_t kTileRows = 14, kTileColumns = 28;

// Splits `size` into the fewest equal parts of at most `most`, and gives their size.
int64_t EvenPart(int64_t size, int64_t most) { return DivideUp(size, DivideUp(size, most)); }

// Turns each thread's share of `count` items around.
int64_t Backwards(int64_t item, int64_t count, int64_t threads) {
  const int64_t share = DivideUp(count, threads), first = item / share * share;
  return std::min(first + share, count) - 1 - (item - first);
}

}  // namespace

bool DepthwiseConv::Handles(const Weights& weights, const Window& window) {
  // Staged rows grow with the stride and the span; past these, gathering patches is leaner.
  constexpr int64_t kMaxStride = 8, kMaxSpan = 1024;
  return weights.shape.inputs == 1 && weights.shape.outputs == weights.shape.groups &&
         window.x.stride <= kMaxStride && window.x.kernel * window.x.dilation <= kMaxSpan &&
         window.y.kernel <= kMaxSpan;
}

DepthwiseConv::DepthwiseConv(const Family& family, const Weights& weights)
    : kernel_(family.depthwise),
      groups_(DivideUp(weights.shape.width, kernel_.taps)),
      block_words_((1 + weights.shape.height * groups_) * kernel_.block),
      packed_(DivideUp(weights.shape.outputs, kernel_.block) * block_words_ * sizeof(int32_t)) {
  const FilterShape& shape = weights.shape;
  const int bits = 32 / kernel_.taps;
  for (int64_t c = 0; c < shape.outputs; ++c) {
    uint32_t* const column =
        packed_.data<uint32_t>() + c / kernel_.block * block_words_ + c % kernel_.block;
    column[0] = weights.sums[c];
    for (int64_t ky = 0; ky < shape.height; ++ky) {
      for (int64_t kx = 0; kx < shape.width; ++kx) {
        const uint32_t field = weights.Row(ky * shape.width + kx, 0)[c] & ((1 << bits) - 1);
        column[(1 + ky * groups_ + kx / kernel_.taps) * kernel_.block] |=
            field << (kx % kernel_.taps * bits);
      }
    }
  }
}

void DepthwiseConv::Run(const Pool& pool, const Window& w, const Operand& x,
                        const Destination& to) const {
  const int64_t height = EvenPart(w.y.output, kTileRows), bands = DivideUp(w.y.output, height);
  const int64_t width = EvenPart(w.x.output, kTileColumns), strips = DivideUp(w.x.output, width);
  const int64_t block = kernel_.block, blocks = DivideUp(w.channels, block);

  // Words are needed only where some output's group of taps starts.
  const int64_t group_span = kernel_.taps * w.x.dilation;
  const int64_t column_step = groups_ > 1 ? std::gcd(w.x.stride, group_span) : w.x.stride;
  const auto columns = [&](int64_t pixels) {
    return ((pixels - 1) * w.x.stride + (groups_ - 1) * group_span) / column_step + 1;
  };
  const int64_t scratch_words = (kDepthwisePixels + w.y.kernel * columns(width)) * block;

  // Going backwards, a thread first reads what the layer before wrote last, and last writes what
  // the next layer reads first. Both are then still in its cache.
  const int64_t tiles = w.batch * bands * strips, threads = std::max(pool.threads(), 1);
  const auto run = [&](int64_t task, Scratch& scratch) {
    const int64_t channel = task % blocks * block, tile = Backwards(task / blocks, tiles, threads);
    const int64_t x0 = tile % strips * width, x1 = std::min(x0 + width, w.x.output);
    const int64_t y0 = tile / strips % bands * height, image = tile / strips / bands;
    const int32_t* const packed = packed_.data<int32_t>() + task % blocks * block_words_;
    auto* const sums = reinterpret_cast<int32_t*>(scratch.data);
    kernel_.run({&w, static_cast<const uint8_t*>(x.data) + image * ImageBytes(w),
                 static_cast<uint8_t>(x.zero_point), image * w.y.output * w.x.output, y0,
                 std::min(y0 + height, w.y.output), x0, x1, channel,
                 std::min(block, w.channels - channel), packed + block, packed, columns(x1 - x0),
                 column_step, sums + kDepthwisePixels * block, sums, to});
  };
  ParallelFor(pool, tiles * blocks, scratch_words * sizeof(int32_t), run);
}

}  // namespace octet
