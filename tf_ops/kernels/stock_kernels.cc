// CPU kernels of the stock-compatible ops.
#include <algorithm>
#include <string>
#include <unordered_set>

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/summary.pb.h"
#include "tensorflow/core/platform/protobuf.h"
#include "tf_ops/kernels/kernel_util.h"
#include "tf_ops/kernels/stock_inputs.h"

namespace octet::stock {
namespace {

using tensorflow::DEVICE_CPU;
using tensorflow::OpKernel;

class ReluXKernel : public Kernel {
 public:
  using Kernel::Kernel;

  absl::Status Run(OpKernelContext* ctx) override {
    TF_ASSIGN_OR_RETURN(const ReluXPlan plan, ReadReluX(ctx));
    TF_RETURN_IF_ERROR(WriteRanges(ctx, {}, {plan.range}));
    const Tensor& x = ctx->input(0);
    Tensor* y;
    TF_RETURN_IF_ERROR(ctx->allocate_output(0, x.shape(), &y));
    constexpr int64_t kCodesPerTask = 1 << 17;  // Fewer would not repay waking a thread.
    const int64_t size = x.NumElements();
    ParallelFor(TfPool(ctx), DivideUp(size, kCodesPerTask), 0, [&](int64_t task, Scratch&) {
      const int64_t begin = task * kCodesPerTask;
      ReluX(plan, x.data(), y->data(), begin, std::min(begin + kCodesPerTask, size));
    });
    return absl::OkStatus();
  }
};

class ConvKernel : public Kernel {
 public:
  explicit ConvKernel(OpKernelConstruction* ctx) : Kernel(ctx) {
    OP_REQUIRES_OK(ctx, attrs_.Init(ctx));
  }

  absl::Status Run(OpKernelContext* ctx) override {
    TF_ASSIGN_OR_RETURN(const AffineConv conv, ReadConv(ctx, attrs_));
    TF_ASSIGN_OR_RETURN(Tensor* const y, AllocateConvOutput(ctx, conv));
    const std::vector<Range> ranges = AffineConvRelu(TfPool(ctx), conv, ctx->input(0).data(),
                                                     ctx->input(1).data(), cache_, y->data());
    return WriteRanges(ctx, ctx->input(5).shape(), ranges);
  }

 private:
  ConvAttrs attrs_;
  AffineFilterCache cache_;
};

class PermuteKernel : public OpKernel {
 public:
  explicit PermuteKernel(OpKernelConstruction* ctx) : OpKernel(ctx) {
    OP_REQUIRES_OK(ctx, formats_.Init(ctx));
  }

  void Compute(OpKernelContext* ctx) override {
    const Tensor& x = ctx->input(0);
    const absl::StatusOr<std::vector<int>> rows = formats_.SourceRows(x.shape());
    OP_REQUIRES_OK(ctx, rows.status());
    Tensor* y;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, x.shape(), &y));
    const size_t row_bytes = x.tensor_data().size() / rows->size();
    char* out = static_cast<char*>(y->data());
    for (const int row : *rows) {
      out = std::copy_n(x.tensor_data().data() + row * row_bytes, row_bytes, out);
    }
  }

 private:
  Formats formats_;
};

class MergeSummaryKernel : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* ctx) override {
    tensorflow::Summary merged;
    std::unordered_set<std::string> tags;
    for (int input = 0; input < ctx->num_inputs(); ++input) {
      const auto elements = ctx->input(input).flat<tensorflow::tstring>();
      for (int64_t i = 0; i < elements.size(); ++i) {
        tensorflow::Summary summary;
        OP_REQUIRES(ctx, tensorflow::ParseProtoUnlimited(&summary, elements(i)),
                    Invalid("Could not parse element ", i, " of input ", input, " as a Summary"));
        for (auto& value : *summary.mutable_value()) {
          OP_REQUIRES(ctx, value.tag().empty() || tags.emplace(value.tag()).second,
                      Invalid("Duplicate tag ", value.tag(), " found in summary inputs"));
          *merged.add_value() = std::move(value);
        }
      }
    }
    Tensor* out;
    OP_REQUIRES_OK(ctx, ctx->allocate_output(0, {}, &out));
    OP_REQUIRES(ctx, tensorflow::SerializeToTString(merged, &out->scalar<tensorflow::tstring>()()),
                Invalid("the merged summary is over protobuf's limit of 2 GiB"));
  }
};

REGISTER_KERNEL_BUILDER(Name("OctetQuantizedReluX").Device(DEVICE_CPU), ReluXKernel);
REGISTER_KERNEL_BUILDER(Name("OctetQuantizedConv2DAndRelu").Device(DEVICE_CPU), ConvKernel);
REGISTER_KERNEL_BUILDER(Name("OctetDataFormatVecPermute").Device(DEVICE_CPU), PermuteKernel);
REGISTER_KERNEL_BUILDER(Name("OctetMergeSummary").Device(DEVICE_CPU), MergeSummaryKernel);

}  // namespace
}  // namespace octet::stock
