// Checks of how threads move between cores. Each describes a fault, or gives "".
#ifndef TESTS_CORE_MOVING_H_
#define TESTS_CORE_MOVING_H_

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "tf_ops/core/base/cores.h"

namespace octet::test {

inline bool LeavesItsCore() {
  const CoreClaim first;
  const int before = sched_getcpu();
  const CoreClaim second;
  return sched_getcpu() != before;
}

// As systemd starts a service with SystemCallFilter=~@resources. Call it before any thread starts.
inline std::string FilteredServiceFault() {
  const pid_t child = fork();
  if (child == 0) {
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter{4, rules};
    setenv("INVOCATION_ID", "1", 1);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
    LeavesItsCore();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0 ? "" : "it was killed";
}

// With one, two and all cores allowed. Linux may move the thread back, so it has a few tries.
inline std::string LeavingFault() {
  unsetenv("INVOCATION_ID");
  cpu_set_t all, allowed = {}, one, after;
  sched_getaffinity(0, sizeof all, &all);
  bool can_move = true;  // A sandbox may refuse, or only pretend.
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &all)) continue;
    CPU_SET(core, &allowed);
    const int count = CPU_COUNT(&allowed);
    if (count > 2 && count < CPU_COUNT(&all)) continue;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    if (sched_setaffinity(0, sizeof one, &one)) return "";
    sched_setaffinity(0, sizeof all, &all);
    can_move &= sched_getcpu() == core;
    sched_setaffinity(0, sizeof allowed, &allowed);
    int moves = 0;
    for (int i = 0; i < 10; ++i) moves += LeavesItsCore();
    sched_getaffinity(0, sizeof after, &after);
    if (!CPU_EQUAL(&after, &allowed)) return "the affinity changed";
    if (can_move && (moves > 5) != (count > 1)) return std::to_string(moves) + " moves in 10";
  }
  return "";
}

}  // namespace octet::test

#endif  // TESTS_CORE_MOVING_H_
