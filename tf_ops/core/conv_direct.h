// Any convolution, as a matrix product over a few gathered patches at a time.
#ifndef TF_OPS_CORE_CONV_DIRECT_H_
#define TF_OPS_CORE_CONV_DIRECT_H_

#include "tf_ops/core/weights.h"
#include "tf_ops/core/workers.h"

namespace octet {

class DirectConv {
 public:
  DirectConv(const Family& family, const Weights& weights);

  void Run(const Pool& pool, const Window& window, const Operand& x, const Destination& to) const;

 private:
  const Family& family_;
  const Weights& weights_;
  // Groups too narrow to fill a vector are multiplied `merged_` at a time, with zeros between them.
  const int64_t merged_, groups_, inputs_;
  const Panels panels_;  // of one merged group
  const Buffer packed_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_DIRECT_H_
