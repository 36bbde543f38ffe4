// Runs a chain, with one block of memory and one team of threads.
#ifndef TF_OPS_CORE_CHAIN_PLAN_H_
#define TF_OPS_CORE_CHAIN_PLAN_H_

#include <optional>

#include "tf_ops/core/base/layer.h"
#include "tf_ops/core/chain/arena.h"

namespace octet {

// A prepared chain. Calls may overlap, each with an arena of its own. Throws std::bad_alloc.
class Plan {
 public:
  // With the segments that Schedule chooses, or with given ones.
  Plan(Chain chain, const Target& target);
  Plan(const Chain& chain, const std::vector<Segment>& segments, const Target& target);

  int64_t arena_bytes() const { return layout_->bytes(); }

  // ArenaLayout explains the memory. Returns false if some step met a value that has no code; the
  // outputs are then unwritten.
  bool Run(const Pool& pool, void* const* external, uint8_t* arena) const;

 private:
  struct Stage {
    std::unique_ptr<Layer> layer;
    std::vector<int> inputs;
    int output;
  };

  void Build(const Chain& chain, const std::vector<Segment>& segments, const Target& target);

  std::optional<ArenaLayout> layout_;
  std::vector<Stage> stages_;
};

// Runs a chain step by step, and prepares each only once it has observed its input. That is how
// methods whose cost depends on the data get chosen, for this call and for later plans.
class Trial {
 public:
  struct Result {
    bool changed = false;        // Some step has another method now.
    std::optional<int> refused;  // The step that met a value without a code.
  };

  // `chain` must outlive the trial.
  explicit Trial(const Chain& chain);

  int64_t arena_bytes() const { return layout_.bytes(); }

  Result Run(const Target& target, const Pool& pool, void* const* external, uint8_t* arena) const;

 private:
  const Chain& chain_;
  const ArenaLayout layout_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CHAIN_PLAN_H_
