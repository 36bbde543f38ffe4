#include "tf_ops/core/base/cores.h"

#include <sched.h>
#include <sys/prctl.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "tf_ops/core/base/memory.h"

namespace octet {
namespace {

struct alignas(kCacheLine) Core {
  std::atomic<int> claims{0};
};
Core cores[CPU_SETSIZE];

int CurrentCore() { return static_cast<unsigned>(sched_getcpu()) % CPU_SETSIZE; }
bool IsClaimed(int core) { return cores[core].claims.load(std::memory_order_relaxed) > 0; }

bool Get(cpu_set_t* set) { return sched_getaffinity(0, sizeof *set, set) == 0; }
bool Set(const cpu_set_t& set) { return sched_setaffinity(0, sizeof set, &set) == 0; }

// A systemd service's filter of system calls may kill it for setting an affinity.
bool IsFilteredService() {
  static const bool is_service = std::getenv("INVOCATION_ID");
  return is_service && prctl(PR_GET_SECCOMP) != 0;
}

void MoveToFreeCore() {
  cpu_set_t allowed, free, all;
  if (!Get(&allowed)) return;
  free = allowed;
  for (int core = 0, left = CPU_COUNT(&allowed); left > 0; ++core) {
    if (!CPU_ISSET(core, &allowed)) continue;
    --left;
    if (IsClaimed(core)) CPU_CLR(core, &free);
  }
  if (!CPU_COUNT(&free) || IsFilteredService() || !Set(free)) return;
  // A thread that only its container limited must still follow when the container's cores change.
  std::memset(&all, 0xff, sizeof all);
  if (!Set(all) || !Get(&all) || !CPU_EQUAL(&all, &allowed)) Set(allowed);
}

}  // namespace

CoreClaim::CoreClaim() {
  if (IsClaimed(CurrentCore())) MoveToFreeCore();
  core_ = CurrentCore();
  cores[core_].claims.fetch_add(1, std::memory_order_relaxed);
}

CoreClaim::~CoreClaim() { cores[core_].claims.fetch_sub(1, std::memory_order_relaxed); }

}  // namespace octet
