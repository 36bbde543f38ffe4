// Chooses which steps of a chain to fuse.
#ifndef TF_OPS_CORE_CHAIN_SCHEDULE_H_
#define TF_OPS_CORE_CHAIN_SCHEDULE_H_

#include "tf_ops/core/base/layer.h"
#include "tf_ops/core/chain/chain.h"

namespace octet {

// The segments, in order, that are expected to take the least time.
std::vector<Segment> Schedule(const Chain& chain, const Target& target);

// A segment for each step.
std::vector<Segment> Unfused(const Chain& chain);

// For each step, the first one that a segment ending with it may start at.
std::vector<int> EarliestStarts(const Chain& chain);

}  // namespace octet

#endif  // TF_OPS_CORE_CHAIN_SCHEDULE_H_
