// The arithmetic of QuantizedConv2DAndRelu. docs/ops/quantized-conv2d-and-relu.md defines it.
#ifndef TF_OPS_CORE_AFFINE_CONV_H_
#define TF_OPS_CORE_AFFINE_CONV_H_

#include <memory>
#include <mutex>
#include <vector>

#include "tf_ops/core/affine.h"
#include "tf_ops/core/types.h"
#include "tf_ops/core/workers.h"

namespace octet {

// All ranges are valid. `filter` has one entry, or one per output channel.
struct AffineConv {
  Window window;
  FilterShape shape;
  Affine input;
  std::vector<Affine> filter;
  CodeType out_type;
};

// Keeps the last filter packed. It compares contents, because a variable changes in place.
class AffineFilterCache {
 public:
  struct Entry;
  // `codes` are int8 or uint8. Thread-safe.
  std::shared_ptr<const Entry> Get(const FilterShape& shape, CodeType type, const void* codes);

 private:
  std::mutex mutex_;
  std::shared_ptr<const Entry> last_;
};

// Fills `out` and returns its range for each entry of `conv.filter`. A range is infinite if float32
// cannot hold it. Throws std::bad_alloc.
std::vector<Range> AffineConvRelu(const Pool& pool, const AffineConv& conv, const void* x,
                                  const void* w, AffineFilterCache& cache, void* out);

}  // namespace octet

#endif  // TF_OPS_CORE_AFFINE_CONV_H_
