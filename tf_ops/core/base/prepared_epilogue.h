// An epilogue, resolved to the loop that runs it.
#ifndef TF_OPS_CORE_BASE_PREPARED_EPILOGUE_H_
#define TF_OPS_CORE_BASE_PREPARED_EPILOGUE_H_

#include "tf_ops/core/base/block.h"
#include "tf_ops/core/base/operation.h"

namespace octet {

class PreparedEpilogue {
 public:
  PreparedEpilogue(const Family& family, const EpilogueOp& op, Type source, int64_t channels)
      : epilogue_(op.epilogue),
        finish_(family.finisher(source, op.epilogue, op.has_residual)),
        channels_(channels) {}

  Destination To(const Operands& operands) const {
    return {.epilogue = &epilogue_,
            .finish = finish_,
            .residual = operands.in[kResidual],
            .out = operands.out,
            .channels = channels_};
  }

 private:
  Epilogue epilogue_;
  Finisher finish_;
  int64_t channels_;
};

// Roughly what the epilogue takes for `count` outputs.
inline double FinishingCycles(const Family& family, const EpilogueOp& op, double count) {
  constexpr double kPlain = 2.5, kActivation = 10;  // for each vector
  return (op.epilogue.activation == Activation::kNone ? kPlain : kActivation) * count /
         family.lanes;
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_PREPARED_EPILOGUE_H_
