// The CPU kernels of the model ops and of their chains.
#include <numeric>

#include "absl/strings/numbers.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"
#include "tf_ops/kernels/chain_runner.h"

namespace octet {
namespace {

using TensorPointers = absl::InlinedVector<const Tensor*, 16>;

// A model op by itself is a chain of one.
class ModelKernel : public Kernel {
 public:
  explicit ModelKernel(OpKernelConstruction* context)
      : Kernel(context), runner_(input_types(), {}) {
    std::vector<int> inputs(num_inputs());
    std::iota(inputs.begin(), inputs.end(), 0);
    OP_REQUIRES_OK(context, runner_.AddNode(context->def(), inputs));
    OP_REQUIRES_OK(context, runner_.AddOutput(num_inputs(), output_type(0)));
  }

 private:
  absl::Status Run(OpKernelContext* context) override {
    TensorPointers inputs;
    for (int i = 0; i < num_inputs(); ++i) inputs.push_back(&context->input(i));
    return runner_.Run(context, inputs);
  }

  ChainRunner runner_;
};

// As ReadVariableOp does.
absl::Status ReadVariable(OpKernelContext* context, int input, tensorflow::DataType type,
                          Tensor* value) {
  const Tensor& handles = context->input(input);
  if (handles.NumElements() == 0) return Invalid("a variable's handle is empty");
  const auto& handle = handles.flat<tensorflow::ResourceHandle>()(0);
  tensorflow::core::RefCountPtr<tensorflow::Var> variable;
  if (const absl::Status found = LookupResource(context, handle, &variable); !found.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "variable ", handle.name(), " was deleted or never initialized: ", found.message()));
  }
  const tensorflow::tf_shared_lock lock(*variable->mu());
  const Tensor& held = *variable->tensor();
  if (held.dtype() != type || !held.IsInitialized()) {
    return Invalid("variable ", handle.name(), " holds no value of type ", DataTypeString(type));
  }
  if (!variable->copy_on_read_mode.load()) {
    *value = held;
    return absl::OkStatus();
  }
  // Sparse updates write such a variable in place, whoever holds its buffer.
  TF_RETURN_IF_ERROR(context->allocate_temp(type, held.shape(), value));
  std::copy_n(held.tensor_data().data(), held.TotalBytes(), static_cast<char*>(value->data()));
  return absl::OkStatus();
}

// ops/model_ops.cc describes the attributes.
class ChainKernel : public Kernel {
 public:
  explicit ChainKernel(OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, Init(context));
  }

 private:
  absl::Status Init(OpKernelConstruction* context) {
    std::vector<Tensor> constants;
    std::vector<std::string> nodes;
    std::vector<int> results;
    TF_RETURN_IF_ERROR(context->GetAttr("value_types", &types_));
    TF_RETURN_IF_ERROR(context->GetAttr("constants", &constants));
    TF_RETURN_IF_ERROR(context->GetAttr("nodes", &nodes));
    TF_RETURN_IF_ERROR(context->GetAttr("results", &results));
    const auto gives = [](tensorflow::DataType input, tensorflow::DataType value) {
      return DataTypeCanUseMemcpy(value) && (input == value || input == tensorflow::DT_RESOURCE);
    };
    if (results.size() != output_types().size() ||
        !std::equal(input_types().begin(), input_types().end(), types_.begin(), types_.end(),
                    gives)) {
      return Invalid("value_types and results must match the chain's inputs and outputs");
    }
    runner_.emplace(types_, std::move(constants));
    for (const std::string& serialized : nodes) {
      tensorflow::NodeDef node;
      if (!node.ParseFromString(serialized)) return Invalid("nodes must hold NodeDefs");
      std::vector<int> inputs(node.input_size());
      for (int i = 0; i < node.input_size(); ++i) {
        if (!absl::SimpleAtoi(node.input(i), &inputs[i]))
          return Invalid(node.input(i), " is no number");
      }
      TF_RETURN_IF_ERROR(runner_->AddNode(node, std::move(inputs)));
    }
    for (int i = 0; i < num_outputs(); ++i) {
      TF_RETURN_IF_ERROR(runner_->AddOutput(results[i], output_type(i)));
    }
    return absl::OkStatus();
  }

  absl::Status Run(OpKernelContext* context) override {
    std::vector<Tensor> variables;
    variables.reserve(num_inputs());
    TensorPointers inputs;
    for (int i = 0; i < num_inputs(); ++i) {
      inputs.push_back(&context->input(i));
      if (input_type(i) != tensorflow::DT_RESOURCE) continue;
      TF_RETURN_IF_ERROR(ReadVariable(context, i, types_[i], &variables.emplace_back()));
      inputs.back() = &variables.back();
    }
    return runner_->Run(context, inputs);
  }

  tensorflow::DataTypeVector types_;
  std::optional<ChainRunner> runner_;
};

[[maybe_unused]] const bool registered = RegisterModelKernels(
    tensorflow::DEVICE_CPU, [](OpKernelConstruction* context) -> tensorflow::OpKernel* {
      return new ModelKernel(context);
    });

REGISTER_KERNEL_BUILDER(Name("_OctetChain").Device(tensorflow::DEVICE_CPU), ChainKernel);

}  // namespace
}  // namespace octet
