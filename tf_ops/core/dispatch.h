#ifndef TF_OPS_CORE_DISPATCH_H_
#define TF_OPS_CORE_DISPATCH_H_

#include <vector>

#include "tf_ops/core/family.h"

namespace octet {

// The families that this CPU and operating system can run, slowest first.
std::vector<const Family*> SupportedFamilies();

}  // namespace octet

#endif  // TF_OPS_CORE_DISPATCH_H_
