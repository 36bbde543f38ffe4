#include "tf_ops/core/base/huge_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <mutex>

namespace octet {
namespace {

constexpr int64_t kHugePage = 2 << 20, kSlabBytes = 16 << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::max();  // Neighbours hide an overrun.
#else
constexpr int64_t kSmallest = 16 << 10;
#endif

// Zeroed addresses, each of which is handed out once. Those not yet touched cost no memory.
class Slab {
 public:
  explicit Slab(int64_t bytes)
      : size_(RoundUp(bytes, kHugePage) + kHugePage),
        start_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED) throw std::bad_alloc();
    madvise(start_, size_, MADV_HUGEPAGE);  // only a hint
    used_ = -reinterpret_cast<uintptr_t>(start_) % kHugePage;
  }
  Slab(const Slab&) = delete;
  ~Slab() { munmap(start_, size_); }

  int64_t room() const { return size_ - used_; }

  uint8_t* Take(int64_t bytes) {
    used_ += bytes;
    return static_cast<uint8_t*>(start_) + used_ - bytes;
  }

 private:
  const int64_t size_;
  void* const start_;
  int64_t used_;
};

}  // namespace

HugeBuffer::HugeBuffer(int64_t size) : size_(size) {
  if (size < kSmallest) {
    const auto plain = std::make_shared<Buffer>(size);
    data_ = {plain, plain->data()};
    return;
  }
  // Never destroyed: pool threads may outlive the process's static objects.
  static auto& mutex = *new std::mutex;
  static auto& latest = *new std::weak_ptr<Slab>;
  const int64_t bytes = RoundUp(size, sysconf(_SC_PAGESIZE));
  const std::lock_guard<std::mutex> lock(mutex);
  std::shared_ptr<Slab> slab = latest.lock();
  if (!slab || slab->room() < bytes)
    latest = slab = std::make_shared<Slab>(std::max(bytes, kSlabBytes));
  // The pages go back at once, so that a lasting neighbour does not keep them.
  data_ = {slab->Take(bytes),
           [slab, bytes](uint8_t* data) { madvise(data, bytes, MADV_DONTNEED); }};
}

}  // namespace octet
