// A filter as packed matrices, and the product of a few rows of inputs with them.
#ifndef TF_OPS_CORE_CONV_PRODUCT_H_
#define TF_OPS_CORE_CONV_PRODUCT_H_

#include "tf_ops/core/base/huge_buffer.h"
#include "tf_ops/core/base/workers.h"
#include "tf_ops/core/conv/pieces.h"
#include "tf_ops/core/conv/weights.h"

namespace octet {

// There is one matrix for each group. Groups too narrow to fill a vector are multiplied several at
// a time, with zeros between them.
struct Matrices {
  explicit Matrices(const FilterShape& shape);

  int64_t count;
  int64_t merged, inputs, outputs, depth;  // of one: its groups, its channels and its rows
};

// A subclass may give the rows another form before they meet the weights.
class Product {
 public:
  // Rows of inputs in a tile's scratch memory.
  struct Rows {
    uint8_t* data;
    int64_t stride, count;
    uint8_t* extra;  // ExtraBytes(count) of them
  };

  // sums[row][n] = start[n] + the row's product with channel `first + n` of the group's matrix.
  struct Args {
    const uint8_t* a;
    int64_t stride, rows;
    uint8_t* extra;
    int64_t group, first, channels;
    const int32_t* start;
    int32_t* sums;                     // [row][kChunk]
    const CodeBlock* codes = nullptr;  // see GemmArgs for these three
    const Patches* patches = nullptr;
    const FloatBlock* floats = nullptr;
    const Pieces* pieces = nullptr;  // of the patches
    Ahead ahead = {};                // what to prefetch at the end, if not the following panel
  };

  // A patch is `runs` equal runs of taps, each padded to whole steps. A subclass packs any weights
  // that are not 8 bits.
  Product(const Gemm& gemm, int lanes, const Weights& weights, int64_t runs = 1);
  virtual ~Product() = default;

  const Gemm& gemm() const { return gemm_; }
  const Panels& panels() const { return panels_; }
  int64_t groups() const { return matrices_.count; }
  int64_t inputs() const { return matrices_.inputs; }  // channels, of a matrix

  // The panel with this first channel.
  Ahead Panel(int64_t group, int64_t first) const {
    return {panel(group, first), panels_.size(first)};
  }

  virtual int64_t RowBytes() const { return panels_.depth() * SizeOf(gemm_.input); }
  virtual int64_t ExtraBytes(int64_t rows) const;

  // Whether Multiply needs rows that Stage has seen, and whether that takes off their zero points.
  virtual bool stages() const { return false; }
  virtual bool centres() const { return false; }

  // `codes` may be the rows themselves. Each of its rows is read up to a multiple of 64.
  virtual void Stage(const uint8_t* /*codes*/, int64_t /*stride*/, const uint8_t* /*zero_points*/,
                     const Rows&) const {}

  virtual void Multiply(const Args& args) const;

 protected:
  uint8_t* panel(int64_t group, int64_t first) const {
    return packed_.data() + group * panels_.size() + first * panels_.column_bytes();
  }

 private:
  void Pack(const Weights& weights, int64_t group, int64_t first);

  const Gemm& gemm_;
  const Matrices matrices_;
  const int64_t runs_;
  const Panels panels_;
  const int64_t run_steps_;
  const HugeBuffer packed_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_PRODUCT_H_
