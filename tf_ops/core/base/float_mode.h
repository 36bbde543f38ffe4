#ifndef TF_OPS_CORE_BASE_FLOAT_MODE_H_
#define TF_OPS_CORE_BASE_FLOAT_MODE_H_

#include <cstdint>

namespace octet {

// While it lives, this thread rounds to nearest and keeps subnormals. TensorFlow's threads flush
// them to zero, and x86, Arm and CUDA disagree on where flushing starts.
class IeeeFloatMode {
 public:
  IeeeFloatMode();
  ~IeeeFloatMode();
  IeeeFloatMode(const IeeeFloatMode&) = delete;
  IeeeFloatMode& operator=(const IeeeFloatMode&) = delete;

 private:
  uint64_t saved_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_FLOAT_MODE_H_
