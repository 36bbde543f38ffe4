// Operations that run one after another, and the tensors between them.
#ifndef TF_OPS_CORE_CHAIN_CHAIN_H_
#define TF_OPS_CORE_CHAIN_CHAIN_H_

#include <vector>

#include "tf_ops/core/base/operation.h"

namespace octet {

struct Chain {
  static constexpr int kAbsent = -1;

  // With three axes or more, the first is the batch and the second the rows. Any other tensor is
  // one row.
  struct Tensor {
    int64_t bytes() const { return batch * rows * row_bytes; }

    int64_t batch = 1, rows = 1, row_bytes = 0;
    bool external = false;  // The caller has its memory: it is an input or an output.
  };

  // Its tensors are numbered by their place in `tensors`. No output is empty.
  struct Step {
    Operation operation;
    std::vector<int> inputs;  // in the order of Operands::in
    int output = kAbsent;
  };

  // For each tensor, the last step that reads it. It is past the end for an external one, and
  // kAbsent if there is none.
  std::vector<int> LastReaders() const {
    std::vector<int> last(tensors.size(), kAbsent);
    for (size_t s = 0; s < steps.size(); ++s) {
      for (const int input : steps[s].inputs) {
        if (input != kAbsent) last[input] = s;
      }
    }
    for (size_t t = 0; t < tensors.size(); ++t) {
      if (tensors[t].external) last[t] = steps.size();
    }
    return last;
  }

  std::vector<Tensor> tensors;
  std::vector<Step> steps;
};

// Steps [first, end) of a chain, which run as one layer. Several steps are fused: each tile takes
// `strip_rows` rows of the last one's output through all of them.
struct Segment {
  int first = 0, end = 0;
  int64_t strip_rows = 0;
};

}  // namespace octet

#endif  // TF_OPS_CORE_CHAIN_CHAIN_H_
