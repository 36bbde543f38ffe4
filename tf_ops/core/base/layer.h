// Prepare, then run. Preparing an operation for its shapes picks a method, packs the weights, cuts
// the output into tiles and resolves the epilogue. What is left for each call is arithmetic.
#ifndef TF_OPS_CORE_BASE_LAYER_H_
#define TF_OPS_CORE_BASE_LAYER_H_

#include <memory>

#include "tf_ops/core/base/family.h"
#include "tf_ops/core/base/operation.h"
#include "tf_ops/core/base/workers.h"

namespace octet {

// What a layer is prepared for. Any number of threads may run it; this many do so best.
struct Target {
  const Family& family;
  int threads;
};

// A prepared operation, whose output is not empty. It refers to the operation's filter and
// parameters, and does not change, so any number of calls may overlap.
class Layer {
 public:
  Layer() = default;
  Layer(const Layer&) = delete;
  virtual ~Layer() = default;

  int64_t tiles() const { return tiles_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }

  // Writes one tile of the output, on this thread and without allocating. The thread must be in
  // IeeeFloatMode. Returns false if the input holds a value that has no code, such as NaN, or a
  // length that is out of range.
  virtual bool Compute(int64_t tile, const Operands& operands, Scratch& scratch) const = 0;

  // The weights that a tile reads first, if it would wait for them. A model's weights do not stay
  // in a core's caches from one call to the next, so the tile before asks for them.
  virtual Ahead FirstWeights(int64_t /*tile*/) const { return {}; }

  // Computes every tile in the same way. `next` is what the thread will read after them.
  bool ComputeAll(const Operands& operands, uint8_t* scratch, Ahead next = {}) const;

  // Shares the tiles among the pool's threads. Throws std::bad_alloc.
  virtual bool Run(const Pool& pool, const Operands& operands, const Layer* next = nullptr) const;

 protected:
  int64_t tiles_ = 0, scratch_bytes_ = 0;
};

// A rough price of an operation. It decides between methods and between schedules, so it affects
// speed alone.
struct Cost {
  double cycles = 0;         // on one core
  int64_t weight_bytes = 0;  // as packed
  int row_multiple = 1;      // output rows are computed this many at a time
};

// How many tiles `macs` multiply-adds are worth cutting into, so that the threads end together.
int64_t WantedTiles(int threads, double macs);

}  // namespace octet

#endif  // TF_OPS_CORE_BASE_LAYER_H_
