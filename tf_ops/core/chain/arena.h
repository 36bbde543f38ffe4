// Places a chain's own tensors in one block of memory. A place is used again once its tensor has
// been read for the last time.
#ifndef TF_OPS_CORE_CHAIN_ARENA_H_
#define TF_OPS_CORE_CHAIN_ARENA_H_

#include "tf_ops/core/chain/chain.h"

namespace octet {

class ArenaLayout {
 public:
  // Throws std::bad_alloc, also for a size that no memory could have.
  ArenaLayout(const Chain& chain, const std::vector<Segment>& segments);

  int64_t bytes() const { return bytes_; }

  // A tensor's memory. `external` has an entry for each tensor, of which the external ones count.
  void* Address(int tensor, void* const* external, uint8_t* arena) const {
    if (tensor == Chain::kAbsent) return nullptr;
    return offsets_[tensor] == kNone ? external[tensor] : arena + offsets_[tensor];
  }

 private:
  static constexpr int64_t kNone = -1;

  std::vector<int64_t> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CHAIN_ARENA_H_
