// A compiler or a CPU that nobody has tried must not give wrong numbers quietly. So before a family
// is used, each of its kernels runs on a small case and is compared with the reference.
#ifndef TF_OPS_CORE_FAMILIES_SELF_CHECK_H_
#define TF_OPS_CORE_FAMILIES_SELF_CHECK_H_

#include <string>

#include "tf_ops/core/base/family.h"

namespace octet {

// Names the first kernel that is wrong, or gives "". Throws std::bad_alloc.
std::string SelfCheck(const Family& family);

}  // namespace octet

#endif  // TF_OPS_CORE_FAMILIES_SELF_CHECK_H_
