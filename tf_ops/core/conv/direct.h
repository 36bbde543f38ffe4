// Any convolution, as a matrix product over a few gathered patches at a time.
#ifndef TF_OPS_CORE_CONV_DIRECT_H_
#define TF_OPS_CORE_CONV_DIRECT_H_

#include "tf_ops/core/conv/method.h"
#include "tf_ops/core/conv/product.h"

namespace octet {

// On the family's plain matrix kernel.
extern const ConvMethod kDirect;

// The same driver for any product, which takes `cycles_per_pixel`.
Cost DirectCost(const ConvOp& op, double cycles_per_pixel);
std::unique_ptr<Layer> PrepareDirect(const ConvOp& op, std::shared_ptr<const Product> product,
                                     int threads);

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_DIRECT_H_
