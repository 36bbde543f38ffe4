// Convolution with one input and one output per group.
#ifndef TF_OPS_CORE_CONV_DEPTHWISE_H_
#define TF_OPS_CORE_CONV_DEPTHWISE_H_

#include "tf_ops/core/conv/method.h"

namespace octet {

extern const ConvMethod kDepthwise;

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_DEPTHWISE_H_
