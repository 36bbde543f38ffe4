// CPU kernels of the stock-compatible ops.
#include "tf_ops/kernels/stock_kernels.h"

namespace octet::stock {
namespace {

using tensorflow::DEVICE_CPU;

class Cpu {
 public:
  static absl::Status ReluX(OpKernelContext* ctx, const ReluXPlan& plan, int64_t size,
                            const void* x, void* y) {
    constexpr int64_t kCodesPerTask = 1 << 17;  // Fewer would not repay waking a thread.
    ParallelFor(TfPool(ctx), DivideUp(size, kCodesPerTask), 0, [&](int64_t task, Scratch&) {
      const int64_t begin = task * kCodesPerTask;
      octet::ReluX(plan, x, y, begin, std::min(begin + kCodesPerTask, size));
    });
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Range>> ConvRelu(OpKernelContext* ctx, const AffineConv& conv,
                                              const void* x, const void* w, void* y) {
    return AffineConvRelu(TfPool(ctx), conv, x, w, cache_, y);
  }

 private:
  AffineFilterCache cache_;
};

REGISTER_KERNEL_BUILDER(Name("OctetQuantizedReluX").Device(DEVICE_CPU), ReluXKernel<Cpu>);
REGISTER_KERNEL_BUILDER(Name("OctetQuantizedConv2DAndRelu").Device(DEVICE_CPU), ConvKernel<Cpu>);
REGISTER_KERNEL_BUILDER(Name("OctetDataFormatVecPermute").Device(DEVICE_CPU),
                        PermuteKernel<HostRows>);
REGISTER_KERNEL_BUILDER(Name("OctetMergeSummary").Device(DEVICE_CPU), MergeSummaryKernel);

}  // namespace
}  // namespace octet::stock
