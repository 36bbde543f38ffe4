// Test buffers that end at an inaccessible page, so that any overrun faults.
#ifndef TESTS_CORE_GUARDED_H_
#define TESTS_CORE_GUARDED_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace octet::test {

// Copies share the memory.
class Guarded {
 public:
  explicit Guarded(int64_t size = 0) : size_(size) {
    const int64_t page = sysconf(_SC_PAGESIZE), usable = (size + page - 1) / page * page;
    void* const base =
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) std::abort();
    uint8_t* const end = static_cast<uint8_t*>(base) + usable;
    if (mprotect(end, page, PROT_NONE)) std::abort();
    data_.reset(end - size, [=](uint8_t*) { munmap(base, usable + page); });
  }

  template <class T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(data_.get());
  }
  int64_t size() const { return size_; }

 private:
  std::shared_ptr<uint8_t> data_;
  int64_t size_;
};

}  // namespace octet::test

#endif  // TESTS_CORE_GUARDED_H_
