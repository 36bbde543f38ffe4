// Epilogues in the forms that a micro-kernel applies to each tile of its own sums.
#ifndef TF_OPS_CORE_CONV_OWN_EPILOGUE_H_
#define TF_OPS_CORE_CONV_OWN_EPILOGUE_H_

#include <vector>

#include "tf_ops/core/conv/filter.h"

namespace octet {

// Moves the parameters on by `lanes`, and the tensors by `elements`.
template <class Block>
Block Moved(Block block, int64_t lanes, int64_t elements) {
  block.scale += lanes;
  block.bias += lanes;
  block.residual_scale += lanes;
  if constexpr (std::is_same_v<Block, FloatBlock>) {
    block.offsets += lanes;
    block.activation_scale += lanes;
  }
  if (block.residual) block.residual += elements;
  block.out += elements;
  return block;
}

// At most `count` channels of a block, from `first` on.
template <class Block>
Block Columns(Block block, int64_t first, int64_t count) {
  block.channels = std::min(count, block.channels - first);
  return Moved(block, first, first);
}

template <class Block>
class OwnEpilogue {
 public:
  // For the outputs from `pixel` and `channel` on, whose parameters start at `lane`.
  Block At(const Operands& operands, int64_t pixel, int64_t channel, int64_t channels,
           int64_t lane) const {
    Block block = block_;
    block.residual = static_cast<decltype(block.residual)>(operands.in[kResidual]);
    block.out = static_cast<decltype(block.out)>(operands.out);
    block.channels = channels;
    return Moved(block, lane, pixel * block.stride + channel);
  }

 protected:
  OwnEpilogue(const ConvOp& op, const std::vector<int64_t>& lanes);

  Block block_ = {};

 private:
  Buffer parameters_;
};

class CodeEpilogue : public OwnEpilogue<CodeBlock> {
 public:
  // Whether CodeBlock gives this operation's bits for every input.
  static bool Suits(const ConvOp& op);

  // A kernel's lane i holds channel `lanes[i]`.
  CodeEpilogue(const ConvOp& op, const std::vector<int64_t>& lanes);
  // Lanes in the order of the channels.
  explicit CodeEpilogue(const ConvOp& op);
};

// Its blocks lack their `encodings`.
class FloatEpilogue : public OwnEpilogue<FloatBlock> {
 public:
  static bool Suits(const ConvOp& op);

  explicit FloatEpilogue(const ConvOp& op);

 private:
  Buffer offsets_;
};

// Roughly what a kernel takes to finish `count` codes in this way.
double CodeCycles(const ConvOp& op, double count);

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_OWN_EPILOGUE_H_
