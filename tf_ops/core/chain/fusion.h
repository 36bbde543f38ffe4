// Runs several steps as one layer, whose tiles are strips of rows. A strip passes through all the
// steps on one thread, so the tensors between them are only a few rows in that thread's cache.
#ifndef TF_OPS_CORE_CHAIN_FUSION_H_
#define TF_OPS_CORE_CHAIN_FUSION_H_

#include "tf_ops/core/chain/operations.h"

namespace octet {

// The tensors that a segment reads and does not make, in the order in which its layer takes them.
std::vector<int> InputsOf(const Chain& chain, const Segment& segment);

// Every step of the segment has RowsOf. The outputs of all but the last are read, by its steps
// alone, and it has at most kMaxOperands inputs. Throws std::bad_alloc.
std::unique_ptr<Layer> Fuse(const Chain& chain, const Segment& segment, const Family& family);

}  // namespace octet

#endif  // TF_OPS_CORE_CHAIN_FUSION_H_
