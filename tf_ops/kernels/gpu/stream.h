// Lends TensorFlow's stream and allocator to the CUDA kernels.
#ifndef TF_OPS_KERNELS_GPU_STREAM_H_
#define TF_OPS_KERNELS_GPU_STREAM_H_

#include <vector>

#include "tf_ops/cuda/api.h"
#include "tf_ops/kernels/kernel_util.h"
#include "xla/stream_executor/stream.h"

namespace octet {

inline absl::Status FromCuda(cuda::Status status) {
  switch (status.code) {
    case cuda::Status::kOk:
      return absl::OkStatus();
    case cuda::Status::kTooLarge:
      return Invalid(status.message);
    case cuda::Status::kOutOfMemory:
      return absl::ResourceExhaustedError(status.message);
    default:
      return absl::InternalError(absl::StrCat(
          "tf-octet's CUDA kernels cannot run on this GPU: ", status.message,
          ". To use the CPU, set CUDA_VISIBLE_DEVICES=\"\" or rebuild with TF_OCTET_CUDA=0"));
  }
}

// Scratch memory may be released while kernels that use it are still queued: TensorFlow hands it
// out again only to later work on the same stream.
class Scratchpad {
 public:
  explicit Scratchpad(OpKernelContext* context) : context_(context) {}

  static void* Allocate(void* owner, int64_t bytes) {
    auto& self = *static_cast<Scratchpad*>(owner);
    Tensor& tensor = self.tensors_.emplace_back();
    const absl::Status status =
        self.context_->allocate_temp(tensorflow::DT_UINT8, TensorShape({bytes}), &tensor);
    return status.ok() ? tensor.data() : nullptr;
  }

 private:
  OpKernelContext* context_;
  std::vector<Tensor> tensors_;
};

// Calls a function of cuda/api.h on the op's stream, if its GPU has passed the self-check.
template <class Function, class... Arguments>
absl::Status OnStream(OpKernelContext* context, Function function, const Arguments&... arguments) {
  const tensorflow::DeviceContext* const device = context->op_device_context();
  if (!device || !device->stream()) return absl::InternalError("the op was given no GPU stream");
  Scratchpad scratch(context);
  const cuda::Queue queue{device->stream()->platform_specific_handle().stream, Scratchpad::Allocate,
                          &scratch};
  TF_RETURN_IF_ERROR(FromCuda(cuda::OctetCudaSelfCheck(queue)));
  return FromCuda(function(queue, arguments...));
}

}  // namespace octet

#endif  // TF_OPS_KERNELS_GPU_STREAM_H_
