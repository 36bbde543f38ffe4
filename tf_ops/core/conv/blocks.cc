#include "tf_ops/core/conv/blocks.h"

#include "tf_ops/core/base/window.h"
#include "tf_ops/core/conv/direct.h"

namespace octet {
namespace {

constexpr int SwapMiddle(int i) { return (i & ~3) | (i & 1) << 1 | (i & 2) >> 1; }

// T is the type of the row's inputs.
template <class T>
void StageBlocks(uint8_t* row, int64_t blocks) {
  const T* from = reinterpret_cast<const T*>(row);
  auto* const staged = reinterpret_cast<StagedBlock*>(row + blocks * kBlockInputs * sizeof(T));
  for (int64_t b = 0; b < blocks; ++b, from += kBlockInputs) {
    StagedBlock block = {};
    for (int i = 0; i < kBlockInputs; ++i) block.sum += from[i];
    for (int i = 0; i < kBlockInputs; ++i)
      block.inputs[i] = from[sizeof(T) == 2 ? SwapMiddle(i) : i];
    staged[b] = block;
  }
}

class BlockProduct : public Product {
 public:
  BlockProduct(const Family& family, const Weights& weights)
      : Product(family.block_gemm, family.lanes, weights), lanes_(family.lanes) {
    const int64_t blocks = panels().steps();
    const bool swaps = gemm().input == Input::kWords;
    const int8_t* block = weights.data;
    for (int64_t n = 0; n < weights.shape.outputs; ++n) {
      const int64_t c = n % panels().width(), width = panels().vectors(n - c) * lanes_;
      uint8_t* to = panel(0, n - c);
      for (int64_t b = 0; b < blocks; ++b, block += kBlockBytes, to += kBlockBytes * width) {
        for (int i = 0; i < kCodeBytes; ++i) {
          to[(i / 4 * width + c) * 4 + i % 4] = block[swaps ? SwapMiddle(i) : i];
        }
        to[kMultiplierAt * width + c] = block[kMultiplierAt];
        to[kOffsetAt * width + c] = block[kOffsetAt];
      }
    }
  }

  int64_t RowBytes() const override {
    return Product::RowBytes() + panels().steps() * sizeof(StagedBlock);
  }

  int64_t ExtraBytes(int64_t) const override { return Product::RowBytes() * panels().width(); }

  bool stages() const override { return true; }

  // Only products with per-row scales have blocks, and they stage their rows in place. The weights
  // that fill up the last block are not 0, so their inputs must be.
  void Stage(const uint8_t*, int64_t, const uint8_t*, const Rows& rows) const override {
    const Input input = gemm().input;
    const auto stage = input == Input::kWords   ? StageBlocks<int16_t>
                       : input == Input::kBytes ? StageBlocks<uint8_t>
                                                : StageBlocks<int8_t>;
    for (int64_t r = 0; r < rows.count; ++r) {
      uint8_t* const row = rows.data + r * rows.stride;
      std::fill(row + inputs() * SizeOf(input), row + Product::RowBytes(), 0);
      if (rows.count <= kFewRows) stage(row, panels().steps());
    }
  }

 private:
  const int lanes_;
};

bool Handles(const ConvMethod&, const ConvOp& op) { return op.shape.bits == 4; }

Cost CostOf(const ConvMethod&, const ConvOp& op) {
  const double macs = 1.0 * OutputPixels(op.window) * op.shape.inputs * op.shape.outputs;
  return CostWithWeights(macs / op.filter->family().block_gemm.macs_per_cycle,
                         StoredBytes(op.shape));
}

std::unique_ptr<Layer> Prepare(const ConvMethod& method, const ConvOp& op, int threads) {
  const Filter& filter = *op.filter;
  return PrepareDirect(op, filter.Packed<BlockProduct>(method, filter.family(), filter.weights()),
                       threads);
}

}  // namespace

const ConvMethod kBlocks = {"4-bit", Handles, CostOf, Prepare};

}  // namespace octet
