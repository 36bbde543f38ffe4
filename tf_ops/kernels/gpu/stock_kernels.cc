// GPU kernels of the stock-compatible ops. Ranges stay in host memory, where they are planned with.
#include "tf_ops/kernels/stock_kernels.h"

#include "tf_ops/kernels/gpu/stream.h"

namespace octet::stock {
namespace {

using tensorflow::DEVICE_GPU;

struct Gpu {
  static absl::Status ReluX(OpKernelContext* ctx, const ReluXPlan& plan, int64_t size,
                            const void* x, void* y) {
    return OnStream(ctx, cuda::OctetCudaReluX, plan, size, x, y);
  }

  // The filter is packed on every call. Telling whether it has changed would mean waiting.
  static absl::StatusOr<std::vector<Range>> ConvRelu(OpKernelContext* ctx, const AffineConv& conv,
                                                     const void* x, const void* w, void* y) {
    std::vector<Range> ranges(conv.filter.size());
    TF_RETURN_IF_ERROR(OnStream(ctx, cuda::OctetCudaAffineConvRelu, conv, x, w, y, ranges.data()));
    return ranges;
  }

  static absl::Status Permute(OpKernelContext* ctx, const std::vector<int>& rows, int row_bytes,
                              const void* x, void* y) {
    return OnStream(ctx, cuda::OctetCudaPermute, rows.size(), rows.data(), row_bytes, x, y);
  }
};

REGISTER_KERNEL_BUILDER(Name("OctetQuantizedReluX")
                            .Device(DEVICE_GPU)
                            .HostMemory("max_value")
                            .HostMemory("min_features")
                            .HostMemory("max_features")
                            .HostMemory("min_activations")
                            .HostMemory("max_activations"),
                        ReluXKernel<Gpu>);

REGISTER_KERNEL_BUILDER(Name("OctetQuantizedConv2DAndRelu")
                            .Device(DEVICE_GPU)
                            .HostMemory("min_input")
                            .HostMemory("max_input")
                            .HostMemory("min_filter")
                            .HostMemory("max_filter")
                            .HostMemory("min_output")
                            .HostMemory("max_output"),
                        ConvKernel<Gpu>);

REGISTER_KERNEL_BUILDER(
    Name("OctetDataFormatVecPermute").Device(DEVICE_GPU).TypeConstraint<int64_t>("T"),
    PermuteKernel<Gpu>);

// TensorFlow keeps a GPU's int32 shapes, and all its strings, in host memory.
REGISTER_KERNEL_BUILDER(Name("OctetDataFormatVecPermute")
                            .Device(DEVICE_GPU)
                            .TypeConstraint<int32_t>("T")
                            .HostMemory("x")
                            .HostMemory("y"),
                        PermuteKernel<HostRows>);

REGISTER_KERNEL_BUILDER(
    Name("OctetMergeSummary").Device(DEVICE_GPU).HostMemory("inputs").HostMemory("summary"),
    MergeSummaryKernel);

}  // namespace
}  // namespace octet::stock
