// Waking a pool thread costs more than many layers take. So a thread that came to help one op
// lingers for a moment, and the same caller's next op finds it awake.
#include "tf_ops/core/base/workers.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include "tf_ops/core/base/cores.h"
#include "tf_ops/core/base/float_mode.h"

namespace octet {
namespace {

using Clock = std::chrono::steady_clock;

// A helper returns to the pool after this long without work...
constexpr auto kLinger = std::chrono::microseconds(100);
// ...and after this long in any case, so that a busy caller cannot starve the pool's other users.
constexpr auto kLongestStay = std::chrono::milliseconds(20);

// A share counts its tasks in 32 bits.
constexpr int64_t kMaxTasks = UINT32_MAX;

// Spins briefly, then offers the core to others: the awaited thread may be queued behind this one.
class Backoff {
 public:
  void Wait() {
    if (++spins_ % 64 == 0) return std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  }

 private:
  unsigned spins_ = 0;
};

// Gives this thread's scratch memory, grown to `bytes`. Throws std::bad_alloc.
uint8_t* ThreadScratch(int64_t bytes) {
  HugeBuffer& buffer = Workspace::Current().scratch;
#ifdef __SANITIZE_ADDRESS__
  if (buffer.size() > bytes) buffer = HugeBuffer(bytes);  // Spare bytes would hide an overrun.
#endif
  if (buffer.size() < bytes) buffer = HugeBuffer(bytes);
  return buffer.data();
}

// A range of tasks. Its owner takes from the front and other threads from the back.
class Share {
 public:
  void Set(uint64_t begin, uint64_t end) {
    range_.store(begin << 32 | end, std::memory_order_relaxed);
  }

  // Returns -1 when the share is empty.
  int64_t Take(bool front) {
    uint64_t range = range_.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t begin = range >> 32, end = range & UINT32_MAX;
      if (begin == end) return -1;
      const uint64_t rest = front ? range + (uint64_t{1} << 32) : range - 1;
      if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed)) {
        return front ? begin : end - 1;
      }
    }
  }

 private:
  std::atomic<uint64_t> range_{0};
};

}  // namespace

// One calling thread, in seat 0, and its helpers from one pool.
class Workspace::Team : public std::enable_shared_from_this<Team> {
 public:
  explicit Team(const Pool& pool) : pool_id_(pool.id()), seats_(std::max(pool.threads(), 1)) {}

  bool Serves(const Pool& pool) const {
    return pool.id() == pool_id_ && std::max(pool.threads(), 1) == static_cast<int>(seats_.size());
  }

  void Run(const Pool& pool, int64_t first, int64_t count, int64_t scratch_bytes,
           const Task& task) {
    std::optional<CoreClaim> claim;
    if (count > 1) claim.emplace();  // A single task may be over sooner than a move.
    const int64_t spare = std::clamp<int64_t>(pool.spare_threads(), 1, seats_.size());
    const int seats = static_cast<int>(std::min(count, spare));
    uint8_t* const scratch = ThreadScratch(scratch_bytes);
    for (int s = 0; s < seats; ++s) seats_[s].share.Set(count * s / seats, count * (s + 1) / seats);
    bool invited = false;
    for (int s = 1; s < seats; ++s) invited |= Invite(pool, s);
    job_ = {&task, first, scratch_bytes, seats};
    if (seats == 1) return Work(0, scratch);

    state_.fetch_add(kNextJob | kOpen, std::memory_order_release);
    if (invited) std::this_thread::yield();  // A helper that woke on this core can then leave it.
    Work(0, scratch);
    state_.fetch_and(~kOpen, std::memory_order_relaxed);
    for (Backoff backoff; state_.load(std::memory_order_acquire) & kInside;) backoff.Wait();
  }

  void Dismiss() {
    dismissed_.store(true, std::memory_order_relaxed);
    for (const Seat& seat : seats_) {
      for (Backoff backoff; seat.taken.load(std::memory_order_acquire);) backoff.Wait();
    }
    dismissed_.store(false, std::memory_order_relaxed);
  }

  const void* pool_id() const { return pool_id_; }

 private:
  // `state_` holds the job's number, whether helpers may still enter it, and how many are inside.
  // Helpers touch `job_` only while inside.
  static constexpr uint64_t kNextJob = uint64_t{1} << 32;
  static constexpr uint64_t kOpen = uint64_t{1} << 31;
  static constexpr uint64_t kInside = kOpen - 1;

  struct alignas(kCacheLine) Seat {
    Share share;
    std::atomic<bool> taken{false};  // by a helper that is present or queued in the pool
  };

  struct Job {
    const Task* task;
    int64_t first, scratch_bytes;
    int seats;
  };

  // Returns whether the seat was empty.
  bool Invite(const Pool& pool, int seat) {
    if (seats_[seat].taken.load(std::memory_order_acquire)) return false;
    std::function<void()> help = [self = shared_from_this(), seat] { self->Help(seat); };
    seats_[seat].taken.store(true, std::memory_order_relaxed);
    try {
      pool.Schedule(std::move(help));
    } catch (const std::bad_alloc&) {
      seats_[seat].taken.store(false, std::memory_order_relaxed);
      throw;
    }
    return true;
  }

  void Help(int seat) {
    const auto arrived = Clock::now();
    auto worked = arrived;
    uint64_t last_job = 0;
    bool needed = false;
    for (Backoff backoff;; backoff.Wait()) {
      uint64_t state = state_.load(std::memory_order_relaxed);
      if ((state & kOpen) && state / kNextJob != last_job) {
        const CoreClaim claim;  // before it enters, so that nobody waits for a move
        if (!state_.compare_exchange_weak(state, state + 1, std::memory_order_acquire)) continue;
        last_job = state / kNextJob;
        needed = seat < job_.seats;
        try {
          if (needed) Work(seat, ThreadScratch(job_.scratch_bytes));
        } catch (const std::bad_alloc&) {
          // This helper has taken no task yet, so the others do its share.
        }
        const bool leaving = Clock::now() - arrived > kLongestStay;
        // Freeing the seat before the job can end lets the very next one invite a successor.
        if (leaving) seats_[seat].taken.store(false, std::memory_order_release);
        state_.fetch_sub(1, std::memory_order_release);
        if (leaving) return;
        if (needed) worked = Clock::now();
      } else if (needed && (state & (kOpen | kInside)) && state / kNextJob == last_job) {
        worked = Clock::now();  // Others are still at their last tasks.
      } else if (dismissed_.load(std::memory_order_relaxed) || Clock::now() - worked > kLinger) {
        return seats_[seat].taken.store(false, std::memory_order_release);
      }
    }
  }

  // A task that threw would leave its outputs unwritten, and helpers inside a job that has gone.
  void Work(int seat, uint8_t* memory) noexcept {
    const IeeeFloatMode mode;
    const Job job = job_;
    Scratch scratch{memory};
    for (int i = 0; i < job.seats; ++i) {
      Share& share = seats_[(seat + i) % job.seats].share;
      for (int64_t index; (index = share.Take(i == 0)) >= 0;) {
        (*job.task)(job.first + index, scratch);
      }
    }
  }

  const void* const pool_id_;
  std::vector<Seat> seats_;
  alignas(kCacheLine) std::atomic<uint64_t> state_{0};
  std::atomic<bool> dismissed_{false};
  Job job_{};
};

Workspace& Workspace::Current() {
  thread_local Workspace workspace;
  return workspace;
}

void ParallelFor(const Pool& pool, int64_t count, size_t scratch_bytes, const Task& task) {
  auto& team = Workspace::Current().team;
  if (!team || !team->Serves(pool)) team = std::make_shared<Workspace::Team>(pool);
  for (int64_t first = 0; first < count; first += kMaxTasks) {
    team->Run(pool, first, std::min(count - first, kMaxTasks), scratch_bytes, task);
  }
}

void DismissHelpers(const Pool& pool) {
  const auto& team = Workspace::Current().team;
  if (team && team->pool_id() == pool.id()) team->Dismiss();
}

}  // namespace octet
