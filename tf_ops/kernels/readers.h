// Reads a node of a model op as an Operation of the core, and refuses bad attributes and shapes.
// The CPU kernels, chains and the GPU kernels all start here.
#ifndef TF_OPS_KERNELS_READERS_H_
#define TF_OPS_KERNELS_READERS_H_

#include <memory>
#include <vector>

#include "tf_ops/core/base/operation.h"
#include "tf_ops/kernels/kernel_util.h"

namespace octet {

// The model ops have readers, and so have the stock ops that move codes between them.
bool HasReader(const std::string& op);
bool IsModelOp(const std::string& op);

// Registers one kernel for all model ops. The result is for a static variable.
bool RegisterModelKernels(const char* device,
                          tensorflow::OpKernel* (*create)(OpKernelConstruction*));

// Only a parameter needs its data, which the operation then points to.
struct NodeInput {
  TensorShape shape;
  const void* data = nullptr;
};

// A parameter whose values are left to the device to check, since they may be in its memory.
struct ValueCheck {
  absl::Status Run(const float* values, int64_t count) const;

  int input;
  const char* name;
  bool steps = false;  // Otherwise they only have to be finite.
};

struct Work {
  Operation operation;
  TensorShape shape;  // of the output
  std::vector<ValueCheck> checks;
};

class Reader {
 public:
  static constexpr int kWeights = 1;  // the input that holds those of a ConvOp or a RecurrentOp
  static constexpr int kAbsent = -1;

  static absl::StatusOr<std::unique_ptr<Reader>> Create(const tensorflow::NodeDef& node);
  virtual ~Reader() = default;

  const tensorflow::DataTypeVector& input_types() const { return input_types_; }
  tensorflow::DataType output_type() const { return output_type_; }

  // For each of Operands::in, its input or kAbsent. All other inputs are parameters.
  const std::vector<int>& operands() const { return operands_; }
  bool IsOperand(int input) const { return std::count(operands_.begin(), operands_.end(), input); }

  absl::StatusOr<Work> Read(absl::Span<const NodeInput> inputs) const;

  // The message for an input with a value that has no code.
  virtual const char* refusal() const { return "x holds NaN, which has no int8 form"; }

  // A node's attributes, in the form that WindowAttrs reads.
  struct Attrs {
    template <class T>
    absl::Status GetAttr(const char* name, T* value) const {
      return tensorflow::GetNodeAttr(node, name, value);
    }

    const tensorflow::NodeDef& node;
  };

 protected:
  virtual absl::Status Init(const Attrs&) { return absl::OkStatus(); }
  virtual absl::Status Describe(absl::Span<const NodeInput> inputs, Work* work) const = 0;

  std::vector<int> operands_ = {0};

 private:
  tensorflow::DataTypeVector input_types_;
  tensorflow::DataType output_type_;
};

}  // namespace octet

#endif  // TF_OPS_KERNELS_READERS_H_
