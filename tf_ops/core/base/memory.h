// Size arithmetic and aligned memory for the drivers.
#ifndef TF_OPS_CORE_BASE_MEMORY_H_
#define TF_OPS_CORE_BASE_MEMORY_H_

#include <cstdint>
#include <cstring>
#include <memory>
#include <new>

#include "tf_ops/core/base/types.h"

namespace octet {

constexpr int64_t kCacheLine = 64;

static constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
static constexpr int64_t RoundUp(int64_t a, int64_t b) { return DivideUp(a, b) * b; }
static constexpr int64_t SizeOf(Type type) { return type == Type::kUint8 ? 1 : 4; }

// The smallest odd number of cache lines that holds `bytes`. Rows that far apart spread over all
// the sets of a cache.
static constexpr int64_t SpreadStride(int64_t bytes) {
  return (DivideUp(bytes, kCacheLine) | 1) * kCacheLine;
}

// Zeroed bytes that start on a cache line. Throws std::bad_alloc.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t size)
      : data_(static_cast<uint8_t*>(::operator new (size, std::align_val_t{kCacheLine}))),
        size_(size) {
    std::memset(data_.get(), 0, size);
  }

  template <class T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }
  int64_t size() const { return size_; }

 private:
  struct Free {
    void operator()(uint8_t* p) const { ::operator delete (p, std::align_val_t{kCacheLine}); }
  };
  std::unique_ptr<uint8_t, Free> data_;
  int64_t size_ = 0;
};

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_MEMORY_H_
