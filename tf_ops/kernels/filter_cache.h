// Keeps a kernel's packed weights from one call to the next.
#ifndef TF_OPS_KERNELS_FILTER_CACHE_H_
#define TF_OPS_KERNELS_FILTER_CACHE_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "tf_ops/kernels/kernel_util.h"

namespace octet {

// Weights are recognized by their buffer. An entry holds a reference to it, so TensorFlow neither
// reuses its address nor updates a resource variable's copy of it in place.
template <class Packed>
class FilterCache {
 public:
  struct Entry {
    Tensor tensor;
    FilterShape shape;
    std::unique_ptr<Packed> packed;

    bool IsFor(const Tensor& other) const {
      return other.data() == tensor.data() && other.SharesBufferWith(tensor);
    }
    bool Holds(const Tensor& other, const FilterShape& s) const {
      return IsFor(other) && s == shape;
    }
    // Nobody else has the weights, so no call can bring them again.
    bool IsOrphan() const { return tensor.RefCountIsOne(); }
  };

  // make() gives a StatusOr<unique_ptr<Packed>>.
  template <class Make>
  absl::StatusOr<std::shared_ptr<const Entry>> Get(const Tensor& tensor, const FilterShape& shape,
                                                   Make make) {
    // A node of a saved model only ever sees one filter, and finds it without a lock.
    if (has_first_.load(std::memory_order_acquire) && first_->Holds(tensor, shape)) return first_;

    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<const Entry> entry = Find(entries_, tensor, shape);
    if (!entry) {
      Evict();
      TF_ASSIGN_OR_RETURN(entry, Shared(tensor, shape, make));
      entries_.push_back(entry);
      if (!first_) first_ = entry;
      has_first_.store(true, std::memory_order_release);
    }
    return entry;
  }

 private:
  // Eager calls with equal attributes share one kernel, whatever their weights.
  static constexpr size_t kMaxEntries = 64;

  using Entries = std::vector<std::shared_ptr<const Entry>>;

  static std::shared_ptr<const Entry> Find(const Entries& entries, const Tensor& tensor,
                                           const FilterShape& shape) {
    for (const auto& entry : entries) {
      if (entry->Holds(tensor, shape)) return entry;
    }
    return nullptr;
  }

  // Drops the weights that nobody else has, then the oldest. The first entry stays, for its
  // readers.
  void Evict() {
    if (entries_.empty()) return;
    const auto orphan = [](const auto& entry) { return entry->IsOrphan(); };
    entries_.erase(std::remove_if(entries_.begin() + 1, entries_.end(), orphan), entries_.end());
    if (entries_.size() == kMaxEntries) entries_.erase(entries_.begin() + 1);
  }

  // Each signature of a model has kernels of its own. They share one packed copy.
  template <class Make>
  static absl::StatusOr<std::shared_ptr<const Entry>> Shared(const Tensor& tensor,
                                                             const FilterShape& shape, Make make) {
    static auto& mutex = *new std::mutex;
    static auto& known = *new std::vector<std::weak_ptr<const Entry>>;
    {
      const std::lock_guard<std::mutex> lock(mutex);
      const auto expired = [](const auto& weak) { return weak.expired(); };
      known.erase(std::remove_if(known.begin(), known.end(), expired), known.end());
      for (const auto& weak : known) {
        if (auto entry = weak.lock(); entry && entry->Holds(tensor, shape)) return entry;
      }
    }
    TF_ASSIGN_OR_RETURN(std::unique_ptr<Packed> packed, make());
    auto entry = std::make_shared<const Entry>(Entry{tensor, shape, std::move(packed)});
    const std::lock_guard<std::mutex> lock(mutex);
    known.push_back(entry);
    return entry;
  }

  std::atomic<bool> has_first_{false};
  std::shared_ptr<const Entry> first_;
  std::mutex mutex_;
  Entries entries_;
};

}  // namespace octet

#endif  // TF_OPS_KERNELS_FILTER_CACHE_H_
