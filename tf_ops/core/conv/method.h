// A way to convolve: one row of the table in methods.cc. All give the same bits.
#ifndef TF_OPS_CORE_CONV_METHOD_H_
#define TF_OPS_CORE_CONV_METHOD_H_

#include "tf_ops/core/base/layer.h"
#include "tf_ops/core/conv/filter.h"

namespace octet {

// The family is that of the operation's filter.
struct ConvMethod {
  const char* name;
  bool (*handles)(const ConvMethod&, const ConvOp&);
  Cost (*cost)(const ConvMethod&, const ConvOp&);
  std::unique_ptr<Layer> (*prepare)(const ConvMethod&, const ConvOp&, int threads);
  const Gemm* gemm = nullptr;  // the kernels of a family's own method
};

// For arithmetic that overlaps, mostly, with one pass over the weights in memory.
Cost CostWithWeights(double arithmetic_cycles, int64_t weight_bytes);

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_METHOD_H_
