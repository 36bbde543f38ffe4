// Convolution with one input and one output per group.
#ifndef TF_OPS_CORE_CONV_DEPTHWISE_H_
#define TF_OPS_CORE_CONV_DEPTHWISE_H_

#include "tf_ops/core/weights.h"
#include "tf_ops/core/workers.h"

namespace octet {

class DepthwiseConv {
 public:
  static bool Handles(const Weights& weights, const Window& window);

  DepthwiseConv(const Family& family, const Weights& weights);

  void Run(const Pool& pool, const Window& window, const Operand& x, const Destination& to) const;

 private:
  const Depthwise& kernel_;
  const int64_t groups_;       // of taps, in a kernel row
  const int64_t block_words_;  // per block of channels: the weight sums, then the weights
  const Buffer packed_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_DEPTHWISE_H_
