// Convolution without gathering: the product reads each patch where it lies. Only padding needs a
// copy, of the part of the image under a tile, which is many times smaller than its patches.
#ifndef TF_OPS_CORE_CONV_INDIRECT_H_
#define TF_OPS_CORE_CONV_INDIRECT_H_

#include "tf_ops/core/conv/method.h"

namespace octet {

extern const ConvMethod kIndirect;

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_INDIRECT_H_
