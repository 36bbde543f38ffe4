// 3 x 3 convolution of stride 1 by exact integer Winograd, in tiles of 2 x 2 or 4 x 4 outputs.
#ifndef TF_OPS_CORE_CONV_WINOGRAD_H_
#define TF_OPS_CORE_CONV_WINOGRAD_H_

#include "tf_ops/core/conv/method.h"

namespace octet {

extern const ConvMethod kWinograd2, kWinograd4;

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_WINOGRAD_H_
