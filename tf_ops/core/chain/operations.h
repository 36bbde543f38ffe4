// What a chain asks of an operation of any kind.
#ifndef TF_OPS_CORE_CHAIN_OPERATIONS_H_
#define TF_OPS_CORE_CHAIN_OPERATIONS_H_

#include "tf_ops/core/base/layer.h"
#include "tf_ops/core/chain/chain.h"

namespace octet {

// Throws std::bad_alloc.
std::unique_ptr<Layer> PrepareAny(const Operation& operation, const Target& target);

Cost CostOf(const Chain& chain, const Chain::Step& step, const Family& family);

// How the rows of a step's output follow from those of its first input, if a band of them can be
// computed by itself. Its other inputs then have the output's rows.
std::optional<Axis> RowsOf(const Chain& chain, const Chain::Step& step);

// The step's operation on a band of one sample, which has the rows `band`.
Operation Crop(const Chain& chain, const Chain::Step& step, const Axis& band);

}  // namespace octet

#endif  // TF_OPS_CORE_CHAIN_OPERATIONS_H_
