// XLA cannot compile the ops. Its own error for a missing kernel does not say what to do.
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/graph.h"
#include "tf_ops/kernels/readers.h"

namespace octet {
namespace {

class Refusal : public tensorflow::OpKernel {
 public:
  explicit Refusal(OpKernelConstruction* context) : OpKernel(context) {
    context->SetStatus(absl::UnimplementedError(
        "XLA cannot compile tf-octet's ops. Pass jit_compile=False to model.compile() or to "
        "tf.function. On a host with a GPU, Keras uses XLA unless it is told not to, or the model "
        "comes from to_keras()."));
  }

  void Compute(OpKernelContext*) override {}
};

tensorflow::OpKernel* Refuse(OpKernelConstruction* context) { return new Refusal(context); }

[[maybe_unused]] const bool registered =
    RegisterModelKernels("XLA_CPU_JIT", Refuse) && RegisterModelKernels("XLA_GPU_JIT", Refuse);

// Automatic clustering would take those kernels for real ones.
class KeepOutOfClusters : public tensorflow::GraphOptimizationPass {
  absl::Status Run(const tensorflow::GraphOptimizationPassOptions& options) override {
    if (!options.graph) return absl::OkStatus();
    for (tensorflow::Node* node : options.graph->get()->op_nodes()) {
      if (IsModelOp(node->type_string())) node->AddAttr("_XlaCompile", false);
    }
    return absl::OkStatus();
  }
};

// Before TensorFlow's own passes of this stage.
REGISTER_OPTIMIZATION(tensorflow::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 0,
                      KeepOutOfClusters);

}  // namespace
}  // namespace octet
