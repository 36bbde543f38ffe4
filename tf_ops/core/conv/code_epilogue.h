// An epilogue in the form that a micro-kernel applies to the sums in its registers.
#ifndef TF_OPS_CORE_CONV_CODE_EPILOGUE_H_
#define TF_OPS_CORE_CONV_CODE_EPILOGUE_H_

#include <vector>

#include "tf_ops/core/conv/filter.h"

namespace octet {

class CodeEpilogue {
 public:
  // Whether CodeBlock gives this operation's bits for every input.
  static bool Suits(const ConvOp& op);

  // A kernel's lane i holds channel `lanes[i]`.
  CodeEpilogue(const ConvOp& op, const std::vector<int64_t>& lanes);
  // Lanes in the order of the channels.
  explicit CodeEpilogue(const ConvOp& op);

  // For the outputs from `pixel` and `channel` on, whose parameters start at `lane`.
  CodeBlock At(const Operands& operands, int64_t pixel, int64_t channel, int64_t channels,
               int64_t lane) const {
    const int64_t at = pixel * block_.stride + channel;
    CodeBlock block = block_;
    block.residual = operands.in[kResidual] ? operands.get<uint8_t>(kResidual) + at : nullptr;
    block.out = static_cast<uint8_t*>(operands.out) + at;
    block.scale += lane;
    block.bias += lane;
    block.residual_scale += lane;
    block.channels = channels;
    return block;
  }

 private:
  Buffer parameters_;
  CodeBlock block_;
};

// Roughly what a kernel takes to finish `count` outputs in this way.
double CodeCycles(const ConvOp& op, double count);

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_CODE_EPILOGUE_H_
