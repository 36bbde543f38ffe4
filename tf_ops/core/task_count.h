#ifndef TF_OPS_CORE_TASK_COUNT_H_
#define TF_OPS_CORE_TASK_COUNT_H_

#include <algorithm>

#include "tf_ops/core/workers.h"

namespace octet {

// How many tasks `macs` multiply-adds are worth cutting into, so that the threads end together.
inline int64_t WantedTasks(const Pool& pool, double macs) {
  constexpr double kTasksPerThread = 8, kSmallestTask = 1 << 16;
  return pool.threads() < 2 ? 1 : std::min(kTasksPerThread * pool.threads(), macs / kSmallestTask);
}

}  // namespace octet

#endif  // TF_OPS_CORE_TASK_COUNT_H_
