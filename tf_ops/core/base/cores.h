// Keeps working threads on cores of their own. In a virtual machine Linux often wakes a thread on a
// busy core while another idles, and takes milliseconds to part the two.
#ifndef TF_OPS_CORE_BASE_CORES_H_
#define TF_OPS_CORE_BASE_CORES_H_

namespace octet {

// Claims the calling thread's core while it lives. If another claim is on that core, the thread
// first moves to one without any, if it may use such a one. Its affinity is then as it was.
class CoreClaim {
 public:
  CoreClaim();
  CoreClaim(const CoreClaim&) = delete;
  ~CoreClaim();

 private:
  int core_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_CORES_H_
