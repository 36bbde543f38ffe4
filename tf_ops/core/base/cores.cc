#include "tf_ops/core/base/cores.h"

#include <sys/prctl.h>

#include <cstdlib>
#include <cstring>

namespace octet {
namespace {

bool Get(cpu_set_t* set) { return sched_getaffinity(0, sizeof *set, set) == 0; }
bool Set(const cpu_set_t& set) { return sched_setaffinity(0, sizeof set, &set) == 0; }

// A systemd service's filter of system calls may kill it for setting an affinity.
bool IsFilteredService() {
  static const bool is_service = std::getenv("INVOCATION_ID");
  return is_service && prctl(PR_GET_SECCOMP) != 0;
}

}  // namespace

void Cores::Leave() const {
  const int core = Current();
  cpu_set_t allowed, others, all;
  if (core < 0 || core >= CPU_SETSIZE || !CPU_ISSET(core, &set_) || !Get(&allowed)) return;
  CPU_AND(&others, &allowed, &set_);
  CPU_XOR(&others, &others, &allowed);
  if (!CPU_COUNT(&others) || IsFilteredService() || !Set(others)) return;
  // A thread that only its container limited must still follow when the container's cores change.
  std::memset(&all, 0xff, sizeof all);
  if (!Set(all) || !Get(&all) || !CPU_EQUAL(&all, &allowed)) Set(allowed);
}

}  // namespace octet
