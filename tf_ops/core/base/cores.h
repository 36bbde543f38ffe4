// Which core a thread runs on. In a virtual machine Linux often wakes a thread on its waker's core
// while another core idles, and takes milliseconds to part the two.
#ifndef TF_OPS_CORE_BASE_CORES_H_
#define TF_OPS_CORE_BASE_CORES_H_

#include <sched.h>

namespace octet {

// A set of cores. Numbers that it cannot hold, such as -1, are left out.
class Cores {
 public:
  static int Current() { return sched_getcpu(); }

  void Add(int core) {
    if (core >= 0 && core < CPU_SETSIZE) CPU_SET(core, &set_);
  }

  // If the calling thread is on one of these, moves it to another core that it may use, if there is
  // one. Its affinity is then as it was.
  void Leave() const;

 private:
  cpu_set_t set_ = {};
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_CORES_H_
