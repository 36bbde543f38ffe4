// Large blocks of memory that serve one call after another. malloc would return them to the system
// each time, and faulting them in again is slow.
#ifndef TF_OPS_CORE_BASE_RECYCLER_H_
#define TF_OPS_CORE_BASE_RECYCLER_H_

#include <cstdint>
#include <utility>

namespace octet {

// Whole huge pages, with arbitrary contents. Taking and returning them holds no lock.
class RecycledBlock {
 public:
  static constexpr int64_t kHugePage = 2 << 20;
  // The process keeps at most this much idle.
  static constexpr int64_t kMostIdleBytes = 128 << 20;

  // data() is null if the memory cannot be had.
  explicit RecycledBlock(int64_t bytes);
  RecycledBlock(RecycledBlock&& other) : block_(std::exchange(other.block_, 0)) {}
  ~RecycledBlock();

  uint8_t* data() const;

 private:
  uintptr_t block_ = 0;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_RECYCLER_H_
