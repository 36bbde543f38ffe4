// Any convolution, as a matrix product over a few gathered patches at a time.
#ifndef TF_OPS_CORE_CONV_DIRECT_H_
#define TF_OPS_CORE_CONV_DIRECT_H_

#include "tf_ops/core/weights.h"
#include "tf_ops/core/workers.h"

namespace octet {

class DirectConv {
 public:
  // Without a screen, `screen` is kScreens and `limits` null.
  DirectConv(const Family& family, const Weights& weights, Screen screen,
             const ScreenLimits* limits);

  void Run(const Pool& pool, const Window& window, const Operand& x, const Destination& to) const;

  // For a matrix. Returns false if some row's results are NaN.
  bool Run(const Pool& pool, const FloatRows& x, const Destination& to) const;

 private:
  struct Layout;
  struct Part;

  // Screens rows into the scratch, if this product wants that.
  void Prepare(const Layout& layout, const Part& part, const uint8_t* codes, int64_t stride,
               const uint8_t* zero_points, uint8_t* scratch) const;

  // Leaves in the scratch the sums of `a`'s rows, whose codes have this zero point.
  void Multiply(const Layout& layout, const Part& part, const uint8_t* a, int64_t stride,
                int zero_point, uint8_t* scratch) const;

  // The filter as one matrix for each group. Groups too narrow to fill a vector are multiplied
  // `merged` at a time, with zeros between them.
  struct Matrices {
    Matrices(const Gemm& gemm, int lanes, const Weights& weights);

    int64_t panel_count() const { return groups * panels_per_group; }
    int64_t channel(int64_t panel) const { return panel % panels_per_group * panels.width(); }
    // Where the panel with this first channel lies among all the packed ones.
    int64_t start(int64_t group, int64_t first) const {
      return group * panels.size() + first * panels.depth();
    }
    void Pack(int64_t panel, int8_t* packed) const;

    const Weights& weights;
    const int64_t merged, groups, inputs;
    const Panels panels;
    const int64_t panels_per_group;
  };

  const Family& family_;
  const Gemm& gemm_;
  const ScreenLimits* const limits_;
  const bool centred_;
  const Matrices matrices_;
  const Buffer packed_;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_DIRECT_H_
