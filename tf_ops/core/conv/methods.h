// Convolution, depthwise convolution and matrix product on the CPU: the choice of a method.
#ifndef TF_OPS_CORE_CONV_METHODS_H_
#define TF_OPS_CORE_CONV_METHODS_H_

#include <atomic>
#include <vector>

#include "tf_ops/core/conv/method.h"

namespace octet {

// The methods that handle the operation.
std::vector<const ConvMethod*> MethodsFor(const ConvOp& op);

// The operation's own method, or else the cheapest.
const ConvMethod& MethodOf(const ConvOp& op);

Cost Estimate(const ConvOp& op);

// The target's family is that of the filter. Throws std::bad_alloc.
std::unique_ptr<Layer> Prepare(const ConvOp& op, const Target& target);

// Shows an input to the methods whose cost depends on the data, if the family has any. Returns
// whether that changed which method is the cheapest. Throws std::bad_alloc.
bool Observe(const ConvOp& op, const void* x);

// Says on which calls to observe. The first is often a warm-up on zeros, so the intervals start
// short.
class ObservationClock {
 public:
  bool Tick() {
    const uint32_t call = calls_.fetch_add(1, std::memory_order_relaxed);
    return call % 64 == 0 || call == 1 || call == 4 || call == 16;
  }

 private:
  std::atomic<uint32_t> calls_{0};
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_METHODS_H_
