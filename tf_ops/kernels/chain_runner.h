// Runs model ops on the CPU: one node, or the many of a chain. It keeps a plan for each set of
// shapes and parameters that it has met.
#ifndef TF_OPS_KERNELS_CHAIN_RUNNER_H_
#define TF_OPS_KERNELS_CHAIN_RUNNER_H_

#include <deque>
#include <shared_mutex>

#include "tf_ops/core/conv/methods.h"
#include "tf_ops/kernels/filter_cache.h"
#include "tf_ops/kernels/readers.h"

namespace octet {

// Values are numbered: the inputs of a call, then the constants, then the output of each node.
class ChainRunner {
 public:
  ChainRunner(const tensorflow::DataTypeVector& input_types, std::vector<Tensor> constants);

  // `inputs` are values that exist already. A node's output can be no parameter of another.
  absl::Status AddNode(const tensorflow::NodeDef& node, std::vector<int> inputs);
  // Makes a node's output the kernel's next one.
  absl::Status AddOutput(int value, tensorflow::DataType type);

  // Thread-safe. Throws std::bad_alloc.
  absl::Status Run(OpKernelContext* context, absl::Span<const Tensor* const> inputs);

 private:
  struct Node {
    std::string name;
    std::unique_ptr<Reader> reader;
    std::vector<int> inputs;
    FilterCache<Filter> filters;
  };

  struct Value {
    tensorflow::DataType type;
    bool is_parameter = false;  // of some node, and not its weights
  };

  struct Call;
  struct Description;
  struct Prepared;

  const Tensor& TensorOf(const Call& call, int value) const;
  absl::Status Blame(const Node& node, const absl::Status& status) const;
  absl::StatusOr<Description> Describe(const Call& call);
  absl::Status DescribeNode(const Call& call, int index, std::vector<NodeInput>* values,
                            Description* description);
  absl::StatusOr<std::vector<void*>> Locate(const Call& call, const Description& description) const;
  absl::Status RunTrial(const Call& call, const Description& description, void* const* external);
  std::shared_ptr<const Prepared> Find(const Call& call);
  void Keep(std::shared_ptr<const Prepared> prepared);

  const int inputs_;
  const std::vector<Tensor> constants_;
  const int first_result_;
  std::vector<Value> values_;
  std::deque<Node> nodes_;
  std::vector<int> outputs_;
  bool has_weights_ = false;

  ObservationClock clock_;
  std::shared_mutex mutex_;
  std::deque<std::shared_ptr<const Prepared>> prepared_;  // the newest first
};

}  // namespace octet

#endif  // TF_OPS_KERNELS_CHAIN_RUNNER_H_
