// Device memory for the tests, from the emulation or from a real GPU.
#ifndef TESTS_CUDA_MEMORY_H_
#define TESTS_CUDA_MEMORY_H_

#include <memory>
#include <vector>

#include "tf_ops/cuda/api.h"

namespace octet::test {

// An allocation of its own, so that a guard page or the sanitizer sees an overrun. May be null.
std::shared_ptr<void> DeviceMemory(int64_t bytes);

// The default stream, with scratch memory that lasts as long as this does.
class Arena {
 public:
  cuda::Queue queue() {
    const auto allocate = [](void* self, int64_t bytes) {
      return static_cast<Arena*>(self)->blocks_.emplace_back(DeviceMemory(bytes)).get();
    };
    return {nullptr, allocate, this};
  }

 private:
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace octet::test

#endif  // TESTS_CUDA_MEMORY_H_
