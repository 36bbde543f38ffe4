// The arithmetic of QuantizedConv2DAndRelu. docs/ops/quantized-conv2d-and-relu.md defines it.
#ifndef TF_OPS_CORE_STOCK_AFFINE_CONV_H_
#define TF_OPS_CORE_STOCK_AFFINE_CONV_H_

#include <memory>
#include <mutex>
#include <vector>

#include "tf_ops/core/base/types.h"
#include "tf_ops/core/base/workers.h"
#include "tf_ops/core/stock/affine.h"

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

// The same in float64 throughout, for whatever the core cannot take and as an oracle.
std::vector<Range> PlainAffineConvRelu(const Pool& pool, const AffineConv& conv, const void* x,
                                       const void* w, void* out);

// The rest is the planning that the CUDA kernels share.

// True if both sides are 8 bits wide, padding has a code, and no sum can leave int32.
bool FitsCore(const AffineConv& conv);

inline int64_t UnsignedZeroPoint(const Affine& a) { return a.zero_point() - LowestCode(a.type); }

// The filter's zero point for each output channel, counted from the code `origin` above the lowest.
template <typename T>
std::vector<T> FilterZeroPoints(const AffineConv& conv, int64_t origin) {
  std::vector<T> points;
  for (const Affine& filter : conv.filter) points.push_back(UnsignedZeroPoint(filter) - origin);
  points.resize(conv.shape.outputs, T{points.front()});
  return points;
}

// A sum of channel c is stored as the code zero_point + int32(sum * factors[c] + 0.5).
struct Encodings {
  std::vector<double> factors;
  int32_t zero_point = 0;
  std::vector<Range> ranges;  // one for each entry of `conv.filter`
};

// `peaks` holds the largest sum of each output channel.
Encodings ChooseEncodings(const AffineConv& conv, std::vector<double> peaks);

}  // namespace octet

#endif  // TF_OPS_CORE_STOCK_AFFINE_CONV_H_
