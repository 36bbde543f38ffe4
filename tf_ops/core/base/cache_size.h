// The cache that blocks of work are sized for.
#ifndef TF_OPS_CORE_BASE_CACHE_SIZE_H_
#define TF_OPS_CORE_BASE_CACHE_SIZE_H_

#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace octet {

// A core's second-level cache. With a smaller one, the third level is near enough.
inline int64_t OwnCacheBytes() {
  static const int64_t bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10);
  return bytes;
}

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_CACHE_SIZE_H_
