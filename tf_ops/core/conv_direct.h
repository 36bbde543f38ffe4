// Any convolution, as a matrix product over a few gathered patches at a time.
#ifndef TF_OPS_CORE_CONV_DIRECT_H_
#define TF_OPS_CORE_CONV_DIRECT_H_

#include "tf_ops/core/weights.h"
#include "tf_ops/core/workers.h"

namespace octet {

class DirectConv {
 public:
  // Whether the family's chained kernel beats its plain one on these weights, by a sample of them.
  static bool ChainsPay(const Family& family, const Weights& weights);

  DirectConv(const Family& family, const Weights& weights, bool chained);

  void Run(const Pool& pool, const Window& window, const Operand& x, const Destination& to) const;

  // For a matrix. Returns false if some row's results are NaN.
  bool Run(const Pool& pool, const FloatRows& x, const Destination& to) const;

 private:
  struct Layout;
  struct Part;

  // Leaves in the scratch the sums of `a`'s rows, whose codes have this zero point.
  void Multiply(const Layout& layout, const Part& part, const uint8_t* a, int64_t stride,
                int zero_point, uint8_t* scratch) const;

  // The filter as one matrix for each group. Groups too narrow to fill a vector are multiplied
  // `merged` at a time, with zeros between them.
  struct Matrices {
    Matrices(const Gemm& gemm, int lanes, const Weights& weights);

    int64_t panel_count() const { return groups * panels_per_group; }
    int64_t channel(int64_t panel) const { return panel % panels_per_group * panels.width(); }
    // Both append to `out`. The second gives what PackChains does.
    void Pack(int64_t panel, std::vector<uint8_t>* out) const;
    double PackChained(int64_t panel, std::vector<uint8_t>* out) const;

    const Weights& weights;
    const int64_t merged, groups, inputs;
    const Panels panels;
    const int64_t panels_per_group;
  };

  const Family& family_;
  const Gemm& gemm_;
  const Matrices matrices_;
  Buffer packed_;
  std::vector<int64_t> starts_;  // of each panel in `packed_`, and the end
};

}  // namespace octet

#endif  // TF_OPS_CORE_CONV_DIRECT_H_
