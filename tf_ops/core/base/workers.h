// Runs tasks on the calling thread and on threads borrowed from the host's pool.
#ifndef TF_OPS_CORE_BASE_WORKERS_H_
#define TF_OPS_CORE_BASE_WORKERS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "tf_ops/core/base/huge_buffer.h"

namespace octet {

// The host's thread pool. The core starts no thread of its own.
class Pool {
 public:
  virtual ~Pool() = default;
  // How many threads may work on one op, the caller included.
  virtual int threads() const = 0;
  // How many of them are worth asking just now, when other callers need cores too.
  virtual int spare_threads() const { return threads(); }
  // Tells pools apart: the same for all objects that stand for one pool.
  virtual const void* id() const = 0;
  // Runs `work` on some thread, at any later time.
  virtual void Schedule(std::function<void()> work) const = 0;
};

// Memory that is worth prefetching. It may be empty.
struct Ahead {
  const uint8_t* data = nullptr;
  int64_t bytes = 0;
};

// One thread's memory during one ParallelFor. `data` is aligned to 64 bytes. A task may note in
// `holds` what it left there, so that the thread's next task need not prepare it again.
struct Scratch {
  uint8_t* data = nullptr;
  int64_t holds = -1;
  Ahead ahead = {};  // weights of the next layer, for this task to prefetch
};

using Task = std::function<void(int64_t index, Scratch& scratch)>;

// Runs tasks 0 to count - 1 and returns when all are done, with subnormal floats enabled in each.
// It never waits for a pool thread to become free. Each thread starts on its own contiguous share,
// so that successive layers leave a thread on the rows that it just wrote.
// Throws std::bad_alloc if the scratch buffers cannot be had. Tasks must not throw or nest.
void ParallelFor(const Pool& pool, int64_t count, size_t scratch_bytes, const Task& task);

// Helpers linger after ParallelFor, and some may not have started yet. This returns once none of
// the calling thread's is queued or running in `pool`, which may then go away. It does wait for a
// pool thread to become free.
void DismissHelpers(const Pool& pool);

// What a thread keeps between its calls of ParallelFor. A host with many passing callers can lend
// them a few of these.
struct Workspace {
  class Team;

  // The calling thread's. It may be swapped for another outside ParallelFor.
  static Workspace& Current();

  HugeBuffer scratch;
  std::shared_ptr<Team> team;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_WORKERS_H_
