// The operations that map elements or rows to their like. Preparing may throw std::bad_alloc.
#ifndef TF_OPS_CORE_ROWS_ELEMENTWISE_H_
#define TF_OPS_CORE_ROWS_ELEMENTWISE_H_

#include "tf_ops/core/base/layer.h"

namespace octet {

std::unique_ptr<Layer> Prepare(const AddOp& op, const Target& target);
std::unique_ptr<Layer> Prepare(const MultiplyOp& op, const Target& target);
// A NaN gets code 0.
std::unique_ptr<Layer> Prepare(const QuantizeOp& op, const Target& target);
std::unique_ptr<Layer> Prepare(const DequantizeOp& op, const Target& target);
std::unique_ptr<Layer> Prepare(const RowOp& any, const Target& target);
std::unique_ptr<Layer> Prepare(const ConcatOp& op, const Target& target);

}  // namespace octet

#endif  // TF_OPS_CORE_ROWS_ELEMENTWISE_H_
