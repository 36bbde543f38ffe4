#include "tf_ops/core/base/recycler.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "tf_ops/core/base/memory.h"

namespace octet {
namespace {

constexpr int64_t kHugePage = RecycledBlock::kHugePage;
constexpr int kSlots = RecycledBlock::kMostIdleBytes / kHugePage;

// A block is one word: its address plus its number of pages. An empty slot holds 0.
void* AddressOf(uintptr_t block) { return reinterpret_cast<void*>(block / kHugePage * kHugePage); }
int64_t PagesOf(uintptr_t block) { return block % kHugePage; }

std::atomic<uintptr_t> idle[kSlots];
std::atomic<int64_t> idle_pages{0};  // counts a block from before it is in a slot
std::atomic<unsigned> next_home{0}, next_victim{0};

// Each thread starts its search elsewhere, and so tends to find the block that is in its cache.
std::atomic<uintptr_t>& Slot(int i) {
  thread_local const unsigned home = next_home++ * 9;
  return idle[(home + i) % kSlots];
}

void FreeOne() {
  const uintptr_t block = idle[next_victim++ % kSlots].exchange(0);
  idle_pages -= PagesOf(block);
  std::free(AddressOf(block));
}

}  // namespace

RecycledBlock::RecycledBlock(int64_t bytes) {
  const int64_t pages = DivideUp(bytes, kHugePage);
  if (pages == 0 || pages >= kHugePage) return;
  for (int i = 0; i < kSlots; ++i) {
    uintptr_t block = Slot(i).load(std::memory_order_relaxed);
    const bool fits = PagesOf(block) >= pages && PagesOf(block) <= pages + pages / 4;
    if (fits && Slot(i).compare_exchange_strong(block, 0)) {
      idle_pages -= PagesOf(block);
      block_ = block;
      return;
    }
  }
  void* data = std::aligned_alloc(kHugePage, pages * kHugePage);
  if (!data) {
    for (int i = 0; i < kSlots; ++i) FreeOne();
    if (!(data = std::aligned_alloc(kHugePage, pages * kHugePage))) return;
  }
  madvise(data, pages * kHugePage, MADV_HUGEPAGE);  // only a hint
  block_ = reinterpret_cast<uintptr_t>(data) + pages;
}

RecycledBlock::~RecycledBlock() {
  const int64_t pages = PagesOf(block_);
  if (pages && pages <= kSlots) {
    idle_pages += pages;
    for (int i = 0; i < kSlots && idle_pages > kSlots; ++i) FreeOne();
    for (int i = 0; i < kSlots && idle_pages <= kSlots; ++i) {
      if (uintptr_t empty = 0; Slot(i).compare_exchange_strong(empty, block_)) return;
    }
    idle_pages -= pages;
  }
  std::free(data());
}

uint8_t* RecycledBlock::data() const { return static_cast<uint8_t*>(AddressOf(block_)); }

}  // namespace octet
