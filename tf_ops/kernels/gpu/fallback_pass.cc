// Moves our nodes to the CPU from a GPU that cannot run them. This waits until a graph is placed,
// since to start CUDA when the library loads would fix the visible devices and break fork().
#include <atomic>
#include <cstdio>

#include "absl/strings/match.h"
#include "tensorflow/core/common_runtime/device_set.h"
#include "tensorflow/core/common_runtime/optimization_registry.h"
#include "tensorflow/core/graph/graph.h"
#include "tf_ops/cuda/api.h"
#include "tf_ops/kernels/kernel_util.h"
#include "xla/stream_executor/stream.h"
#include "xla/stream_executor/stream_executor.h"

namespace octet {
namespace {

std::atomic<const char*> first_refusal{nullptr};

// Null if the kernels work there, or if memory was too short to tell.
const char* Refusal(tensorflow::Device& device) {
  const auto* const info = device.tensorflow_accelerator_device_info();
  stream_executor::Stream* const stream = info ? info->stream : nullptr;
  const auto context = stream ? stream->parent()->Activate() : nullptr;
  struct Scratch {
    tensorflow::Allocator* allocator;
    std::vector<Tensor> tensors;
  } scratch{device.GetAllocator({}), {}};
  const auto allocate = [](void* owner, int64_t bytes) {
    auto& self = *static_cast<Scratch*>(owner);
    const Tensor& tensor =
        self.tensors.emplace_back(self.allocator, tensorflow::DT_UINT8, TensorShape({bytes}));
    return tensor.IsInitialized() ? tensor.data() : nullptr;
  };
  const cuda::Status status = cuda::OctetCudaSelfCheck(
      {stream ? stream->platform_specific_handle().stream : nullptr, allocate, &scratch});
  return status.code == cuda::Status::kFailed ? status.message : nullptr;
}

class FallbackPass : public tensorflow::GraphOptimizationPass {
  absl::Status Run(const tensorflow::GraphOptimizationPassOptions& options) override {
    if (!options.graph || !options.device_set) return absl::OkStatus();
    for (tensorflow::Node* node : options.graph->get()->op_nodes()) {
      if (!absl::StartsWith(node->type_string(), "Octet")) continue;
      tensorflow::Device* const device =
          options.device_set->FindDeviceByName(node->assigned_device_name());
      if (!device || !device->IsLocal() || device->device_type() != tensorflow::DEVICE_GPU)
        continue;
      const char* const cause = Refusal(*device);
      if (!cause) continue;
      if (const char* none = nullptr; first_refusal.compare_exchange_strong(none, cause)) {
        std::fprintf(
            stderr,
            "tf-octet: warning: the int8 ops run on the CPU, because they cannot use GPU:%d: %s.\n",
            device->parsed_name().id, cause);
      }
      std::string host;
      TF_RETURN_IF_ERROR(
          tensorflow::DeviceNameUtils::DeviceNameToCpuDeviceName(device->name(), &host));
      node->set_assigned_device_name(host);
      node->set_requested_device(host);
      node->ClearAttr(tensorflow::kColocationAttrName);
    }
    return absl::OkStatus();
  }
};

// After Grappler, which in a session places the bodies of the calls that it inlines. Before chains.
REGISTER_OPTIMIZATION(tensorflow::OptimizationPassRegistry::POST_REWRITE_FOR_EXEC, 1, FallbackPass);

}  // namespace
}  // namespace octet

// Called from Python through ctypes.
extern "C" __attribute__((visibility("default"))) const char* OctetCudaRefusal() {
  return octet::first_refusal;
}
