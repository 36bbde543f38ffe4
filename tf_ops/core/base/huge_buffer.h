// Long-lived memory on huge pages. Every call streams through all the packed weights, and on small
// pages it would wait for the translation of each, twice over in a virtual machine.
#ifndef TF_OPS_CORE_BASE_HUGE_BUFFER_H_
#define TF_OPS_CORE_BASE_HUGE_BUFFER_H_

#include "tf_ops/core/base/memory.h"

namespace octet {

// As Buffer. Those that are not tiny lie side by side in shared slabs. Making one takes a lock.
class HugeBuffer {
 public:
  HugeBuffer() = default;
  explicit HugeBuffer(int64_t size);

  template <class T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }
  int64_t size() const { return size_; }

 private:
  std::shared_ptr<uint8_t> data_;
  int64_t size_ = 0;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_HUGE_BUFFER_H_
